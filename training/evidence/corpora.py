"""What the generators learn from besides triples: sentences and explanations, and a user's pairs to complete."""

import json
import logging
import math
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from mcreason.common.errors import UserError
from mcreason.common.question import check_characters
from mcreason.data.documents import text as text_files
from mcreason.data.documents.lines import (
    HEADER_WITHIN_ROWS,
    filled_lines,
    headings,
    line_error,
    nonempty,
)
from mcreason.data.formats.tables import Cells, best_delimiter, csv_cells, first_rows
from mcreason.data.relations import concept, find_relation, match_relation
from mcreason.modeling.evidence.knowledge.relations import sentence

MAX_SUBJECT_CHARACTERS = 200

log = logging.getLogger(__name__)

_SUBJECT_HEADINGS = {"subject", "subjects", "head", "entity", "concept"}
_RELATION_HEADINGS = {"relation", "relations", "relationship", "predicate"}


def read_sentences(path: Path) -> Iterator[str]:
    """A text file's sentences, with any triples worded in full, as a generator should learn to write."""
    return text_files.read_sentences(path, sentence)


def read_explanations(path: Path, max_repeats: int = 5) -> dict[str, str]:
    """CoS-E's explanations by question id. One given to more than `max_repeats` questions is junk, and is left out."""
    explanations: dict[str, str] = {}
    for row, line in nonempty(filled_lines(path), path, "usable explanations"):
        try:
            record = json.loads(line)
            key, text = str(record["id"]), record["explanation"]
            text = " ".join((text["open-ended"] if isinstance(text, dict) else text).split())
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            expected = '{"id": ..., "explanation": {"open-ended": TEXT}} or {"id": ..., "explanation": TEXT}'
            raise line_error(path, row, f"expected {expected} ({type(error).__name__}: {error})") from error
        try:
            check_characters(text, "the explanation")
        except ValueError as error:
            raise line_error(path, row, error) from error
        if explanations.setdefault(key, text) != text:
            raise line_error(path, row, f"question {key!r} already has another explanation")
    wording = {key: text.lower().strip(" .!") for key, text in explanations.items()}
    repeats = Counter(wording.values())
    kept = {key: text for key, text in explanations.items() if wording[key] and repeats[wording[key]] <= max_repeats}
    if len(kept) < len(explanations):
        dropped = len(explanations) - len(kept)
        log.warning("%s: left out %d explanations that are empty or repeat over %d times", path, dropped, max_repeats)
    return dict(nonempty(kept.items(), path, "usable explanations"))


def read_pairs(path: Path) -> Iterator[tuple[str, str]]:
    """The (subject, relation) rows of a table, as a person or a spreadsheet may have saved it."""
    return nonempty(_pairs(path), path, "rows with a subject and a relation, separated by a tab, comma or semicolon")


class _PairColumns(NamedTuple):
    rank: tuple[float, int]
    subject: int
    relation: int
    width: int
    skip: int
    """Rows before the first pair: the header and any titles above it."""


def _pair_columns(rows: list[Cells]) -> _PairColumns:
    """Go by the header if there is one, and else by which of two columns holds more relations."""
    for skip, row in enumerate(rows, 1):
        subjects = [column for column, cell in enumerate(headings([row])) if cell in _SUBJECT_HEADINGS]
        relations = [column for column, cell in enumerate(headings([row])) if cell in _RELATION_HEADINGS]
        if subjects and relations:
            return _PairColumns((math.inf, 0), subjects[0], relations[0], len(row[1]), skip)
    split = [cells for _, cells in rows if len(cells) > 1]
    known = [sum(match_relation(cells[column].strip()) is not None for cells in split) for column in (0, 1)]
    relation = 0 if known[0] > known[1] else 1
    return _PairColumns((max(known), len(split)), 1 - relation, relation, 2, 0)


def _pairs(path: Path) -> Iterator[tuple[str, str]]:
    lines = filled_lines(path)
    start = list(islice(lines, HEADER_WITHIN_ROWS))
    delimiter = best_delimiter(start, lambda rows: _pair_columns(rows).rank)
    columns = _pair_columns(first_rows(start, delimiter))
    filled = (row for row in csv_cells(chain(start, lines), delimiter) if any(map(str.strip, row[1])))
    may_be_title = not columns.skip
    for place, cells in islice(filled, columns.skip, None):
        if may_be_title and not any(map(str.strip, cells[1:])):
            log.warning("%s, %s: took %r for a title, as it has no second cell", path, place, cells[0][:100])
            continue
        may_be_title = False
        try:
            yield _pair([*map(str.strip, cells), *[""] * columns.width], columns, delimiter)
        except UserError as error:
            raise UserError(f"{path}, {place}: {error}") from error


def _pair(cells: list[str], columns: _PairColumns, delimiter: str) -> tuple[str, str]:
    # A tab is never part of a subject, so there extra cells are only extra columns.
    if delimiter != "\t" and any(cells[columns.width :]):
        raise UserError(
            f"the row has more than {columns.width} cells. Put quotes around a subject that contains "
            f"{delimiter!r}, or name all the columns in a header with 'subject' and 'relation' in it."
        )
    subject, relation = concept(cells[columns.subject]), cells[columns.relation]
    if not subject or not relation:
        raise UserError("expected a subject and a relation, with a tab, a comma or a semicolon between them")
    if len(subject) > MAX_SUBJECT_CHARACTERS:
        raise UserError(f"the subject has {len(subject):,} characters, and the limit is {MAX_SUBJECT_CHARACTERS}")
    return subject, find_relation(relation)
