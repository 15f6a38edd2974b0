"""A quicker start."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_some_are_frozen = False
"""Remembered, as counting frozen objects visits each one."""


@contextmanager
def without_gc() -> Iterator[None]:
    """Pause the cycle collector while libraries and weights load. It would scan their objects again and again."""
    global _some_are_frozen
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        _some_are_frozen = _some_are_frozen or bool(gc.get_freeze_count())
        if not _some_are_frozen:  # this moves them to the oldest generation, which is seldom scanned
            gc.freeze()
            gc.unfreeze()
        gc.enable()
