"""A quicker start."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_gc() -> Iterator[None]:
    """Pause the cycle collector while libraries and weights load. It would scan their objects again and again."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # this moves them to the oldest generation, which is seldom scanned
            gc.freeze()
            gc.unfreeze()
        gc.enable()
