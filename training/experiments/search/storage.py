"""Where a search keeps its trials and its locks: in its folder, or on a PostgreSQL server."""

import hashlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from optuna.exceptions import StorageInternalError
from optuna.storages import RDBStorage
from sqlalchemy import URL, NullPool, create_engine, make_url, text
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from mcreason.common.errors import UserError
from mcreason.common.locks import STALE_SECONDS
from mcreason.training.experiments.locks import FileLocks, Locks

DATABASE = "study.db"
# The server then gives up a machine that has gone silent in about two minutes.
_KEEPALIVE = {"tcp_keepalives_idle": 60, "tcp_keepalives_interval": 10, "tcp_keepalives_count": 6}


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
            if isinstance(locks, FileLocks) and (host := locks.other_host()):  # SQLite's own locks may not reach it
                raise UserError(
                    f"the search in {folder} is running on {host}. Several machines need --storage. "
                    f"If that job has died, try again in {STALE_SECONDS / 60:.0f} minutes."
                )
            options = {"pool_pre_ping": True} if url else {"connect_args": {"timeout": 60}}
            with locks.holding("tables"):  # workers that start together would each make them
                storage = RDBStorage((url or local).render_as_string(hide_password=False), options)
            yield storage, locks
            storage.engine.dispose()
    except (SQLAlchemyError, StorageInternalError) as error:
        cause = str(getattr(error, "orig", None) or error.__cause__ or error).strip().splitlines()[0]
        where = f"the database {url.database} on {url.host or 'this machine'}" if url else local.database
        raise UserError(f"cannot use {where}: {cause}. Once that is put right, the same command goes on.") from None
