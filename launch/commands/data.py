from argparse import Namespace
from typing import Any, TextIO

from mcreason.common.json_text import json_line
from mcreason.launch.flags import add_command, add_file, open_file


def add_to(top: Any) -> None:
    group = top.add_parser("data", help="Show, check or download questions.")
    data = group.add_subparsers(required=True, metavar="COMMAND")
    parser = add_command(data, "show", show)
    add_file(parser)
    parser.add_argument("--no-mend", dest="mend", action="store_false", help="leave a data set's known damage")
    parser.add_argument("--keep-columns", action="store_true", help="also print the file's other filled columns")
    parser = add_command(data, "check", check)
    add_file(parser)
    parser.add_argument("--against", metavar="FILE", help="count the questions and passages that this one has too")
    parser.add_argument("--recipe", default="finetune", help="or run, whose length counts; finetune by default")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    add_command(data, "download", download).add_argument("name", metavar="NAME", help="such as logiqa")


def show(options: Namespace, results: TextIO) -> None:
    """Print a file's questions as mcreason reads them, as JSON Lines."""
    from mcreason.data.show import json_rows

    for row in json_rows(open_file(options, options.mend), options.keep_columns):
        print(json_line(row, results), file=results)


def check(options: Namespace, results: TextIO) -> None:
    """Say how a file is read, and count its labels, duplicates, overlap with another and cuts for length."""
    from mcreason.data.sources import Source
    from mcreason.training import data_check
    from mcreason.training.config.loading import parse_overrides
    from mcreason.training.runs.resolve import resolve_recipe

    recipe = resolve_recipe(options.recipe, parse_overrides(options.overrides), choose=data_check.choose_inputs)
    source = Source(options.file, mend=recipe.data.mend, config=recipe.data)
    other = Source(options.against, mend=recipe.data.mend, config=recipe.data) if options.against else None
    report = data_check.check(source, recipe, other)
    print(json_line(report, results) if options.json else data_check.describe(report), file=results)


def download(options: Namespace, results: TextIO) -> None:
    """Fetch a data set into the cache, and print its files."""
    from mcreason.data.datasets.download import download

    print(*download(options.name), sep="\n", file=results)
