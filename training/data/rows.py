"""A file's rows, whatever its format. What the fields of a row mean is the business of `shapes`."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal, TextIO

from mcreason.modeling.errors import UserError

MAX_LINE = 8_000_000
"""Characters: room for the largest question with every character escaped."""
MAX_DOCUMENT = 256_000_000
"""Characters in a JSON array, the one format that is read whole."""
MAX_TITLE_LINES = 20

_JSON_DOCUMENT = re.compile(r'\s*(\[\s*($|[\[\]{"]|\d+\s*,)|\{\s*$)')
_SURROGATE = re.compile("[\ud800-\udfff]")
_LOGIQA_LINES = 7

Line = tuple[int, str]


@dataclass(frozen=True)
class Row:
    place: str
    """Where the user finds it: `line 3`, or `record 3` in a JSON array."""
    fields: dict[str, Any]
    """By name in lower case."""
    format: Literal["json", "table", "logiqa"]


class BadRow(Exception):
    def __init__(self, place: str, cause: object) -> None:
        super().__init__(f"{place}: {cause}")


def read_rows(path: Path) -> Iterator[Row]:
    """Yield the rows of a JSON, JSON Lines, CSV or LogiQA file, telling the format from its first lines."""
    try:
        # Bytes that are not UTF-8 become surrogates, so that the error can name their line.
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            yield from _rows(file)
    except BadRow as error:
        raise UserError(f"{path}, {error}") from error
    except FileNotFoundError as error:
        raise UserError(f"{path} does not exist.") from error
    except OSError as error:
        cause = "it is a folder; name a file in it" if path.is_dir() else error.strerror
        raise UserError(f"{path} cannot be read: {cause}.") from error


def _rows(file: TextIO) -> Iterator[Row]:
    raw = enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), start=1)
    first = next(((number, text) for number, text in raw if text.strip()), None)
    if first is None:
        return iter(())
    number, text = first
    if _JSON_DOCUMENT.match(text):
        return _json_document(number, text + file.read(MAX_DOCUMENT + 1 - len(text)))
    lines = _checked(chain([first], raw))
    if text.lstrip().startswith("{"):
        return _json_lines(lines)
    if re.fullmatch("[A-Da-d]", text.strip()):
        return _logiqa(lines)
    return _table(lines)


def _checked(lines: Iterable[Line]) -> Iterator[Line]:
    for number, text in lines:
        _check_utf8(number, text)
        if len(text) > MAX_LINE:
            raise BadRow(f"line {number}", f"the line is longer than the limit of {MAX_LINE:,} characters.")
        yield number, text


def _check_utf8(first_line: int, text: str) -> None:
    if not text.isascii() and (found := _SURROGATE.search(text)):
        number = first_line + text.count("\n", 0, found.start())
        raise BadRow(f"line {number}", "this is not UTF-8 text. Unpack the file if it is packed, or save it as UTF-8.")


def _json_document(first_line: int, text: str) -> Iterator[Row]:
    if len(text) > MAX_DOCUMENT:
        cause = f"the JSON array is longer than the limit of {MAX_DOCUMENT:,} characters. Save it as JSON Lines."
        raise BadRow(f"line {first_line}", cause)
    _check_utf8(first_line, text)
    content = _parse_json(first_line, text)
    for number, record in enumerate(content if isinstance(content, list) else [content], start=1):
        yield _json_row(f"record {number}", record)


def _json_lines(lines: Iterable[Line]) -> Iterator[Row]:
    for number, text in lines:
        if text.strip():
            yield _json_row(f"line {number}", _parse_json(number, text))


@dataclass(frozen=True)
class _RepeatedKey:
    """Stands in for an object that has a key twice, until the row that it belongs to is known."""

    key: str

    def __repr__(self) -> str:
        return f"an object with {self.key!r} twice"


def _json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any] | _RepeatedKey:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        name = key.strip().lower()
        if name in fields:
            return _RepeatedKey(name)
        fields[name] = value
    return fields


def _parse_json(first_line: int, text: str) -> Any:
    try:
        return json.loads(text.rstrip(), object_pairs_hook=_json_object)
    except json.JSONDecodeError as error:
        place = f"line {first_line + error.lineno - 1}"
        raise BadRow(place, f"this is not valid JSON ({error.msg}: column {error.colno}).") from error
    except RecursionError as error:
        raise BadRow(f"line {first_line}", "the JSON is nested too deeply.") from error
    except ValueError as error:
        raise BadRow(f"line {first_line}", "the JSON holds a number with too many digits.") from error


def _json_row(place: str, record: Any) -> Row:
    if isinstance(record, _RepeatedKey):
        raise BadRow(place, f"the key {record.key!r} is there twice.")
    if not isinstance(record, dict):
        raise BadRow(place, 'a row must be a JSON object, such as {"question": "...", "options": ["...", "..."]}.')
    return Row(place, record, "json")


def _logiqa(lines: Iterable[Line]) -> Iterator[Row]:
    filled = ((number, text.strip()) for number, text in lines if text.strip())
    while record := list(islice(filled, _LOGIQA_LINES)):
        place = f"line {record[0][0]}"
        letter, *texts = (text for _, text in record)
        # A lone letter further down is the next record's answer, so this record has lost a line.
        if len(letter) != 1 or len(record) < _LOGIQA_LINES or any(text in ("a", "b", "c", "d") for text in texts):
            cause = "a LogiQA record has a line each for the answer's letter, the passage, the question and 4 options."
            raise BadRow(place, cause)
        yield Row(place, {"answer": letter, "context": texts[0], "question": texts[1], "options": texts[2:]}, "logiqa")


def _table(lines: Iterator[Line]) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    header_line, delimiter, names = _header(lines)
    reader = csv.reader((text for _, text in lines), delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        place = f"line {header_line + reader.line_num + 1}"
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise BadRow(place, f"this is not valid CSV ({error}). Check its quotation marks.") from error
        if cells is None:
            return
        if not any(cell.strip() for cell in cells) or _names(cells) == names:
            continue
        if len(cells) < len(names) or any(cell.strip() for cell in cells[len(names) :]):
            raise BadRow(place, f"the row has {len(cells)} cells, and the header has {len(names)}.")
        keys = (name or f"column {column}" for column, name in enumerate(names, start=1))
        yield Row(place, dict(zip(keys, cells, strict=False)), "table")


def _header(lines: Iterator[Line]) -> tuple[int, str, list[str]]:
    """Take lines up to the header, and return its line number, its delimiter and the columns' names."""
    above: list[Line] = []
    for number, text in islice((line for line in lines if line[1].strip()), MAX_TITLE_LINES + 1):
        for delimiter in ",;\t":
            names = _split(text, delimiter)
            named = [name for name in names if name]
            if "question" not in named or len(named) < 3:
                continue
            if len(set(named)) < len(named):
                raise BadRow(f"line {number}", "two columns have the same name.")
            for title_line, title in above:
                if sum(map(bool, _split(title, delimiter))) >= len(named):
                    raise BadRow(f"line {title_line}", f"this row is above the header, which is on line {number}.")
            return number, delimiter, names
        above.append((number, text))
    cause = "this is not JSON, JSON Lines, LogiQA's text or a CSV file whose header has a `question` column."
    raise BadRow(f"line {above[0][0]}", cause)


def _split(text: str, delimiter: str) -> list[str]:
    return _names(next(csv.reader([text], delimiter=delimiter, skipinitialspace=True)))


def _names(cells: list[str]) -> list[str]:
    names = [cell.strip().lower() for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names
