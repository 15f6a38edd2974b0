"""A lock that holds between hosts, even where `flock` holds on one host only (NFS `nolock`, Lustre `localflock`).

On one host `flock` decides, and the system frees it when its holder dies. For other hosts the holder writes its host's
name in a second file, and touches that file now and then. They take the lock over once it has been still for long.
"""

import fcntl
import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

HEARTBEAT_SECONDS = 5.0
STALE_SECONDS = 120.0
"""Longer than NFS caches a file's times, and than clocks differ."""
_POLL_SECONDS = 0.05
_SETTLE_SECONDS = 1.0


def _host_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.host")


def _read_holder(path: Path) -> tuple[str, float] | None:
    """Return (host, time of the last heartbeat). Opening the file makes NFS ask the server for both."""
    with suppress(OSError), _host_file(path).open("rb") as file:
        return file.read().decode(errors="replace"), os.fstat(file.fileno()).st_mtime
    return None


def other_host(path: Path) -> tuple[str, float] | None:
    """Return (host, time of the last heartbeat) if another host holds the lock, or did so a moment ago."""
    holder = _read_holder(path)
    return holder if holder and holder[0] != socket.gethostname() and time.time() - holder[1] < STALE_SECONDS else None


def is_held(path: Path) -> bool:
    """Whether anyone holds the lock. This writes nothing, so it works in a read-only folder."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        pass
    return other_host(path) is not None


class HostLock:
    """Any thread may release it. As a context manager it waits for as long as it takes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._flock = FileLock(path, thread_local=False)
        self._released = threading.Event()

    def acquire(self, timeout: float = 0.0) -> bool:
        """Return whether the lock was taken in that many seconds. It cannot be taken twice."""
        deadline = time.monotonic() + timeout
        while not self._try():
            if time.monotonic() >= deadline:
                return False
            time.sleep(_POLL_SECONDS)
        self._released = threading.Event()
        threading.Thread(target=self._beat, args=[self._released], daemon=True).start()
        return True

    def is_mine(self) -> bool:
        """False also once another host has taken it over, as after this process was suspended."""
        return self._flock.is_locked and (_read_holder(self.path) or ("",))[0] == socket.gethostname()

    def release(self) -> None:
        self._released.set()
        if self.is_mine():
            _host_file(self.path).unlink(missing_ok=True)
        self._flock.release()

    def __enter__(self) -> None:
        self.acquire(float("inf"))

    def __exit__(self, *error: object) -> None:
        self.release()

    def _try(self) -> bool:
        if self._flock.is_locked:
            return False
        try:
            self._flock.acquire(blocking=False)
        except Timeout:
            return False
        taken = False
        try:
            taken = self._record_host()
        finally:
            if not taken:
                self._flock.release()
        return taken

    def _record_host(self) -> bool:
        host, record = socket.gethostname(), _host_file(self.path)
        if dead := _read_holder(self.path):
            if other_host(self.path):
                return False
            record.unlink(missing_ok=True)
        try:
            with record.open("x", encoding="utf-8") as file:  # of several hosts, the file server lets one create it
                file.write(host)
        except FileExistsError:
            return False
        except OSError:
            record.unlink(missing_ok=True)
            raise
        if dead and dead[0] != host:  # a third host may have found it stale too, and replaced this record
            time.sleep(_SETTLE_SECONDS)
        return self.is_mine()

    def _beat(self, released: threading.Event) -> None:
        while not released.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):
                if self.is_mine():
                    os.utime(_host_file(self.path))
