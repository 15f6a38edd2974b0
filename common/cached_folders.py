"""Folders in the cache, such as a corpus's index, which are built once, and again if they are damaged."""

import logging
import shutil
from collections.abc import Callable
from pathlib import Path

from mcreason.common.checksums import CHECKSUMS, verify_checksums, write_checksums
from mcreason.common.errors import DamagedFile
from mcreason.common.files import atomic_write, cache_folder, writable_cache
from mcreason.common.locks import HostLock

log = logging.getLogger(__name__)


def cached_folder(kind: str, name: str, build: Callable[[Path], None]) -> Path:
    """The cache's folder `kind/name`, which `build` fills unless it is whole. So a filled cache may be read-only."""
    if is_whole(folder := cache_folder() / kind / name):
        return folder
    with HostLock(writable_cache(kind) / f"{name}.lock"):
        if not is_whole(folder):
            if folder.exists():
                log.warning("The cached index %s is damaged, so it is built again", folder)
            shutil.rmtree(folder, ignore_errors=True)
            with atomic_write(folder) as aside:
                aside.mkdir()
                build(aside)
                write_checksums(aside)
    return folder


def is_whole(folder: Path) -> bool:
    try:
        is_there = (folder / CHECKSUMS).exists()
        verify_checksums(folder)
    except (DamagedFile, OSError):
        return False
    return is_there
