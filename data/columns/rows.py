"""A row of a file, and the limits that every format shares. What its fields mean is the business of `drafts`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from mcreason.common.errors import UserError
from mcreason.data.columns.values import Unreadable, lower_keys

MAX_LINE = 8_000_000
"""Characters in a line or a JSON row: room for the largest question with every character escaped."""
MAX_FIELDS = 2_000
MAX_PACKING = 500
"""How many times its own size a packed file may unpack to. Questions shrink about fourfold."""
SMALL = 4_000_000
"""Bytes to which any file may unpack."""

_SURROGATE = re.compile("[\ud800-\udfff]")

Line = tuple[int, str]
Format = Literal["json", "csv", "logiqa", "sheet", "record"]
"""`record` is a row of Parquet, of the Hub or of Python, or one that was nested in another."""


@dataclass(frozen=True)
class Row:
    place: str
    """Where the user finds it: `line 3`, or `record 3` in a JSON array."""
    fields: dict[str, Any]
    """By name in lower case."""
    format: Format
    cells: dict[str, Any] | None = None
    """The same under the names that the user wrote, if they are known."""
    fault: str = ""
    """Why the fields cannot be trusted, as when a cell is missing."""


class Ambiguous(ValueError):
    """A doubt about how to read the file. Leaving out the row that shows it would not settle it."""


class BadRow(Exception):
    def __init__(self, place: str, cause: object) -> None:
        super().__init__(f"{place}: {cause}.")


@contextmanager
def at(place: str) -> Iterator[None]:
    """Add the place to the `ValueError` of a bad value."""
    try:
        yield
    except ValueError as error:
        raise BadRow(place, error) from error


@contextmanager
def in_file(name: object) -> Iterator[None]:
    """Turn a `BadRow` into a `UserError` that names the file."""
    try:
        yield
    except BadRow as error:
        raise UserError(f"{name}, {error}") from error


def row_of(place: str, record: Any, format: Format) -> Row:
    match record:
        case dict():
            with at(place):
                return Row(place, lower_keys(record), format, record)
        case [list(turns), [dict(), *_] as questions, str(name)]:  # DREAM
            return Row(place, {"dialogue": turns, "questions": questions, "id": name}, format)
        case Unreadable(what):
            raise BadRow(place, f"this is {what}")
    raise BadRow(place, 'a row must be a JSON object, such as {"question": "...", "options": ["...", "..."]}')


def check_text(first_line: int, text: str) -> None:
    if not text.isascii() and (found := _SURROGATE.search(text)):
        raise UnicodeError("line " + str(first_line + text.count("\n", 0, found.start())))
