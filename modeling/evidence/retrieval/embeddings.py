"""The cache of a corpus's embeddings: one file of fp16 rows, filled block by block.

A block counts once its checksum is written beside it, so a killed job goes on where it was, and a damaged block is made
again. Each process takes the blocks that no other has locked, so any that share a cache share the work.
"""

import logging
import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import xxhash

from mcreason.common.files import cache_folder, writable_cache, writing
from mcreason.common.locks import HostLock
from mcreason.common.progress import progress
from mcreason.modeling.evidence.retrieval.encoder import SentenceEncoder
from mcreason.modeling.evidence.retrieval.index import SentenceIndex

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
CACHE = "embeddings"
VECTORS = "vectors.fp16"
BLOCK = 2048
"""Sentences. So many rows fill whole pages, which lets several hosts write one file."""


def embeddings_folder(index: SentenceIndex, encoder_digest: str) -> Path:
    """It is named by the sentences themselves, so a corpus that a new parser reads otherwise gets another."""
    return cache_folder() / CACHE / f"v{FORMAT_VERSION}-{index.digest()}-{encoder_digest[:32]}"


class EmbeddingFile:
    def __init__(self, folder: Path, count: int, width: int) -> None:
        self.folder, self.count, self.width = folder, count, width

    def blocks(self) -> list[range]:
        return [range(start, min(start + BLOCK, self.count)) for start in range(0, self.count, BLOCK)]

    def has(self, block: range) -> bool:
        with suppress(FileNotFoundError, NotADirectoryError):
            expected = self._beside(block, "xxh3").read_bytes()
            with (self.folder / VECTORS).open("rb") as file:
                file.seek(2 * self.width * block.start)
                return xxhash.xxh3_128_hexdigest(file.read(2 * self.width * len(block))).encode() == expected
        return False

    def lock(self, block: range) -> HostLock:
        self._beside(block, "lock").parent.mkdir(parents=True, exist_ok=True)
        return HostLock(self._beside(block, "lock"))

    def write(self, block: range, vectors: np.ndarray) -> None:
        """The caller holds the block's lock."""
        content = vectors.astype("<f2").tobytes()
        with os.fdopen(os.open(self.folder / VECTORS, os.O_RDWR | os.O_CREAT, 0o666), "r+b") as file:
            file.seek(2 * self.width * block.start)
            file.write(content)
        self._beside(block, "xxh3").write_text(xxhash.xxh3_128_hexdigest(content), encoding="ascii")

    def vectors(self) -> np.ndarray:
        """[sentences, width], read from the disk as they are needed."""
        return np.asarray(np.memmap(self.folder / VECTORS, "<f2", "r", shape=(self.count, self.width)))

    def _beside(self, block: range, suffix: str) -> Path:
        return self.folder / "blocks" / f"{block.start}.{suffix}"


def embed_corpus(index: SentenceIndex, encoder: SentenceEncoder, folder: Path) -> np.ndarray:
    """Return every sentence's embedding, after making those that `folder` lacks. A full one is only read."""
    file = EmbeddingFile(folder, len(index), encoder.width)
    if not (missing := [block for block in file.blocks() if not file.has(block)]):
        return file.vectors()
    writable_cache(CACHE)
    done = len(index) - sum(map(len, missing))
    log.info("Embedding %s of %s sentences, which are then cached", f"{len(index) - done:,}", f"{len(index):,}")
    bar = progress(desc="Embedding", total=len(index), initial=done, unit=" sentences", delay=1, leave=False)
    with writing(folder), bar:
        for patience in 0, float("inf"):  # first the free blocks, and then those that others were at
            taken = []
            for block in missing:
                if not (lock := file.lock(block)).acquire(patience):
                    taken.append(block)
                    continue
                try:
                    if file.has(block):
                        bar.update(len(block))
                    else:
                        file.write(block, encoder.sentences([index[number] for number in block], bar.update))
                finally:
                    lock.release()
            missing = taken
    return file.vectors()
