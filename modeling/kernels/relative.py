"""DeBERTa's relative positions, arranged so that a plain sequence reads them through strided views.

The score of query i for key j is q_i . k_j + q_i . K[i - j] + k_j . Q[i - j], where K and Q are projections of the
embedding of the distance i - j.
"""

from typing import NamedTuple

import torch
from torch import Tensor


class Distances:
    """The embeddings of the distances between `width` positions. All layers share them."""

    def __init__(self, table: Tensor, width: int, buckets: int = 0, farthest: int = 0) -> None:
        distance = torch.arange(-width, width + 1)
        if buckets > 0:
            distance = log_bucket(distance, buckets, farthest)
        rows = (distance + len(table) // 2).clamp(0, len(table) - 1)
        first, last = int(rows[0]), int(rows[-1])
        self.embeddings = table[first : last + 1]  # [R, H]
        self.rows = (torch.stack([rows.flip(0)[:-1], rows[:-1]]) - first).to(table.device, non_blocking=True)
        """[2, 2N]: the embedding's row for K at distances N down to 1 - N, and for Q at -N up to N - 1.

        So in either term, a token at position p finds its partner at position m in column N + m - p.
        """


class Positions(NamedTuple):
    """One layer's K and Q."""

    keys: Tensor  # [R, A, D]
    queries: Tensor  # [R, A, D]
    rows: Tensor  # as `Distances.rows`

    def by_distance(self) -> list[Tensor]:
        """Return K and Q as [A, 2N, D], in the order of `rows`."""
        return [table.index_select(0, rows).transpose(0, 1) for table, rows in zip(self[:2], self.rows, strict=True)]


def log_bucket(distance: Tensor, buckets: int, farthest: int) -> Tensor:
    """Distances up to half of `buckets` stay as they are; longer ones share buckets that widen geometrically."""
    exact = buckets // 2
    size = distance.abs()
    growth = (size.clamp(min=exact) / exact).log() / torch.tensor((farthest - 1) / exact).log()
    return torch.where(size <= exact, distance, ((growth * (exact - 1)).ceil().long() + exact) * distance.sign())


def skew(wide: Tensor) -> Tensor:
    """The view [..., n, n] of a contiguous [..., n, 2n] whose element (r, c) is the latter's (r, n + c - r)."""
    n = wide.shape[-2]
    return wide.as_strided((*wide.shape[:-1], n), (*wide.stride()[:-2], 2 * n - 1, 1), wide.storage_offset() + n)
