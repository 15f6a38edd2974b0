"""The rows of a table, from a CSV file or a sheet: finding its header, and naming each row's cells."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from string import ascii_uppercase
from typing import Any, Literal, NamedTuple

from mcreason.data.columns import names
from mcreason.data.columns.rows import MAX_FIELDS, MAX_LINE, BadRow, Line, Row
from mcreason.data.columns.values import is_empty, shown, whole_number
from mcreason.data.config import ABSENT, Columns, FileConfig

MAX_TITLE_LINES = 20
LONG_TITLE = 200
"""Characters past which a title may be the passage, and is kept as a field."""
LOOK_AHEAD = 100
"""Rows of a table with no header in which its last option must be the answer once."""

Cells = tuple[str, list[Any]]
"""A row's place and its cells."""

_DELIMITERS = ",;\t|"
EMPTY_ROW = _DELIMITERS + " \n"
"""All that an empty row is made of."""
_REPEATABLE = ("option", "choice", "alternative", "correct", "iscorrect")
_RULE = re.compile(r"\|?( *:?-+:? *\|)+ *(:?-+:?)?\s*")
"""The line under a Markdown table's header."""


class Header(NamedTuple):
    names: list[str]
    rows: int
    """How many filled rows come before the first question."""
    titles: int = 0
    """How many of those are no part of the header."""


def csv_rows(lines: Iterator[Line], config: FileConfig) -> Iterator[Row]:
    start: list[Line] = []
    size = 0
    for number, text in lines:
        may_be_header = config.header and len(start) <= 10 * MAX_TITLE_LINES
        found = may_be_header and best_delimiter([(number, text)], lambda rows: _rank(rows, config)[0])
        if found and _rank(first_rows([(number, text)], found), config)[0] == 3:
            # A title is no CSV, so its quotation marks need not pair up.
            titles = [(f"line {above}", next(csv.reader([title], delimiter=found), [])) for above, title in start]
            return table_rows(chain(titles, csv_cells(chain([(number, text)], lines), found)), config, "csv")
        start.append((number, text))
        size += len(text)
        if len(start) > 10 * LOOK_AHEAD or size > MAX_LINE:
            break
    delimiter = best_delimiter(start, lambda rows: _rank(rows, config))
    return table_rows(csv_cells(chain(start, lines), delimiter), config, "csv")


def best_delimiter(lines: list[Line], rank: Callable[[list[Cells]], Any]) -> str:
    """The one whose rows rank highest. `csv.Sniffer` goes by counts alone, which titles and prose upset."""
    return max(_DELIMITERS, key=lambda delimiter: rank(first_rows(lines, delimiter)))


def table_rows(cells: Iterable[Cells], config: FileConfig, format: Literal["csv", "sheet"]) -> Iterator[Row]:
    filled = (row for row in cells if not all(map(is_empty, row[1])))
    header, start = _find_header(filled, config)
    if len(header.names) > MAX_FIELDS:
        raise BadRow(start[header.titles][0], f"the row has more columns than the limit of {MAX_FIELDS:,}")
    keys = [name or f"column {number}" for number, name in enumerate(header.names, start=1)]
    # A short row has lost a cell somewhere, unless all that it lacks is its last options.
    options = next(iter(names.series(keys).values()), [])
    least = len(keys) - len(options) + 2 if options and keys[-len(options) :] == options else len(keys)
    above = [row for _, row in start[: header.rows]]
    written = {name: cell for row in above[header.titles :] for name, cell in zip(_names(row), row, strict=False)}
    repeats = [_spelt(row) for row in above]
    title = "\n".join(cell for row in above[: header.titles] for cell in row if isinstance(cell, str) and cell.strip())
    shared = {"above the header": title} if len(title) > LONG_TITLE else {}
    longest = 2 * max(map(_length, above), default=0)
    is_numbered = bool(header.rows and keys and (names.plain(keys[0]) in names.ID or not header.names[0]))
    for place, row in chain(start[header.rows :], filled):
        if is_numbered and whole_number(row[0]) is not None and all(map(is_empty, row[1:])):
            continue  # a template's row that was never filled in
        if _length(row) <= longest:
            if (spelt := _spelt(row)) in repeats:
                continue
            if sorted(spelt) == sorted(repeats[header.titles]):
                raise BadRow(place, "this is the header again, but with its columns in another order")
        fault = ""
        if format == "sheet":
            keys += [f"column {number}" for number in range(len(keys) + 1, min(len(row), MAX_FIELDS + 1) + 1)]
        elif len(row) < least or not all(map(is_empty, row[len(keys) :])):
            fault = f"the row has {len(row)} cells, and the {'header' if header.rows else 'first'} has {len(keys)}"
        fields = dict(zip(keys, chain(row, [""] * len(keys)), strict=False))
        yield Row(place, fields | shared, format, {written.get(key, key): cell for key, cell in fields.items()}, fault)


def has_header(cells: Iterable[Cells], config: FileConfig) -> bool:
    """Whether a sheet is a table of questions."""
    start = list(islice((row for row in cells if not all(map(is_empty, row[1]))), LOOK_AHEAD))
    score, is_lettered, _ = _rank(start, config)
    return score > 1 or is_lettered if config.header else bool(start)


def csv_cells(lines: Iterator[Line], delimiter: str) -> Iterator[Cells]:
    def spanned(number: int, taken: list[str]) -> Iterator[str]:
        size = len(taken[0])
        yield taken[0]
        for _, text in lines:
            if (size := size + len(text)) > MAX_LINE:
                cause = f"the row is longer than the limit of {MAX_LINE:,} characters. Check its quotation marks"
                raise BadRow(f"line {number}", cause)
            taken.append(text)
            yield text

    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    for number, text in lines:
        if not text.lstrip(delimiter + " \n") or (delimiter == "|" and _RULE.fullmatch(text)):
            continue
        taken = [text]
        reader = csv.reader(spanned(number, taken), delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            cells = next(reader)
            if delimiter == "\t" and len(taken) > 1 and all(line.count("\t") == len(cells) - 1 > 0 for line in taken):
                raise csv.Error("a quotation runs over whole rows")
            yield f"line {number}", cells
        except csv.Error as error:
            # Many programs write tabs and quote nothing, so a cell may start with a quotation.
            if delimiter != "\t" or reader.line_num > 1:
                raise BadRow(f"line {number}", f"this is not valid CSV ({error}). Check its quotation marks") from error
            yield f"line {number}", text.rstrip("\n").split("\t")


def first_rows(lines: list[Line], delimiter: str) -> list[Cells]:
    rows: list[Cells] = []
    with suppress(BadRow):
        rows.extend(row for row in csv_cells(iter(lines), delimiter) if any(map(str.strip, row[1])))
    return rows


def _rank(rows: list[Cells], config: FileConfig) -> tuple[int, bool, int]:
    """How well a delimiter splits the first rows."""
    scores = [_score(_names(row), config.columns) for _, row in rows[: MAX_TITLE_LINES + 1] if config.header]
    return max(scores, default=0), _is_lettered(rows), min((len(row) for _, row in rows), default=0)


def _names(cells: list[Any]) -> list[str]:
    found = [" ".join(cell.lower().split()) if isinstance(cell, str) else "" for cell in cells[: MAX_FIELDS + 1]]
    while found and not found[-1]:
        found.pop()
    return found


def _spelt(cells: list[Any]) -> list[str]:
    return list(map(names.plain, _names(cells)))


def _length(cells: list[Any]) -> int:
    return sum(len(str(cell)) for cell in cells)


def _score(row: list[str], columns: Columns) -> int:
    """3 for a row that names the question and the options, 2 for one that may be a header too, 1 for yes or no."""
    row = [name for name in row if 0 < len(name) < 200]
    given = [name for name in columns.named("question") if name != ABSENT]
    asked = names.among(row, names.QUESTION) or any(names.called(row, name) for name in given)
    maybe_asked = columns.question == ABSENT or names.among(row, (*names.MAYBE_QUESTION, "ctx", "context"))
    runs = names.series(row)
    worded = (
        runs.keys() - {""}
        or names.among(row, (*names.OPTIONS, *names.MAYBE_OPTIONS))
        or names.distractors(row)
        or any(names.called(row, name) for name in (*columns.options, *columns.distractors))
    )
    # ARC has its options inside `question`, and RACE all of a passage's questions in one cell.
    nested = (asked and "answerkey" in row) or (names.among(row, names.SEVERAL) and names.among(row, names.PASSAGE))
    if nested or ((asked or maybe_asked) and (worded or runs)):
        # A title or a question may start with `Question:` too.
        return 3 if all(names.plain(name) == names.bare(name) for name in names.among(row, names.ASKED)) else 2
    labelled = names.among(row, names.LABEL)
    if len(row) >= 3 and (asked or worded or (runs and labelled)):
        return 2
    return int(bool((asked or maybe_asked) and (labelled or ABSENT in columns.options)))


def _find_header(rows: Iterator[Cells], config: FileConfig) -> tuple[Header, list[Cells]]:
    """The header, and the rows that were read to find it."""
    start: list[Cells] = []
    scores = []
    for row in islice(rows, MAX_TITLE_LINES + 1 if config.header else 1):
        start.append(row)
        scores.append(_score(_names(row[1]), config.columns) if config.header else 0)
        if scores[-1] == 3:
            break
    if not start:
        return Header([], 0), []
    if not config.header:
        return Header([""] * len(start[0][1]), 0), start
    # An option such as "stem" does not make a header of a row that ends on its answer like the rest.
    if not any(scores) or (max(scores) < 3 and _is_lettered(start)):
        start += islice(rows, LOOK_AHEAD - len(start))
        return _headerless(start), start
    index = scores.index(max(scores))
    place, header = start[index][0], _names(start[index][1])
    for above, cells in start[:index]:
        filled = set(filter(None, _names(cells)))
        # "Name:" and "Date:" start the parts of a title.
        if len(filled) >= sum(map(bool, header)) and sum(cell.endswith(":") for cell in filled) < 2:
            raise BadRow(above, f"this row is above the header, which is on {place}")
    if not names.series(header):
        start += islice(rows, 1)
        if index + 1 < len(start) and (joined := _with_second_row(header, _names(start[index + 1][1]))):
            return Header(_distinct(joined, place), index + 2, index), start
    return Header(_distinct(header, place), index + 1, index), start


def _with_second_row(upper: list[str], lower: list[str]) -> list[str] | None:
    """`Options` above `A`, `B`, `C`, with nothing new under the other names."""
    run = next(iter(names.series(lower).values()), [])
    width = max(len(upper), len(lower))
    pairs = list(zip(upper + [""] * (width - len(upper)), lower + [""] * (width - len(lower)), strict=True))
    under_one = run and sum(bool(up) for up, low in pairs if low in run) <= 1
    return [low or up for up, low in pairs] if under_one and all(low in (up, "", *run) for up, low in pairs) else None


def _distinct(header: list[str], place: str) -> list[str]:
    """Columns that are all called `Option` or `Wrong answer` are numbered."""
    repeated = {name for name in header if name and header.count(name) > 1}
    if other := [name for name in repeated if names.plain(name) not in _REPEATABLE and not names.distractors([name])]:
        raise BadRow(place, f"two columns have the same name, {shown(min(other))}")
    return [f"{name} {header[: n + 1].count(name)}" if name in repeated else name for n, name in enumerate(header)]


def _is_lettered(rows: list[Cells]) -> bool:
    """Whether every row ends on a letter that could name one of the cells between its first and its last."""
    widths = {len(row) for _, row in rows}
    letters = tuple(ascii_uppercase[: max(widths, default=2) - 2])
    return len(widths) == 1 and len(letters) > 1 and all(str(row[-1]).strip().upper() in letters for _, row in rows)


class NoHeader(BadRow):
    """A table in MMLU's schema, too short to prove it."""

    width = 0


def _headerless(rows: list[Cells]) -> Header:
    """MMLU's schema. If the last option is ever the answer, there is no room for an id or a passage."""
    place, first = rows[0]
    remedy = "data.header=false data.columns.question=column1 data.columns.options=[column2,column3,...]"
    if not _is_lettered(rows):
        cause = f"this is not JSON, LogiQA's text or a table whose header names a question and options: {shown(first)}"
        advice = f"Up to {MAX_TITLE_LINES} rows may be above a header. Set data.columns.question"
        raise BadRow(place, f"{cause}. {advice} and data.columns.options to its names, or if it has none, set {remedy}")
    letters = ascii_uppercase[: len(first) - 2]
    if not any(row[-1].strip().upper() == letters[-1] for _, row in rows):
        cause = f"the table has no header, so its options cannot be told from an id or a passage. Set {remedy}"
        error = NoHeader(place, f"{cause} data.columns.label=column{len(first)}")
        error.width = len(first)
        raise error
    return Header(["question", *letters.lower(), "answer"], 0)
