"""What the first release stored must open in every later one. Never edit the `.json` files here to make this pass.

Each pins a folder: its text files whole, and the names and shapes of its tensors, whose values come from their names.
"""

import hashlib
import json
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from mcreason.data.datasets import everyday
from support import command, json_lines, steps, write_questions


def values(name, shape):
    drawn = (np.random.RandomState(zlib.crc32(name.encode())).normal(size=shape) / shape[-1] ** 0.5).astype(np.float32)
    return drawn**2 if name.startswith("exp_avg_sq/") else drawn + name.lower().endswith("norm.weight")


def lay_out(name, root):
    pinned = json.loads(Path(__file__).with_name(name).read_text())
    for relative, content in pinned["files"].items():
        path = root / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".safetensors":
            save_file({key: values(key, shape) for key, shape in content.items()}, path, {"format": "pt"})
        elif path.suffix in (".sqlite", ".db"):
            with closing(sqlite3.connect(path)) as database:
                database.executescript(content)
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content))
    for path in root.glob("**/state.json"):
        state = json.loads(path.read_text())
        state["files"] = {
            file: hashlib.sha256((path.parent / file).read_bytes()).hexdigest() for file in state["files"]
        }
        checksum = hashlib.sha256(json.dumps(state, sort_keys=True).encode()).hexdigest()
        path.write_text(json.dumps({**state, "checksum": checksum}))
    return pinned["expected"]


def answers(model, folder):
    file = write_questions(folder / "questions.jsonl", everyday.generate("test", 2))
    return [share for row in json_lines(command("predict", model, file)) for share in row["probabilities"]]


def test_a_dagatn_model_answers_and_its_run_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = lay_out("dagatn-run-1.json", tmp_path)
    assert answers("run/model", tmp_path) == pytest.approx(expected["probabilities"], abs=1e-5)
    command("train", "run/config.yaml")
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
