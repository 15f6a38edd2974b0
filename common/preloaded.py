"""What a warm worker loads once, for each run that it forks to inherit. In any other process nothing is kept."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")

_kept: dict[str, tuple[object, Any]] = {}
_keeping = False


@contextmanager
def keeping() -> Iterator[None]:
    """Keep what `preloaded` loads in this block. Only the newest value of each kind stays, so memory is bounded."""
    global _keeping
    _keeping = True
    try:
        yield
    finally:
        _keeping = False


def preloaded(kind: str, key: object, load: Callable[[], T]) -> T:
    """Return `load()`, or the value kept for an equal `key`. A run gets that only once, so it may change it."""
    kept = _kept.pop(kind, None)
    value: T = kept[1] if kept and kept[0] == key else load()
    if _keeping:
        _kept[kind] = key, value
    return value
