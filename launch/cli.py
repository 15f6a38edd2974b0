"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import argparse
import gc
import logging
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn, TextIO

from mcreason.common import exits
from mcreason.common.command import LAUNCHER
from mcreason.common.errors import UserError
from mcreason.common.threads import set_spin_count
from mcreason.data.formats.pipes import STANDARD_INPUT
from mcreason.launch import processes
from mcreason.launch.arguments import parse
from mcreason.training.distributed.machine import cores


class _TqdmHandler(logging.Handler):
    """Prints above the progress bars, and each warning once, though a file may be parsed several times."""

    def __init__(self) -> None:
        super().__init__()
        self.warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        if (text := level + record.getMessage()) not in self.warned:
            tqdm.write(text, file=sys.stderr)
        if record.levelno == logging.WARNING:
            self.warned.add(text)


class _SafeStderr:
    """Standard error that may go away. Ctrl-C ends `| tee log` first, and the run has still to be saved."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        with suppress(OSError):
            self.stream.write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(OSError):
            self.stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


def _set_up_logging() -> None:
    sys.stderr = _SafeStderr(sys.stderr)
    logger = logging.getLogger("mcreason")
    logger.handlers, logger.propagate = [_TqdmHandler()], False
    logger.setLevel(logging.INFO if processes.is_main() else logging.ERROR)
    warnings.simplefilter("ignore", FutureWarning)  # one library's, to another
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")


def _set_up_environment() -> None:
    """Set the variables that libraries read once, as they are imported."""
    if not processes.is_main() or not sys.stderr.isatty():
        for name in "HF_HUB_DISABLE_PROGRESS_BARS", "HF_DATASETS_DISABLE_PROGRESS_BARS", "TQDM_DISABLE":
            os.environ.setdefault(name, "1")
    if "LOCAL_SIZE" in os.environ and "LOCAL_RANK" in os.environ:  # the `deepspeed` launcher's name for it
        os.environ.setdefault("LOCAL_WORLD_SIZE", os.environ["LOCAL_SIZE"])
        os.environ.setdefault("OMP_NUM_THREADS", str(max(1, cores() // int(os.environ["LOCAL_SIZE"]))))


def _local_processes(options: argparse.Namespace) -> int:
    """How many processes the job computes in on this machine: a launcher's ranks, or all of a search's workers."""
    given = vars(options)
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE") or given.get("processes") or given.get("each") or 1)
    return ranks * int(given.get("workers") or 1)


def _run(options: argparse.Namespace, arguments: Sequence[str]) -> int:
    wanted, backend = getattr(options, "processes", None), getattr(options, "backend", None)
    restarts = getattr(options, "max_restarts", 0)
    if processes.is_worker() or LAUNCHER in os.environ:
        processes.die_with_launcher()
    if processes.is_worker():
        started = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        if wanted not in (None, started):
            raise UserError(f"--processes is {wanted}, but the launcher started {started} on this machine")
    elif getattr(options, "dry_run", False):
        pass  # it describes the processes, and starts none
    elif (wanted or 1) > 1 or backend in ("zero2", "zero2-offload") or restarts > 0:
        if precheck := getattr(options, "precheck", None):
            precheck(options)
        piped = getattr(options, "file", None) in STANDARD_INPUT
        return processes.launch(arguments, wanted or 1, restarts, share_input=piped)
    with processes.stoppable(), processes.results_stream() as results:
        options.run(options, results)
    return 0


def main() -> NoReturn:
    arguments = sys.argv[1:]
    _set_up_environment()
    options = parse(arguments)
    set_spin_count(_local_processes(options))
    _set_up_logging()
    try:
        code = _run(options, arguments)
    except BrokenPipeError:  # the reader has had enough, as with `| head`
        os._exit(0)
    except (Exception, KeyboardInterrupt) as error:
        code, message = exits.explain(error)
        exits.report_once(message)
        if processes.is_worker():
            os._exit(code)  # a tidy exit would wait for processes that may be gone
    gc.freeze()  # or the interpreter would scan all of torch's objects for cycles, several times, as it ends
    sys.exit(code)
