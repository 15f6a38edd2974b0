"""Parsing the command line. Each module of commands declares its own arguments."""

import argparse
from collections.abc import Sequence

from mcreason import __version__
from mcreason.launch import commands, data_commands, explaining, measuring


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("mcreason", description="Multiple-choice logic and common sense: DaGATN and CEGI.")
    parser.add_argument("--version", action="version", version=f"mcreason {__version__}")
    top = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in commands, data_commands, explaining, measuring:
        module.add_commands(top)
    return parser


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = build_parser()
    options, rest = parser.parse_known_args(arguments)
    if rest and (not hasattr(options, "overrides") or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:  # argparse stops collecting KEY=VALUE at the first flag
        options.overrides = [*options.overrides, *rest]
    return options
