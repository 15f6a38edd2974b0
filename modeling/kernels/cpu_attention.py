"""Self-attention one tile at a time. This suits a CPU: there is no padding, and the scores stay in cache."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, bmm
from torch.autograd.function import once_differentiable
from torch.nn.functional import scaled_dot_product_attention

from mcreason.modeling.kernels.dropout import gain, keep_mask
from mcreason.modeling.kernels.relative import Positions, skew
from mcreason.modeling.kernels.sequences import PackedSequences, sees


def cpu_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    positions: Positions | None,
    packing: PackedSequences,
    scale: float,
    p: float,
) -> Tensor:
    heads_first = [x.transpose(0, 1) for x in (query, key, value)]  # [A, T, D]
    if packing.plain and positions is None and p == 0:  # all that the CPU's fused kernel can train
        sequences = zip(*(x[None].split(packing.lengths, 2) for x in heads_first), strict=True)
        contexts = [scaled_dot_product_attention(q, k, v, scale=scale) for q, k, v in sequences]
        return torch.cat([context[0].transpose(0, 1) for context in contexts])
    tables = () if positions is None else positions.by_distance()
    return _TileAttention.apply(packing.plan(_plan_tiles), scale, p, *heads_first, *tables).transpose(0, 1)


class _Lookup(NamedTuple):
    """Where a position term [A, tokens, partners] lies in its tokens' products with a table of distances."""

    used: slice  # of the table's 2N rows
    columns: Tensor | None  # [tokens, partners], within `used`; None for a plain sequence, whose term is a view

    @classmethod
    def between(cls, own: Tensor, partners: Tensor, width: int) -> "_Lookup":
        columns = width + partners - own[:, None]
        first, last = int(columns.min()), int(columns.max())
        return cls(slice(first, last + 1), columns - first)

    def term(self, content: Tensor, table: Tensor) -> Tensor:
        products = bmm(content, table[:, self.used].mT)
        return skew(products) if self.columns is None else products.gather(2, self.columns.expand(len(table), -1, -1))

    def products_gradient(self, d_term: Tensor) -> Tensor:
        d_products = d_term.new_zeros(*d_term.shape[:2], self.used.stop - self.used.start)
        if self.columns is None:
            skew(d_products).copy_(d_term)
            return d_products
        return d_products.scatter_add_(2, self.columns.expand(len(d_term), -1, -1), d_term)


class _PlannedTile(NamedTuple):
    queries: slice
    keys: slice | Tensor
    mask: Tensor | None  # [queries, keys], -inf where the query does not see the key
    lookups: tuple[_Lookup, _Lookup]  # of the queries in K, and of the keys in Q


def _plan_tiles(packing: PackedSequences) -> list[_PlannedTile]:
    planned, width = [], packing.width
    for queries, keys, _ in packing.tiles:
        if packing.plain:
            band = _Lookup(slice(width - len(keys), width + len(keys)), None)
            planned.append(_PlannedTile(queries, queries, None, (band, band)))
            continue
        first, last = int(keys[0]), int(keys[-1])
        visible = sees(packing.owners[queries], packing.owners[keys])
        mask = None if visible.all() else torch.where(visible, 0.0, -torch.inf)
        at_queries, at_keys = packing.positions[queries], packing.positions[keys]
        lookups = _Lookup.between(at_queries, at_keys, width), _Lookup.between(at_keys, at_queries, width)
        adjacent = last - first + 1 == len(keys)
        planned.append(_PlannedTile(queries, slice(first, last + 1) if adjacent else keys, mask, lookups))
    return planned


class _TileAttention(torch.autograd.Function):
    """Queries, keys and values [A, T, D], and any tables K and Q [A, 2N, D], to the context [A, T, D].

    Of a tile's [A, queries, keys] tensors, backward keeps only the attention weights and a byte mask.
    """

    @staticmethod
    def forward(ctx: Any, tiles: list[_PlannedTile], scale: float, p: float, *inputs: Tensor) -> Tensor:
        query, key, value, *tables = inputs
        context = _tokens_first_like(value)
        saved: list[Tensor | None] = []
        for queries, keys, mask, lookups in tiles:
            q, k = query[:, queries], key[:, keys]
            if tables:
                scores = lookups[0].term(q, tables[0]) + lookups[1].term(k, tables[1]).mT
            else:
                scores = q.new_zeros(*q.shape[:2], k.shape[1])
            if mask is not None:
                scores.add_(mask)
            weights = scores.baddbmm_(q, k.mT, beta=scale, alpha=scale).softmax(-1, dtype=q.dtype)
            keep = keep_mask(weights.shape, p) if p else None
            kept = weights if keep is None else scores.copy_(keep).mul_(weights)
            torch.mul(bmm(kept, value[:, keys]), gain(p), out=context[:, queries])
            if any(ctx.needs_input_grad):
                saved += [weights, keep]
        ctx.save_for_backward(*inputs, *saved)
        ctx.settings = tiles, scale, p, len(inputs)
        return context

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_context: Tensor) -> tuple[Tensor | None, ...]:
        tiles, scale, p, input_count = ctx.settings
        tensors = ctx.saved_tensors
        (query, key, value, *tables), saved = tensors[:input_count], tensors[input_count:]
        # Several tiles add to a shared key's gradient, and all to the tables', so they are summed in fp32 at least.
        exact = torch.promote_types(query.dtype, torch.float32)
        d_query = _tokens_first_like(query)
        d_key, d_value, *d_tables = (_tokens_first_like(x, exact).zero_() for x in (key, value, *tables))
        d_context = d_context * (gain(p) * scale)  # so that `d_scores` is the gradient of the scores before scaling
        for (queries, keys, _, lookups), weights, keep in zip(tiles, saved[::2], saved[1::2], strict=True):
            q, k, d_out = query[:, queries], key[:, keys], d_context[:, queries]
            kept = weights if keep is None else keep.to(weights.dtype).mul_(weights)
            _add_rows(d_value, keys, bmm(kept.mT, d_out), 1 / scale)
            d_scores = bmm(d_out, value[:, keys].mT).mul_(kept)
            d_scores.addcmul_(weights, d_scores.sum(-1, keepdim=True), value=-1)  # through the softmax
            d_q, d_k = bmm(d_scores, k), bmm(d_scores.mT, q)
            terms = zip(tables, d_tables, lookups, (d_scores, d_scores.mT), (q, k), (d_q, d_k), strict=False)
            for table, d_table, lookup, d_term, content, d_content in terms:
                d_products = lookup.products_gradient(d_term)
                d_content.baddbmm_(d_products, table[:, lookup.used])
                _add_rows(d_table, lookup.used, bmm(d_products.mT, content))
            d_query[:, queries] = d_q
            _add_rows(d_key, keys, d_k)
        return None, None, None, d_query, d_key, d_value, *d_tables


def _tokens_first_like(x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """An empty [A, T, D] that is stored as [T, A, D], as the linear maps around attention want it."""
    return x.new_empty(x.transpose(0, 1).shape, dtype=dtype).transpose(0, 1)


def _add_rows(total: Tensor, rows: slice | Tensor, part: Tensor, factor: float = 1.0) -> None:
    if isinstance(rows, slice):
        total[:, rows].add_(part, alpha=factor)
    else:
        total.transpose(0, 1).index_add_(0, rows, part.transpose(0, 1).to(total.dtype), alpha=factor)
