"""Ctrl-C, SIGTERM and Slurm's warning: stop at once where nothing would be lost, and otherwise after the step.

An exception from a signal handler can be dropped, as in a destructor, or come out of a library as another one.
So a request is a flag that stays set, and a watchdog ends the process if the exception has not.
"""

import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import FrameType
from typing import Any

from mcreason.common import exits

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
UNWIND_SECONDS = 1.5
"""How long a process that has nothing to save gets to end by itself."""


class Stopped(KeyboardInterrupt):
    """The job was asked to stop, and the same command will go on from where it was."""


@dataclass(eq=False)
class StopRequest:
    """A signal handler that remembers."""

    made: bool = False
    interrupts: int = 0
    deferred: bool = False
    """There is unsaved work, and the training loop answers the request."""

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.interrupts += number == signal.SIGINT
        if self.interrupts > 1:
            os._exit(exits.INTERRUPTED)
        if self.made:
            return
        self.made = True
        if not self.deferred:
            if not _is_importing(frame):  # an extension module that is interrupted while it loads may abort
                raise Stopped
        elif os.environ.get("LOCAL_RANK", "0") == "0":
            with suppress(OSError):
                os.write(2, b"\nStopping after this step. A second Ctrl-C stops at once.\n")


def _is_importing(frame: FrameType | None) -> bool:
    return any("importlib._bootstrap" in each.f_code.co_filename for each, _ in traceback.walk_stack(frame))


@contextmanager
def immediate(give_up: Callable[[], None]) -> Iterator[None]:
    """Around a whole command: a signal raises `Stopped`, and after the block signals are ignored.

    `give_up` ends the process. Another thread calls it if the block outlasts a signal that is not deferred.
    """
    request, over = StopRequest(), threading.Event()
    wakeups, writer = os.pipe()

    def watch() -> None:
        while True:
            # Python writes here even while native code keeps the main thread from running the handler.
            is_ours = signal.getsignal(os.read(wakeups, 1)[0]) is request
            if is_ours and not over.wait(UNWIND_SECONDS) and not request.deferred:
                give_up()

    def report_unraisable(problem: Any) -> None:
        if not isinstance(problem.exc_value, Stopped):
            sys.__unraisablehook__(problem)

    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))  # a child's signals are its own
    sys.unraisablehook = report_unraisable
    threading.Thread(target=watch, daemon=True).start()
    try:
        for number in STOP_SIGNALS:
            signal.signal(number, request)
        yield
    except Exception as error:
        if request.made and not request.deferred:
            raise Stopped from error
        raise
    finally:
        request.made = True  # so that the handler raises nothing more
        over.set()
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)


@contextmanager
def deferred() -> Iterator[StopRequest]:
    """Inside the block a signal only marks the request, but a second Ctrl-C ends the process.

    The block must save its work before it ends, as a request that is still unanswered then raises `Stopped`.
    """
    handled = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    present = signal.getsignal(signal.SIGTERM)
    request = present if handled and isinstance(present, StopRequest) else StopRequest()
    request.deferred = True
    before = {number: signal.signal(number, request) for number in handled}
    try:
        yield request
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        request.deferred = request.made  # a failure to save must come out as itself
    if request.made:
        raise Stopped
