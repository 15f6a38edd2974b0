import json

import pytest

from mcreason.data.datasets import logic
from support import Job, command, stop_after, write_questions


def test_the_untrained_score_is_what_evaluate_gives_the_starting_model(job, backbone, tmp_path):
    dev, nli = write_questions(tmp_path / "dev.jsonl", logic.generate("dev", 40)), backbone("nli-deberta-v2")
    common = {"data.dev": dev, "data.dev_limit": None, "train.eval_on_start": True, "train.max_steps": 2}
    first = job | common | {"model.backbone": nli, "model.head": "plain", "model.entailment": True}
    first |= {"model.layout": "shared"}
    stop_after(1, first)
    (first.folder / "untrained.json").write_text('{"accuracy": 0.0}')  # as if from an earlier release
    later = Job("quickstart", common | {"train.init_from": first.folder, "output": tmp_path / "later"})
    for each, start, layout in (first, nli, "separate"), (later | {"data.train_limit": 8}, first.folder, "shared"):
        untrained, direct = each.train()["untrained"], json.loads(command("evaluate", start, dev, "--json"))
        assert (untrained["accuracy"], untrained["layout"]) == (direct["accuracy"], layout)
        assert untrained["calibration_error"] == pytest.approx(direct["calibration_error"], abs=1e-6) or start != nli
