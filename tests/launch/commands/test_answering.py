import csv
import io
import json
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from mcreason.common.errors import UserError
from mcreason.common.files import read_json
from mcreason.data.datasets import logic
from mcreason.inference.calibration import tempered
from mcreason.training import run
from support import MCREASON, command, environment, json_lines, write_questions


@pytest.fixture
def file(tmp_path):
    questions = list(logic.generate("test", 9))
    questions[0] = replace(questions[0], id="=1+1", options=("=cmd|a", "@b;=c"), label=1)
    return write_questions(tmp_path / "questions.jsonl", questions)


def test_csv_keeps_text_as_text(trained, file, tmp_path):
    plain = json_lines(command("predict", trained(), file))
    assert command("predict", trained(), file, "-o", tmp_path / "out.CSV") == ""
    rows = list(csv.DictReader(io.StringIO((tmp_path / "out.CSV").read_text())))
    assert [int(row["prediction"]) for row in rows] == [row["prediction"] for row in plain]
    assert [float(rows[1][f"probability_{index}"]) for index in range(4)] == plain[1]["probabilities"]
    assert (rows[0]["id"], rows[0]["answer"][0], rows[0]["probability_3"]) == ("'=1+1", "'", "")


def test_submissions(trained, file, tmp_path):
    model = trained("plain")
    rows = [{"context": "", "question": "?", "answers": list("abcd"), "id_string": f"test_{n}"} for n in range(1000)]
    (test := tmp_path / "test.json").write_text(json.dumps(rows))
    command("predict", model, test, "--output", output := tmp_path / "answers.npy")
    assert np.load(output).shape == (1000,)
    output.unlink()
    test.write_text(json.dumps(rows[:40]))
    for flags in (), ("--format", "submission"):
        with pytest.raises(UserError, match="1,000 questions of reclor:test, and these are 40"):
            command("predict", model, test, "--output", output, *flags)
    assert not output.exists()
    with pytest.raises(UserError, match="no leaderboard's schema"):
        command("predict", model, file, "--format", "submission")
    choices = [{"label": letter, "text": letter * 2} for letter in "ABCD"]
    rows = [{"id": f"7-{n}", "question": {"stem": "?", "choices": choices}} for n in range(500)]
    (book := tmp_path / "book.jsonl").write_text("\n".join(map(json.dumps, rows)))
    letter = "ABCD"[json_lines(command("predict", model, book))[1]["prediction"]]
    assert command("predict", model, book, "--format", "submission").split()[1] == f"7-1,{letter}"


def test_the_output_never_costs_a_file(trained, file, tmp_path):
    with pytest.raises(UserError, match="would overwrite an input"):
        command("predict", trained(), file, "-o", file)
    (earlier := tmp_path / "answers.jsonl").write_text("earlier")
    file.write_text(file.read_text() + "{")
    with pytest.raises(UserError, match="line 10"):
        command("predict", trained(), file, "-o", earlier)
    assert earlier.read_text() == "earlier"


def test_predict_needs_no_labels_to_be_settled(trained, tmp_path):
    (file := tmp_path / "exam.csv").write_text("Ask,A,B,C,Answer\nOne?,x,y,z,1\nTwo?,x,y,z,2\n")
    assert len(json_lines(command("predict", trained(), file, "data.columns.question=Ask"))) == 2
    with pytest.raises(UserError, match="data.labels"):
        command("evaluate", trained(), file, "data.columns.question=Ask")
    scores = command("evaluate", trained(), file, "--json", "data.columns.question=Ask", "data.labels=from1")
    assert json.loads(scores)["count"] == 2
    runs = trained(), trained("cegi")
    assert str(runs[1]) in command("compare", *runs, "--on", file, "data.columns.question=Ask", "data.labels=from1")


def test_the_output_may_be_standard_output_or_a_link(trained, file, tmp_path):
    printed = command("predict", trained(), file)
    assert command("predict", trained(), file, "-o", "/dev/stdout") == printed
    (link := tmp_path / "link.jsonl").symlink_to(tmp_path / "real.jsonl")
    command("predict", trained(), file, "-o", link)
    assert link.is_symlink() and link.read_text() == printed
    assert command("explain", trained(), file, "--output", "-").lower().startswith("<!doctype html>")


def test_models_are_averaged(trained, file):
    first, second, both = (
        [row["probabilities"] for row in json_lines(command("predict", *models, file))]
        for models in ([trained()], [trained("cegi")], [trained(), trained("cegi")])
    )
    assert first != second
    assert np.concatenate(both) == pytest.approx((np.concatenate(first) + np.concatenate(second)) / 2)


@pytest.mark.parametrize("head", ["dagatn", "cegi"])
def test_every_answer_has_the_temperature_fitted_on_dev(job, head, monkeypatch):
    job |= {"model.head": head, "data.test": "logic:dev"}
    monkeypatch.setattr(run, "fit_temperature", lambda rows, labels: 0.25)
    job.train()

    def probabilities(text):
        return np.array([row["probabilities"] for row in json_lines(text)][:7])

    calibrated = probabilities(command("predict", job.folder, "logic:dev"))
    for split in "dev", "test":
        assert probabilities((job.folder / f"{split}_predictions.jsonl").read_text()) == pytest.approx(
            calibrated, abs=1e-5
        )
    manifest = job.folder / "model/mcreason.json"
    manifest.write_text(json.dumps({key: value for key, value in read_json(manifest).items() if key != "temperature"}))
    (job.folder / "model/checksums.json").unlink()
    raw = probabilities(command("predict", job.folder, "logic:dev"))
    assert np.array([tempered(row, 0.25) for row in raw.tolist()]) == pytest.approx(calibrated) != raw


def test_accuracy_by_a_field_with_several_values(trained, file):
    rows, answers = json_lines(file.read_text()), json_lines(command("predict", trained(), file))
    for index, (row, answer) in enumerate(zip(rows, answers, strict=True)):
        row["label"] = answer["prediction"] if index < 4 else int(answer["prediction"] == 0)
        row["Type"] = {"Right": index < 4, "Even": index % 2 == 0}
    file.write_text("\n".join(map(json.dumps, rows)))
    groups = json.loads(command("evaluate", trained(), file, "--by", "TYPE", "--json"))["by"]["type"]
    found = [(name, scores["count"], scores["accuracy"]) for name, scores in groups.items()]
    assert found == [("Even", 5, 0.4), ("Right", 4, 1), ("(none)", 2, 0)]
    assert "| Right  | 4         | 100.0%" in command("evaluate", trained(), file, "--by", "type")
    with pytest.raises(UserError, match="their other fields: type"):
        command("evaluate", trained(), file, "--by", "kind")


def test_scores_without_evidence_and_with_another_questions(job, tmp_path):
    first, second = (
        replace(each, evidence=(text,))
        for each, text in zip(logic.generate("test", 2), ("The lamp is dark.", "A tap is open, so go."), strict=True)
    )
    file = write_questions(tmp_path / "own.jsonl", [first, second])
    (job | {"evidence.sources": ["given"], "data.train": file, "data.dev": None, "model.head": "plain"}).train()
    by_hand = {
        "own": [first, second],
        "none": [first.without_evidence(), second.without_evidence()],
        "other": [replace(first, evidence=second.evidence), replace(second, evidence=first.evidence)],
    }
    errors = set()
    for control, questions in by_hand.items():
        scores = json.loads(command("evaluate", job.folder, file, "--evidence", control, "--json"))
        assert scores.pop("evidence", "own") == control
        edited = write_questions(tmp_path / "edited.jsonl", questions)
        assert scores == json.loads(command("evaluate", job.folder, edited, "--json"))
        errors.add(scores["calibration_error"])
    assert len(errors) == 3
    assert "answered with no evidence" in command("evaluate", job.folder, file, "--evidence", "none")


def test_scores_without_the_passages_that_training_saw(trained, tmp_path):
    questions = list(logic.generate("test", 7))
    file = write_questions(tmp_path / "dev.jsonl", questions)
    train = write_questions(tmp_path / "train.jsonl", [replace(each, question="Else?") for each in questions[1:3]])
    rest = write_questions(tmp_path / "rest.jsonl", [questions[0], *questions[3:]])
    scores = json.loads(command("evaluate", trained(), file, "--seen", train, "--json"))
    expected = json.loads(command("evaluate", trained(), rest, "--json"))["unseen"]
    assert (scores["count"], scores["seen_count"], expected["count"]) == (7, 2, 5)
    assert scores["unseen"] == expected | {"calibration_error": pytest.approx(expected["calibration_error"], abs=1e-5)}
    assert f"without the 2 seen in {train} or training:" in command("evaluate", trained(), file, "--seen", train)
    assert "all 7 are seen" in command("evaluate", trained(), file, "--seen", train, "--seen", rest)
    own = write_questions(tmp_path / "own.jsonl", logic.generate("train", 2))
    assert "all 2 are seen" in command("evaluate", trained(), own, "--seen", train)


@pytest.mark.slow
def test_standard_input_on_two_processes(trained, file):
    words = [*MCREASON, "predict", trained(), "-", "--processes", "2"]
    done = subprocess.run(words, input=file.read_text(), capture_output=True, text=True, env=environment(), check=True)
    ours, alone = json_lines(done.stdout), json_lines(command("predict", trained(), file))
    assert [row["id"] for row in ours] == [row["id"] for row in alone]
    assert all(
        a["probabilities"] == pytest.approx(b["probabilities"], abs=1e-5) for a, b in zip(ours, alone, strict=True)
    )
