"""The text column of a table: CSV, JSON Lines, a workbook or Parquet."""

import logging
import re
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any

from mcreason.common.errors import UserError
from mcreason.common.question import check_characters
from mcreason.data.columns.rows import BadRow, Line, Row, at
from mcreason.data.columns.values import Unreadable, shown
from mcreason.data.config import FileConfig
from mcreason.data.documents.lines import HEADER_WITHIN_ROWS, Lines, headings, tab_cells
from mcreason.data.documents.sentences import is_ended
from mcreason.data.formats.detection import read_rows
from mcreason.data.formats.tables import Cells, best_delimiter, csv_cells, first_rows

TEXT_COLUMNS = ("text", "sentence", "fact", "content", "contents", "body", "paragraph")
"""The first of these that a table has is read."""

log = logging.getLogger(__name__)


class NoTextColumn(UserError):
    def __init__(self, path: Path, columns: Iterable[Any]) -> None:
        found = ", ".join(shown(name) for name in islice(columns, 10))
        super().__init__(f"{path} has no column named `text`: its first row has {found}. Give that name to one.")


def _text_name(names: Iterable[str]) -> str | None:
    found = set(names)
    return next((name for name in TEXT_COLUMNS if name in found), None)


def is_prose(line: str, delimiter: str) -> bool:
    """Whether a line such as "A cell has a nucleus, body, and wall" is a sentence, and so no header."""
    is_wordy = is_ended(line.strip()) or any(len(cell.split()) > 3 for cell in line.split(delimiter))
    return is_wordy and f"{delimiter} " in line and not re.search(rf"{re.escape(delimiter)}\S", line)


def _are_titles(above: list[list[Any]], header: Iterable[Any]) -> bool:
    """Whether the rows above a supposed header are no data. Below data, it is a row with a cell such as "body"."""
    widths = [sum(bool(str(cell).strip()) for cell in row) for row in (*above[-1:], header)]
    return not above or widths[0] < widths[1] or (len(above) == 1 and widths == [1, 1])


def dump_texts(path: Path, header_line: Line, delimiter: str, rest: Lines) -> Iterator[str]:
    """The English rows' text, from OMCS or another database's dump, in which some lines may be broken."""
    header = headings(first_rows([header_line], delimiter))
    broken, first_broken = 0, ""
    # OMCS itself quotes nothing, and its sentences have stray quotation marks.
    is_raw = delimiter == "\t" and not header_line[1].startswith('"')
    for place, cells in ((f"line {n}", tab_cells(text)) for n, text in rest) if is_raw else csv_cells(rest, delimiter):
        if len(cells) == len(header):
            record = dict(zip(header, map(str.strip, cells), strict=True))
            if record.get("language_id", "en").lower() == "en" and record["text"]:
                yield record["text"]
        elif not re.fullmatch(r"\(\d+ rows?\)", "".join(cells).strip()):
            broken, first_broken = broken + 1, first_broken or place
    if broken:
        log.warning("%s: skipped %d broken lines, the first at %s", path, broken, first_broken)


def csv_texts(path: Path, start: list[Line], rest: Lines) -> Iterator[str] | None:
    """For a file that its name calls a table. None if it has one column and no header, and so is a list of facts."""
    for skip, line in enumerate(start, 1):
        delimiter = best_delimiter([line], lambda rows: bool(_text_name(headings(rows))))
        header = headings(first_rows([line], delimiter))
        is_header = _text_name(header) and all(len(name) < 40 for name in header) and not is_prose(line[1], delimiter)
        if is_header and _are_titles([cells for _, cells in _title_rows(start[: skip - 1], delimiter)], header):
            below = chain(start[skip:], rest)
            if len(header) == 1 and not all(len(row) == 1 for _, row in first_rows(start[skip:], delimiter)):
                return (text for _, text in below)  # its commas were not quoted
            return _column(path, csv_cells(below, delimiter), header)
    delimiter = best_delimiter(start, lambda rows: min((len(row) for _, row in rows), default=0))
    rows = [row for _, row in first_rows(start, delimiter)]
    # A sentence has a space after its commas.
    if rows and min(map(len, rows)) > 1 and re.search(rf"{re.escape(delimiter)}\S", start[0][1]):
        raise NoTextColumn(path, rows[0])
    return None


def _title_rows(lines: list[Line], delimiter: str) -> list[Cells]:
    """A title's own commas have a space after them, and make no cells."""
    return [
        row
        for line in lines
        for row in first_rows([line], delimiter if re.search(rf"{re.escape(delimiter)}\S", line[1]) else "\t")
    ]


def _column(path: Path, rows: Iterable[Cells], header: list[str]) -> Iterator[str]:
    column = header.index(_text_name(header) or "")
    short, first_short = 0, ""
    for place, cells in rows:
        if len(cells) <= column and any(map(str.strip, cells)):
            short, first_short = short + 1, first_short or place
        if any(map(str.strip, cells[len(header) :])):
            cause = f"the row has {len(cells)} cells, and the header has {len(header)}. Check its quotation marks"
            raise BadRow(place, cause)
        cells += [""] * (len(header) - len(cells))
        if cells[column].strip().lower() != header[column]:  # or it is the header again
            yield cells[column]
    if short:
        log.warning("%s: %d rows end before their `%s`, the first at %s", path, short, header[column], first_short)


def record_texts(path: Path) -> Iterator[str]:
    """Of JSON, JSON Lines or Parquet. Rows that lack the field are told of."""
    rows = read_rows(path, FileConfig(), str(path))
    start = list(islice(rows, HEADER_WITHIN_ROWS))
    if not start:
        return
    if not (name := _text_name(key for row in start for key in row.fields)):
        raise NoTextColumn(path, start[0].fields)
    lacking, first_lacking = 0, ""
    for row in chain(start, rows):
        if name not in row.fields:
            lacking, first_lacking = lacking + 1, first_lacking or row.place
        value = row.fields.get(name)
        yield from (_text(each, row.place) for each in (value if isinstance(value, list) else [value]))
    if lacking:
        log.warning("%s: %d rows have no `%s`, the first at %s", path, lacking, name, first_lacking)


def sheet_texts(path: Path) -> Iterator[str]:
    """Of every visible sheet that has a text column. If none has, of those that have only one column."""
    for find_column in _named_column, _only_column:
        was_read, left_out = False, {}
        rows = read_rows(path, FileConfig(header=False, sheet="*"), str(path))
        for sheet, own in groupby(rows, lambda row: row.place.rpartition(", row ")[0]):
            start = list(islice(own, HEADER_WITHIN_ROWS))
            if found := find_column(start):
                (skip, key), was_read = found, True
                yield from (_text(row.fields.get(key), row.place) for row in chain(start[skip:], own))
            else:
                left_out[sheet] = start[0].fields.values()
        if was_read and left_out:
            log.warning("%s: left out %s, with no column named `text`", path, ", ".join(left_out))
        if was_read or not left_out:
            return
    raise NoTextColumn(path, next(iter(left_out.values())))


def _named_column(start: list[Row]) -> tuple[int, str] | None:
    """How many rows come before the text, and its column's key."""
    for skip, row in enumerate(start, 1):
        keys = {str(cell).strip().lower(): key for key, cell in row.fields.items()}
        above = [list(each.fields.values()) for each in start[: skip - 1]]
        if (name := _text_name(keys)) and _are_titles(above, row.fields.values()):
            return skip, keys[name]
    return None


def _only_column(start: list[Row]) -> tuple[int, str] | None:
    filled = {key for row in start for key, cell in row.fields.items() if cell != ""}
    return (0, filled.pop()) if len(filled) == 1 else None


def _text(value: Any, place: str) -> str:
    if isinstance(value, Unreadable):
        raise BadRow(place, f"the text is {value.what}")
    if not isinstance(value, str | int | float | None):
        raise BadRow(place, f"the text must be a string, not {shown(value)}")
    text = "" if value is None else str(value)
    with at(place):
        check_characters(text, "the text")
    return text
