"""Value types for settings, and parsing them. Settings are plain dataclasses, which pydantic checks as they load."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError

from mcreason.common.errors import UserError

Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
Scalar = bool | int | FiniteFloat | str | None

MAX_DEPTH = 8
HEAD_SETTINGS = "model.head_settings"
T = TypeVar("T")


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested keys as dotted ones. An outside head's settings stay one value, as their keys are not known."""
    if prefix.count(".") > MAX_DEPTH:
        raise UserError(f"{prefix} is nested more than {MAX_DEPTH} deep")
    flat = {}
    for key, value in tree.items():
        is_section = isinstance(value, Mapping) and f"{prefix}{key}" != HEAD_SETTINGS
        flat.update(flatten(value, f"{prefix}{key}.") if is_section else {f"{prefix}{key}": value})
    return flat


def is_head_setting(key: str) -> bool:
    return key.startswith(f"{HEAD_SETTINGS}.")


def spread_head_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Give each of an outside head's settings a dotted key, so that later ones replace them one by one."""
    spread = dict(settings)
    if isinstance(own := spread.get(HEAD_SETTINGS) or {}, Mapping):
        spread.pop(HEAD_SETTINGS, None)
        return {f"{HEAD_SETTINGS}.{key}": value for key, value in own.items()} | spread
    return spread


def infer_type(value: Any) -> Any:
    """For a setting with no declared type: text that spells a number, a truth value or a list becomes that."""
    if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
        value = [item.strip(" '\"") for item in value[1:-1].split(",") if item.strip()]
    if isinstance(value, list | tuple):
        return list(map(infer_type, value))
    if isinstance(value, str) and re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", value, re.IGNORECASE):
        return int(value) if value.lstrip("+-").isdecimal() else float(value)
    return {"true": True, "false": False}.get(value.lower(), value) if isinstance(value, str) else value


def parse_words(words: Iterable[str], defaults: Mapping[str, Any], one_or_many: Collection[str] = ()) -> dict[str, Any]:
    """Parse `KEY=VALUE` words. Values stay text, for the key's type to interpret, except lists and `null`."""
    settings: dict[str, Any] = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals:
            raise UserError(f"expected KEY=VALUE, such as train.lr=1e-5, but got {word!r}")
        bracketed = text.startswith("[") and text.endswith("]") and not os.path.exists(text)
        if key in one_or_many and bracketed:
            settings[key] = [item.strip(" '\"") for item in text[1:-1].split(",") if item.strip()]
        elif isinstance(defaults.get(key), list):
            settings[key] = [item.strip(" '\"") for item in text.strip("[]() ").split(",") if item.strip()]
        else:
            settings[key] = None if text.lower() in ("null", "none", "") else text
    return settings


def nested(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Turn dotted keys into sections."""
    tree: dict[str, Any] = {}
    for key, value in settings.items():
        *sections, last = key.split(".")
        node = tree
        for section in sections:
            node = node.setdefault(section, {})
        node[last] = value
    return tree


def validate(adapter: TypeAdapter[T], settings: Mapping[str, Any], keys: Iterable[str]) -> T:
    """Build the adapter's type from dotted settings. An error names the one of `keys` whose value is wrong."""
    plain = {
        key: list(map(_plain, value)) if isinstance(value, list | tuple) else _plain(value)
        for key, value in settings.items()
    }
    try:
        return adapter.validate_python(nested(plain))
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        key = max((key for key in keys if place.startswith(key)), key=len, default=place)
        raise UserError(f"{key} cannot be {str(problem['input'])[:80]!r}: {problem['msg'].lower()}") from error


def _plain(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else value
