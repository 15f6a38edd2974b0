"""Parsing the command line. Each module of commands declares its own arguments."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

from mcreason import __version__
from mcreason.launch import answering, commands, data_commands, exits, explaining, measuring, searching


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(exits.without_passwords(message))


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser("mcreason", description="Multiple-choice logic and common sense: DaGATN and CEGI.")
    parser.add_argument("--version", action="version", version=f"mcreason {__version__}")
    top = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in commands, answering, explaining, data_commands, searching, measuring:
        module.add_commands(top)
    return parser


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = build_parser()
    options, rest = parser.parse_known_args(arguments)
    words = getattr(options, "words", "overrides")  # the argument that takes any number of them
    if rest and (not hasattr(options, words) or any(word.startswith("-") and word != "-" for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:  # argparse stops collecting them at the first flag
        setattr(options, words, [*getattr(options, words), *rest])
    if words == "models" and not answering.sort_words(options):
        parser.error("give MODEL and FILE")
    return options
