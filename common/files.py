"""Where the cache is, and writing so that a stopped job leaves nothing half made."""

import fcntl
import hashlib
import json
import os
import shutil
import socket
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mcreason.common.errors import DamagedFile, UserError, is_disk_full

_WRITER_LOCK = ".writer"
_ABANDONED_SECONDS = 24 * 3600
_replacing = threading.Lock()


def cache_folder() -> Path:
    """Downloads, features and indexes. Anything in it can be made again."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "mcreason"
    return Path(os.environ.get("MCREASON_CACHE") or default).expanduser()


def writable_cache(kind: str) -> Path:
    """The cache's folder of that name, which then exists and can be written to."""
    folder = cache_folder() / kind
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    return folder


def clean_cache() -> None:
    """Remove the partial files that killed jobs left in the cache. Those of running jobs stay."""
    for pattern in "*/.*.partial", "data/*/.*.partial":
        for path in cache_folder().glob(pattern):
            with suppress(OSError):
                if _is_abandoned(path) or (not (path / _WRITER_LOCK).exists() and _is_old(path)):
                    _remove(path)


def explain_write_error(error: BaseException, target: Path) -> str | None:
    """The cause and the remedy, if `error` is a full disk or a cache that cannot be written to."""
    cached = target.is_relative_to(cache_folder())
    if is_disk_full(error):
        elsewhere = ", or set MCREASON_CACHE to a folder on another disk," if cached else ""
        return (
            f"there is no room to write {target}: {getattr(error, 'strerror', None) or error}. "
            f"What was saved before is whole; free some space{elsewhere} and run the same command again."
        )
    if cached and isinstance(error, OSError) and error.filename:
        place = Path(str(error.filename))  # it may be a file that the block was reading
        if place.is_relative_to(cache_folder()) or cache_folder().is_relative_to(place):
            return f"cannot use the cache at {target}: {error.strerror}. Set MCREASON_CACHE to a folder of your own."
    return None


@contextmanager
def writing(target: Path) -> Iterator[None]:
    """Around anything that writes `target`: a full disk or an unwritable cache becomes a `UserError`."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # tokenizers raises the base class itself
        if message := explain_write_error(error, target):
            raise UserError(message) from error
        raise


@contextmanager
def atomic_write(target: Path) -> Iterator[Path]:
    """Yield a hidden path near `target` for a file or folder, and move it into place once the block has ended well.

    Of several threads that write one target, the last to finish wins.
    """
    with writing(target), _scratch_folder(target) as scratch:
        aside, old = scratch / target.name, target.with_name(f".{target.name}.old")
        yield aside
        for path in aside.rglob("*.safetensors"):
            path.chmod(aside.stat().st_mode & 0o666)  # safetensors ignores the umask, and lets only the owner read
        for path in [*aside.rglob("*"), aside]:
            _flush(path)
        with _replacing:
            if target.is_dir():
                _remove(old)
                target.rename(old)
            aside.replace(target)
            _flush(target.parent)
            _remove(old)


@contextmanager
def _scratch_folder(target: Path) -> Iterator[Path]:
    """A new folder beside `target`. Its lock tells the next writer on this host whether this one is still alive."""
    target.parent.mkdir(parents=True, exist_ok=True)
    for path in target.parent.glob(".*.partial"):
        if _is_abandoned(path):
            shutil.rmtree(path, ignore_errors=True)
    scratch = target.with_name(f".{target.name[:50]}.{uuid.uuid4().hex[:12]}.partial")
    try:
        scratch.mkdir()
        with (scratch / f"{_WRITER_LOCK}.new").open("wb", buffering=0) as lock:
            lock.write(socket.gethostname().encode())
            with suppress(OSError):  # a file system without locks
                fcntl.flock(lock, fcntl.LOCK_EX)
                os.rename(lock.name, scratch / _WRITER_LOCK)  # so that nobody finds it unlocked
            yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _is_abandoned(scratch: Path) -> bool:
    """A free lock says nothing of a writer on another host, since `flock` may hold on one host only."""
    try:
        with (scratch / _WRITER_LOCK).open("r+b") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return lock.read() == socket.gethostname().encode() or _is_old(scratch)
    except OSError:
        return False


def _is_old(partial: Path) -> bool:
    return time.time() - max(path.stat().st_mtime for path in [partial, *partial.rglob("*")]) > _ABANDONED_SECONDS


def recover(folder: Path) -> None:
    """Undo what a job that was killed inside `atomic_write` left in `folder`. The caller must be its only writer."""
    for old in folder.glob(".*.old"):
        target = old.with_name(old.name[1:].removesuffix(".old"))
        if not target.exists():
            old.rename(target)
    for path in [*folder.glob(".*.old"), *folder.glob(".*.partial")]:
        _remove(path)


def link_tree(source: Path, target: Path) -> None:
    """Copy a file or a folder, by hard links where the file system has them. Stored files never change in place."""
    if source.is_dir():
        shutil.copytree(source, target, copy_function=lambda one, other: link_tree(Path(one), Path(other)))
        return
    target.unlink(missing_ok=True)
    try:
        target.hardlink_to(source.resolve())
    except OSError:
        shutil.copyfile(source, target)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    with atomic_write(path) as aside:
        # A lone surrogate, as in a file name that is not UTF-8, becomes JSON's own escape for it.
        aside.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", "utf-8", "backslashreplace")


def read_json(path: Path) -> dict[str, Any]:
    """A file that `write_json` wrote. Failing to read it, as without permission, is no sign of damage."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, NotADirectoryError, ValueError, TypeError) as error:
        raise DamagedFile(f"{path} is missing or damaged: {error}") from error


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Read the JSON file that describes a stored format, refusing a `format_version` above `newest`."""
    content = read_json(path)
    if not isinstance(version := content.get("format_version"), int):
        raise DamagedFile(f"{path} is missing or damaged: it has no format version")
    if version > newest:
        raise UserError(f"{path} has format version {version}; this mcreason reads up to {newest}. Upgrade mcreason.")
    return content
