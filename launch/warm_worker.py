"""A process that stays warm between runs, and forks each `mcreason train` from itself.

It holds the imports, and what `warm_up` keeps of the data and the backbone. It never computes with torch, so
it has neither a CUDA context nor OpenMP threads, which a fork would break. A run's memory, random state and faults end
with the run's own process.
"""

import gc
import multiprocessing
import os
import runpy
import signal
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing import forkserver, resource_tracker
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import psutil

from mcreason.common.command import LAUNCHER, mcreason_command
from mcreason.training.config.recipe import Recipe
from mcreason.training.loop.signals import STOP_SIGNALS

PRELOADED = [
    *("mcreason.launch.cli", "mcreason.training.run", "torch._dynamo", "transformers.modeling_utils"),
    *("datasets.arrow_writer", "tensorboard.summary.writer.record_writer", "scipy.optimize", "scipy.stats"),
]
NVML_CHECK = "PYTORCH_NVML_BASED_CUDA_CHECK"
"""Libraries ask on import whether there is a GPU. With this set, torch answers without initialising CUDA."""
POLL_SECONDS = 0.05
MAX_SOCKET_FOLDER = 70
"""Bytes. The fork server's socket lies in the temporary folder, and its whole path may have 107."""


class Request(NamedTuple):
    arguments: list[str]
    recipe: Recipe
    log: Path
    gpu_share: float
    """The share of its GPU's memory that the run may take."""
    cold: bool
    """Start a new interpreter, as for a run that only launches its ranks."""


@contextmanager
def _detached() -> Iterator[None]:
    """For starting the fork server. It and its workers ignore the stop signals, and hold no pipe of the user's open."""
    environment, streams = dict(os.environ), {number: os.dup(number) for number in (1, 2)}
    mask, scratch = signal.pthread_sigmask(signal.SIG_BLOCK, ()), tempfile.gettempdir()
    try:
        if len(os.fsencode(scratch)) > MAX_SOCKET_FOLDER:
            tempfile.tempdir = "/tmp"
        os.environ.update({"OMP_NUM_THREADS": "1", NVML_CHECK: "1"})  # each run sets its own threads
        os.environ.pop("MCREASON_STORAGE", None)  # it may hold a password
        with open(os.devnull, "wb") as nowhere:
            for number in streams:
                os.dup2(nowhere.fileno(), number)
        resource_tracker.ensure_running()  # first, as it unblocks signals
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        yield
    finally:
        for number, copy in streams.items():
            os.dup2(copy, number)
            os.close(copy)
        tempfile.tempdir = scratch
        os.environ.clear()
        os.environ.update(environment)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def start_importing() -> None:
    """Start the fork server, which imports the libraries once for all workers while the caller goes on."""
    forkserver.set_forkserver_preload(PRELOADED)
    with _detached():
        forkserver.ensure_running()


class WarmWorker:
    """The command's handle on one worker. The worker starts with the first run, and again if it has died."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self.environment = environment
        self.connection: Connection | None = None
        self.running = False
        self._code = 0

    def start(self, request: Request) -> None:
        if self.connection is None or self.connection.poll():  # an idle worker says nothing, unless it has died
            self.close()
            start_importing()
            self.connection, theirs = multiprocessing.Pipe()
            environment = {**os.environ, **self.environment}
            environment.pop("MCREASON_STORAGE", None)
            with theirs:
                multiprocessing.get_context("forkserver").Process(target=_serve, args=(theirs, environment)).start()
        self.running = True
        self._send(request)

    def poll(self, seconds: float | None = 0) -> int | None:
        """Return the run's exit code, if it ends within `seconds`. The worker's own death counts as a SIGKILL."""
        if self.running and self.connection and self.connection.poll(seconds):
            self.running = False
            try:
                self._code = self.connection.recv()
            except (EOFError, OSError):
                self._code = -signal.SIGKILL
        return None if self.running else self._code

    def send_signal(self, number: signal.Signals) -> None:
        """SIGKILL goes to all of the run's ranks too."""
        if self.running:
            self._send(number)

    def close(self) -> None:
        """The worker then kills its run, if it has one, and ends. It does the same if this process dies."""
        if self.connection:
            self.connection.close()
        self.connection, self.running = None, False

    def _send(self, message: Request | signal.Signals) -> None:
        assert self.connection
        with suppress(OSError):  # `poll` reports a dead worker
            self.connection.send(message)


def _serve(connection: Connection, environment: Mapping[str, str]) -> None:
    from mcreason.training.experiments.warming import warm_up

    os.environ.update(environment)
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # its threads would not survive a fork
    trained = None
    with suppress(EOFError, OSError):
        while True:
            if isinstance(request := connection.recv(), Request):  # a signal may come after its run has ended
                backbone = request.recipe.model.backbone
                if not request.cold and "--only" not in request.arguments:  # a generator needs none of it
                    warm_up(request.recipe, with_weights=backbone == trained)
                connection.send(code := _supervise(request, connection))
                trained = backbone if code == 0 else trained


def _supervise(request: Request, connection: Connection) -> int:
    gc.freeze()  # or the run's first full collection would copy every page
    run = multiprocessing.get_context("fork").Process(target=_train, args=(request, connection, os.getpid()))
    run.start()
    gc.unfreeze()
    assert run.pid
    try:
        while run.exitcode is None:
            if connection.poll(POLL_SECONDS):
                if (number := connection.recv()) == signal.SIGKILL:
                    break
                os.kill(run.pid, number)
    finally:
        if run.exitcode is None:
            _kill_all(psutil.Process(run.pid))
        run.join()
    assert run.exitcode is not None
    return run.exitcode


def _kill_all(run: psutil.Process) -> None:
    """Kill a run with its ranks, and wait for them, so that the GPUs are free and nothing more is written."""
    processes, deadline = [run, *run.children(recursive=True)], time.monotonic() + 60
    while sum(map(_kill_if_alive, processes)) and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)


def _kill_if_alive(process: psutil.Process) -> bool:
    try:
        process.kill()
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def _train(request: Request, connection: Connection, worker: int) -> None:
    connection.close()
    with request.log.open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    os.environ.pop(NVML_CHECK, None)  # NVML also counts a GPU that CUDA cannot use
    os.environ[LAUNCHER] = str(worker)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    if request.cold or not _take_gpu(request.gpu_share):
        os.execv(sys.executable, mcreason_command(*request.arguments))
    import torch

    torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"].partition(",")[0]))  # OpenMP read it before the fork
    sys.argv[1:] = request.arguments
    runpy.run_module("mcreason", run_name="__main__")


def _take_gpu(share: float) -> bool:
    """Cap the run's memory on its GPU, if it has one. Return False if a library initialised CUDA before the fork."""
    import torch

    try:
        if os.environ["CUDA_VISIBLE_DEVICES"]:
            torch.cuda.set_per_process_memory_fraction(share)
    except RuntimeError:
        return False
    return True
