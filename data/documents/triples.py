"""Files of ConceptNet's triples."""

import json
import math
from collections.abc import Iterator
from pathlib import Path

from mcreason.common.errors import UserError
from mcreason.data.documents.lines import (
    Lines,
    filled_lines,
    line_error,
    nonempty,
    tab_cells,
)
from mcreason.data.relations import RELATIONS, Triple, concept, find_relation


def read_triples(path: Path) -> Iterator[Triple]:
    """The true triples of ConceptNet-100K (relation, subject, object, score) or the English ones of ConceptNet 5."""
    return nonempty(true_triples(path, filled_lines(path)), path, "true triples in English")


def read_labelled_triples(path: Path) -> Iterator[tuple[Triple, bool]]:
    """ConceptNet-100K's dev and test files: each triple, and whether it is true."""
    for row, triple in nonempty(_triples(path, filled_lines(path)), path, "triples"):
        if triple.weight not in (0, 1):
            raise line_error(path, row, f"the label must be 1 (true) or 0 (false), not {triple.weight:g}")
        yield triple, triple.weight == 1


def true_triples(path: Path, lines: Lines) -> Iterator[Triple]:
    return (triple for _, triple in _triples(path, lines) if triple.weight > 0)


def _triples(path: Path, lines: Lines) -> Iterator[tuple[int, Triple]]:
    for index, (row, line) in enumerate(lines):
        if index == 0 and tab_cells(line.lower())[:3] == ["relation", "subject", "object"]:
            continue
        try:
            triple = _edge(line) if line.startswith("/a/") else _plain_triple(line)
        except (UserError, ValueError) as error:
            raise line_error(path, row, error) from error
        if triple:
            if not math.isfinite(triple.weight):
                raise line_error(path, row, f"the score must be a finite number, not {triple.weight}")
            yield row, triple


def _plain_triple(line: str) -> Triple:
    cells = tab_cells(line.rstrip())
    if len(cells) not in (3, 4) or not (concept(cells[1]) and concept(cells[2])):
        raise ValueError("expected a relation, a subject, an object and optionally a score, with tabs between them")
    try:
        weight = float(cells[3]) if len(cells) == 4 else 1.0
    except ValueError:
        raise ValueError(f"the score must be a number such as 1 or 2.5, not {cells[3][:100]!r}") from None
    return Triple(concept(cells[1]), find_relation(cells[0]), concept(cells[2]), weight)


def _edge(line: str) -> Triple | None:
    """A row of ConceptNet 5, unless it is in another language or its relation is of no use as evidence."""
    cells = line.split("\t")
    if len(cells) != 5:
        raise ValueError(f"an edge of ConceptNet 5 has 5 tab-separated columns, and this one has {len(cells)}")
    _, relation, start, end, details = cells
    relation = relation.removeprefix("/r/")
    if not (start.startswith("/c/en/") and end.startswith("/c/en/") and relation in RELATIONS):
        return None
    try:
        weight = float(json.loads(details)["weight"])
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError("the last column must be a JSON object with a numeric weight") from error
    subject, object_ = concept(start.split("/")[3]), concept(end.split("/")[3])
    # Two senses of one word become the same node once their suffixes are gone.
    return Triple(subject, relation, object_, weight) if subject and object_ and subject != object_ else None
