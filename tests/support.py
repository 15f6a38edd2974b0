"""Running mcreason, inside the test's process or as a user would."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import StringIO
from pathlib import Path
from unittest import mock

import psutil
import pytest

from mcreason.common.files import file_digest
from mcreason.launch import cli
from mcreason.modeling.reader import Reader
from mcreason.training import run
from mcreason.training.distributed.engine import Engine
from mcreason.training.runs.metrics_log import read_metrics
from mcreason.training.runs.resolve import resolve_recipe

ROOT = Path(__file__).resolve().parents[1]
MCREASON = (sys.executable, "-m", "mcreason")
DEADLINE = 400


def environment(**extra):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("ACCELERATE_")}
    hidden = {} if "MCREASON_TEST_SEES_GPU" in os.environ else {"CUDA_VISIBLE_DEVICES": "", "DS_ACCELERATOR": "cpu"}
    return {**inherited, "PATH": path, "OMP_NUM_THREADS": "1", **hidden, **extra}


def shell(*words, code=0, cwd=None, **variables):
    done = subprocess.run(
        list(map(str, words)), capture_output=True, text=True, env=environment(**variables), timeout=DEADLINE, cwd=cwd
    )
    assert done.returncode == code, done.stderr[-4000:]
    return done


@contextmanager
def background(words, log, **variables):
    """A process with its output in `log`. Nothing that it started survives the block."""
    with open(log, "w") as file:
        process = subprocess.Popen(
            list(map(str, words)), stdout=file, stderr=file, env=environment(**variables), start_new_session=True
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_until(condition, process=None, pause=0.01):
    deadline = time.monotonic() + DEADLINE
    while not condition():
        assert process is None or process.poll() is None, "the process ended first"
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)


def held_by_another_host(lock):
    """Leave a lock as it looks where `flock` holds on one host only. Returns the file whose time is the heartbeat."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    (record := lock.with_name(f"{lock.name}.host")).write_text("another-node")
    return record


def alive(processes):
    living = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                living.append(process)
    return living


def command(*words):
    """A command's standard output, from this process."""
    options, results = cli.parse(list(map(str, words))), StringIO()
    options.run(options, results)
    return results.getvalue()


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def write_questions(path, questions):
    path.write_text("".join(json.dumps(question.to_json()) + "\n" for question in questions))
    return path


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def steps(folder):
    return [line for line in read_metrics(folder) if "loss" in line]


def assert_same_steps(folder, reference):
    ours, theirs = steps(folder), steps(reference)
    assert theirs and [line["step"] for line in ours] == [line["step"] for line in theirs]
    for key in "loss", "grad_norm", "lr":
        assert [line[key] for line in ours] == pytest.approx([line[key] for line in theirs], rel=1e-4), key


def losses(folder):
    return [line["loss"] for line in steps(folder)]


def stop_after(step_count, job, **options):
    """Train in this process, which gets SIGTERM during the reader's step `step_count`."""
    take_step, taken = Engine.step, []

    def step(engine, *arguments, **keywords):
        if isinstance(engine.model, Reader):
            taken.append(None)
            if len(taken) == step_count:
                signal.raise_signal(signal.SIGTERM)
        return take_step(engine, *arguments, **keywords)

    with mock.patch.object(Engine, "step", step), pytest.raises(KeyboardInterrupt, match="saved"):
        job.train(**options)


def checkpoint_state(folder):
    return json.loads((max(folder.glob("checkpoints/step-*")) / "state.json").read_text())


def final_state(folder):
    """The checksums of the last weights and moments and of the best model, and every logged loss."""
    files = [*max(folder.glob("checkpoints/step-*")).glob("*.safetensors"), folder / "model/model.safetensors"]
    return list(map(file_digest, sorted(files))), [(line["step"], line["loss"]) for line in steps(folder)]


@dataclass(frozen=True)
class Job:
    recipe: str
    settings: dict

    def __or__(self, changes):
        return Job(self.recipe, self.settings | changes)

    @property
    def folder(self):
        return self.settings["output"]

    def at(self, name):
        return self | {"output": self.folder.with_name(name)}

    def words(self):
        return [self.recipe, *(f"{key}={value}" for key, value in self.settings.items())]

    def argv(self, *flags):
        return [*MCREASON, "train", *self.words(), *flags]

    def load(self):
        return resolve_recipe(self.recipe, self.settings)

    def train(self, **options):
        """In this process."""
        return run.train(self.load(), **options)

    def launch(self, *flags, **options):
        return shell(*self.argv(*flags), **options)

    def summary(self):
        return json.loads((self.folder / "summary.json").read_text())
