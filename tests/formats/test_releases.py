"""What a release stored must open in every later one. Never edit the `.json` files here to make this pass."""

import json
from pathlib import Path

import pytest
from pinned import lay_out

from mcreason.data.datasets import everyday
from support import command, json_lines, steps, write_questions


def answers(model, folder):
    file = write_questions(folder / "questions.jsonl", everyday.generate("test", 2))
    return [share for row in json_lines(command("predict", model, file)) for share in row["probabilities"]]


def test_a_dagatn_model_answers_and_its_run_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = lay_out("dagatn-run-1.json", tmp_path)
    assert answers("run/model", tmp_path) == pytest.approx(expected["probabilities"], abs=1e-5)
    command("train", "run/config.yaml")
    assert [line["loss"] for line in steps(tmp_path / "run")] == pytest.approx(expected["losses"], rel=1e-4)


def test_version_2_of_a_model_its_evidence_and_a_lora_checkpoint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = lay_out("lora-run-2.json", tmp_path)
    found = [share for row in json_lines(command("predict", "run", "train.jsonl")) for share in row["probabilities"]]
    assert found == pytest.approx(expected["probabilities"], abs=1e-5)
    command("train", *expected["command"].split())
    assert [line["loss"] for line in steps(tmp_path / "run")] == pytest.approx(expected["losses"], rel=1e-4)


def test_a_cegi_model_makes_its_evidence_and_answers(tmp_path):
    expected = lay_out("cegi-model-1.json", tmp_path)
    assert answers(tmp_path / "model", tmp_path) == pytest.approx(expected["probabilities"], abs=1e-5)
    written = json_lines(command("evidence", tmp_path / "model", tmp_path / "questions.jsonl"))
    assert [row["evidence"] for row in written] == expected["evidence"]


def test_a_search_goes_on_and_a_study_finds_its_runs(tmp_path, monkeypatch, in_process):
    monkeypatch.chdir(tmp_path)
    lay_out("dagatn-run-1.json", tmp_path)
    expected = lay_out("search-and-study-1.json", tmp_path)
    command("search", "small.yaml", "--space", "space.yaml", "--trials", 3)
    trials = json_lines(Path("runs/search-small/trials.jsonl").read_text())
    assert trials[:2] == expected["trials"] and trials[2]["state"] == "complete"
    assert json.loads(command("study", "mine.yaml", "--json"))["runs"] == expected["runs"]
    assert not list(tmp_path.glob("runs/study-mine/runs/*/model"))  # nothing was trained again
