import json
import shutil

import pytest

from mcreason.common.errors import UserError
from mcreason.inference.locate import find_model
from support import command


def test_a_moved_search_means_its_best_trial(job, in_process, tmp_path):
    (space := tmp_path / "space.yaml").write_text("train.weight_decay: {low: 0.01, high: 0.1}\n")
    job |= {"train.max_steps": 1, "model.head": "plain"}
    printed = command("search", *job.words(), "--space", space, "--trials", 2)
    best = printed.rpartition("model: ")[2].split()[0]
    expected = command("predict", best, "logic:test")
    moved = job.folder.rename(tmp_path / "moved")
    assert command("predict", moved, "logic:test") == expected


def test_only_a_complete_trial_with_its_model_counts(trained, tmp_path):
    def record(*trials):
        rows = [{"number": number, "state": state, "score": score} for number, (state, score) in enumerate(trials)]
        (tmp_path / "trials.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    for number in range(4):
        shutil.copytree(trained() / "model", tmp_path / f"trials/000{number}/model")
    record(("complete", 0.4), ("pruned", 0.9), ("complete", 0.6), ("complete", 0.6), ("failed", None))
    assert find_model(tmp_path) == tmp_path / "trials/0002/model"
    shutil.rmtree(tmp_path / "trials/0002")
    with pytest.raises(UserError, match="is number 2, but .* is missing"):
        find_model(tmp_path)
    record(("running", 0.5))
    with pytest.raises(UserError, match="none of its trials is complete"):
        find_model(tmp_path)
    (tmp_path / "trials.jsonl").write_text("{")
    with pytest.raises(UserError, match="trials.jsonl is damaged"):
        find_model(tmp_path)
