"""Searches on real processes: pruning, ZeRO-2 trials, signals, and two workers on one PostgreSQL server."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from mcreason.common import exits
from mcreason.common.errors import UserError
from mcreason.common.files import read_json
from mcreason.launch import cli
from support import MCREASON, ROOT, alive, background, command, json_lines, shell, steps, wait_until


def search_words(job, space, *flags):
    (path := job.folder.with_name("space.yaml")).write_text(space)
    words = [word for word in job.words() if word.partition("=")[0] not in space]
    return [*words, "--space", path, *flags]


def trials(job):
    return json_lines((job.folder / "trials.jsonl").read_text())


def working_on(job, processes):
    """The processes that write a trial's log, each with that trial's folder."""
    found = {}
    for process in processes:
        with suppress(OSError):
            if (log := Path(f"/proc/{process.pid}/fd/2").readlink()).parent == job.folder / "trials":
                found[process] = log.with_suffix("")
    return found


def running_trial(job, search):
    """Wait until the search has a trial with a checkpoint. Returns (its process, its folder)."""
    found = []

    def look():
        running = working_on(job, psutil.Process(search.pid).children(recursive=True))
        found[:] = [pair for pair in running.items() if any(pair[1].glob("checkpoints/step-*"))]
        return found

    wait_until(look, search, pause=0.05)
    return found[0]


@pytest.mark.parametrize("kind", ["search", "study"])
def test_a_gpu_that_torch_cannot_use_is_refused_before_any_run(kind, job, in_process, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("mcreason.common.devices._driver_report", lambda path: "NVIDIA A100, driver 535.104")
    with pytest.raises(UserError, match="^this machine has a GPU.*cannot use it.*CUDA_VISIBLE_DEVICES"):
        command(kind, "quickstart" if kind == "search" else "dagatn-table5", *job.words()[1:])
    assert not job.folder.exists()


def test_a_mistyped_flag_does_not_print_the_password(capsys):
    with pytest.raises(SystemExit):
        cli.parse(["search", "quickstart", "--store", "postgresql://me:se/cr@t@db/x", "--x=db?password=secret"])
    assert "postgresql://me:***@db/x --x=db?password=***" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "flags"), [(8, ()), (2, ("--processes", 2, "--backend", "zero2"))], ids=["one", "zero2"]
)
def test_trials_on_two_workers(job, public_data, count, flags):
    job |= {"data.train": public_data / "reclor/train.json", "data.dev": public_data / "reclor/val.json"}
    job |= {"data.dev_limit": 40, "train.epochs": 3, "model.max_length": 64}
    space = "sampler: random\ntrain.lr: {low: 1e-5, high: 1e-2, log: true}\ntrain.seed: {low: 0, high: 1000}"
    words = search_words(job, space, "--trials", count, "--workers", 2, "--pruner", "halving", *flags)
    with background([*MCREASON, "search", *words], log := job.folder.with_name("log")) as process:
        assert process.wait(1200) == 0, log.read_text()
        assert not working_on(job, psutil.process_iter())
    found = trials(job)
    assert [trial["number"] for trial in found] == list(range(count))
    states = {trial["state"] for trial in found}
    assert states == {"complete", "pruned"} or (count == 2 and states == {"complete"})  # two may well both finish
    assert all(len(trial["evaluations"]) < 3 for trial in found if trial["state"] == "pruned")
    (model,) = job.folder.glob("trials/*/model")
    summary = read_json(model.parent / "summary.json")
    assert (summary["processes"], summary["engine"]) == ((2, "DeepSpeedEngine") if flags else (1, "Reader"))
    command("train", job.folder / "best.yaml")
    assert steps(job.folder / "best")[-1]["loss"] == pytest.approx(steps(model.parent)[-1]["loss"], rel=1e-3)


@pytest.mark.slow
def test_a_stopped_search_goes_on_and_records_a_divergence(job):
    job |= {"train.max_steps": 150, "train.eval_every": 150}
    words = [*MCREASON, "search", *search_words(job, "sampler: grid\ntrain.lr: [1e-3, 1e30]", "--workers", 2)]
    with background(words, job.folder.with_name("log")) as process:
        wait_until(lambda: any(len(steps(path)) > 5 for path in job.folder.glob("trials/*/")), process)
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        assert process.wait(120) == exits.STOPPED
    shell(*words)
    good, bad = sorted(trials(job), key=lambda trial: trial["params"]["train.lr"])
    assert (good["state"], bad["cause"]) == ("complete", "diverged") and "is not finite at step" in bad["error"]
    assert "Resuming from step" in (job.folder / f"trials/{good['number']:04d}.log").read_text()


@pytest.fixture
def database():
    if not (url := os.environ.get("MCREASON_TEST_POSTGRES")):
        pytest.skip("MCREASON_TEST_POSTGRES names no server; `.ci/with-postgres COMMAND` starts one")
    return url


@pytest.mark.slow
@pytest.mark.parametrize("storage", ["sqlite", "postgresql"])
def test_killing_a_worker_or_the_whole_search_loses_no_finished_trial(job, storage, request, tmp_path):
    job |= {"model.head": "plain", "train.max_steps": 40, "train.eval_every": 40, "train.save_every": 5}
    flags = (
        ["--storage", request.getfixturevalue("database"), "--name", f"kill-{os.getpid()}"]
        if storage != "sqlite"
        else []
    )
    words = search_words(job, "sampler: random\ntrain.lr: {low: 1e-5, high: 1e-2}", "--trials", 3, *flags)

    def finished():
        ended = trials(job) if (job.folder / "trials.jsonl").exists() else []
        return [trial for trial in ended if trial["state"] == "complete"]

    with background([*MCREASON, "search", *words], log := tmp_path / "log") as search:
        wait_until(finished, search)
        trial, folder = running_trial(job, search)
        trial.parent().kill()
        wait_until(lambda: len(finished()) == 2, search)
        running_trial(job, search)
        everyone = psutil.Process(search.pid).children(recursive=True)
        search.kill()
        wait_until(lambda: not alive(everyone))
    assert "Restarting trial 1" in log.read_text() and "Resuming from step" in folder.with_suffix(".log").read_text()
    before = finished()
    logs = {path: path.read_bytes() for path in sorted(job.folder.glob("trials/*.log"))[:2]}
    command("search", *words)
    assert len(before) == 2 and finished()[:2] == before and len(finished()) == 3
    assert {path: path.read_bytes() for path in logs} == logs
    assert all([line["step"] for line in steps(path)] == list(range(1, 41)) for path in job.folder.glob("trials/*/"))


@pytest.mark.slow
def test_two_workers_share_a_study_and_one_is_killed(job, database, tmp_path):
    job |= {"train.max_steps": 100, "train.eval_every": 100, "train.save_every": 5}
    space = "sampler: random\ntrain.lr: {low: 1e-5, high: 1e-2, log: true}"
    words = search_words(job, space, "--trials", 3, "--name", f"test-{os.getpid()}")
    as_slurm = ["bash", ROOT / "launch/search.sbatch", *words]
    with (
        background([*MCREASON, "search", *words, "--storage", database], tmp_path / "killed.log") as killed,
        background(as_slurm, tmp_path / "survivor.log", MCREASON_STORAGE=database) as survivor,
    ):
        child, folder = running_trial(job, killed)
        killed.kill()
        wait_until(lambda: not alive([child]))
        saved = int(max(folder.glob("checkpoints/step-*")).name[5:])
        assert survivor.wait(600) == 0, (tmp_path / "survivor.log").read_text()
    assert [(trial["number"], trial["state"]) for trial in trials(job)] == [(n, "complete") for n in range(3)]
    assert saved < 100 and f"Resuming from step {saved} " in folder.with_suffix(".log").read_text()
    assert [line["step"] for line in steps(folder)] == list(range(1, 101))

    password = database.partition("@")[0].rpartition(":")[2]
    refused = shell(*MCREASON, "search", *words, "--storage", database.replace(password, f"{password}x"), code=2)
    assert "authentication failed" in refused.stderr and password not in refused.stderr
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and password.encode() in path.read_bytes()]
