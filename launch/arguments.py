"""Parsing the command line. Each command declares its own arguments."""

import argparse
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from mcreason import __version__
from mcreason.common import exits
from mcreason.launch.flags import take_overrides

COMMANDS = (
    *("train", "evidence", "complete", "predict", "evaluate", "explain", "serve", "export", "data"),
    *("audit", "search", "study", "runs", "compare", "plan", "bench", "doctor"),
)
"""The modules of `launch/commands/`, in the order of `--help`."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(exits.without_passwords(message))


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser("mcreason", description="Multiple-choice logic and common sense: DaGATN and CEGI.")
    parser.add_argument("--version", action="version", version=f"mcreason {__version__}")
    # `deepspeed --module` adds this. The same number is in the environment.
    parser.add_argument("--local_rank", "--local-rank", type=int, help=argparse.SUPPRESS)
    top = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMANDS:
        import_module(f"mcreason.launch.commands.{name}").add_to(top)
    return parser


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = build_parser()
    options, rest = parser.parse_known_args(arguments)
    words = getattr(options, "words", "overrides")  # the argument that takes any number of them
    if rest and (not hasattr(options, words) or any(word.startswith("-") and word != "-" for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:  # argparse stops collecting them at the first flag
        setattr(options, words, [*getattr(options, words), *rest])
    if words == "models":
        if len(names := take_overrides(options, options.models)) < 2:
            parser.error("give MODEL and FILE")
        *options.models, options.file = names
    return options
