from dataclasses import replace

import pytest

from mcreason.common.errors import UserError
from mcreason.data.datasets import logic
from support import command, json_lines, write_questions


@pytest.mark.parametrize("omit", ["passage", "question"])
def test_a_saved_model_never_reads_what_its_training_left_out(job, tmp_path, omit):
    (job | {"model.omit": [omit], "model.head": "plain", "train.max_steps": 1}).train()
    question = next(logic.generate("dev", 1))
    variants = {"passage": replace(question, context="It is dark."), "question": replace(question, question="So?")}
    file = write_questions(tmp_path / "asked.jsonl", [question, *variants.values()])
    first, *others = (row["probabilities"] for row in json_lines(command("predict", job.folder, file)))
    assert [each == pytest.approx(first, abs=1e-6) for each in others] == [part == omit for part in variants]
    with pytest.raises(UserError, match=f"it leaves out the {omit}"):
        command("export", job.folder, tmp_path / "exported", "--format", "transformers")
