"""The rows of JSON and JSON Lines, with one row in memory at a time.

This feeds Python's own decoder a piece at a time. ijson refuses the `NaN` that Python writes for a data frame's gaps,
turns half a character into `?` with no error, and names no line in its errors.
"""

import json
import re
from collections.abc import Iterator
from itertools import count
from typing import Any, TextIO

from mcreason.data.columns import names
from mcreason.data.columns.nesting import choose_lists, holds_questions
from mcreason.data.columns.rows import MAX_LINE, BadRow, Row, at, check_text, row_of
from mcreason.data.columns.values import Unreadable, shown
from mcreason.data.config import FileLayout

_PIECE = 1 << 16
_MARGIN = 40
"""A value or an error this near the end of a piece may only be cut short."""
_NOT_SPACE = re.compile(r"\S")


class _TooLong(BadRow):
    pass


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any] | Unreadable:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            return Unreadable(f"an object in which the key {shown(key)} is there twice")
        fields[key] = value
    return fields


class _Stream:
    def __init__(self, file: TextIO, start: str, line: int) -> None:
        self.file, self.text, self.start, self.line = file, start, 0, line
        self.decoder = json.JSONDecoder(object_pairs_hook=_object)

    def next_mark(self) -> str:
        """The next character that is not a space, which stays unread; empty at the end."""
        while not (found := _NOT_SPACE.search(self.text, self.start)):
            self._advance(len(self.text))
            if not self._read_more():
                return ""
        self._advance(found.start())
        return found[0]

    def take(self, marks: str) -> str:
        mark = self.next_mark()
        if not mark or mark not in marks:
            check_text(self.line, mark)
            raise BadRow(f"line {self.line}", f"this is not valid JSON (expecting {' or '.join(map(repr, marks))})")
        self.start += 1
        return mark

    def items(self, opening: str, closing: str) -> Iterator[int]:
        """Count an array's items or an object's members, each of which the caller reads."""
        self.take(opening)
        if self.next_mark() == closing:
            self.take(closing)
            return
        for number in count(1):
            yield number
            if self.take("," + closing) == closing:
                return

    def value(self) -> Any:
        self.next_mark()
        while True:
            try:
                value, end = self.decoder.raw_decode(self.text, self.start)
                if end + _MARGIN < len(self.text) or not self._read_more():
                    break
            except json.JSONDecodeError as error:
                cut_short = error.msg.startswith("Unterminated") or error.pos + _MARGIN >= len(self.text)
                if not (cut_short and self._read_more()):
                    raise self._invalid(error) from error
            except RecursionError as error:
                raise BadRow(f"line {self.line}", "the JSON is nested too deeply") from error
            except ValueError as error:
                raise BadRow(f"line {self.line}", "the JSON holds a number with too many digits") from error
        check_text(self.line, self.text[self.start : end])
        self._advance(end)
        return value

    def _invalid(self, error: json.JSONDecodeError) -> BadRow:
        before = self.text[self.start : error.pos]
        check_text(self.line, self.text[self.start : error.pos + 1])
        line = self.line + before.rstrip().count("\n")
        cause = error.msg.removesuffix(" at").lower()
        after = f", after {before[-30:]!r}" if before else ""
        return BadRow(f"line {line}", f"this is not valid JSON ({cause}{after})")

    def _advance(self, to: int) -> None:
        self.line += self.text.count("\n", self.start, to)
        self.start = to

    def _read_more(self) -> bool:
        held = len(self.text) - self.start
        if held > MAX_LINE + _MARGIN:
            raise _TooLong(f"line {self.line}", f"the row is longer than the limit of {MAX_LINE:,} characters")
        if piece := self.file.read(min(max(_PIECE, held), MAX_LINE + _MARGIN + 1 - held)):
            self.text, self.start = self.text[self.start :] + piece, 0
        return bool(piece)


def json_rows(file: TextIO, start: str, line: int, config: FileLayout) -> Iterator[Row]:
    """`start` has been read from the file already, and begins on `line`."""
    stream = _Stream(file, start, line)
    first = True
    while mark := stream.next_mark():
        place = f"line {stream.line}"
        if mark == "[" and first:
            for number in stream.items("[", "]"):
                yield row_of(f"record {number}", stream.value(), "json")
        else:
            try:
                yield row_of(place, stream.value(), "json")
            except _TooLong as error:
                if mark != "{" or not first:
                    raise
                yield from _wrapped(stream, config, error)
        first = False


def _wrapped(stream: _Stream, config: FileLayout, too_long: _TooLong) -> Iterator[Row]:
    """The questions in an object that is too long to be one row, such as `{"data": [...]}`."""
    lists: list[str] = []
    key, found = config.sheet, False
    for _ in stream.items("{", "}"):
        name = str(stream.value())
        stream.take(":")
        if names.plain(name) in (*names.PASSAGE, *names.RARER_PASSAGE, *names.QUESTION):
            raise too_long
        if stream.next_mark() != "[":
            if holds_questions(value := stream.value(), config.columns):
                found = True
                yield row_of(f"key {shown(name)}", {name: value}, "record")
            continue
        wanted = False
        for number in stream.items("[", "]"):
            value = stream.value()
            if number == 1 and holds_questions(value, config.columns):
                lists.append(name.strip().lower())
                wanted = key in (None, "*") or bool(names.called(lists[-1:], key or ""))
                with at(f"line {stream.line}"):
                    choose_lists(lists, "*" if key else None)
            if number > MAX_LINE // 20 and not isinstance(value, dict):  # a long row, then, and no wrapper
                raise too_long
            if wanted:
                found = True
                yield row_of(f"record {number}", value, "record")
    if not found:
        with at(f"line {stream.line}"):
            choose_lists(lists, key if lists else "*")
        raise too_long
