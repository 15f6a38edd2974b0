"""Stopping, resuming and faults, inside one process."""

import json
import logging
import os
import resource
import shutil
import signal

import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mcreason.common.errors import Diverged, OutOfMemory, UserError
from mcreason.data.datasets import logic
from mcreason.inference import saved
from mcreason.modeling.reader import Reader
from mcreason.training.loop.schedule import Schedule
from mcreason.training.loop.signals import STOP_SIGNALS, Stopped
from mcreason.training.loop.trainer import Trainer
from mcreason.training.runs import checkpoints
from mcreason.training.runs.metrics_log import read_metrics
from mcreason.training.runs.run_folder import lock
from support import command, final_state, steps, write_questions


@pytest.fixture
def at_step(monkeypatch):
    """Arranges for something to happen once, before a step of the stage."""
    waiting, original = {}, Trainer.step

    def step(loop, number):
        waiting.pop((loop.task.name, number), lambda loop: None)(loop)
        return original(loop, number)

    monkeypatch.setattr(Trainer, "step", step)
    return lambda number, action, stage="Training": waiting.update({(stage, number): action})


def send(number):
    return lambda loop: os.kill(os.getpid(), number)


def stop(job, at_step, step):
    at_step(step, send(signal.SIGTERM))
    with pytest.raises(Stopped, match=f"step {step} of"):
        job.train()


def names(job):
    return sorted(path.name for path in (job.folder / "checkpoints").iterdir())


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_each_signal_saves_and_the_run_ends_as_if_unbroken(job, at_step, precision):
    job |= {"model.dropout": 0.1, "train.precision": precision}
    unbroken = job.at("unbroken")
    unbroken.train()
    for step, number in zip((1, 3, 4), STOP_SIGNALS, strict=True):
        at_step(step, send(number))
        with pytest.raises(Stopped):
            job.train()
        assert names(job)[-1] == f"step-{step:08d}"
    job.train()
    assert final_state(job.folder) == final_state(unbroken.folder)
    assert names(job) == ["step-00000004", "step-00000006"]


def test_steps_after_the_last_checkpoint_are_logged_once(job, at_step):
    job |= {"train.save_every": 2}
    at_step(6, lambda loop: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        job.train()
    before = steps(job.folder)
    with (job.folder / "metrics.jsonl").open("a") as file:
        file.write('{"step": 6, "lo')
    job.train()
    assert steps(job.folder)[:4] == before[:4]
    assert [line["step"] for line in steps(job.folder)] == [1, 2, 3, 4, 5, 6]
    board = EventAccumulator(str(job.folder / "tensorboard")).Reload()
    assert [event.step for event in board.Scalars("train/loss")] == [1, 2, 3, 4, 5, 6]


def test_a_signal_during_the_last_evaluation_still_stops_the_job(job, at_step, monkeypatch):
    def arm(loop):
        monkeypatch.setattr(loop.task, "evaluate", lambda *_: send(signal.SIGTERM)(loop))

    at_step(6, arm)
    with pytest.raises(Stopped, match="the last"):
        job.train()
    assert job.train()["steps"] == 6
    assert [line["step"] for line in read_metrics(job.folder) if "loss" not in line] == [3, 6]


def test_saving_by_minutes(job):
    (job | {"train.save_minutes": 1e-9, "train.keep_checkpoints": 4}).train()
    assert names(job) == [f"step-{step:08d}" for step in (3, 4, 5, 6)]


def test_a_finished_run_says_so_and_changes_nothing(job, caplog):
    summary = job.train()
    times = {path: path.stat().st_mtime_ns for path in job.folder.rglob("[!.]*")}
    with caplog.at_level(logging.INFO):
        assert job.train() == summary
    assert "already finished" in caplog.text
    assert {path: path.stat().st_mtime_ns for path in job.folder.rglob("[!.]*")} == times


def test_changes_that_would_alter_the_training_are_refused_by_name(job, at_step, tmp_path):
    job |= {"data.train": write_questions(tmp_path / "a.jsonl", logic.generate("train", 17))}
    stop(job, at_step, 2)
    with pytest.raises(UserError, match="train.lr was 0.001 and is now 0.5.*output=NEW.*init_from=.*step-00000002"):
        (job | {"train.lr": 0.5}).train()
    config = job.folder / "config.yaml"
    config.write_text(config.read_text().replace("seed: 42", "seed: 1"))
    with pytest.raises(UserError, match="train.seed was 42"):
        command("train", config)
    moved = (tmp_path / "a.jsonl").rename(tmp_path / "b.jsonl")
    write_questions(tmp_path / "a.jsonl", logic.generate("test", 17))
    with pytest.raises(UserError, match="data.train .*a.jsonl.* does not hold the data that it did"):
        job.train()
    free = {"data.train": moved, "train.log_every": 2, "train.micro_batch_size": 1, "model.encoder": "stock"}
    assert (job | free).train()["steps"] == 6


@pytest.mark.parametrize("origin", ["model", "checkpoints/step-00000003"])
def test_a_new_run_starts_from_saved_weights(job, at_step, origin):
    stop(job | {"train.save_every": 3}, at_step, 4)
    again = job.at("again") | {"train.init_from": job.folder / origin, "train.lr": 1e-12, "train.seed": 1}
    with pytest.raises(UserError, match="another model"):
        (again.at("plain") | {"model.head": "plain"}).train()
    stop(again, at_step, 1)
    shutil.rmtree(job.folder / "checkpoints")
    again.train()
    torch.testing.assert_close(*(load_file(each.folder / "model/model.safetensors") for each in (job, again)))


def test_a_folder_with_other_files_or_another_job_is_left_alone(job):
    held = lock(job.folder)
    with pytest.raises(UserError, match="another job is using"):
        job.train()
    held.release()
    (job.folder / "config.yaml").write_text("mine")
    with pytest.raises(UserError, match="holds other files"):
        job.train()
    assert (job.folder / "config.yaml").read_text() == "mine"


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("0000.safetensors", lambda data: data[: len(data) // 2]),
        ("0000.safetensors", lambda data: data[:-1] + bytes([data[-1] ^ 1])),
        ("state.json", lambda data: data[:40]),
        ("state.json", lambda data: data.replace(b'"step": 4', b'"step": 5')),
    ],
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(job, at_step, caplog, name, damage):
    job |= {"train.save_every": 2}
    stop(job, at_step, 4)
    path = job.folder / "checkpoints/step-00000004" / name
    path.write_bytes(damage(path.read_bytes()))
    with caplog.at_level(logging.INFO):
        job.train()
    assert f"{path} is" in caplog.text and "Resuming from step 2" in caplog.text


def test_a_kill_between_the_renames_of_the_model_loses_nothing(job, at_step):
    job |= {"train.lr": 1e-9}
    stop(job, at_step, 4)
    (job.folder / "model").rename(job.folder / ".model.old")
    (job.folder / ".model.1.partial").mkdir()
    assert job.train()["best_step"] == 3
    assert [path.name for path in job.folder.glob("*model*")] == ["model"]


def test_no_room_to_save_leaves_the_earlier_checkpoints_whole(job, at_step):
    job |= {"train.save_every": 1}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    at_step(2, lambda loop: resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, limits[1])))
    try:
        with pytest.raises(UserError, match="no room to write .*step-00000002"):
            job.train()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert names(job) == ["step-00000001"]
    checkpoints.verify(job.folder / "checkpoints/step-00000001")
    assert job.train()["steps"] == 6


def test_a_loss_that_is_not_finite_is_named_and_never_saved(job, at_step):
    job |= {"train.save_every": 3, "train.log_every": 100}
    at_step(5, lambda loop: loop.task.model.head.answer.mix.bias.data.fill_(torch.nan))
    with pytest.raises(Diverged, match="loss is not finite at step 5") as caught:
        job.train()
    for index in Schedule(job.load().train, 17).indices(5):
        assert f"logic-train-{index}" in str(caught.value)
    assert names(job) == ["step-00000003"]
    assert all(weight.isfinite().all() for weight in saved.read_weights(job.folder / "model").values())


def test_an_overflow_in_fp16_only_skips_the_step(job, at_step):
    job |= {"train.precision": "fp16"}
    at_step(1, lambda loop: loop.engine.set_loss_scale(2.0**60, 0))
    stop(job, at_step, 2)
    job.train()
    assert [line["grad_norm"] for line in steps(job.folder)] == [None] * 6
    state = json.loads((job.folder / "checkpoints/step-00000006/state.json").read_text())
    assert (state["optimizer_steps"], state["loss_scale"]["scale"]) == (0, 2.0**54)


@pytest.mark.parametrize("method", ["forward", "probabilities"])
def test_out_of_memory_names_what_to_change(job, monkeypatch, method):
    monkeypatch.setattr(Reader, method, lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(OutOfMemory, match="train.micro_batch_size=1, then train.gradient_checkpointing=true"):
        job.train()


@pytest.mark.parametrize("name", ["run.json", "checkpoints/step-00000004/state.json", "model/mcreason.json"])
def test_a_newer_format_is_refused_by_version(job, at_step, name):
    stop(job, at_step, 4)
    path = job.folder / name
    path.write_text(json.dumps({**json.loads(path.read_text()), "format_version": 99}))
    with pytest.raises(UserError, match="format version 99"):
        command("predict", job.folder, "logic:dev") if name.startswith("model") else job.train()
    assert path.exists()


def test_code_that_comes_with_a_model_is_never_run(job, tmp_path):
    job.train()
    model, marker = job.folder / "model", tmp_path / "ran"
    (model / "own.py").write_text(f"open({str(marker)!r}, 'w')")
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    (model / "config.json").write_text(json.dumps(own))
    (model / "checksums.json").unlink()
    with pytest.raises(UserError, match="cannot load"):
        command("predict", model, "logic:dev")
    assert not marker.exists()


def test_cegis_generators_resume_too(cegi_job, at_step):
    job = cegi_job | {"evidence.textual.model.dropout": 0.1, "evidence.factual.model.dropout": 0.1}
    unbroken = job.at("unbroken")
    unbroken.train()
    for stage in unbroken.summary()["stages"]:
        at_step(2, send(signal.SIGTERM), f"Stage {stage}")
        with pytest.raises(Stopped):
            job.train()
    with pytest.raises(UserError, match="evidence.textual.option_weight was 0.5"):
        (job | {"evidence.textual.option_weight": 1}).train()
    job.train()
    assert final_state(job.folder) == final_state(unbroken.folder)
    for name in "textual/model.safetensors", "factual/model.safetensors":
        assert len({(each.folder / "model/evidence" / name).read_bytes() for each in (job, unbroken)}) == 1
