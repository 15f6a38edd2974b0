"""Indexes of a corpus, built once in the cache and built again if they are damaged."""

import logging
import shutil
from collections.abc import Callable
from pathlib import Path

from mcreason.common.checksums import CHECKSUMS, verify_checksums, write_checksums
from mcreason.common.errors import DamagedFile
from mcreason.common.files import atomic_write, writable_cache
from mcreason.common.locks import HostLock

log = logging.getLogger(__name__)


def cached_index(kind: str, name: str, build: Callable[[Path], None]) -> Path:
    """The cache's folder `kind/name`, which `build` fills unless it is there and whole."""
    folder = writable_cache(kind) / name
    with HostLock(folder.with_name(f"{name}.lock")):
        if not _is_whole(folder):
            shutil.rmtree(folder, ignore_errors=True)
            with atomic_write(folder) as aside:
                aside.mkdir()
                build(aside)
                write_checksums(aside)
    return folder


def _is_whole(folder: Path) -> bool:
    try:
        verify_checksums(folder)
    except DamagedFile:
        log.warning("The cached index %s is damaged, so it is built again", folder)
        return False
    return (folder / CHECKSUMS).exists()
