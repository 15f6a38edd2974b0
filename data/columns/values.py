"""What one cell or JSON value holds. A value that cannot be used raises `ValueError`."""

import ast
import json
import re
import reprlib
import warnings
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from itertools import islice
from typing import Any

from mcreason.common.question import check_characters, whole_characters

_LITERAL_PART = re.compile(
    r"""(?P<item>'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?|\d[\d.]*+)(?P<gap>\s++(?=['"\d-]))?"""
    r"|\barray(?=\()|,\s*+dtype=[^)]{1,20}"
)
_NUMBER = re.compile(r"[-+]?\d{1,18}([.,]0{1,2}|\.0+)?")
_MAX_LITERAL = 2_000_000
_MAX_DEPTH = 16
_TRUTH = dict.fromkeys(("1", "t", "y", "true", "yes", "wahr", "ja", "vrai", "oui", "verdadero", "sí", "да", "是"), True)
_TRUTH |= dict.fromkeys(("0", "f", "n", "false", "no", "falsch", "nein", "faux", "non", "falso", "нет", "否"), False)

MAX_GROUPS = 100
"""A longer list is no set of tags, and may be a wrapper's, which every question shares."""


@dataclass(frozen=True)
class Unreadable:
    """Stands in for a value that was lost or is invalid, which matters only if the question needs it."""

    what: str
    sheet_error: str | None = None
    """The cell's value, such as `#N/A`, if that is one of Excel's errors."""


class ClassName(str):
    """The name of a value of the Hub's `ClassLabel` type."""

    names: list[str]


class SheetValue(str):
    """A sheet's number, date, time or truth value, as it is shown."""

    value: Any
    number_format: str


def as_saved(cell: Any) -> Any:
    """The cell as it can be written to a file again."""
    return cell.value if isinstance(cell, SheetValue) else cell.sheet_error if isinstance(cell, Unreadable) else cell


def as_json(value: Any, depth: int = 0) -> Any:
    """Convert tuples and NumPy arrays to lists, and pandas' `NA` and `NaT` to None."""
    if depth > _MAX_DEPTH:
        return Unreadable("something that is nested too deeply")
    if isinstance(value, Mapping):
        return {key: as_json(inner, depth + 1) for key, inner in value.items()}
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [as_json(inner, depth + 1) for inner in value]
    return None if type(value).__name__ in ("NAType", "NaTType") else value


def writable(value: Any, depth: int = 0) -> Any:
    """With U+FFFD for each lone surrogate. Outside the question, one is no reason to refuse a row."""
    if type(value) is str:
        return whole_characters(value)
    if isinstance(value, dict) and depth < _MAX_DEPTH:
        return {writable(key): writable(inner, depth + 1) for key, inner in value.items()}
    if isinstance(value, list) and depth < _MAX_DEPTH:
        return [writable(inner, depth + 1) for inner in value]
    return value


def shown(value: Any) -> str:
    return value.what if isinstance(value, Unreadable) else reprlib.repr(value)


def listed(values: Collection[Any]) -> str:
    return ", ".join(map(shown, islice(values, 20))) + (", ..." if len(values) > 20 else "") or "its fields"


def is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return not value or value.isspace()
    # A data frame's gaps are NaN.
    return value is None or (isinstance(value, list | dict) and not value) or value != value


def text(value: Any, name: str) -> str:
    if isinstance(value, str):
        if not value.isascii():
            with suppress(UnicodeDecodeError):  # a workbook or a list in a cell may spell an emoji as its two halves
                value = value.encode("utf-16", "surrogatepass").decode("utf-16")
            check_characters(value, name)
        return value
    if is_empty(value):
        return ""
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, int | Decimal | date | time):
        return str(value)
    raise ValueError(f"{name} must be text, not {shown(value)}")


def whole_number(value: Any) -> int | None:
    """Return the value as an int, or None. `2.0` counts, as pandas writes that once a column has a missing value."""
    if isinstance(value, str):
        return int(re.split("[.,]", value)[0]) if _NUMBER.fullmatch(value.strip()) else None
    if type(value) is int or (isinstance(value, float) and value.is_integer()):
        return int(value)
    return None


def truth(value: Any) -> bool | None:
    """Return what a truth value, `1`, `0` or a word such as `Yes` says, or None for anything else."""
    number = whole_number(value)
    return _TRUTH.get(str(value if number is None else number).strip(" .").lower())


def lower_keys(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    lowered: dict[str, Any] = {}
    for key, value in mapping.items():
        if (name := str(key).strip().lower()) in lowered:
            raise ValueError(f"the key {shown(name)} is there twice")
        lowered[name] = value
    return lowered


def unpacked(value: Any) -> Any:
    """A list or a mapping that JSON, Python or NumPy wrote into a cell. Anything else comes back as it is."""
    if not isinstance(value, str) or len(value) > _MAX_LITERAL:
        return value
    cell = value.strip()
    if cell[:1] + cell[-1:] not in ("[]", "{}", "()"):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # NumPy puts no commas between items, and Python would join such texts into one.
        literal = ast.literal_eval(
            _LITERAL_PART.sub(lambda part: f"{part[1]}," if part["gap"] else part[1] or "", cell)
        )
        if isinstance(literal, list | tuple | dict):
            return as_json(literal)
    return value


def groups(value: Any) -> tuple[str, ...]:
    """The values that a field gives a question to be grouped by; none if it is nested deeper than a list."""
    value = unpacked(value)
    if isinstance(value, list | dict) and len(value) > MAX_GROUPS:
        return ()
    if isinstance(value, dict):
        flags = all(flag is None or isinstance(flag, bool) for flag in value.values())
        value = [name for name, flag in value.items() if flag] if flags else []
    items = writable(value if isinstance(value, list) else [value])
    try:
        texts = [str(item).lower() if isinstance(item, bool) else text(item, "a field").strip() for item in items]
    except ValueError:
        return ()
    return tuple(dict.fromkeys(filter(None, texts)))
