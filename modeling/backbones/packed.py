"""The encoder's forward pass over real tokens only, through the stock model's own modules."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from mcreason.modeling.backbones.family import PackedFamily
from mcreason.modeling.backbones.layers import Layers
from mcreason.modeling.kernels.dropout import dropout
from mcreason.modeling.kernels.sequences import PackedSequences


def encode(
    model: Any,
    family: PackedFamily,
    input_ids: Tensor,
    token_types: Tensor | None,
    packing: PackedSequences,
    *,
    attention: str,
    checkpointing: bool = False,
    rows: Tensor | None = None,
) -> Tensor:
    """The last hidden state [T, H] of a stock encoder for packed ids [T].

    `attention` names a backend. With `checkpointing`, backward recomputes each layer. With `rows`, the result
    has only those tokens, and the last layer's feed-forward network runs for no others.
    """
    distances = family.distances(model, packing.width)
    embedded = _embed(model, family, input_ids, token_types, packing)
    if attention == "triton":
        from mcreason.modeling.backbones.fused_layers import FusedLayers

        layers: Layers = FusedLayers(family, packing, distances, embedded)
    else:
        layers = Layers(family, packing, distances, attention)
    state = layers.enter(embedded)
    for number, layer in enumerate(model.encoder.layer):
        convolves = number == 0 and family.convolves(model)
        run = partial(layers, layer)
        if rows is not None and layer is model.encoder.layer[-1] and not convolves:
            run, rows = partial(layers, layer, rows=rows), None
        if checkpointing and torch.is_grad_enabled():
            state = checkpoint(run, *state, use_reentrant=False)
        else:
            state = run(*state)
        if convolves:
            state = layers.enter(family.convolve(model, embedded, layers.leave(state), packing))
    return layers.leave(state) if rows is None else layers.leave(state).index_select(0, rows)


def _embed(
    model: Any, family: PackedFamily, input_ids: Tensor, token_types: Tensor | None, packing: PackedSequences
) -> Tensor:
    embeddings = model.embeddings
    hidden = embeddings.word_embeddings(input_ids)
    if embeddings.token_type_embeddings is not None:
        types = torch.zeros_like(input_ids) if token_types is None else token_types
        hidden = hidden + embeddings.token_type_embeddings(types)
    if embeddings.position_embeddings is not None:
        hidden = hidden + embeddings.position_embeddings(family.position_ids(model, input_ids, packing))
    return dropout(family.normalize(embeddings.LayerNorm, hidden), embeddings.dropout)
