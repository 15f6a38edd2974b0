"""`mcreason complete`."""

from argparse import Namespace
from typing import Any, TextIO

from mcreason.common.errors import UserError
from mcreason.launch.answers import process_group
from mcreason.launch.flags import add_command, add_processes, count, print_json


def add_to(top: Any) -> None:
    parser = add_command(top, "complete", complete)
    parser.add_argument("model", metavar="MODEL", help="a factual generator, or a run or model that has one")
    parser.add_argument("file", metavar="FILE", help="a table with a subject and a relation in each row")
    parser.add_argument("--beams", type=count, metavar="N", help="objects for each row, by beam search")
    add_processes(parser)


def complete(options: Namespace, results: TextIO) -> None:
    """Complete a table of subjects and relations with a factual generator, as JSON Lines."""
    from mcreason.common.process_group import chunks
    from mcreason.data.datasets.download import resolve
    from mcreason.modeling.evidence import evidence_sources
    from mcreason.modeling.evidence.generator_config import MAX_BEAMS
    from mcreason.training.evidence.corpora import read_pairs
    from mcreason.training.evidence.stages import find_trained

    if (options.beams or 1) > MAX_BEAMS:
        raise UserError(f"--beams is {options.beams}, and the limit is {MAX_BEAMS}")
    folder, _ = find_trained(options.model, "factual")
    rows = list(read_pairs(resolve(options.file)))
    with process_group() as group:
        source = evidence_sources.open_source(
            folder, group, options.beams and {"strategy": "beam", "beams": options.beams}
        )
        assert isinstance(source, evidence_sources.Factual)
        for pairs in chunks(rows, evidence_sources.QUESTIONS_AT_ONCE):
            objects = source.complete(pairs)
            for subject, relation in pairs:
                print_json({"subject": subject, "relation": relation, "objects": objects[subject, relation]}, results)
