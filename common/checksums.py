"""Checksums of stored folders and files, which find damage that keeps a file's size. See docs/formats.md."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

import xxhash

from mcreason.common.errors import DamagedFile, UserError
from mcreason.common.files import atomic_write, read_versioned, write_json

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
CHECKSUMS = "checksums.json"
_CARD = "README.md"
"""The user's to edit, and no part of any answer."""


def checksum(path: Path) -> str:
    """XXH3-128, several times as fast as SHA-256. It finds accidents, and is no signature."""
    with path.open("rb", buffering=0) as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def write_checksums(folder: Path) -> None:
    """Record every file in `folder` and below it, but for hidden ones and the model card."""
    names = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    files = {name: checksum(folder / name) for name in names if _is_covered(name)}
    write_json(folder / CHECKSUMS, {"format_version": FORMAT_VERSION, "xxh3_128": files})


def verify_checksums(folder: Path) -> None:
    """Raise `DamagedFile` for the first file that is not as it was written. A folder without checksums passes."""
    record = folder / CHECKSUMS
    if not record.exists():
        return
    files = read_versioned(record, FORMAT_VERSION).get("xxh3_128")
    if not isinstance(files, dict) or not all(map(_is_covered, files)):
        raise DamagedFile(f"{record} is damaged: it is not a list of this folder's files")
    for name, expected in files.items():
        path = folder / name
        if not path.is_file():
            raise DamagedFile(f"{path} is missing, though {record} lists it")
        if checksum(path) != expected:
            raise DamagedFile(
                f"{path} is damaged: its checksum does not match. If you changed it on purpose, delete {record}"
            )


@contextmanager
def checksummed_write(path: Path, version: int) -> Iterator[Path]:
    """`atomic_write` for a file that can be made again, with its format's version and its checksum in `NAME.xxh3`."""
    with atomic_write(path) as aside, atomic_write(Path(f"{path}.xxh3")) as record:
        yield aside
        record.write_text(f"{version} {checksum(aside)}", encoding="ascii")


def is_intact(path: Path, newest: int) -> bool:
    """Whether a file from `checksummed_write` is there and undamaged. Earlier releases kept no version or no record."""
    record = Path(f"{path}.xxh3")
    if not (path.exists() and record.exists()):
        return path.exists()
    version, _, expected = record.read_bytes().rpartition(b" ")
    if expected != checksum(path).encode():
        log.warning("%s is damaged, so it is made again", path)
        return False
    if version.isdigit() and int(version) > newest:
        raise UserError(
            f"{path} has format version {int(version)}; this mcreason reads up to {newest}. Upgrade mcreason."
        )
    return True


def _is_covered(name: str) -> bool:
    path = PurePosixPath(name)
    hidden = any(part.startswith(".") for part in path.parts)  # `..` too
    return not hidden and not path.is_absolute() and path.name not in (CHECKSUMS, _CARD)
