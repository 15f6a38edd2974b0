"""The `triton` attention backend: launching the kernels, forward and backward."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from triton import next_power_of_2

from mcreason.modeling.kernels.fused.attention_kernels import attention_backward, attention_forward
from mcreason.modeling.kernels.fused.blocks import plan_blocks
from mcreason.modeling.kernels.fused.masks import Drop, draw
from mcreason.modeling.kernels.fused.position_kernels import positions_backward, positions_forward
from mcreason.modeling.kernels.relative import Positions
from mcreason.modeling.kernels.sequences import PackedSequences


def block_size(dtype: torch.dtype) -> int:
    """A block's tokens. 64 of them in fp32 would not fit the registers."""
    return 32 if dtype == torch.float32 else 64


@cache
def is_hopper(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] == 9


@cache
def tuning(kernel: str, dtype: torch.dtype, plain: bool, relative: bool, hopper: bool) -> dict[str, int]:
    """Fixed, as autotuning would compile each kernel many times. They fit the registers of sm_80 to sm_90."""
    if dtype == torch.float32:
        return {"STEP": 16, "num_warps": 8, "num_stages": 1}
    if kernel.startswith("positions"):
        return {"STEP": 32, "num_warps": 4, "num_stages": 2}
    step = (64 if kernel == "attention_forward" else 32) if plain else 16
    # Loading the next step's position terms ahead spills registers, except on sm_90.
    return {"STEP": step, "num_warps": 4, "num_stages": 1 if relative and not hopper else 2}


class FusedAttention:
    """Attention for one batch and one number and size of heads.

    It takes `qkv` as contiguous [T, A, 3, D] if `by_head` and otherwise [T, 3, A, D], and `tables` as [R, 2, A, D].
    """

    def __init__(
        self,
        packing: PackedSequences,
        rows: Tensor | None,
        dtype: torch.dtype,
        heads: int,
        size: int,
        by_head: bool,
        scale: float,
    ) -> None:
        self.packing, self.rows, self.heads, self.size, self.scale = packing, rows, heads, size, scale
        self.blocks = packing.plan(plan_blocks, block_size(dtype))
        strides = (3 * size, size) if by_head else (size, heads * size)
        self.constants = *strides, heads, size, max(next_power_of_2(size), 16), block_size(dtype)
        self.variant = dtype, packing.plain, rows is not None, is_hopper(packing.device)

    def forward(self, qkv: Tensor, tables: Tensor | None, drop: Drop) -> tuple[Tensor, Tensor | None, Tensor]:
        """The context [T, A D], and the two tensors that `backward` needs besides."""
        table, marks, count, area = self.blocks
        tokens, heads = self.packing.tokens, self.heads
        terms = None
        if tables is not None:
            terms = qkv.new_empty(2, heads, area)
            positions_forward[count, heads, 2](
                qkv, tables, self.rows, terms, table, marks, area, self.packing.width, *self.constants,
                **tuning("positions_forward", *self.variant),
            )  # fmt: skip
        context, log_sums = qkv.new_empty(tokens, heads * self.size), qkv.new_empty(tokens, heads, dtype=torch.float32)
        attention_forward[count, heads](
            qkv, terms, context, log_sums, table, marks, area, self.scale, *drop, *self.constants,
            DROP=drop.threshold > 0, **tuning("attention_forward", *self.variant),
        )  # fmt: skip
        return context, terms, log_sums

    def backward(
        self, d_context: Tensor, qkv: Tensor, tables: Tensor | None, drop: Drop, results: tuple[Any, ...]
    ) -> tuple[Tensor, Tensor | None]:
        """The gradients of `qkv` and, in fp32, of `tables`, given the `results` of `forward`."""
        context, terms, log_sums = results
        table, marks, count, area = self.blocks
        plain = marks is None
        d_qkv, d_terms, d_tables = torch.empty_like(qkv), None, None
        if terms is not None:
            d_terms = torch.empty_like(terms) if plain else torch.zeros_like(terms, dtype=torch.float32)
        attention_backward[count, self.heads, 2](
            qkv, terms, context, log_sums, d_context, d_qkv, d_terms, table, marks, area, self.scale, *drop,
            *self.constants, DROP=drop.threshold > 0, **tuning("attention_backward", *self.variant),
        )  # fmt: skip
        if tables is not None:
            d_tables = torch.zeros_like(tables, dtype=torch.float32)
            positions_backward[count, self.heads, 2](
                qkv, tables, self.rows, d_terms, d_qkv, d_tables, table, marks, area, self.packing.width,
                *self.constants, **tuning("positions_backward", *self.variant),
            )  # fmt: skip
        return d_qkv, d_tables


def triton_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    positions: Positions | None,
    packing: PackedSequences,
    scale: float,
    p: float,
) -> Tensor:
    _, heads, size = query.shape
    tables = None if positions is None else torch.stack([positions.keys, positions.queries], dim=1)
    rows = None if positions is None else positions.rows
    attention = FusedAttention(packing, rows, query.dtype, heads, size, False, scale)
    return _FusedAttention.apply(torch.stack([query, key, value], dim=1), tables, attention, *draw(p)).view(query.shape)


class _FusedAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, qkv: Tensor, tables: Tensor | None, attention: FusedAttention, drop: Drop) -> Tensor:
        results = attention.forward(qkv, tables, drop)
        ctx.save_for_backward(qkv, tables, *results)
        ctx.settings = attention, drop
        return results[0]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_context: Tensor) -> tuple[Tensor | None, ...]:
        qkv, tables, *results = ctx.saved_tensors
        attention, drop = ctx.settings
        return *attention.backward(d_context.contiguous(), qkv, tables, drop, results), None, None
