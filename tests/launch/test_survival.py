"""Kills, signals and faults, with real processes."""

import os
import random
import re
import signal
import time
from functools import partial
from pathlib import Path

import psutil
import pytest

from mcreason.common import exits
from mcreason.common.files import file_digest
from mcreason.training.loop.signals import STOP_SIGNALS
from support import DEADLINE, ROOT, alive, assert_same_steps, background, final_state, free_port, steps, wait_until

ZERO2 = ("--processes", 2, "--backend", "zero2")
KILLS = int(os.environ.get("MCREASON_TEST_KILLS", 2))
STOPS = int(os.environ.get("MCREASON_TEST_STOPS", 2))
LONG = {"train.max_steps": 100_000, "train.eval_every": 100_000}


def newest(job):
    return max((int(path.name[5:]) for path in job.folder.glob("checkpoints/step-*")), default=0)


def half_written(job):
    return [path for path in job.folder.glob("checkpoints/.step-*.*.partial") if int(path.name[6:14]) > newest(job)]


def await_steps(job, process, count=1):
    """Until this process has logged `count` steps that no earlier one did. Returns its workers by rank."""
    wanted = len(steps(job.folder)) + count
    wait_until(lambda: len(steps(job.folder)) >= wanted, process)
    workers = [child for child in psutil.Process(process.pid).children(recursive=True) if "RANK" in child.environ()]
    return sorted(workers, key=lambda worker: worker.environ()["RANK"])


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ZERO2], ids=["one", "zero2"])
def test_killed_at_random_moments_it_ends_bit_identical(job, tmp_path, flags):
    job |= {"model.dropout": 0.1, "train.save_every": 2, "train.max_steps": 8 * KILLS + 40}
    unbroken = job.at("unbroken")
    unbroken.launch(*flags)
    rng, log, inside_a_save = random.Random(0), tmp_path / "log", 0

    def assert_began_at(step, text):
        assert re.findall(r"Resuming from step (\d+)", text) == [str(step)] * bool(step)

    for kill in range(KILLS):
        start = newest(job)
        with background(job.argv(*flags), log) as process:
            await_steps(job, process, rng.randint(1, 2) if start else 3)
            if kill % 2:
                time.sleep(rng.uniform(0, 0.05))
            else:
                wait_until(lambda: half_written(job), process, pause=0)
        inside_a_save += bool(half_written(job))
        assert_began_at(start, log.read_text())
    start = newest(job)
    assert_began_at(start, job.launch(*flags).stderr)
    print(f"{KILLS} kills, {inside_a_save} inside a save")
    assert start and inside_a_save >= KILLS // 5
    assert final_state(job.folder) == final_state(unbroken.folder)


@pytest.mark.slow
def test_it_resumes_on_any_backend_and_number_of_processes(job, tmp_path):
    job |= {"train.max_steps": 40, "train.lr": 3e-4}
    unbroken = job.at("unbroken")
    unbroken.train()
    legs = [(ZERO2, signal.SIGTERM), ((), signal.SIGINT), (("--processes", 3), signal.SIGUSR1)]
    for flags, number in legs:
        with background(job.argv(*flags), tmp_path / "log") as process:
            workers = await_steps(job, process, 2)
            process.send_signal(number)
            assert process.wait(60) == exits.STOPPED
        assert newest(job) == len(steps(job.folder)) < 40 and not alive(workers)
        assert (tmp_path / "log").read_text().count("Run the same command") == 1
    job.launch("--processes", 2, "--backend", "zero2-offload")
    assert_same_steps(job.folder, unbroken.folder)


@pytest.mark.slow
def test_ctrl_c_saves_and_a_second_one_does_not_wait(job, tmp_path):
    job |= LONG
    with background(job.argv("--processes", 2), tmp_path / "log") as process:
        await_steps(job, process)
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        assert process.wait(60) == exits.STOPPED
    saved = newest(job)
    assert saved == len(steps(job.folder))
    with background(job.argv("--processes", 2), tmp_path / "log") as process:
        workers = await_steps(job, process)
        workers[1].suspend()  # so that the step cannot finish
        os.killpg(process.pid, signal.SIGINT)
        time.sleep(1)  # or the system would merge the two
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == exits.INTERRUPTED
        assert newest(job) == saved and not alive(workers)


@pytest.mark.slow
def test_ctrl_c_saves_even_if_it_has_ended_the_reader_of_the_log(job, tmp_path):
    job |= LONG
    with background(
        ["bash", "-c", 'trap : INT; set -o pipefail; "$@" 2>&1 | cat', "-", *job.argv()], tmp_path / "log"
    ) as shell:
        await_steps(job, shell)
        os.killpg(shell.pid, signal.SIGINT)
        shell.wait(60)
    assert newest(job) == len(steps(job.folder))


@pytest.mark.slow
def test_a_dead_rank_is_restarted_and_no_worker_outlives_the_launcher(job, tmp_path):
    job |= LONG | {"train.save_every": 2}
    with background(job.argv("--processes", 2, "--max-restarts", 1), tmp_path / "log") as process:
        first = await_steps(job, process, 3)
        first[1].kill()
        wait_until(lambda: "Resuming from step" in (tmp_path / "log").read_text(), process)
        second = await_steps(job, process)
        assert len(second) == 2 and not alive(first)
        process.kill()
        wait_until(lambda: not alive(second))
    log = (tmp_path / "log").read_text()
    assert "process 1 was ended by SIGKILL" in log and "Traceback" not in log


@pytest.mark.slow
def test_a_hung_rank_ends_the_job(job, tmp_path):
    job |= LONG | {"train.timeout_seconds": 15}
    with background(job.argv(*ZERO2), tmp_path / "log") as process:
        workers = await_steps(job, process)
        workers[1].suspend()
        assert process.wait(120) == exits.FAILED
        assert not alive(workers)
    assert (tmp_path / "log").read_text().count("silent for train.timeout_seconds") == 1


@pytest.mark.slow
def test_a_stop_that_a_hung_rank_keeps_from_saving_is_a_failure(job, tmp_path):
    job |= LONG | {"train.timeout_seconds": 15}
    with background(job.argv("--processes", 2), tmp_path / "log") as process:
        await_steps(job, process)[1].suspend()
        process.terminate()
        assert process.wait(120) == exits.FAILED
    assert not newest(job) and "could not save" in (tmp_path / "log").read_text()


def handles_signals(process):
    caught = re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{process.pid}/status").read_text())[1]
    return int(caught, 16) >> (signal.SIGUSR1 - 1) & 1


@pytest.mark.slow
def test_stopped_at_random_moments_a_cegi_run_ends_bit_identical(cegi_job, tmp_path):
    dropouts = "model.dropout", "evidence.textual.model.dropout", "evidence.factual.model.dropout"
    cegi_job, rng, log = cegi_job | dict.fromkeys(dropouts, 0.1), random.Random(0), tmp_path / "log"

    def weights(job):
        generators = sorted(job.folder.glob("model/evidence/*/*.safetensors"))
        return final_state(job.folder), [file_digest(path) for path in generators]

    def cache(job):
        return {"MCREASON_CACHE": f"{job.folder}-cache"}

    unbroken = cegi_job.at("unbroken")
    with background(unbroken.argv(), log, **cache(unbroken)) as process:
        started = time.monotonic()
        wait_until(unbroken.folder.exists, process)
        claimed = time.monotonic()
        assert process.wait(DEADLINE) == 0
    start_up, work = claimed - started, time.monotonic() - claimed
    for number in range(STOPS):
        job, sent = cegi_job.at(f"stop-{number}"), rng.choice(STOP_SIGNALS)
        early = number % 6 == 2  # imports take most of a tiny run's time, and would otherwise get most of the signals
        pause = start_up * rng.random() if early else work * (number + rng.random()) / STOPS
        with background(job.argv(), log, **cache(job)) as process:
            wait_until(partial(handles_signals, process) if early else job.folder.exists, process)
            time.sleep(pause)
            process.send_signal(sent)
            asked = time.time()
            code = process.wait(60)
        print(f"{sent.name} {pause:.2f} s into {'start-up' if early else 'the work'}: ", end="")
        print(f"exit code {code} after {time.time() - asked:.1f} s")
        said = log.read_text()
        assert code in (exits.STOPPED, 0) and "Traceback" not in said, said
        assert code or (job.folder / "summary.json").stat().st_mtime < asked + 3, "the signal was lost"
        job.launch(**cache(job))
        assert weights(job) == weights(unbroken)


@pytest.mark.slow
def test_an_error_on_one_rank_ends_all_with_its_cause_printed_once(job):
    job.folder.mkdir()
    (job.folder / "notes.txt").touch()  # only the main process looks
    errors = [line for line in job.launch("--processes", 2, code=exits.REFUSED).stderr.splitlines() if line]
    assert len(errors) == 1 and "holds other files" in errors[0]


@pytest.mark.slow
def test_a_script_saves_on_sigterm_and_returns_the_launchers_code(job, tmp_path):
    job |= LONG
    words = ["bash", ROOT / "launch/one_gpu.sh", *job.words()]
    with background(words, tmp_path / "log", MAIN_PORT=free_port()) as process:
        await_steps(job, process)
        process.terminate()
        code = process.wait(120)
    assert newest(job) == len(steps(job.folder))
    assert (128 - code if code < 0 else code) == 143  # as a shell reports it


SLURM = {
    "srun": 'echo $$ > "$STATE/step"; SLURM_NODEID=0 exec "$@"',
    "scancel": 'kill -s "${1#--signal=}" "$(cat "$STATE/step")"',
    "scontrol": 'if [ "$1" = show ]; then echo 127.0.0.1; else echo "$@" > "$STATE/requeued"; fi',
}


@pytest.mark.slow
def test_the_slurm_script_saves_and_requeues_on_its_warning(job, tmp_path):
    """Slurm's three commands are stand-ins, and all below them is real."""
    job |= LONG
    for name, body in SLURM.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    variables = {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "1", "SLURM_JOB_NODELIST": "a", "STATE": str(tmp_path)}
    variables |= {"SLURM_SUBMIT_DIR": str(ROOT), "PROCESSES": "1", "BACKEND": "ddp", "MAIN_PORT": free_port()}
    words = ["bash", "-c", 'PATH=$STATE:$PATH exec bash "$@"', "sbatch", ROOT / "launch/slurm.sbatch", *job.words()]
    with background(words, tmp_path / "log", **variables) as process:
        workers = await_steps(job, process)
        process.send_signal(signal.SIGUSR1)
        assert process.wait(120) == 0
        assert len(workers) == 1 and not alive(workers)
    assert (tmp_path / "requeued").read_text() == "requeue 7\n"
    assert newest(job) == len(steps(job.folder))
