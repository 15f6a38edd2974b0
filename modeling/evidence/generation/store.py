"""Generating for many prompts: each distinct one once, shared out over the processes, and stored as it comes."""

import hashlib
import json
import logging
import sqlite3
import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import closing
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from mcreason.common.errors import UserError
from mcreason.common.files import writable_cache, writing
from mcreason.common.process_group import Group, chunks
from mcreason.modeling.evidence.generation.decoding import generate
from mcreason.modeling.evidence.generation.generator import Generator, fingerprint
from mcreason.modeling.evidence.generator_config import DecodingConfig

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
"""Raise this whenever a generator could write another text for the same prompt. A test notices changes of the code."""

Prompt = tuple[str, ...]
T = TypeVar("T")

_SCHEMA = "CREATE TABLE IF NOT EXISTS written (prompt TEXT PRIMARY KEY, texts BLOB, checksum BLOB)"
_NOT_DAMAGE = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_CANTOPEN", "SQLITE_PERM", "SQLITE_IOERR")


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


class Store:
    """What one generator has written with one way of decoding, by prompt. What is damaged counts as not yet written."""

    def __init__(self, writer: object) -> None:
        self.name = f"v{FORMAT_VERSION}-{_digest(writer)}.sqlite"

    def find(self, prompts: Collection[Prompt]) -> dict[Prompt, list[str]]:
        return self._use(lambda database: _select(database, prompts))

    def add(self, written: Mapping[Prompt, list[str]]) -> None:
        encoded = {prompt: json.dumps(texts).encode() for prompt, texts in written.items()}
        rows = [(_digest(prompt), texts, _checksum(prompt, texts)) for prompt, texts in encoded.items()]

        def insert(database: sqlite3.Connection) -> None:
            database.executemany("INSERT OR REPLACE INTO written VALUES (?, ?, ?)", rows)
            if _select(database, written) != written:  # SQLite does not notice all damage to its index
                raise sqlite3.DatabaseError("what was written cannot be read back")

        self._use(insert)

    def _use(self, work: Callable[[sqlite3.Connection], T], retry: bool = True) -> T:
        path = writable_cache("evidence") / self.name
        try:
            with writing(path), closing(sqlite3.connect(path, timeout=60)) as database, database:
                database.text_factory = bytes
                database.execute(_SCHEMA)
                return work(database)
        except (sqlite3.Error, UnicodeDecodeError) as error:  # SQLite quotes a damaged schema in its message
            if not retry or getattr(error, "sqlite_errorname", "").startswith(_NOT_DAMAGE):
                raise UserError(f"cannot use {path}: {error}. It is only a cache, and may be deleted.") from error
        log.warning("%s is damaged, so its evidence is made again", path)
        path.unlink(missing_ok=True)
        return self._use(work, retry=False)


def _select(database: sqlite3.Connection, prompts: Iterable[Prompt]) -> dict[Prompt, list[str]]:
    found = {}
    for prompt in prompts:
        rows = database.execute("SELECT texts, checksum FROM written WHERE prompt = ?", [_digest(prompt)])
        texts, checksum = rows.fetchone() or (None, None)
        if isinstance(texts, bytes) and checksum == _checksum(prompt, texts):
            found[prompt] = json.loads(texts)
    return found


def _checksum(prompt: Prompt, texts: bytes) -> bytes:
    return hashlib.sha256(_digest(prompt).encode() + texts).digest()[:16]


class Writer:
    """A saved generator, which is loaded only if there is something new to write. Threads take turns."""

    def __init__(self, folder: Path, decoding: DecodingConfig, group: Group, *, sentence: bool) -> None:
        self.folder, self.decoding, self.group, self.sentence = folder, decoding, group, sentence
        seed = decoding.seed if decoding.strategy == "sample" else 0
        self.store = Store([fingerprint(folder), asdict(decoding) | {"batch_size": None, "seed": seed}, sentence])
        self._lock = threading.Lock()

    @cached_property
    def generator(self) -> Generator:
        return Generator.load(self.folder).to(self.group.device)

    def __call__(self, prompts: Iterable[Prompt], name: str) -> dict[Prompt, list[str]]:
        """Each prompt's texts, best first."""
        with self._lock:
            return self._find_or_write(set(prompts), name)

    def _find_or_write(self, distinct: set[Prompt], name: str) -> dict[Prompt, list[str]]:
        group = self.group
        written = group.on_main(lambda: self.store.find(distinct))
        missing = sorted(distinct - written.keys())
        missing.sort(key=lambda prompt: -len(self.generator.vocabulary.prompt(prompt)))
        batches = chunks(missing, self.decoding.batch_size)
        with group.progress(desc=name, total=len(missing), unit="prompt", leave=False, delay=2) as bar:
            for turn in chunks(batches, group.world_size):
                mine = self._write(turn[group.rank]) if group.rank < len(turn) else {}
                new = {prompt: texts for part in group.gather(mine) for prompt, texts in part.items()}
                if group.is_main:
                    self.store.add(new)
                written |= new
                bar.update(len(new))
        return written

    def _write(self, prompts: list[Prompt]) -> dict[Prompt, list[str]]:
        batches = generate(self.generator, prompts, self.decoding, sentence=self.sentence)
        return {prompts[index]: texts for batch in batches for index, texts in batch}
