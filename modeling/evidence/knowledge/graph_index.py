"""A knowledge graph as one SQLite file, so that neither building nor reading it holds the graph in memory."""

import sqlite3
import threading
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

from mcreason.common.errors import UserError
from mcreason.common.files import atomic_write
from mcreason.data.relations import Triple

FORMAT_VERSION = 2
"""Version 1 also kept a hash and a count of the triples in `about`."""

# No journal is needed: the file is moved into place only when it is complete. The page cache is 16 MB.
_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA cache_size = -16000;
CREATE TABLE about (format_version INTEGER);
CREATE TABLE triples (
    subject TEXT, relation TEXT, object TEXT, weight REAL NOT NULL, PRIMARY KEY (subject, relation, object)
) WITHOUT ROWID;
"""
_MERGE = """
INSERT INTO triples VALUES (?, ?, ?, ?)
ON CONFLICT (subject, relation, object) DO UPDATE SET weight = max(weight, excluded.weight)
"""


def build_graph(triples: Iterable[Triple], path: Path) -> None:
    """Index a stream of triples. One that occurs several times is kept once, with its greatest weight."""
    try:
        with atomic_write(path) as aside, closing(sqlite3.connect(aside)) as database:
            database.executescript(_SCHEMA)
            database.executemany(_MERGE, triples)
            database.execute("CREATE INDEX objects ON triples (object)")
            database.execute("INSERT INTO about VALUES (?)", [FORMAT_VERSION])
            database.commit()
    except (OSError, sqlite3.OperationalError) as error:
        raise UserError(f"cannot write the graph index {path}: {error}") from error


class Graph:
    """An index that `build_graph` wrote, read-only. Each process opens its own, which its threads may share."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()
        try:
            # `immutable` takes no locks, which network file systems and read-only folders may refuse.
            address = f"{path.resolve().as_uri()}?mode=ro&immutable=1"
            self._database = sqlite3.connect(address, uri=True, check_same_thread=False)
        except sqlite3.Error as error:
            raise self._damaged(error) from error
        ((version,),) = self._rows("SELECT max(format_version) FROM about")
        if not isinstance(version, int):
            raise self._damaged("it has no format version")
        if version > FORMAT_VERSION:
            raise UserError(
                f"{path} has format version {version}; this mcreason reads up to {FORMAT_VERSION}. Upgrade mcreason."
            )

    def lookup(self, subject: str) -> list[Triple]:
        """The subject's triples, by relation and then object."""
        rows = self._rows("SELECT * FROM triples WHERE subject = ? ORDER BY relation, object", subject)
        return [Triple(*row) for row in rows]

    def has_object(self, text: str) -> bool:
        return bool(self._rows("SELECT 1 FROM triples WHERE object = ? LIMIT 1", text))

    def __contains__(self, triple: Triple) -> bool:
        """The weight is ignored."""
        return bool(self._rows("SELECT 1 FROM triples WHERE subject = ? AND relation = ? AND object = ?", *triple[:3]))

    def _rows(self, query: str, *values: Any) -> list[Any]:
        try:
            with self._lock:
                return self._database.execute(query, values).fetchall()
        except sqlite3.DatabaseError as error:
            raise self._damaged(error) from error

    def _damaged(self, cause: object) -> UserError:
        return UserError(f"the graph index {self.path} is missing or damaged: {cause}")
