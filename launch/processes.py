"""Starting a command's processes on this machine, and what each of them does to fit in."""

import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import FrameType
from typing import TYPE_CHECKING, TextIO

from mcreason.common import exits
from mcreason.common.command import LAUNCHER, child_environment, mcreason_command
from mcreason.common.startup import without_gc
from mcreason.data.formats import pipes
from mcreason.training.distributed.machine import cores
from mcreason.training.loop import signals
from mcreason.training.loop.signals import STOP_SIGNALS, Stopped

if TYPE_CHECKING:
    from mcreason.common.process_group import Group

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
GRACE_SECONDS = 5.0
"""How long the other processes get to end by themselves once one has ended badly."""


def is_worker() -> bool:
    """Whether a launcher started this process: ours, torchrun or `accelerate launch`."""
    return "LOCAL_RANK" in os.environ or "ACCELERATE_MIXED_PRECISION" in os.environ


def is_main() -> bool:
    return os.environ.get("RANK", "0") == "0"


def launch(arguments: Sequence[str], processes: int, max_restarts: int = 0, share_input: bool = False) -> int:
    """Run `mcreason ARGUMENTS` as `processes` workers, again after a death if restarts are left.

    With `share_input`, each of them can read all of standard input.
    """
    input_file = pipes.copy_of("-").path if share_input else None
    workers: list[subprocess.Popen[bytes]] = []
    received: list[int] = []

    def forward(number: int, frame: FrameType | None) -> None:
        received.append(number)
        for worker in workers:
            # Ctrl-C at a terminal reaches the workers too, and passing it on as such would count as a second.
            worker.send_signal(signal.SIGKILL if received.count(signal.SIGINT) > 1 else signal.SIGTERM)

    for number in STOP_SIGNALS:
        signal.signal(number, forward)
    for attempt in range(max_restarts + 1):
        if attempt:
            log.warning("Restarting (%d of %d)", attempt, max_restarts)
        shared = child_environment(**_group_environment(processes), TORCHELASTIC_RESTART_COUNT=str(attempt))
        shared |= {"MCREASON_INPUT_SHARED": "1"} if input_file else {}
        command = mcreason_command(*arguments)
        workers.clear()
        for rank in map(str, range(processes)):
            with open(input_file, "rb") if input_file else nullcontext() as stdin:
                workers.append(subprocess.Popen(command, stdin=stdin, env={**shared, "RANK": rank, "LOCAL_RANK": rank}))
        for worker in workers if received else ():  # it came while they were being started
            worker.terminate()
        code = _supervise(workers, received)
        if code != exits.FAILED or received:
            break
    return code


def _group_environment(processes: int) -> dict[str, str]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    return {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "WORLD_SIZE": str(processes),
        "LOCAL_WORLD_SIZE": str(processes),
        "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS") or str(max(1, cores() // processes)),
    }


def _supervise(workers: Sequence[subprocess.Popen[bytes]], received: list[int]) -> int:
    while None in (codes := [worker.poll() for worker in workers]) and not any(codes):
        time.sleep(POLL_SECONDS)
    deadline = time.monotonic() + GRACE_SECONDS
    while None in [worker.poll() for worker in workers] and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
    ended = [worker.returncode for worker in workers]
    for worker in workers:
        worker.kill()
        worker.wait()
    if received.count(signal.SIGINT) > 1:
        return exits.INTERRUPTED
    for code in exits.REFUSED, exits.DIVERGED, exits.OUT_OF_MEMORY, exits.STOPPED, exits.INTERRUPTED:
        if code in ended:
            return code
    if received and any(ended):
        if any(-code in STOP_SIGNALS for code in ended if code):  # too early for it to have a handler, or work
            return exits.STOPPED
        log.error("the job was asked to stop, but could not save. The same command resumes from the last checkpoint.")
    for rank, first in enumerate(codes):
        if first and first < 0:
            hint = ", which is what the system sends when memory runs out" if first == -signal.SIGKILL else ""
            log.error("process %d was ended by %s%s", rank, signal.Signals(-first).name, hint)
    return exits.FAILED if any(code != 0 for code in ended) else 0


def stoppable() -> AbstractContextManager[None]:
    """Around a command. Outside the training loop all work is kept as it comes, so a signal ends it at once."""

    def give_up() -> None:
        try:
            exits.report_once(exits.explain(Stopped())[1])
        finally:
            os._exit(exits.STOPPED)

    return signals.immediate(give_up)


def die_with_launcher() -> None:
    # Our launcher names itself, since it may have died before this process got here.
    launcher = int(os.environ.pop(LAUNCHER, os.getppid()))

    def watch() -> None:
        while os.getppid() == launcher:
            time.sleep(POLL_SECONDS)
        os._exit(exits.FAILED)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def results_stream() -> Iterator[TextIO]:
    """Standard output, for the main process's results alone. What libraries print there goes to standard error."""
    sys.stdout.flush()
    encoding = sys.stdout.encoding if os.isatty(1) else "utf-8"  # files and pipes get UTF-8 in any locale
    with open(os.dup(1) if is_main() else os.devnull, "w", encoding=encoding, errors="backslashreplace") as results:
        os.dup2(2, 1)
        try:
            yield results
        finally:
            sys.stdout.flush()
            os.dup2(results.fileno(), 1)


@contextmanager
def process_group() -> Iterator["Group"]:
    """The processes that share a command's questions."""
    if "RANK" not in os.environ:
        with without_gc():
            from mcreason.common.process_group import Group

        yield Group()
        return
    from mcreason.training.config.loop_config import TrainConfig
    from mcreason.training.distributed.cluster import Cluster

    cluster = Cluster(TrainConfig())
    yield cluster
    cluster.close()
