"""Self-attention by torch's fused kernels, on padded batches, with the position terms as a bias. This suits a GPU."""

from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from mcreason.modeling.kernels.relative import Positions, skew
from mcreason.modeling.kernels.sequences import PackedSequences, Padding, Tile, aligned, sees

MAX_PADDING = 4
"""A padded batch has at most this many times the scores that its members need, unless it is small anyway."""
SMALL_AREA = 2**22
"""Up to this many scores for each head, padding costs less than more kernel launches would."""


def without_cudnn() -> AbstractContextManager[Any]:
    """On an H100, SDPA prefers cuDNN, which plans each new shape slowly and has been reported to give NaN gradients."""
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])


def sdpa_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    positions: Positions | None,
    packing: PackedSequences,
    scale: float,
    p: float,
) -> Tensor:
    tables = [] if positions is None else [table * scale for table in positions.by_distance()]
    attend = _attend_to_sequences if packing.plan(_pads_well) else _attend_to_tiles
    return attend(query, key, value, tables, packing, scale, p)


def _affordable(padded: int, needed: int) -> bool:
    return padded <= max(MAX_PADDING * needed, SMALL_AREA)


def _pads_well(packing: PackedSequences) -> bool:
    return packing.plain and _affordable(len(packing.lengths) * packing.width**2, sum(n * n for n in packing.lengths))


def _attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor, scale: float, p: float) -> Tensor:
    """[S, L, A, D] to [S, L, A, D]."""
    with without_cudnn():
        return scaled_dot_product_attention(
            query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2), bias, dropout_p=p, scale=scale
        ).transpose(1, 2)


def _plan_sequences(packing: PackedSequences) -> tuple[Padding, Tensor]:
    padding = Padding(packing.lengths, packing.width, packing.device)
    return padding, packing.send(torch.where(padding.real, 0.0, -torch.inf)[:, None, None])  # [S, 1, 1, L]


def _attend_to_sequences(
    query: Tensor, key: Tensor, value: Tensor, tables: list[Tensor], packing: PackedSequences, scale: float, p: float
) -> Tensor:
    padding, bias = packing.plan(_plan_sequences)
    query, key, value = padding.pad(query), padding.pad(key), padding.pad(value)  # [S, L, A, D]
    bias = bias.to(query.dtype)
    if tables:
        terms = _position_term(query, tables[0]) + _position_term(key, tables[1]).mT
        bias = terms.contiguous().add_(bias)  # [S, A, L, L]
    return padding.pack(_attend(query, key, value, bias, scale, p))


def _position_term(content: Tensor, table: Tensor) -> Tensor:
    """[S, L, A, D] and [A, 2L, D] to [S, A, L, L]."""
    wide = torch.bmm(content.flatten(0, 1).transpose(0, 1), table.mT)  # [A, S L, 2L]
    return skew(wide.unflatten(1, content.shape[:2])).transpose(0, 1)


class _TileBatch(NamedTuple):
    """Tiles of like shapes, each padded by repeating its last token."""

    queries: Tensor  # [tiles, queries]
    keys: Tensor  # [tiles, keys]
    bias: Tensor  # [tiles, 1, queries, keys]
    lookups: tuple[Tensor, Tensor]  # each [tiles queries keys], into a head's products [T 2N] with K and with Q


def _batch_tiles(tiles: list[Tile]) -> list[list[Tile]]:
    """By kind, and within a kind so that one huge question does not pad all the others to its size."""
    batches: list[list[Tile]] = []
    height = width = needed = 0
    for tile in sorted(tiles, key=lambda tile: (tile.kind, len(tile.keys))):
        queries, keys = tile.queries.stop - tile.queries.start, len(tile.keys)
        height, width, needed = max(height, queries), max(width, keys), needed + queries * keys
        last = batches[-1] if batches else []
        if last and last[0].kind == tile.kind and _affordable((len(last) + 1) * height * width, needed):
            last.append(tile)
        else:
            batches.append([tile])
            height, width, needed = queries, keys, queries * keys
    return batches


def _plan_tiles(packing: PackedSequences) -> tuple[list[_TileBatch], Tensor]:
    """The batches, and each token's row among all their queries."""
    positions, owners = packing.send(packing.positions), packing.send(packing.owners)
    batches, rows, done = [], torch.empty(packing.tokens, dtype=torch.long), 0
    for tiles in _batch_tiles(packing.tiles):
        queries, real_queries = _stack([torch.arange(tile.queries.start, tile.queries.stop) for tile in tiles])
        keys, real_keys = _stack([tile.keys for tile in tiles])
        rows[queries[real_queries]] = done + real_queries.flatten().nonzero()[:, 0]
        done += queries.numel()
        queries, keys = packing.send(queries), packing.send(keys)
        visible = sees(owners[queries], owners[keys]) & packing.send(real_keys)[:, None]
        distance = positions[queries][:, :, None] - positions[keys][:, None]
        in_keys = (2 * queries[:, :, None] + 1) * packing.width - distance
        in_queries = (2 * keys[:, None] + 1) * packing.width + distance
        bias = torch.zeros_like(visible, dtype=torch.float32).masked_fill_(~visible, -torch.inf)[:, None]
        batches.append(_TileBatch(queries, keys, bias, (in_keys.flatten(), in_queries.flatten())))
    return batches, packing.send(rows)


def _stack(indices: list[Tensor]) -> tuple[Tensor, Tensor]:
    """The indices padded to one aligned length, and which of them are real."""
    columns = torch.arange(aligned(max(map(len, indices))))
    padded = torch.stack([row[columns.clamp(max=len(row) - 1)] for row in indices])
    return padded, columns < torch.tensor([len(row) for row in indices])[:, None]


def _attend_to_tiles(
    query: Tensor, key: Tensor, value: Tensor, tables: list[Tensor], packing: PackedSequences, scale: float, p: float
) -> Tensor:
    batches, rows = packing.plan(_plan_tiles)
    # Each is [A, T 2N].
    products = [(x.transpose(0, 1) @ table.mT).flatten(1) for x, table in zip((query, key), tables, strict=False)]
    contexts = []
    for queries, keys, bias, lookups in batches:
        bias = bias.to(query.dtype)
        if products:
            terms = products[0].index_select(1, lookups[0]) + products[1].index_select(1, lookups[1])
            bias = (terms.unflatten(1, (*queries.shape, -1)).transpose(0, 1) + bias).contiguous()
        contexts.append(_attend(_take(query, queries), _take(key, keys), _take(value, keys), bias, scale, p))
    return torch.cat([context.flatten(0, 1) for context in contexts]).index_select(0, rows)


def _take(packed: Tensor, index: Tensor) -> Tensor:
    return packed.index_select(0, index.flatten()).unflatten(0, index.shape)
