"""Where a search keeps its trials, and the locks that say who has which.

The operating system or the database server takes a lock back when its holder dies. So a running trial whose lock is
free has lost its worker, and no clock or heartbeat is needed to tell.
"""

import hashlib
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from optuna.exceptions import StorageInternalError
from optuna.storages import RDBStorage
from sqlalchemy import URL, NullPool, create_engine, make_url, text
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from mcreason.common.errors import UserError

DATABASE = "study.db"
# The server then gives up a machine that has gone silent in about two minutes.
_KEEPALIVE = {"tcp_keepalives_idle": 60, "tcp_keepalives_interval": 10, "tcp_keepalives_count": 6}


class Locks:
    def take(self, name: str) -> bool:
        """False if it is held, by this worker too."""
        raise NotImplementedError

    def release(self, name: str) -> None:
        raise NotImplementedError

    def check(self) -> None:
        """Raises if the locks have been lost."""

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
        self.held: dict[str, FileLock] = {}

    def take(self, name: str) -> bool:
        lock = FileLock(self.folder / name)
        with suppress(Timeout):
            if name not in self.held:
                lock.acquire(blocking=False)
                self.held[name] = lock
        return lock.is_locked

    def release(self, name: str) -> None:
        self.held.pop(name).release()

    def close(self) -> None:
        for name in list(self.held):
            self.release(name)


class ServerLocks(Locks):
    """PostgreSQL's advisory locks, which last as long as this one connection."""

    def __init__(self, url: URL) -> None:
        try:
            self.connection = create_engine(url, poolclass=NullPool, isolation_level="AUTOCOMMIT").connect()
        except ImportError as error:
            raise UserError(f"--storage needs a driver ({error}): pip install 'psycopg[binary]'") from None
        self.held: set[str] = set()
        for setting, value in _KEEPALIVE.items():
            self.connection.execute(text(f"SET {setting} = {value}"))

    def _call(self, function: str, name: str) -> bool:
        key = int.from_bytes(hashlib.sha256(f"mcreason {name}".encode()).digest()[:8], signed=True)
        return bool(self.connection.scalar(text(f"SELECT {function}(:key)"), {"key": key}))

    def take(self, name: str) -> bool:
        if taken := name not in self.held and self._call("pg_try_advisory_lock", name):
            self.held.add(name)
        return taken

    def release(self, name: str) -> None:
        self.held.remove(name)
        if not self.connection.invalidated:
            self._call("pg_advisory_unlock", name)

    def check(self) -> None:
        self.connection.execute(text("SELECT 1"))

    def close(self) -> None:
        self.connection.close()


def parse_url(address: str) -> URL:
    """No message repeats the address, which may hold a password."""
    with suppress(ArgumentError, ValueError):
        url = make_url(address)
        if address.count("@") <= 1 and url.get_backend_name() in ("postgres", "postgresql"):
            url = url.set(drivername=url.drivername if "+" in url.drivername else "postgresql+psycopg")
            return url.update_query_dict({"connect_timeout": url.query.get("connect_timeout", "20")})
    raise UserError(
        "--storage must be a PostgreSQL URL, postgresql://USER:PASSWORD@HOST/DATABASE, with %40 for an @ in the "
        "password. Leave it out to keep the study in the output folder."
    )


@contextmanager
def open_storage(url: URL | None, folder: Path) -> Iterator[tuple[RDBStorage, Locks]]:
    """A fault of the database anywhere in the block becomes a `UserError`."""
    if not url and (folder / "trials").exists() and not ((path := folder / DATABASE).exists() and path.stat().st_size):
        raise UserError(  # opening it would make an empty one
            f"{path} is {'empty' if path.exists() else 'missing'}, and the search cannot go on without its trials. "
            "Put it back, or give --storage again if the search was on a server, or set output=NEW_FOLDER."
        )
    local = URL.create("sqlite", database=str((folder / DATABASE).resolve()))
    try:
        with closing(ServerLocks(url) if url else FileLocks(folder)) as locks:
            options = {"pool_pre_ping": True} if url else {"connect_args": {"timeout": 60}}
            with locks.holding("tables"):  # workers that start together would each make them
                storage = RDBStorage((url or local).render_as_string(hide_password=False), options)
            yield storage, locks
            storage.engine.dispose()
    except (SQLAlchemyError, StorageInternalError) as error:
        cause = str(getattr(error, "orig", None) or error.__cause__ or error).strip().splitlines()[0]
        where = f"the database {url.database} on {url.host or 'this machine'}" if url else local.database
        raise UserError(f"cannot use {where}: {cause}. Once that is put right, the same command goes on.") from None
