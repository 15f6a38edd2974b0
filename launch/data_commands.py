"""The `data` commands."""

from argparse import Namespace
from typing import Any, TextIO

from mcreason.launch.options import add_command, add_file, open_file, print_json


def add_commands(top: Any) -> None:
    data = top.add_parser("data", help="Show or download questions.").add_subparsers(required=True, metavar="COMMAND")
    parser = add_command(data, "show", show)
    add_file(parser)
    parser.add_argument("--no-mend", dest="mend", action="store_false", help="leave a data set's known damage")
    add_command(data, "download", download).add_argument("name", metavar="NAME", help="such as logiqa")


def show(options: Namespace, results: TextIO) -> None:
    """Print a file's questions as mcreason reads them, as JSON Lines."""
    for question in open_file(options, options.mend):
        print_json(question.to_json(), results)


def download(options: Namespace, results: TextIO) -> None:
    """Fetch a data set into the cache, and print its files."""
    from mcreason.training.data.download import download

    print(*download(options.name), sep="\n", file=results)
