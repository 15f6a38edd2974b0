from argparse import Namespace
from typing import Any, TextIO

from mcreason.common.json_text import json_line
from mcreason.launch.answers import add_corpus_flags, lookup_options, open_shared
from mcreason.launch.flags import MODEL_HELP, add_command, add_file, add_processes
from mcreason.launch.processes import process_group


def add_to(top: Any) -> None:
    parser = add_command(top, "evidence", evidence)
    parser.add_argument("model", metavar="MODEL", help=f"{MODEL_HELP}, or a generator")
    add_file(parser)
    add_processes(parser)
    add_corpus_flags(parser)


def evidence(options: Namespace, results: TextIO) -> None:
    """Print questions with the evidence that a model or a generator finds for them, as JSON Lines."""
    from mcreason.inference.evidence import find_evidence

    source = open_shared(options)
    with process_group() as group:
        for each in find_evidence(options.model, source, group, lookup_options(options)):
            print(json_line(each.to_json(), results), file=results)
