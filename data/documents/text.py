"""Text files: prose, one fact a line, a table with a `text` column, or triples."""

import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path

from mcreason.common.errors import UserError
from mcreason.data.columns.rows import Line
from mcreason.data.documents.lines import (
    HEADER_WITHIN_ROWS,
    Lines,
    filled_lines,
    headings,
    line_error,
    nonempty,
    tab_cells,
)
from mcreason.data.documents.sentences import MAX_SENTENCE_CHARACTERS, split
from mcreason.data.documents.tables import csv_texts, dump_texts, is_prose
from mcreason.data.documents.triples import read_triples, true_triples
from mcreason.data.documents.wrapping import Paragraph, TextLine, text_line, unwrap
from mcreason.data.formats.detection import read_lines
from mcreason.data.formats.tables import best_delimiter, first_rows
from mcreason.data.relations import Triple, match_relation, plain_sentence

_QUOTED = re.compile(r'\s*"((?:[^"]|"")*+)"\s*')
_RULE = re.compile(r"([-=_*~#] ?)\1{2,}.?")


def read_sentences(path: Path, wording: Callable[[Triple], str]) -> Iterator[str]:
    """The English sentences of OMCS or another table with a `text` column, a graph's triples, or a file's lines."""

    def sentences() -> Iterator[str]:
        lines = filled_lines(path)
        start = list(islice(lines, HEADER_WITHIN_ROWS))
        yield from _table_or_triples(path, start, lines, wording) or (
            _fact(path, *line) for line in chain(start, lines)
        )

    return nonempty((" ".join(text.split()) for text in sentences()), path, "sentences")


def text_paragraphs(path: Path, is_table: bool) -> Iterator[Paragraph]:
    """`is_table` is what the file's name says. Triples are not inflected, which a search by stems ignores."""
    lines = filled_lines(path)
    start = list(islice(lines, HEADER_WITHIN_ROWS))
    if _has_triples(path, start):
        facts: Iterator[str] | None = map(plain_sentence, read_triples(path))
    else:
        is_omcs = any("language_id" in text for _, text in start)
        facts = csv_texts(path, start, lines) if is_table and not is_omcs else None
        facts = facts or _table_or_triples(path, start, lines, plain_sentence)
    if facts is None and is_table:
        facts = (_fact(path, *line) for line in chain(start, lines))
    if facts is None:
        return _prose_or_facts(path)
    return (Paragraph(text, is_fact=True) for text in facts)


def _has_triples(path: Path, start: list[Line]) -> bool:
    try:
        return any(true_triples(path, iter(start)))
    except UserError:
        return False


def _table_or_triples(
    path: Path, start: list[Line], rest: Lines, wording: Callable[[Triple], str]
) -> Iterator[str] | None:
    """What the first lines prove to be one of those, whatever the file's name."""
    for skip, line in enumerate(start, 1):
        if "text" not in line[1].lower():
            continue
        delimiter = best_delimiter([line], lambda rows: "text" in headings(rows))
        header = headings(first_rows([line], delimiter))
        if is_prose(line[1], delimiter):
            continue
        if "text" in header and ({"id", "language_id"} & set(header) or (delimiter == "\t" and len(header) > 1)):
            return dump_texts(path, line, delimiter, chain(start[skip:], rest))
    # Triples with commas between their cells are refused there, and not taken for sentences.
    cells = [cell.strip() for cell in re.split(r"\t|[,;](?=\S)", start[0][1].lower())] if start else []
    if len(cells) >= 3 and (cells[0].startswith("/a/") or cells[0] == "relation" or match_relation(cells[0])):
        return map(wording, true_triples(path, chain(start, rest)))
    return None


def _is_row(line: str) -> bool:
    return "\t" in line and sum(map(bool, tab_cells(line))) >= 3


def _row_error(path: Path, row: int) -> UserError:
    cause = "this is a row of a table. Give one sentence a line, a table with a 'text' column, or triples."
    return line_error(path, row, cause)


def _fact(path: Path, row: int, line: str) -> str:
    if _is_row(line):
        raise _row_error(path, row)
    return _unquoted(line)


def _unquoted(line: str) -> str:
    quoted = _QUOTED.fullmatch(line)  # OpenBookQA's book, or a sheet's one column
    return quoted[1].replace('""', '"') if quoted else line


def _prose_or_facts(path: Path) -> Iterator[Paragraph]:
    rows: set[int] = set()

    def lines() -> Iterator[TextLine]:
        for number, text in read_lines(path):
            if _is_row(text):
                rows.add(number)
            yield text_line("" if _RULE.fullmatch(text.strip()) else text, number)

    for paragraph in unwrap(lines(), may_be_facts=True):
        if not paragraph.is_fact:
            yield Paragraph(paragraph.text)
            continue
        if (number := paragraph.places[0] or 0) in rows:
            raise _row_error(path, number)
        text = _unquoted(paragraph.text)
        if len(text) > MAX_SENTENCE_CHARACTERS:
            _check_length(path, text)
        yield Paragraph(text, is_fact=True)


def _check_length(path: Path, line: str) -> None:
    for _, sentence in split(line):
        if len(sentence) > MAX_SENTENCE_CHARACTERS:
            raise UserError(
                f"{path}: the sentence that starts {sentence[:60]!r} has {len(sentence):,} characters, "
                f"and the limit is {MAX_SENTENCE_CHARACTERS:,}. Put each sentence on a line of its own."
            )
