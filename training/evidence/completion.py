"""Completing a table of subjects and relations with a factual generator."""

from collections.abc import Iterator
from typing import Any

from mcreason.common.errors import UserError
from mcreason.common.process_group import Group, chunks
from mcreason.data.datasets.download import resolve
from mcreason.modeling.evidence import evidence_sources
from mcreason.modeling.evidence.generator_config import MAX_BEAMS
from mcreason.training.evidence.corpora import read_pairs
from mcreason.training.evidence.stages import find_trained


def complete_table(model: str, file: str, beams: int | None, group: Group) -> Iterator[dict[str, Any]]:
    """Each row's `subject` and `relation`, with the `objects` that the generator writes for them."""
    if (beams or 1) > MAX_BEAMS:
        raise UserError(f"--beams is {beams}, and the limit is {MAX_BEAMS}")
    folder, _ = find_trained(model, "factual")
    rows = list(read_pairs(resolve(file)))
    source = evidence_sources.open_source(folder, group, {"strategy": "beam", "beams": beams} if beams else None)
    assert isinstance(source, evidence_sources.FactualSource)
    for pairs in chunks(rows, evidence_sources.QUESTIONS_AT_ONCE):
        objects = source.complete(pairs)
        for subject, relation in pairs:
            yield {"subject": subject, "relation": relation, "objects": objects[subject, relation]}
