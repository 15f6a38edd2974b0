"""A stop signal at an awkward moment. The command line is real, and only the command's body is the test's."""

import sys

import pytest

from mcreason.common import exits
from support import shell

PROGRAM = """
import atexit, os, signal, sys, time
from mcreason.launch import cli
from mcreason.launch.commands import train
from mcreason.training.loop import signals

def stop():
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(0.01)

class Doomed:
    def __del__(self):
        stop()

def in_a_destructor():
    Doomed()
    time.sleep(8)

def in_a_destructor_before_the_loop():
    Doomed()
    with signals.deferred() as request:
        if request.made:
            raise signals.Stopped("Stopped and saved")

def turned_into_another_error():
    try:
        stop()
    except BaseException:
        raise TypeError("a library's own") from None

def in_native_code_that_goes_on():
    os.system(f"(sleep 0.2; kill {os.getpid()}) &")
    try:
        os.system("sleep 8 >&- 2>&-")
    finally:
        print("came back", file=sys.stderr)

def at_the_very_end_of_the_loop():
    with signals.deferred():
        stop()

def in_a_loop_that_is_slow_to_save():
    with signals.deferred():
        stop()
        time.sleep(3)
        raise signals.Stopped("Stopped and saved")

def in_a_loop_that_cannot_save():
    with signals.deferred():
        stop()
        raise OSError(28, os.strerror(28), "runs/x/checkpoints")

def after_the_command_has_finished():
    atexit.register(stop)

body = globals()[sys.argv.pop()]
train.train = lambda options, results: body()
train.train.__doc__ = "Train."
cli.main()
"""


@pytest.mark.parametrize(
    ("moment", "code", "said"),
    [
        ("in_a_destructor", exits.STOPPED, "Run the same command"),
        ("in_a_destructor_before_the_loop", exits.STOPPED, "Stopped and saved"),
        ("turned_into_another_error", exits.STOPPED, "Run the same command"),
        ("at_the_very_end_of_the_loop", exits.STOPPED, "Run the same command"),
        pytest.param("in_a_loop_that_is_slow_to_save", exits.STOPPED, "Stopped and saved", marks=pytest.mark.slow),
        ("in_a_loop_that_cannot_save", exits.REFUSED, "no room to write runs/x/checkpoints"),
        ("after_the_command_has_finished", 0, ""),
    ],
)
def test_a_signal_is_never_lost(moment, code, said):
    stderr = shell(sys.executable, "-c", PROGRAM, "train", "quickstart", moment, code=code).stderr
    assert said in stderr and "Traceback" not in stderr


@pytest.mark.slow
def test_native_code_does_not_hold_up_a_stop():
    stderr = shell(sys.executable, "-c", PROGRAM, "train", "quickstart", "in_native_code_that_goes_on", code=75).stderr
    assert "Run the same command" in stderr and "came back" not in stderr
