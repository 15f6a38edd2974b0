from argparse import Namespace
from typing import Any, TextIO

from mcreason.common.json_text import json_line
from mcreason.launch.flags import add_command, add_processes, count
from mcreason.launch.processes import process_group


def add_to(top: Any) -> None:
    parser = add_command(top, "complete", complete)
    parser.add_argument("model", metavar="MODEL", help="a factual generator, or a run or model that has one")
    parser.add_argument("file", metavar="FILE", help="a table with a subject and a relation in each row")
    parser.add_argument("--beams", type=count, metavar="N", help="objects for each row, by beam search")
    add_processes(parser)


def complete(options: Namespace, results: TextIO) -> None:
    """Complete a table of subjects and relations with a factual generator, as JSON Lines."""
    from mcreason.training.evidence.completion import complete_table

    with process_group() as group:
        for row in complete_table(options.model, options.file, options.beams, group):
            print(json_line(row, results), file=results)
