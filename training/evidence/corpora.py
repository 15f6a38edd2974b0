"""What the generators learn from: triples, sentences and explanations, and a user's pairs to complete."""

import json
import logging
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TypeVar

from mcreason.common.errors import UserError
from mcreason.common.question import check_characters
from mcreason.data.columns.rows import Line, in_file
from mcreason.data.formats.detection import read_lines
from mcreason.data.formats.tables import Cells, best_delimiter, csv_cells, first_rows
from mcreason.modeling.evidence.knowledge.relations import (
    RELATIONS,
    Triple,
    concept,
    find_relation,
    match_relation,
    sentence,
)

MAX_SUBJECT_CHARACTERS = 200
HEADER_WITHIN_ROWS = 50

log = logging.getLogger(__name__)
T = TypeVar("T")
Lines = Iterator[Line]

_SUBJECT_HEADINGS = {"subject", "subjects", "head", "entity", "concept"}
_RELATION_HEADINGS = {"relation", "relations", "relationship", "predicate"}


def read_triples(path: Path) -> Iterator[Triple]:
    """The true triples of ConceptNet-100K (relation, subject, object, score) or the English ones of ConceptNet 5."""
    return _nonempty(_true_triples(path, _lines(path)), path, "true triples in English")


def read_labelled_triples(path: Path) -> Iterator[tuple[Triple, bool]]:
    """ConceptNet-100K's dev and test files: each triple, and whether it is true."""
    for row, triple in _nonempty(_triples(path, _lines(path)), path, "triples"):
        if triple.weight not in (0, 1):
            raise _error(path, row, f"the label must be 1 (true) or 0 (false), not {triple.weight:g}")
        yield triple, triple.weight == 1


def read_sentences(path: Path) -> Iterator[str]:
    """The English sentences of OMCS or another table with a `text` column, a graph's triples, or a file's lines."""
    return _nonempty((" ".join(text.split()) for text in _sentences(path)), path, "sentences")


def read_explanations(path: Path, max_repeats: int = 5) -> dict[str, str]:
    """CoS-E's explanations by question id. One given to more than `max_repeats` questions is junk, and is left out."""
    explanations: dict[str, str] = {}
    for row, line in _nonempty(_lines(path), path, "usable explanations"):
        try:
            record = json.loads(line)
            key, text = str(record["id"]), record["explanation"]
            text = " ".join((text["open-ended"] if isinstance(text, dict) else text).split())
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            expected = '{"id": ..., "explanation": {"open-ended": TEXT}} or {"id": ..., "explanation": TEXT}'
            raise _error(path, row, f"expected {expected} ({type(error).__name__}: {error})") from error
        try:
            check_characters(text, "the explanation")
        except ValueError as error:
            raise _error(path, row, error) from error
        if explanations.setdefault(key, text) != text:
            raise _error(path, row, f"question {key!r} already has another explanation")
    wording = {key: text.lower().strip(" .!") for key, text in explanations.items()}
    repeats = Counter(wording.values())
    kept = {key: text for key, text in explanations.items() if wording[key] and repeats[wording[key]] <= max_repeats}
    if len(kept) < len(explanations):
        dropped = len(explanations) - len(kept)
        log.warning("%s: left out %d explanations that are empty or repeat over %d times", path, dropped, max_repeats)
    return dict(_nonempty(kept.items(), path, "usable explanations"))


def read_pairs(path: Path) -> Iterator[tuple[str, str]]:
    """The (subject, relation) rows of a table, as a person or a spreadsheet may have saved it."""
    return _nonempty(_pairs(path), path, "rows with a subject and a relation, separated by a tab, comma or semicolon")


def _error(path: Path, row: int, cause: object) -> UserError:
    return UserError(f"{path}, line {row}: {cause}")


def _nonempty(items: Iterable[T], path: Path, what: str) -> Iterator[T]:
    empty = True
    with in_file(path):
        for item in items:
            empty = False
            yield item
    if empty:
        raise UserError(f"{path} has no {what}")


def _lines(path: Path) -> Lines:
    return (line for line in read_lines(path) if not line[1].isspace())


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.split("\t")]


def _true_triples(path: Path, lines: Lines) -> Iterator[Triple]:
    return (triple for _, triple in _triples(path, lines) if triple.weight > 0)


def _triples(path: Path, lines: Lines) -> Iterator[tuple[int, Triple]]:
    for index, (row, line) in enumerate(lines):
        if index == 0 and _cells(line.lower())[:3] == ["relation", "subject", "object"]:
            continue
        try:
            triple = _edge(line) if line.startswith("/a/") else _plain_triple(line)
        except (UserError, ValueError) as error:
            raise _error(path, row, error) from error
        if triple:
            if not math.isfinite(triple.weight):
                raise _error(path, row, f"the score must be a finite number, not {triple.weight}")
            yield row, triple


def _plain_triple(line: str) -> Triple:
    cells = _cells(line.rstrip())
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


def _sentences(path: Path) -> Iterator[str]:
    lines = _lines(path)
    start = list(islice(lines, HEADER_WITHIN_ROWS))
    for skip, line in enumerate(start, 1):
        delimiter = best_delimiter([line], lambda rows: "text" in _headings(rows))
        header = _headings(first_rows([line], delimiter))
        if "text" in header and ({"id", "language_id"} & set(header) or (delimiter == "\t" and len(header) > 1)):
            rest = chain(start[skip:], lines)
            # OMCS itself quotes nothing, and its sentences have stray quotation marks.
            is_raw = delimiter == "\t" and not line[1].startswith('"')
            rows = ((f"line {number}", _cells(text)) for number, text in rest) if is_raw else csv_cells(rest, delimiter)
            yield from _text_column(path, rows, header)
            return
    # Triples with commas between their cells are refused there, and not taken for sentences.
    cells = [cell.strip() for cell in re.split(r"\t|[,;](?=\S)", start[0][1].lower())] if start else []
    if len(cells) >= 3 and (cells[0].startswith("/a/") or cells[0] == "relation" or match_relation(cells[0])):
        yield from map(sentence, _true_triples(path, chain(start, lines)))
    else:
        yield from _plain_sentences(path, chain(start, lines))


def _headings(rows: list[Cells]) -> list[str]:
    return [cell.strip().lower().replace(" ", "_") for _, cells in rows for cell in cells]


def _plain_sentences(path: Path, lines: Lines) -> Iterator[str]:
    for row, line in lines:
        if sum(map(bool, _cells(line))) >= 3:
            cause = "this is a row of a table. Give one sentence a line, a table with a 'text' column, or triples."
            raise _error(path, row, cause)
        quoted = re.fullmatch(r'\s*"((?:[^"]|"")*)"\s*', line)  # OpenBookQA's book, or a sheet's one column
        yield quoted[1].replace('""', '"') if quoted else line


def _text_column(path: Path, rows: Iterator[Cells], header: list[str]) -> Iterator[str]:
    broken, first_broken = 0, ""
    for place, cells in rows:
        if len(cells) == len(header):
            record = dict(zip(header, map(str.strip, cells), strict=True))
            if record.get("language_id", "en").lower() == "en" and record["text"]:
                yield record["text"]
        elif not re.fullmatch(r"\(\d+ rows?\)", "".join(cells).strip()):
            broken, first_broken = broken + 1, first_broken or place
    if broken:
        log.warning("%s: skipped %d broken lines, the first at %s", path, broken, first_broken)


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
        subjects = [column for column, cell in enumerate(_headings([row])) if cell in _SUBJECT_HEADINGS]
        relations = [column for column, cell in enumerate(_headings([row])) if cell in _RELATION_HEADINGS]
        if subjects and relations:
            return _PairColumns((math.inf, 0), subjects[0], relations[0], len(row[1]), skip)
    split = [cells for _, cells in rows if len(cells) > 1]
    known = [sum(match_relation(cells[column].strip()) is not None for cells in split) for column in (0, 1)]
    relation = 0 if known[0] > known[1] else 1
    return _PairColumns((max(known), len(split)), 1 - relation, relation, 2, 0)


def _pairs(path: Path) -> Iterator[tuple[str, str]]:
    lines = _lines(path)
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
