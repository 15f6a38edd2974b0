import json
import shutil
import sys

import pytest

from mcreason.common.errors import UserError
from mcreason.training.loop.profiler import PHASES
from support import assert_same_steps, command, shell

WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from mcreason.launch.cli import main; main()"


@pytest.mark.parametrize(
    "words",
    [
        ["finetune", "data.train=gone.xlsx"],
        ["quickstart", "data.dev=gone.xlsx", "--processes", "2"],
        ["quickstart", "model.backbone=./gone"],
        ["quickstart", "train.init_from=./gone"],
        ["quickstart-cegi", "evidence.factual.data.train=gone.txt"],
    ],
)
def test_a_missing_file_is_reported_before_torch_loads(tmp_path, words):
    message = shell(sys.executable, "-c", WITHOUT_TORCH, "train", *words, code=2, cwd=tmp_path).stderr
    assert "error:" in message and "gone" in message and not list(tmp_path.iterdir())


def test_a_dry_run_writes_nothing_and_foretells_the_run(job, tmp_path, monkeypatch):
    monkeypatch.setenv("MCREASON_CACHE", str(tmp_path / "cache"))
    report = json.loads(command("train", *job.words(), "--dry-run", "--json"))
    assert not list(tmp_path.iterdir())
    assert (report["state"], report["data"]["train"]["questions"], report["data"]["dev"]["source"]) == (
        "new",
        17,
        "logic:dev",
    )
    assert report["steps"] == job.train()["steps"] and report["fits"] and report["total_seconds"] > 0
    text = command("train", job.folder, "--dry-run")
    assert all(part in text for part in ("(finished)", "17 questions from logic:train", "Memory", "Disk", "Time"))
    with pytest.raises(UserError, match="train.lr was 0.001"):
        command("train", job.folder, "train.lr=0.5", "--dry-run")


def test_profiling_leaves_the_training_as_it_is(job):
    (plain := job.at("plain")).train()
    printed = command("train", *job.words(), "--profile")
    assert "train data: logic:train\ndev data: logic:dev\n" in printed
    assert_same_steps(job.folder, plain.folder)
    phases = json.loads((job.folder / "profile/phases.json").read_text())
    (times,) = phases["milliseconds_per_step"]
    assert phases["steps"] == [2, 3, 4] and tuple(times) == PHASES and min(times.values()) > 0
    names = {
        event.get("name") for event in json.loads((job.folder / "profile/trace-rank0.json").read_text())["traceEvents"]
    }
    assert {"step 5", "step 6", "aten::addmm"} <= names and "step 4" not in names


def test_profiling_on_a_gpu(job, gpu):
    with gpu():
        command("train", *job.words(), "train.max_steps=3", "--profile")
    assert {path.name for path in (job.folder / "profile").iterdir()} == {"phases.json", "trace-rank0.json"}


def test_a_copy_of_a_run_is_trained_in_the_copy(job, tmp_path):
    job.train()
    copy = shutil.copytree(job.folder, tmp_path / "copy")
    for folder in job.folder, copy:
        (folder / "summary.json").unlink()
    assert f"model: {copy}/model" in command("train", copy)
    assert (copy / "summary.json").exists() and not (job.folder / "summary.json").exists()


def test_init_from_needs_no_model_settings(trained, tmp_path):
    words = ["dagatn-reclor", "data.train=logic:train", "data.dev=null", "data.train_limit=4", "train.max_steps=1"]
    command("train", *words, f"train.init_from={trained('plain')}", f"output={tmp_path / 'run'}")
    old, new = (json.loads((run / "model/mcreason.json").read_text()) for run in (trained("plain"), tmp_path / "run"))
    assert new["model"] == old["model"]
    assert "train.init_from: data.dev" in (tmp_path / "run/model/README.md").read_text()


def test_the_last_lines_say_that_dev_was_trained_on(job):
    job |= {"data.dev": "logic:train", "data.dev_limit": 5}
    assert "5 questions); 5 of them were also trained on" in command("train", *job.words())
    assert "also trained on" in command("train", job.folder)
