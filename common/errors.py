"""The error that is shown without a traceback."""

import errno
import os


class UserError(Exception):
    """Something that the user can put right. The message names the cause and, where there is one, the remedy."""


class DamagedFile(UserError):
    """A stored file is missing, or is not as it was written."""


class Diverged(UserError):
    """Training met a loss or a gradient that is not finite."""


class OutOfMemory(UserError):
    """Training does not fit the device."""


def is_out_of_memory(error: BaseException) -> bool:
    """Go by the message too, as torch raises a plain `RuntimeError` for some failed allocations."""
    signs = "can't allocate memory", "CUDA error: out of memory", "CUBLAS_STATUS_ALLOC_FAILED"
    return type(error).__name__.endswith("MemoryError") or any(words in str(error) for words in signs)


def is_disk_full(error: BaseException) -> bool:
    """Libraries written in Rust or C pass on only the system's words, and SQLite has words of its own."""
    signs = *map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)), "database or disk is full"
    return any(words in str(error) for words in signs)
