"""An encoder's layers through the Triton kernels.

A layer with LoRA, or with another activation than GELU, calls its modules, and still uses the kernels between them.
"""

from typing import Any

from torch import Tensor
from transformers.activations import GELUActivation

from mcreason.modeling.backbones.family import PackedFamily
from mcreason.modeling.backbones.layers import Layers, State
from mcreason.modeling.kernels.dropout import rate
from mcreason.modeling.kernels.fused.layer import LayerSettings, LayerWeights, fused_layer
from mcreason.modeling.kernels.fused.norm import add_and_normalize
from mcreason.modeling.kernels.fused.self_attention import FusedAttention
from mcreason.modeling.kernels.linear import compute_dtype, is_bare
from mcreason.modeling.kernels.relative import Distances
from mcreason.modeling.kernels.sequences import PackedSequences


class FusedLayers(Layers):
    """Between layers the hidden state is a pair: in fp32, and rounded for matrix products."""

    def __init__(
        self, family: PackedFamily, packing: PackedSequences, distances: Distances | None, like: Tensor
    ) -> None:
        super().__init__(family, packing, distances, "triton")
        self.dtype, self.output_dtype = compute_dtype(like), like.dtype
        self.rounded_distances = None if distances is None else distances.embeddings.detach().to(self.dtype)
        self.attention: FusedAttention | None = None

    def enter(self, hidden: Tensor) -> State:
        return hidden.float().contiguous(), hidden.to(self.dtype).contiguous()

    def leave(self, state: State) -> Tensor:
        return state[0].to(self.output_dtype)

    def __call__(self, layer: Any, *state: Tensor, rows: Tensor | None = None) -> State:
        family, distances = self.family, self.distances
        attention, mixing, intermediate, output = (
            layer.attention.self,
            layer.attention.output,
            layer.intermediate,
            layer.output,
        )
        to_qkv, mix, up, down = family.projections(attention), mixing.dense, intermediate.dense, output.dense
        to_tables = () if distances is None else family.position_projections(attention)
        bare = all(map(is_bare, (*to_qkv, mix, up, down, *to_tables)))
        if rows is not None or not bare or type(intermediate.intermediate_act_fn) is not GELUActivation:
            return super().__call__(layer, *state, rows=rows)
        weights = LayerWeights(
            qkv=[module.weight for module in to_qkv],
            qkv_bias=family.projection_biases(attention),
            mix=[mix.weight],
            up=[up.weight],
            up_bias=[up.bias],
            down=[down.weight],
            tables=[module.weight for module in to_tables],
            tables_bias=[self._bias(module) for module in to_tables],
        )
        if self.attention is None:
            heads, table_rows = attention.num_attention_heads, None if distances is None else distances.rows
            size, by_head = mix.in_features // heads, len(to_qkv) == 1
            self.attention = FusedAttention(
                self.packing, table_rows, self.dtype, heads, size, by_head, self.scale(size)
            )
        first, second = mixing.LayerNorm, output.LayerNorm
        settings = LayerSettings(
            self.attention,
            family.epsilon(first),
            (rate(attention.dropout), rate(mixing.dropout), rate(output.dropout)),
            0.0 if distances is None else rate(attention.pos_dropout),
            self.rounded_distances,
        )
        norms = mix.bias, first.weight, first.bias, down.bias, second.weight, second.bias
        embeddings = None if distances is None else distances.embeddings
        return fused_layer(state[0], state[1], embeddings, weights, norms, settings)

    def _bias(self, module: Any) -> Tensor:
        return module.weight.new_zeros(module.out_features) if module.bias is None else module.bias

    def add_and_normalize(self, output: Any, hidden: Tensor, residual: Tensor, rows: Tensor | None) -> State:
        norm = output.LayerNorm
        epsilon = self.family.epsilon(norm)
        return add_and_normalize(output.dense(hidden), residual, norm.weight, norm.bias, epsilon, rate(output.dropout))
