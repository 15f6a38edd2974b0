"""Text files: one sentence a line, a table with a `text` column, or triples."""

import logging
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path

from mcreason.data.documents.lines import (
    HEADER_WITHIN_ROWS,
    Lines,
    filled_lines,
    headings,
    line_error,
    nonempty,
    tab_cells,
)
from mcreason.data.documents.triples import true_triples
from mcreason.data.formats.tables import Cells, best_delimiter, csv_cells, first_rows
from mcreason.data.relations import Triple, match_relation, plain_sentence

log = logging.getLogger(__name__)


def read_sentences(path: Path, wording: Callable[[Triple], str] = plain_sentence) -> Iterator[str]:
    """The English sentences of OMCS or another table with a `text` column, a graph's triples, or a file's lines."""
    return nonempty((" ".join(text.split()) for text in _sentences(path, wording)), path, "sentences")


def _sentences(path: Path, wording: Callable[[Triple], str]) -> Iterator[str]:
    lines = filled_lines(path)
    start = list(islice(lines, HEADER_WITHIN_ROWS))
    for skip, line in enumerate(start, 1):
        delimiter = best_delimiter([line], lambda rows: "text" in headings(rows))
        header = headings(first_rows([line], delimiter))
        if "text" in header and ({"id", "language_id"} & set(header) or (delimiter == "\t" and len(header) > 1)):
            rest = chain(start[skip:], lines)
            # OMCS itself quotes nothing, and its sentences have stray quotation marks.
            is_raw = delimiter == "\t" and not line[1].startswith('"')
            rows = (
                ((f"line {number}", tab_cells(text)) for number, text in rest) if is_raw else csv_cells(rest, delimiter)
            )
            yield from _text_column(path, rows, header)
            return
    # Triples with commas between their cells are refused there, and not taken for sentences.
    cells = [cell.strip() for cell in re.split(r"\t|[,;](?=\S)", start[0][1].lower())] if start else []
    if len(cells) >= 3 and (cells[0].startswith("/a/") or cells[0] == "relation" or match_relation(cells[0])):
        yield from map(wording, true_triples(path, chain(start, lines)))
    else:
        yield from _plain_sentences(path, chain(start, lines))


def _plain_sentences(path: Path, lines: Lines) -> Iterator[str]:
    for row, line in lines:
        if sum(map(bool, tab_cells(line))) >= 3:
            cause = "this is a row of a table. Give one sentence a line, a table with a 'text' column, or triples."
            raise line_error(path, row, cause)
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
