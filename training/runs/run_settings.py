"""The settings in which runs differ, from their folders. This module does not load torch."""

from collections.abc import Mapping, Sequence
from typing import Any

from mcreason.modeling.heads.registry import HEADS
from mcreason.training.config.loading import DEFAULTS
from mcreason.training.runs.credits import used_settings
from mcreason.training.runs.record import RunRecord

_PLACES = ("output", "evidence.shared")


def differing_settings(records: Sequence[RunRecord | None]) -> list[dict[str, Any]]:
    """For each run, its values of the keys on which the runs that use them disagree."""
    used = [_in_effect(record.settings) if record else {} for record in records]
    keys = [key for key in DEFAULTS if len({repr(each[key]) for each in used if key in each}) > 1]
    found = [{key: each[key] for key in keys if key in each} for each in used]
    # One name may have held other content, as a file that was edited between two runs.
    for key in DEFAULTS:
        if key.startswith("data.") and any(each.startswith("data.") for each in keys):
            continue  # a limit or a way of reading explains that
        digests = [record.digests.get(key) if record else None for record in records]
        if key not in keys and len(set(filter(None, digests))) > 1:
            for own, settings, digest in zip(found, used, digests, strict=True):
                if digest:
                    own[key] = f"{as_typed(settings.get(key))} (content {digest[:6]})"
    return found


def _in_effect(settings: Mapping[str, Any]) -> dict[str, Any]:
    """An outside head may read any head's settings."""
    head = settings["model.head"]
    others = tuple(f"model.{name}." for name in HEADS if name != head and head in HEADS)
    return {
        key: value
        for key, value in used_settings(settings).items()
        if key not in _PLACES and not key.startswith(others)
    }


def as_typed(value: Any, digits: int = 3) -> str:
    """As it would stand in KEY=VALUE."""
    if isinstance(value, list):
        return f"[{','.join(as_typed(each, digits) for each in value)}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {as_typed(each, digits)}" for key, each in value.items()) + "}"
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def show(settings: Mapping[str, Any], digits: int = 3) -> str:
    return " ".join(f"{key}={as_typed(value, digits)}" for key, value in settings.items())
