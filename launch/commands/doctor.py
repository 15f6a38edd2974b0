from argparse import Namespace
from typing import Any, TextIO

from mcreason.common.errors import UserError
from mcreason.launch.flags import add_command


def add_to(top: Any) -> None:
    parser = add_command(top, "doctor", doctor)
    parser.add_argument("--quick", action="store_true", help="check one precision, and train on one process only")


def doctor(options: Namespace, results: TextIO) -> None:
    """Check that this machine trains correctly."""
    from mcreason.training.doctor import examine

    failures = 0
    for state, name, detail in examine(options.quick):
        print(f"{state:8} {name}: {detail}", file=results, flush=True)
        failures += state == "FAILED"
    if failures:
        raise UserError(f"{failures} check(s) failed")
