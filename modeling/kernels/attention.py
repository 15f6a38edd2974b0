"""Self-attention over packed tokens: named backends behind one signature."""

from typing import Protocol

from torch import Tensor

from mcreason.modeling.kernels.cpu_attention import cpu_attention
from mcreason.modeling.kernels.relative import Positions
from mcreason.modeling.kernels.sdpa_attention import sdpa_attention
from mcreason.modeling.kernels.sequences import PackedSequences

BACKENDS = ("cpu", "sdpa", "triton")


class Attention(Protocol):
    def __call__(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        positions: Positions | None,
        packing: PackedSequences,
        scale: float,
        p: float,
    ) -> Tensor:
        """[T, A, D] to [T, A, D]. Scores are multiplied by `scale`, and weights dropped with probability `p`."""


def attention_backend(name: str) -> Attention:
    if name == "cpu":
        return cpu_attention
    if name == "sdpa":
        return sdpa_attention
    if name == "triton":
        from mcreason.modeling.kernels.fused.self_attention import triton_attention

        return triton_attention
    raise ValueError(f"The attention backends are {', '.join(BACKENDS)}, not {name}.")
