"""What the commands' arguments have in common."""

import argparse
import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    from mcreason.data.sources import Source

Command = Callable[[argparse.Namespace, TextIO], None]
"""Takes the parsed arguments and the stream for results. Its docstring is its line in `--help`."""

MODEL_HELP = "a run, its `model` folder or a checkpoint, a search, or a name on the Hub"
STANDARD_OUTPUT = ("-", "/dev/stdout", "/dev/fd/1")
FILE_HELP = "a file of questions, or NAME:SPLIT such as reclor:dev"


def natural(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def size(text: str) -> int:
    """Parse a size such as `24GB` into bytes. GB means GiB, as it does on a GPU's label."""
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([MG])i?B?)?", text, re.IGNORECASE)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 24GB")
    return int(float(match[1]) * 2 ** (20 if match[2] in ("M", "m") else 30))


def add_command(group: Any, name: str, run: Command, *, recipe: bool = False) -> argparse.ArgumentParser:
    """Add a subcommand. If `run` has no docstring, it is internal and stays out of `--help`."""
    parser = group.add_parser(name, **({"help": run.__doc__, "description": run.__doc__} if run.__doc__ else {}))
    parser.set_defaults(run=run)
    if recipe:
        parser.add_argument("recipe", metavar="RECIPE", help="a shipped name, such as quickstart, or a YAML file")
        parser.add_argument("overrides", metavar="KEY=VALUE", nargs="*", default=[], help="such as train.lr=1e-5")
    return parser


def add_processes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--processes", type=count, metavar="N", help="processes on this machine, one for each GPU")


def add_file(parser: argparse.ArgumentParser) -> None:
    """FILE, with the `data.*` settings that say how to read it. `open_file` takes both."""
    parser.add_argument("file", metavar="FILE", help=f"{FILE_HELP}; - for standard input")
    parser.add_argument(
        "overrides", metavar="KEY=VALUE", nargs="*", default=[], help="how to read it, such as data.labels=from1"
    )


def take_overrides(options: argparse.Namespace, words: list[str]) -> list[str]:
    """Move KEY=VALUE to `options.overrides`, and return the other words."""
    options.overrides = [word for word in words if re.match(r"[\w.]+=", word) and not os.path.exists(word)]
    return [word for word in words if word not in options.overrides]


def open_file(options: argparse.Namespace, mend: bool = True, name: str | None = None) -> "Source":
    """FILE, or the file of that `name`, parsed as the command's KEY=VALUE say."""
    from mcreason.data.config import parse_file_config
    from mcreason.data.sources import Source

    return Source(name or options.file, mend=mend, config=parse_file_config(options.overrides))
