"""Training many runs side by side, each as a `mcreason train` of its own, on its own GPUs or share of the CPU."""

import logging
import math
import os
import re
import signal
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import wait
from pathlib import Path
from types import FrameType

from mcreason.common import exits
from mcreason.common.errors import UserError
from mcreason.common.progress import progress
from mcreason.launch.warm_worker import Request, WarmWorker
from mcreason.training.config.loading import write_recipe
from mcreason.training.config.recipe import Recipe
from mcreason.training.distributed.machine import cores
from mcreason.training.experiments.jobs import Failure, Job, Work
from mcreason.training.loop.signals import STOP_SIGNALS, Stopped
from mcreason.training.runs.metrics_log import read_metrics

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5
RESTARTS = 2
"""For a run whose process was killed, or failed for no known cause."""
_WARNING = re.compile(r"(?:^warning: |:\d+: \w*Warning: )(.+)", re.MULTILINE)
"""mcreason's own, and Python's."""


@dataclass(frozen=True)
class Resources:
    """What the command line gives the runs. `processes` and `backend` are each run's."""

    workers: int | None
    processes: int
    backend: str | None
    gpus: list[str]

    @property
    def uses_launcher(self) -> bool:
        return self.processes > 1 or self.backend in ("zero2", "zero2-offload")


class Slot:
    """One worker's hardware, and the job on it."""

    def __init__(self, resources: Resources, environment: dict[str, str], gpu_share: float) -> None:
        self.resources, self.gpu_share, self.worker = resources, gpu_share, WarmWorker(environment)
        self.job: Job | None = None
        self.restarts, self.log_path, self.log_start, self.log_read = 0, Path(), 0, 0

    def start(self, job: Job, restarts: int = 0) -> None:
        self.job, self.restarts = job, restarts
        write_recipe(recipe := job.folder.with_name(f"{job.folder.name}.yaml").absolute(), job.recipe)
        words = ["train", str(recipe), "--processes", str(self.resources.processes)]
        for flag, value in ("--backend", self.resources.backend), ("--only", job.only):
            words += [flag, value] if value else []
        self.log_path = recipe.with_suffix(".log")
        self.log_path.touch()
        self.log_start = self.log_read = self.log_path.stat().st_size
        self.worker.start(Request(words, job.recipe, self.log_path, self.gpu_share, self.resources.uses_launcher))

    def new_warnings(self) -> list[str]:
        with self.log_path.open("rb") as file:
            file.seek(self.log_read)
            lines, newline, _ = file.read().rpartition(b"\n")
        self.log_read += len(lines + newline)
        return _WARNING.findall(lines.decode(errors="replace"))

    def failure(self, code: int) -> Failure:
        said = exits.last_error(self.log_path.read_bytes()[self.log_start :].decode(errors="replace"))
        if code < 0:
            return Failure("crashed", f"it was ended by {signal.Signals(-code).name}, as when memory runs out")
        if code == exits.REFUSED and "no room to write" in said:
            raise UserError(said)  # no fault of this run's, and the next would meet it too
        if code in (exits.DIVERGED, exits.OUT_OF_MEMORY):
            return Failure("diverged" if code == exits.DIVERGED else "out of memory", said)
        return Failure("refused" if code == exits.REFUSED else "crashed", said)


def visible_gpus() -> list[str]:
    """Refuse an unusable GPU here, since a run would take its empty CUDA_VISIBLE_DEVICES for the user's choice."""
    import torch

    from mcreason.common.devices import refuse_unusable_gpu

    refuse_unusable_gpu()
    count, named = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else list(map(str, range(count)))


def make_slots(resources: Resources, recipes: Sequence[Recipe], runs: int) -> list[Slot]:
    """Deal out the hardware for `runs` runs, of which `recipes` are the largest. Runs that fit together share it."""
    from mcreason.training.experiments.sharing import runs_on_cpu, runs_per_gpu

    gpus, processes, wanted = resources.gpus, resources.processes, resources.workers
    groups = [gpus[start : start + processes] for start in range(0, len(gpus) - processes + 1, processes)]
    per_group = 1
    if groups and not resources.uses_launcher and (wanted or runs) > len(groups):
        per_group = runs_per_gpu(recipes, math.ceil((wanted or runs) / len(groups)), insist=bool(wanted))
    if not (gpus or wanted or resources.uses_launcher or os.environ.get("OMP_NUM_THREADS")):
        wanted = runs_on_cpu(recipes, runs)
    workers = wanted or max(1, min(runs, per_group * len(groups)))
    if gpus and workers > per_group * len(groups):
        raise UserError(
            f"{workers} worker(s) of {processes} process(es) do not fit: this machine has {len(gpus)} GPU(s), "
            f"with room for {per_group} process(es) on each"
        )
    threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, cores() // (workers * processes)))
    devices = [",".join(groups[index % len(groups)]) if groups else "" for index in range(workers)]
    return [
        Slot(resources, {"OMP_NUM_THREADS": threads, "CUDA_VISIBLE_DEVICES": own}, 1 / devices.count(own))
        for own in devices
    ]


def run(work: Work, resources: Resources, unit: str, warned: set[str]) -> None:
    """Train until every job has ended. A worker with nothing to do waits, to take up the job of one that dies.

    `warned` has the runs' warnings that have been passed on.
    """
    ended, total = work.progress()
    if ended == total:
        return
    # A CPU's results depend on the number of threads, so resumed runs get as many as they would have had.
    slots, received = make_slots(resources, work.largest_recipes(), total - ended if resources.gpus else total), []
    log.info("Training %d at a time", len(slots))

    def note(number: int, frame: FrameType | None) -> None:
        received.append(number)
        if received.count(signal.SIGINT) > 1:
            os._exit(exits.INTERRUPTED)  # the workers then kill their runs

    before = {number: signal.signal(number, note) for number in STOP_SIGNALS}
    try:
        with progress(total=total, initial=ended, unit=unit, smoothing=0) as bar:
            while ended < total and not received:
                for slot in slots:
                    _advance(slot, work, received, warned)
                ended, total = work.progress()
                bar.set_postfix_str("; ".join(_status(slot.job) for slot in slots if slot.job), refresh=False)
                bar.miniters = 0
                bar.update(ended - bar.n)
                busy = [slot.worker.connection for slot in slots if slot.job and slot.worker.connection]
                wait(busy, POLL_SECONDS * (ended < total))
    finally:
        _stop(slots)
        for number, handler in before.items():
            signal.signal(number, handler)
    if ended < total:
        raise Stopped(f"Stopped with {ended} of {total} {unit}s ended")


def _advance(slot: Slot, work: Work, received: list[int], warned: set[str]) -> None:
    """Watch the slot's job, record its end, and start the next."""
    if job := slot.job:
        code = slot.worker.poll()
        if not work.watch(job):
            slot.worker.send_signal(signal.SIGKILL)
            slot.worker.poll(None)
            code = 0
        for warning in slot.new_warnings():
            if (kind := re.sub(r"\d[\d.,]*", "", warning)) not in warned:  # other figures are no news
                warned.add(kind)
                log.warning("%s (first in %s)", warning, job.name)
        if code is None or received:
            return
        failure = slot.failure(code) if code else None
        if failure and failure.kind == "crashed" and slot.restarts < RESTARTS:
            log.warning("Restarting %s from its checkpoint: %s", job.name, failure.message)
            slot.start(job, slot.restarts + 1)
            return
        slot.job = None
        work.finish(job, failure)
        work.progress()  # it may give up here, before another job starts
    if not received and (taken := work.take()):
        slot.start(taken)


def _status(job: Job) -> str:
    lines = read_metrics(job.folder)
    return f"{job.name}: step {lines[-1]['step']}" if lines else f"{job.name}: starting"


def _stop(slots: list[Slot]) -> None:
    """Let each run finish its step and save."""
    for slot in slots:
        slot.worker.send_signal(signal.SIGTERM)
    for slot in slots:
        slot.worker.poll(None)
        slot.worker.close()
