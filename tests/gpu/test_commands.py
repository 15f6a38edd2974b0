"""The other commands on a GPU."""

import json
import sys

import pytest
import torch

from mcreason.data.datasets import logic
from support import MCREASON, command, json_lines, shell, write_questions

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("head", ["dagatn", "cegi"])
def test_predict_evaluate_and_explain(gpu, trained, tmp_path, head):
    model, file = trained(head), write_questions(tmp_path / "questions.jsonl", logic.generate("dev", 4))
    expected = json_lines(command("predict", model, file))
    with gpu():
        answers = json_lines(command("predict", model, file))
        assert "accuracy" in command("evaluate", model, file)
        command("explain", model, file, "--output", tmp_path / "page.html")
    for answer, reference in zip(answers, expected, strict=True):
        assert answer["probabilities"] == pytest.approx(reference["probabilities"], abs=0.03)
    assert "<html" in (tmp_path / "page.html").read_text()


def test_a_search_trial_gets_the_gpu(gpu, job):
    pytest.importorskip("optuna")
    with gpu():
        shell(*MCREASON, "search", *(job | {"train.max_steps": 1}).words(), "--trials", 1)
        name = torch.cuda.get_device_name()
    assert [json.loads(path.read_text())["device"] for path in job.folder.glob("*/**/summary.json")] == [name]


def test_bench(gpu, backbone, tmp_path):
    words = ["bench", "quickstart", f"model.backbone={backbone()}", "train.global_batch_size=1", "--output", tmp_path]
    with gpu() as stand_in:
        command(*words, "--parts", "train,graph", "--no-baselines", "--steps", 1, "--rounds", 1)
        name = torch.cuda.get_device_name()
    report = (tmp_path / "bench.json").read_text()
    assert name in report and "questions_per_second" in report
    failed = [row["attention"] for row in json.loads(report)["train"] if row.get("error")]
    assert failed == (["triton"] if stand_in else []), "only Triton needs a real driver"


def test_doctor(stand_in, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_scatter", None)  # one built for the CPU would rightly fail its check
    lines = command("doctor", "--quick").splitlines()
    assert any(line.startswith("ok") and "1 x stand-in GPU" in line for line in lines)
    assert any("attention, bf16: sdpa (the Triton kernels' trial crashed" in line for line in lines)
    assert any(line.startswith("ok") and "saved backbone: against fp32 on the CPU" in line for line in lines)
