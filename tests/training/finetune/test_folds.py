import json

import pytest

import mcreason
from mcreason.data.datasets import logic
from mcreason.training.finetune.choice import Hardware
from mcreason.training.loop.signals import Stopped
from mcreason.training.loop.stepper import Stepper
from support import command, json_lines, write_questions


def test_a_small_file_is_cross_validated_and_a_stopped_run_keeps_its_choice(backbone, tmp_path, monkeypatch):
    questions, folder = list(logic.generate("train", 12)), tmp_path / "run"
    bank, nli = write_questions(tmp_path / "bank.jsonl", questions), backbone("nli-deberta-v2")
    settings = {"data.train": bank, "model.backbone": nli, "data.folds": 2, "output": folder, "train.lr": 1e-9}
    step, taken = Stepper.step, []

    def counted(self, number):
        taken.append(len(self.task.sizes))
        if len(taken) == 4:
            raise Stopped("Stopped")
        return step(self, number)

    monkeypatch.setattr(Stepper, "step", counted)
    with pytest.raises(Stopped):
        mcreason.train("finetune", settings)
    monkeypatch.setattr(Hardware, "detect", lambda: pytest.fail("chose again"))
    summary = mcreason.train("finetune", settings).summary

    # Three epochs of each fold, the first of them not repeated, and then of all the questions.
    assert taken == [6] * 7 + [12] * 6
    answers = json_lines((folder / "fold_predictions.jsonl").read_text())
    assert sorted(answer["id"] for answer in answers) == sorted(question.id for question in questions)
    estimate = summary["cross_validation"]
    assert estimate["accuracy"] == sum(answer["prediction"] == answer["label"] for answer in answers) / 12
    # At this learning rate no answer changes, so all three are the untrained model's score.
    direct = json.loads(command("evaluate", folder, bank, "--json"))["accuracy"]
    assert estimate["untrained"]["accuracy"] == estimate["accuracy"] == direct
    assert not list(folder.glob("folds/**/*.safetensors"))
    assert "2-fold cross-validation" in (folder / "model/README.md").read_text()
    assert "2-fold cross-validation, 12 questions" in command("train", folder)
