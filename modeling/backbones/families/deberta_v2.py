"""DeBERTa 2 and 3."""

from typing import Any

import torch
from torch import Tensor

from mcreason.modeling.backbones.families.deberta import Disentangled
from mcreason.modeling.kernels.dropout import dropout
from mcreason.modeling.kernels.relative import log_bucket
from mcreason.modeling.kernels.sequences import PackedSequences, sees


class DebertaV2(Disentangled):
    """The xlarge and xxlarge models add a convolution over the embeddings to their first layer's output.

    A token's neighbour there is the token that it sees at the next position. In the shared layout a shared token can
    see several, one from each option, and takes their mean, so the order of the options does not matter.
    """

    model_types = ("deberta-v2",)

    def buckets(self, model: Any) -> int:
        return int(model.encoder.position_buckets)

    def projections(self, attention: Any) -> tuple[Any, ...]:
        return attention.query_proj, attention.key_proj, attention.value_proj

    def position_projections(self, attention: Any) -> tuple[Any, Any]:
        if attention.share_att_key:
            return attention.key_proj, attention.query_proj
        return attention.pos_key_proj, attention.pos_query_proj

    def convolves(self, model: Any) -> bool:
        return model.encoder.conv is not None

    def convolve(self, model: Any, embedded: Tensor, hidden: Tensor, packing: PackedSequences) -> Tensor:
        layer = model.encoder.conv
        size, groups = layer.conv.kernel_size[0], layer.conv.groups
        slots, sources, shares = map(packing.send, _neighbours(packing, size))
        neighbours = embedded.index_select(0, sources) * shares.to(embedded.dtype)[:, None]
        windows = embedded.new_zeros(packing.tokens * size, embedded.shape[1]).index_add(0, slots, neighbours)
        # A matrix product, because cuDNN would plan a convolution anew for each number of tokens.
        weight = layer.conv.weight.unflatten(0, (groups, -1))
        convolved = torch.einsum("tkgi,goik->tgo", windows.view(packing.tokens, size, groups, -1), weight).flatten(1)
        return _add_convolved(layer, convolved + layer.conv.bias, hidden)

    def stock_distances(self, model: Any, distances: Tensor) -> Tensor:
        if model.encoder.relative_attention and self.buckets(model) > 0:
            distances = log_bucket(distances, self.buckets(model), model.encoder.max_relative_positions)
        return distances.repeat_interleave(model.config.num_attention_heads, dim=0)[None]

    def stock_convolve(
        self, model: Any, embedded: Tensor, hidden: Tensor, positions: Tensor, visible: Tensor
    ) -> Tensor:
        layer = model.encoder.conv
        reach = layer.conv.kernel_size[0] // 2
        offsets = positions[:, None] - positions[:, :, None]
        columns = []
        for offset in range(-reach, reach + 1):
            chosen = (visible & (offsets == offset)).to(embedded.dtype)
            columns.append(chosen / chosen.sum(2, keepdim=True).clamp(min=1) @ embedded if offset else embedded)
        convolved = layer.conv(torch.stack(columns, dim=3).flatten(0, 1))[:, :, reach]
        return _add_convolved(layer, convolved.view(hidden.shape), hidden)


def _add_convolved(layer: Any, convolved: Tensor, hidden: Tensor) -> Tensor:
    from transformers.activations import ACT2FN  # slow to import, and most models have no convolution

    return layer.LayerNorm(hidden + ACT2FN[layer.conv_act](dropout(convolved, layer.dropout)))


def _neighbours(packing: PackedSequences, size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each token's window has `size` slots. Gives, for all that goes into one: the slot, the token, and its share."""
    found = []
    for queries, keys, _ in packing.tiles:
        own = torch.arange(queries.start, queries.stop)
        offsets = packing.positions[keys] - packing.positions[own, None]
        near = sees(packing.owners[own], packing.owners[keys]) & (offsets.abs() <= size // 2) & (offsets != 0)
        rows, columns = (near | (own[:, None] == keys)).nonzero(as_tuple=True)
        found.append((own[rows] * size + size // 2 + offsets[rows, columns], keys[columns]))
    slots, sources = map(torch.cat, zip(*found, strict=True))
    return slots, sources, 1 / slots.bincount()[slots]
