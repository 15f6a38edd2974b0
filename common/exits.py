"""Exit codes, and ending a job with its cause printed once, however many of its processes fail."""

import fcntl
import os
import re
import sys
import tempfile
import traceback
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from mcreason.common.errors import Diverged, OutOfMemory, UserError, is_out_of_memory
from mcreason.common.files import explain_write_error

FAILED = 1
REFUSED = 2
DIVERGED = 3
OUT_OF_MEMORY = 4
STOPPED = 75
INTERRUPTED = 130


def explain(error: BaseException) -> tuple[int, str]:
    """The exit code and the message."""
    if isinstance(error, UserError):
        code = DIVERGED if isinstance(error, Diverged) else OUT_OF_MEMORY if isinstance(error, OutOfMemory) else REFUSED
        return code, f"error: {error}"
    if isinstance(error, KeyboardInterrupt):
        return STOPPED, f"{str(error) or 'Stopped'}. Run the same command to go on."
    if is_out_of_memory(error):
        return OUT_OF_MEMORY, (
            "error: out of memory. While a model is loading, see `mcreason plan`; while evidence is being written, "
            "lower evidence.textual.decoding.batch_size or evidence.factual.decoding.batch_size."
        )
    if message := explain_write_error(error, Path(str(getattr(error, "filename", None) or "a file"))):
        return REFUSED, f"error: {message}"
    if isinstance(error, OSError) and error.strerror:
        return REFUSED, f"error: {error.filename or 'cannot go on'}: {error.strerror}"
    if isinstance(error, RuntimeError) and (type(error).__name__.startswith("Dist") or "gloo" in str(error).lower()):
        return FAILED, (
            "error: another process of this job has died, or was silent for train.timeout_seconds. "
            "The same command resumes from the last checkpoint. If several nodes never got started, "
            f"set GLOO_SOCKET_IFNAME to the network interface between them.\n({str(error).splitlines()[0][:300]})"
        )
    return FAILED, "".join(traceback.format_exception(error)).rstrip()


def without_passwords(message: str) -> str:
    """For a message that may repeat a URL from the command line."""
    return re.sub(r"(://[^\s:/]*:)\S*(?=@)|(password=)[^\s&]*", r"\1\2***", message)


def last_error(output: str) -> str:
    """The cause in what a failed command printed."""
    lines = [line.strip() for line in output.splitlines() if line.strip()] or ["it printed nothing"]
    return next((line for line in reversed(lines) if line.startswith("error: ")), lines[-1]).removeprefix("error: ")


def report_once(message: str) -> None:
    """Print `message`, unless another process of the same launcher has failed first: that one has the cause."""
    with ExitStack() as held:
        if int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > 1:
            with suppress(OSError):  # on a full disk, rather twice than never
                marker = held.enter_context(_marker().open("ab", buffering=0))
                # The others wait here. If they ended first, the launcher could kill this one before it has spoken.
                fcntl.flock(marker, fcntl.LOCK_EX)
                if os.fstat(marker.fileno()).st_size:
                    return
                marker.write(b"reported")
        print(f"\n{without_passwords(message)}", file=sys.stderr, flush=True)


def _marker() -> Path:
    launcher = psutil.Process(os.getppid())
    attempt = f"{launcher.pid}-{launcher.create_time():.0f}-{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
    return Path(tempfile.gettempdir(), f"mcreason-failure-{os.getuid()}-{attempt}")
