"""Generating for many prompts: each distinct one once, sharded over the processes, and stored as it comes."""

import hashlib
import json
import logging
import sqlite3
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from mcreason.common.errors import UserError
from mcreason.common.files import writable_cache, writing
from mcreason.common.locks import HostLock
from mcreason.common.process_group import Group, chunks
from mcreason.modeling.evidence.generation.decoding import generate
from mcreason.modeling.evidence.generation.generator import Generator, fingerprint
from mcreason.modeling.evidence.generator_config import DecodingConfig

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
"""Raise this whenever a generator could write another text for the same prompt."""

Prompt = tuple[str, ...]
T = TypeVar("T")

_SCHEMA = "CREATE TABLE IF NOT EXISTS written (prompt TEXT PRIMARY KEY, texts BLOB, checksum BLOB)"
_NOT_DAMAGE = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_CANTOPEN", "SQLITE_PERM", "SQLITE_IOERR")
_caching = ContextVar("caching", default=True)


@contextmanager
def uncached() -> Iterator[None]:
    """In this block and thread, generators neither read nor write the cache."""
    token = _caching.set(False)
    try:
        yield
    finally:
        _caching.reset(token)


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


class TextCache:
    """The texts of one generator and one decoding config, by prompt. A damaged entry counts as missing."""

    def __init__(self, key: object) -> None:
        self.name = f"v{FORMAT_VERSION}-{_digest(key)}.sqlite"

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
            with (
                writing(path),
                HostLock(path.with_suffix(".lock")),
                closing(sqlite3.connect(path, timeout=60)) as database,
                database,
            ):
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


class CachedGenerator:
    """A saved generator, which is loaded only if there is something new to write. Threads take turns.

    It decodes in fp32. Its texts are cached by its weights, the decoding settings and the prompt.
    """

    def __init__(self, folder: Path, decoding: DecodingConfig, group: Group, *, sentence: bool) -> None:
        self.folder, self.decoding, self.group, self.sentence = folder, decoding, group, sentence
        seed = decoding.seed if decoding.strategy == "sample" else 0
        self.cache = TextCache([fingerprint(folder), asdict(decoding) | {"batch_size": None, "seed": seed}, sentence])
        self._lock = threading.Lock()

    @cached_property
    def generator(self) -> Generator:
        return Generator.load(self.folder).to(self.group.device)

    def __call__(self, prompts: Iterable[Prompt], name: str) -> dict[Prompt, list[str]]:
        """Return each prompt's texts, best first. `name` labels the progress bar."""
        group, distinct = self.group, set(prompts)
        with self._lock:
            written = group.on_main(lambda: self.cache.find(distinct)) if _caching.get() else {}
            missing = sorted(distinct - written.keys())
            # Longest first, so that a lack of memory shows at once.
            missing.sort(key=lambda prompt: -len(self.generator.vocabulary.prompt(prompt)))
            with group.progress(desc=name, total=len(missing), unit="prompt", leave=False, delay=2) as bar:
                for batches in chunks(chunks(missing, self.decoding.batch_size), group.world_size):
                    mine = batches[group.rank] if group.rank < len(batches) else []
                    texts = generate(self.generator, mine, self.decoding, sentence=self.sentence) if mine else []
                    new = dict(pair for part in group.gather(list(zip(mine, texts, strict=True))) for pair in part)
                    if group.is_main and _caching.get():
                        self.cache.add(new)
                    written |= new
                    bar.update(len(new))
        return written
