"""Self-attention over packed tokens: named backends behind one signature."""

from collections.abc import Callable

from torch import Tensor

from mcreason.modeling.kernels.cpu_attention import cpu_attention
from mcreason.modeling.kernels.relative import Positions
from mcreason.modeling.kernels.sdpa_attention import sdpa_attention
from mcreason.modeling.kernels.sequences import PackedSequences

Attention = Callable[[Tensor, Tensor, Tensor, Positions | None, PackedSequences, float, float], Tensor]
"""(query, key, value, positions, packing, scale of the scores, dropout rate) to the context. Tensors are [T, A, D]."""


def attention_backend(name: str) -> Attention:
    if name == "triton":
        from mcreason.modeling.kernels.fused.self_attention import triton_attention

        return triton_attention
    return {"cpu": cpu_attention, "sdpa": sdpa_attention}[name]
