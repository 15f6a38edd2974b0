"""Standard input and other pipes, copied to a file so that they can be read more than once."""

import os
import sys
import tempfile
import weakref
from functools import cache
from pathlib import Path
from typing import BinaryIO

from mcreason.common.errors import UserError

STANDARD_INPUT = ("-", "/dev/stdin", "/dev/fd/0")
MAX_BYTES = 4_000_000_000


class Copy:
    """A pipe's content in a temporary file. On Linux the file has no name, so even a killed process leaves none."""

    def __init__(self, pipe: BinaryIO, name: str) -> None:
        descriptors = Path(f"/proc/{os.getpid()}/fd")
        file = (tempfile.TemporaryFile if descriptors.is_dir() else tempfile.NamedTemporaryFile)(prefix="mcreason-")
        weakref.finalize(self, file.close)
        self.path = descriptors / str(file.fileno()) if descriptors.is_dir() else Path(file.name)
        while piece := pipe.read(1 << 20):
            if file.tell() + len(piece) > MAX_BYTES:
                raise UserError(f"{name} is longer than the limit of {MAX_BYTES:,} bytes for a pipe. Give a file.")
            file.write(piece)
        file.flush()


def is_pipe(name: str) -> bool:
    return name in STANDARD_INPUT or (os.path.exists(name) and (Path(name).is_fifo() or Path(name).is_char_device()))


def title_of(name: str) -> str:
    return "standard input" if name in STANDARD_INPUT else name


def copy_of(name: str) -> Copy:
    title = title_of(name)
    try:
        if name not in STANDARD_INPUT:
            with open(name, "rb") as pipe:
                return Copy(pipe, title)
        if sys.stdin is None:
            raise UserError("standard input is closed.")
        return _copy_once(sys.stdin.buffer, title)
    except OSError as error:
        raise UserError(f"{title} cannot be copied to {tempfile.gettempdir()}: {error.strerror or error}.") from error


_copy_once = cache(Copy)
