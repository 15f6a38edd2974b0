"""That the `serve` part runs, and that its baseline does the same work. Nothing here asserts a speed."""

import json

import pytest
from starlette.testclient import TestClient

import mcreason
from mcreason.benchmarks import plain_server
from mcreason.data.datasets import everyday, logic
from readers import flat
from support import command


def test_the_baseline_gives_our_probabilities(trained, tmp_path):
    questions = [each.without_evidence() for each in (*logic.generate("dev", 2), *everyday.generate("dev", 2))]
    command("export", trained("plain"), tmp_path / "out")
    client = TestClient(plain_server.create_app(str(tmp_path / "out")))
    answers = client.post("/predict?take_turns=true", json={"questions": [each.to_json() for each in questions]}).json()
    expected = flat(each.probabilities for each in mcreason.load(trained("plain")).predict(questions))
    assert flat(each["probabilities"] for each in answers["answers"]) == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_the_part_reports_speed_latency_and_memory(backbone, tmp_path):
    flags = "--parts", "serve", "--steps", 2, "--rounds", 2, "--requests", 50, "--output", tmp_path
    text = command("bench", "quickstart", f"model.backbone={backbone()}", *flags)
    figures = json.loads((tmp_path / "bench.json").read_text())["serve"]
    assert [row["layout"] for row in figures["rows"] if row["contender"] == "mcreason serve"] == ["separate", "shared"]
    assert all(row["requests"] == 32 and 0 < row["median_seconds"] <= row["p99_seconds"] for row in figures["rows"])
    assert [max(each) for each in zip(*(row["speedups"] for row in figures["rows"][:2]), strict=True)] == [1, 1]
    assert len(figures["memory"]["resident_bytes"]) == 10 and "99th percentile" in text
