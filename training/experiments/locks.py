"""The locks that say which worker has which run. One is freed when its holder dies, so that another can go on."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mcreason.common.errors import UserError
from mcreason.common.locks import HostLock, other_host


class Locks:
    def take(self, name: str) -> bool:
        """Return False if the lock is held, by this worker too."""
        raise NotImplementedError

    def release(self, name: str) -> None:
        raise NotImplementedError

    def check(self) -> None:
        """Raise if the locks have been lost."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    @contextmanager
    def holding(self, name: str) -> Iterator[None]:
        while not self.take(name):
            time.sleep(0.05)
        try:
            yield
        finally:
            self.release(name)


class FileLocks(Locks):
    def __init__(self, folder: Path) -> None:
        self.folder = folder / ".locks"
        self.folder.mkdir(exist_ok=True)
        self.held: dict[str, HostLock] = {}

    def take(self, name: str) -> bool:
        if taken := name not in self.held and (lock := HostLock(self.folder / name)).acquire():
            self.held[name] = lock
        return taken

    def release(self, name: str) -> None:
        self.held.pop(name).release()

    def check(self) -> None:
        if not all(lock.is_mine() for lock in self.held.values()):
            raise UserError("another machine has taken over this one's runs, as it was silent for too long")

    def close(self) -> None:
        for name in list(self.held):
            self.release(name)

    def other_host(self) -> str | None:
        """Return the name of another host that holds one of these locks."""
        return next((found[0] for path in self.folder.iterdir() if (found := other_host(path))), None)
