"""Training many runs side by side, each as a `mcreason train` of its own, on its own GPUs or share of the CPU."""

import logging
import os
import signal
import subprocess
import time
from dataclasses import dataclass
from types import FrameType

import psutil

from mcreason.common import exits
from mcreason.common.command import child_environment, mcreason_command
from mcreason.common.errors import UserError
from mcreason.training.config.loading import write_recipe
from mcreason.training.distributed.machine import cores
from mcreason.training.experiments.jobs import Failure, Job, Work
from mcreason.training.loop.signals import STOP_SIGNALS, Stopped
from mcreason.training.runs.metrics_log import read_metrics

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5
RESTARTS = 2
"""For a run whose process was killed, or failed for no known cause."""


@dataclass
class Slot:
    """One worker's hardware, and the job on it."""

    environment: dict[str, str]
    flags: list[str]
    job: Job | None = None
    process: subprocess.Popen[bytes] | None = None
    restarts: int = 0

    def start(self, job: Job, restarts: int = 0) -> None:
        self.job, self.restarts = job, restarts
        write_recipe(recipe := job.folder.with_name(f"{job.folder.name}.yaml"), job.recipe)
        words = ["train", str(recipe.absolute()), *self.flags, *(["--only", job.only] if job.only else [])]
        environment = child_environment(**self.environment)
        environment.pop("MCREASON_STORAGE", None)
        self.log = recipe.with_suffix(".log")
        with self.log.open("ab") as file:
            self.log_start = file.tell()
            self.process = subprocess.Popen(
                mcreason_command(*words),
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                env=environment,
            )

    def kill(self) -> None:
        """All its ranks, and wait for them, so that the GPUs are free and nothing more is written."""
        if self.process and self.process.poll() is None:
            ranks = psutil.Process(self.process.pid).children(recursive=True)
            self.process.kill()
            self.process.wait()
            deadline = time.monotonic() + 60
            while sum(map(_still_alive, ranks)) and time.monotonic() < deadline:
                time.sleep(0.05)

    def failure(self, code: int) -> Failure:
        said = exits.last_error(self.log.read_bytes()[self.log_start :].decode(errors="replace"))
        if code < 0:
            return Failure("crashed", f"it was ended by {signal.Signals(-code).name}, as when memory runs out")
        if code == exits.REFUSED and "no room to write" in said:
            raise UserError(said)  # no fault of this run's, and the next would meet it too
        if code in (exits.DIVERGED, exits.OUT_OF_MEMORY):
            return Failure("diverged" if code == exits.DIVERGED else "out of memory", said)
        return Failure("refused" if code == exits.REFUSED else "crashed", said)


def _still_alive(process: psutil.Process) -> bool:
    """Kills it, and returns whether it was still alive."""
    try:
        process.kill()
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def make_slots(workers: int | None, processes: int, backend: str | None, gpus: list[str]) -> list[Slot]:
    workers = workers or max(1, len(gpus) // processes)
    if 0 < len(gpus) < workers * processes:
        raise UserError(
            f"{workers} worker(s) of {processes} process(es) need a GPU for each, and this machine has {len(gpus)}"
        )
    flags = ["--processes", str(processes), *(["--backend", backend] if backend else [])]
    threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, cores() // (workers * processes)))
    shares = [",".join(gpus[index * processes : (index + 1) * processes]) for index in range(workers)]
    return [Slot({"OMP_NUM_THREADS": threads, "CUDA_VISIBLE_DEVICES": share}, flags) for share in shares]


def visible_gpus() -> list[str]:
    """Refuse an unusable GPU here, since a run would take its empty CUDA_VISIBLE_DEVICES for the user's choice."""
    import torch

    from mcreason.common.devices import refuse_unusable_gpu

    refuse_unusable_gpu()
    count, named = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else list(map(str, range(count)))


def run(work: Work, slots: list[Slot], unit: str) -> None:
    """Until every job has ended. A worker with nothing to do waits, to take up the job of one that dies."""
    from mcreason.common.process_group import Group

    received: list[int] = []

    def note(number: int, frame: FrameType | None) -> None:
        received.append(number)
        if received.count(signal.SIGINT) > 1:
            os._exit(exits.INTERRUPTED)  # the jobs end with their launcher

    before = {number: signal.signal(number, note) for number in STOP_SIGNALS}
    ended, total = work.progress()
    try:
        with Group().progress(total=total, initial=ended, unit=unit, smoothing=0) as bar:
            while ended < total and not received:
                for slot in slots:
                    _tend(slot, work, received)
                ended, total = work.progress()
                bar.set_postfix_str("; ".join(_status(slot.job) for slot in slots if slot.job), refresh=False)
                bar.miniters = 0
                bar.update(ended - bar.n)
                time.sleep(POLL_SECONDS * (ended < total))
    finally:
        _stop(slots)
        for number, handler in before.items():
            signal.signal(number, handler)
    if ended < total:
        raise Stopped(f"Stopped with {ended} of {total} {unit}s ended")


def _tend(slot: Slot, work: Work, received: list[int]) -> None:
    if slot.job and slot.process:
        job, code = slot.job, slot.process.poll()
        if not work.watch(job):
            slot.kill()
            code = 0
        if code is None or received:
            return
        failure = slot.failure(code) if code else None
        if failure and failure.kind == "crashed" and slot.restarts < RESTARTS:
            log.warning("Restarting %s from its checkpoint: %s", job.name, failure.message)
            slot.start(job, slot.restarts + 1)
            return
        slot.job = slot.process = None
        work.finish(job, failure)
        work.progress()  # it may give up here, before another job starts
    if not received and (taken := work.take()):
        slot.start(taken)


def _status(job: Job) -> str:
    lines = read_metrics(job.folder)
    return f"{job.name}: step {lines[-1]['step']}" if lines else f"{job.name}: starting"


def _stop(slots: list[Slot]) -> None:
    """Each finishes its step and saves."""
    running = [slot.process for slot in slots if slot.process and slot.process.poll() is None]
    for process in running:
        process.terminate()
    for process in running:
        process.wait()
