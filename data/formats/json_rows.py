"""The rows of JSON Lines, read a line at a time, and of a JSON document, which is read whole."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, TextIO

from mcreason.data.columns.rows import MAX_LINE, BadRow, Line, Row, check_text, row_of
from mcreason.data.columns.values import Unreadable, shown

MAX_DOCUMENT = 250_000_000
"""Characters in a JSON file that is not JSON Lines."""

_NOT_SPACE = re.compile(r"\S")


class _Unfinished(BadRow):
    """The text ends before its last value does."""


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any] | Unreadable:
    if len(fields := dict(pairs)) == len(pairs):
        return fields
    [(repeated, _)] = Counter(key for key, _ in pairs).most_common(1)
    return Unreadable(f"an object in which the key {shown(repeated)} is there twice")


_DECODER = json.JSONDecoder(object_pairs_hook=_object)


def json_rows(file: TextIO, lines: Iterator[Line]) -> Iterator[Row]:
    """`lines` are those of `file`, from the first that is not blank."""
    for index, (number, text) in enumerate(lines):
        try:
            if len(text) > MAX_LINE:
                raise _Unfinished(f"line {number}", f"the row is longer than the limit of {MAX_LINE:,} characters")
            values = _decode(number, text)
        except _Unfinished:
            if index:
                raise
            values = _decode(number, _document(number, text, file))
        for line, value in values:
            if isinstance(value, list) and line == number and not index:
                yield from (row_of(f"record {count}", item, "json") for count, item in enumerate(value, start=1))
            else:
                yield row_of(f"line {line}", value, "json")


def _document(line: int, text: str, file: TextIO) -> str:
    while piece := file.read(1 << 20):
        text += piece
        if len(text) > MAX_DOCUMENT:
            cause = f"the JSON is longer than the limit of {MAX_DOCUMENT:,} characters"
            raise BadRow(f"line {line}", f"{cause}. Save it as JSON Lines, which may have any length")
    return text


def _decode(line: int, text: str) -> list[tuple[int, Any]]:
    """Each value in a text that starts on `line`, with the line on which the value starts."""
    check_text(line, text)
    values, start, end = [], 0, 0
    while found := _NOT_SPACE.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            before = text[start : error.pos].rstrip()
            cause = error.msg.removesuffix(" at").lower() + (f", after {before[-30:]!r}" if before else "")
            kind = BadRow if _NOT_SPACE.search(text, error.pos) else _Unfinished
            raise kind("line " + str(line + before.count("\n")), f"this is not valid JSON ({cause})") from error
        except RecursionError as error:
            raise BadRow(f"line {line}", "the JSON is nested too deeply") from error
        except ValueError as error:
            raise BadRow(f"line {line}", "the JSON holds a number with too many digits") from error
        values.append((line, value))
    return values
