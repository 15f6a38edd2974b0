"""An encoder's layer on packed tokens, through the stock model's own modules."""

from typing import Any

from torch import Tensor

from mcreason.modeling.backbones.family import PackedFamily
from mcreason.modeling.kernels.attention import attention_backend
from mcreason.modeling.kernels.dropout import add_dropout, dropout, rate
from mcreason.modeling.kernels.linear import project
from mcreason.modeling.kernels.relative import Distances, Positions
from mcreason.modeling.kernels.sequences import PackedSequences

State = tuple[Tensor, ...]
"""The hidden state [T, H] between layers: (fp32 residual, autocast copy), or one tensor."""


class Layers:
    """Runs any layer of a model on one batch."""

    def __init__(
        self, family: PackedFamily, packing: PackedSequences, distances: Distances | None, backend: str
    ) -> None:
        self.family, self.packing, self.distances = family, packing, distances
        self.attend = attention_backend(backend)

    def enter(self, hidden: Tensor) -> State:
        return (hidden,)

    def leave(self, state: State) -> Tensor:
        return state[0]

    def __call__(self, layer: Any, *state: Tensor, rows: Tensor | None = None) -> State:
        """With `rows`, all that follows attention is computed for those tokens alone."""
        context = self._attention(layer.attention.self, state[-1])
        residual = state[0]
        if rows is not None:
            context, residual = context.index_select(0, rows), residual.index_select(0, rows)
        mixed = self.add_and_normalize(layer.attention.output, context, residual, rows)
        inner = layer.intermediate.intermediate_act_fn(project(layer.intermediate.dense, mixed[-1]))
        return self.add_and_normalize(layer.output, inner, mixed[0], rows)

    def scale(self, head_size: int) -> float:
        terms = 1 if self.distances is None else 3
        return float((terms * head_size) ** -0.5)

    def _attention(self, attention: Any, hidden: Tensor) -> Tensor:
        query, key, value = self.family.project(attention, hidden)
        positions = None
        if self.distances is not None:
            embeddings = dropout(self.distances.embeddings, attention.pos_dropout)
            modules = self.family.position_projections(attention)
            keys, queries = (project(module, embeddings).unflatten(1, query.shape[1:]) for module in modules)
            positions = Positions(keys, queries, self.distances.rows)
        scale = self.scale(query.shape[-1])
        return self.attend(query, key, value, positions, self.packing, scale, rate(attention.dropout)).flatten(1)

    def add_and_normalize(self, output: Any, hidden: Tensor, residual: Tensor, rows: Tensor | None) -> State:
        added = add_dropout(residual, project(output.dense, hidden), output.dropout, self.packing.tokens, rows)
        return (self.family.normalize(output.LayerNorm, added),)
