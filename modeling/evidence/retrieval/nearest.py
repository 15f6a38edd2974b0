"""Nearest neighbours by cosine: an exact scan, and for a large corpus a quantised first pass that is rescored."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from mcreason.common.cached_folders import cached_folder
from mcreason.modeling.evidence.retrieval.embeddings import CACHE

EXACT_UP_TO = 50_000
"""Sentences. An exact scan of so many takes about as long as the first pass over a million."""
CODES_VERSION = 1
CANDIDATES = 200
"""Sentences that are rescored for each query."""
GROUP_WIDTH = 4
"""Dimensions that share one 4-bit code, which makes the codes a 32nd of the fp32 vectors."""
TRAINING_ROWS = 4096
_ROWS_AT_ONCE = 32768
_CODES = "codes.faiss"

Hits = list[tuple[float, int]]
"""(score, sentence number), best first. A tie goes to the earlier sentence."""


def best(scores: np.ndarray, numbers: np.ndarray, count: int) -> Hits:
    """`scores` are those of the sentences with these ascending `numbers`."""
    if len(numbers) > count:
        kept = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
        scores, numbers = scores[kept], numbers[kept]
    order = np.argsort(-scores, kind="stable")[:count]
    return list(zip(scores[order].tolist(), numbers[order].tolist(), strict=True))


class ExactSearch:
    def __init__(self, vectors: np.ndarray) -> None:
        self._vectors, self._numbers = torch.from_numpy(vectors.astype(np.float32)), np.arange(len(vectors))

    def __call__(self, queries: np.ndarray, count: int) -> list[Hits]:
        # By torch, since the idle threads of NumPy's own BLAS would spin on the cores that the encoder needs next.
        scores = (self._vectors @ self._vectors.new_tensor(queries).T).T.numpy()
        return [best(row, self._numbers, count) for row in scores]


class QuantisedSearch:
    """Faiss scans product-quantised codes for candidates, and their full vectors decide."""

    def __init__(self, vectors: np.ndarray, name: str) -> None:
        """`name` tells these vectors from all others in the cache, where their codes are kept."""
        import faiss

        self._vectors = vectors
        folder = cached_folder(CACHE, f"{name}-codes{CODES_VERSION}", self._write_codes)
        self._codes = faiss.deserialize_index(np.fromfile(folder / _CODES, np.uint8))

    def __call__(self, queries: np.ndarray, count: int) -> list[Hits]:
        _, candidates = self._codes.search(_padded(queries), max(CANDIDATES, 4 * count))
        found = []
        for query, row in zip(queries, candidates, strict=True):
            numbers = np.sort(row[row >= 0])
            found.append(best((self._vectors[numbers].astype(np.float32) * query).sum(1), numbers, count))
        return found

    def _write_codes(self, folder: Path) -> None:
        import faiss

        sample = _padded(self._vectors[:: max(1, len(self._vectors) // TRAINING_ROWS)][:TRAINING_ROWS])
        width = sample.shape[1]
        codes: Any = faiss.IndexPQ(width, width // GROUP_WIDTH, 4, faiss.METRIC_INNER_PRODUCT)
        codes.pq.cp.min_points_per_centroid = 1
        codes.train(sample)
        for start in range(0, len(self._vectors), _ROWS_AT_ONCE):
            codes.add(_padded(self._vectors[start : start + _ROWS_AT_ONCE]))
        faiss.serialize_index(faiss.IndexPQFastScan(codes)).tofile(folder / _CODES)


def _padded(vectors: np.ndarray) -> np.ndarray:
    return np.pad(vectors.astype(np.float32), [(0, 0), (0, -vectors.shape[1] % GROUP_WIDTH)])


def open_search(vectors: np.ndarray, name: str) -> ExactSearch | QuantisedSearch:
    return ExactSearch(vectors) if len(vectors) <= EXACT_UP_TO else QuantisedSearch(vectors, name)
