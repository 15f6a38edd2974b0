"""Sequences laid end to end without padding: where each token lies, its position, and whom it sees.

Shape letters in this package: T packed tokens, S sequences, L padded length, H hidden size, A attention heads,
D head size, N positions (`PackedSequences.width`), R embeddings of distances.
"""

from collections.abc import Callable
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

ALIGNMENT = 8
"""A GPU's fused attention and 16-bit matrix products want rows that are a multiple of this long."""
GROUP_TOKENS = 128
"""Options are attended together, under a mask, up to this many tokens. A longer option is a group by itself."""

Plan = TypeVar("Plan")


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class Tile(NamedTuple):
    """Some consecutive queries of one sequence, with all the keys that any of them sees."""

    queries: slice
    keys: Tensor  # indices of packed tokens, on the host
    kind: str  # "whole" sequence, its "shared" part, or a "group" of options: tiles of one kind have like shapes


class PackedSequences:
    """The lengths, positions and owners of a packed batch, kept on the host so that nothing waits for the device.

    `positions` and `owners` are host int64 tensors [T]; without them the sequences are plain. Owner 0 is the shared
    part and k > 0 is option k, in ascending order within a sequence. There, two tokens see each other if either is
    shared or both have the same owner. Positions may repeat and have gaps.
    """

    def __init__(
        self, lengths: list[int], device: torch.device, positions: Tensor | None = None, owners: Tensor | None = None
    ) -> None:
        if not lengths or min(lengths) < 1:
            raise ValueError(f"Expected one or more sequences of one or more tokens, not lengths {lengths}.")
        self.lengths, self.device = lengths, device
        *self.starts, self.tokens = accumulate(lengths, initial=0)
        self.plain = positions is None and owners is None
        self.offsets = torch.cat([torch.arange(length) for length in lengths])  # [T], from the sequence's start
        self.positions = self.offsets if positions is None else positions
        self.owners = torch.zeros_like(self.offsets) if owners is None else owners
        if self.positions.shape != (self.tokens,) or self.owners.shape != (self.tokens,):
            raise ValueError(f"Expected a position and an owner for each of {self.tokens} tokens.")
        if self.positions.min() < 0 or self.owners.min() < 0:
            raise ValueError("Positions and owners must not be negative.")
        if ((self.owners.diff() < 0) & (self.offsets[1:] > 0)).any():
            raise ValueError("Within a sequence the shared tokens must come first, and then each option's in turn.")
        self.width = aligned(int(self.positions.max()) + 1)
        self._plans: dict[Any, Any] = {}

    def plan(self, make: Callable[..., Plan], *settings: int) -> Plan:
        """`make(self, *settings)`, computed once for all layers."""
        if (make, settings) not in self._plans:
            self._plans[make, settings] = make(self, *settings)
        return self._plans[make, settings]

    def send(self, host: Tensor) -> Tensor:
        return host.to(self.device, non_blocking=True)

    @cached_property
    def tiles(self) -> list[Tile]:
        """Each token is a query of one tile. Their total area is linear in the number of options."""
        tiles = []
        for start, length in zip(self.starts, self.lengths, strict=True):
            end = start + length
            owners = self.owners[start:end]
            shared_end = start + int((owners == 0).sum())
            edges = [shared_end]
            for option_end, size in _runs(owners[shared_end - start :], shared_end):
                if option_end - edges[-1] > GROUP_TOKENS and option_end - size > edges[-1]:
                    edges.append(option_end - size)
            if len(edges) == 1:
                tiles.append(Tile(slice(start, end), torch.arange(start, end), "whole"))
                continue
            if shared_end > start:
                tiles.append(Tile(slice(start, shared_end), torch.arange(start, end), "shared"))
            for first, last in zip(edges, [*edges[1:], end], strict=True):
                keys = torch.cat([torch.arange(start, shared_end), torch.arange(first, last)])
                tiles.append(Tile(slice(first, last), keys, "group"))
        return tiles


def _runs(owners: Tensor, start: int) -> list[tuple[int, int]]:
    """The end and the size of each option."""
    sizes = owners.unique_consecutive(return_counts=True)[1].tolist()
    return [(start + end, size) for end, size in zip(accumulate(sizes), sizes, strict=True)]


def sees(query_owners: Tensor, key_owners: Tensor) -> Tensor:
    """[..., queries] and [..., keys] of one sequence to [..., queries, keys]."""
    queries, keys = query_owners[..., :, None], key_owners[..., None, :]
    return (queries == 0) | (keys == 0) | (queries == keys)


class Padding:
    """Moves between right-padded sequences [S, L, ...] and their real tokens [T, ...]."""

    def __init__(self, lengths: list[int], width: int, device: torch.device) -> None:
        self.real = torch.arange(width) < torch.tensor(lengths)[:, None]  # [S, L], on the host
        self.index = self.real.flatten().nonzero()[:, 0].to(device, non_blocking=True)  # [T]

    def pack(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self.index)

    def pad(self, packed: Tensor) -> Tensor:
        """Padding is zeros."""
        padded = packed.new_zeros(self.real.numel(), *packed.shape[1:])
        padded[self.index] = packed
        return padded.unflatten(0, self.real.shape)
