import json
import re

import pytest

import tiny
from mcreason.common.errors import UserError
from mcreason.data.datasets import everyday
from mcreason.training.experiments import comparison
from support import command, json_lines, write_questions


def test_a_known_case():
    def sheet(text):
        return [comparison.AnswerRow("same id", 0, [0.8, 0.2] if mark == "+" else [0.3, 0.7]) for mark in text]

    result = comparison.compare(["a", "b"], [sheet("++++++++--"), sheet("------++--")])
    (pair,) = result["pairs"]
    assert (pair["only_first"], pair["only_second"], pair["difference"], pair["p_value"]) == (6, 0, 0.6, 2 / 2**6)
    assert pair["interval"] == pytest.approx([0.1348, 0.8652], abs=1e-4)
    assert [row["predictions"] for row in result["differing"]] == [[0, 1]] * 6
    assert "| differ " in comparison.render(result, 3)


def test_runs_are_compared_only_on_the_same_questions(job):
    job |= {"data.dev_limit": 20}
    other, fewer = (job | {"train.seed": 1}).at("other"), (job | {"data.dev_limit": 5}).at("fewer")
    accuracies = [each.train()["dev_accuracy"] for each in (job, other, fewer)]
    result = json.loads(command("compare", job.folder, other.folder / "model", "--json"))
    assert [run["accuracy"] for run in result["runs"]] == accuracies[:2]
    stored = [json_lines((each.folder / "dev_predictions.jsonl").read_text()) for each in (job, other)]
    differing = [a["id"] for a, b in zip(*stored, strict=True) if a["prediction"] != b["prediction"]]
    assert differing and [row["id"] for row in result["differing"]] == differing
    assert all(row["question"] for row in result["differing"])

    with pytest.raises(UserError, match="different dev questions"):
        command("compare", job.folder, fewer.folder)
    anew = json.loads(command("compare", job.folder, "--on", "logic:dev", fewer.folder, "--json"))
    assert [run["count"] for run in anew["runs"]] == [200, 200]


def test_it_shows_the_settings_that_differ(trained):
    runs = trained(), trained("plain") / "model"
    result = json.loads(command("compare", *runs, "--json"))
    assert [run["settings"] for run in result["runs"]] == [{"model.head": "dagatn"}, {"model.head": "plain"}]
    assert re.search(r"\| model.head +\| dagatn +\| plain ", command("compare", *runs))


def test_a_run_is_compared_with_models_that_had_no_training(trained, tmp_path):
    file = write_questions(tmp_path / "exam.jsonl", everyday.generate("test", 12))
    models = trained(), *(tiny.save_encoder(kind, tmp_path / kind) for kind in ("nli-deberta-v2", "llama"))
    flags = "--scoring", "likelihood", "--json"
    runs = json.loads(command("compare", *models, "--on", file, *flags))["runs"]
    alone = [json.loads(command("evaluate", model, file, *flags)) for model in models]
    for key in "accuracy", "calibration_error", "scoring":
        assert [run[key] for run in runs] == [each.get(key) for each in alone]
    assert "had no training, and answers by " in command("compare", *models[:2], "--on", file)
    with pytest.raises(UserError, match="--chat .* needs --on"):
        command("compare", *models, "--chat")


def test_questions_that_were_trained_on_are_counted_and_the_others_scored(job, trained, tmp_path):
    questions = list(everyday.generate("test", 9))
    train, dev, new = (
        write_questions(tmp_path / f"{name}.jsonl", part)
        for name, part in {"train": questions[:3], "dev": questions, "new": questions[3:]}.items()
    )
    (job := job | {"data.train": train, "data.dev": dev, "data.dev_limit": 9}).train()
    score, other = (json.loads(command("evaluate", run, new, "--json"))["accuracy"] for run in (job.folder, trained()))
    stored = json.loads(command("compare", job.folder, job.folder / "model", "--json"))
    assert (stored["seen_count"], stored["unseen"][str(job.folder)]) == (3, score)
    anew = json.loads(command("compare", job.folder, trained(), "--on", dev, "--json"))
    assert (anew["seen_count"], anew["unseen"]) == (3, {str(job.folder): score, str(trained()): other})
    assert "3 of the 3 scored questions were also" in command("compare", job.folder, trained(), "--on", train)
    assert "trained on" not in command("compare", job.folder, trained(), "--on", new)
    train.unlink()
    assert "3 of the 9 scored" in command("compare", job.folder, job.folder / "model")
