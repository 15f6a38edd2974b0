"""Bias, dropout, residual and layer norm in one pass.

The result comes twice: in fp32 for the next residual, and rounded for the next matrix product. Backward likewise takes
two gradients, so neither a cast nor a sum needs a pass of its own.
"""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from mcreason.modeling.kernels.fused.masks import Drop, draw, kept

PROGRAMS = 512
"""Backward sums the parameters' gradients in this many parts at most."""


@triton.jit(do_not_specialize=["seed", "threshold"])
def norm_forward(
    update, update_bias, residual, weight, bias, exact, rounded, normalized, scales, epsilon, seed, threshold, gain,
    H: tl.constexpr, PADDED: tl.constexpr, DROP: tl.constexpr,
):  # fmt: skip
    row, columns = tl.program_id(0), tl.arange(0, PADDED)
    real = columns < H
    at = row.to(tl.int64) * H + columns
    x = tl.load(update + at, real, 0.0).to(tl.float32)
    if update_bias is not None:
        x += tl.load(update_bias + columns, real, 0.0).to(tl.float32)
    if DROP:
        x = tl.where(kept(seed, threshold, row, columns), x * gain, 0.0)
    x += tl.load(residual + at, real, 0.0).to(tl.float32)
    x = tl.where(real, x - tl.sum(x) / H, 0.0)
    scale = tl.rsqrt(tl.sum(x * x) / H + epsilon)
    x *= scale
    y = x * tl.load(weight + columns, real, 0.0).to(tl.float32) + tl.load(bias + columns, real, 0.0).to(tl.float32)
    tl.store(exact + at, y, real)
    tl.store(rounded + at, y, real)
    tl.store(normalized + at, x, real)
    tl.store(scales + row, scale)


@triton.jit(do_not_specialize=["tokens", "seed", "threshold"])
def norm_backward(
    d_exact, d_rounded, normalized, scales, weight, d_update, d_residual, parts, tokens, seed, threshold, gain,
    H: tl.constexpr, PADDED: tl.constexpr, DROP: tl.constexpr,
):  # fmt: skip
    columns = tl.arange(0, PADDED)
    real = columns < H
    factor = tl.load(weight + columns, real, 0.0).to(tl.float32)
    d_update_bias = tl.zeros([PADDED], tl.float32)
    d_weight = tl.zeros([PADDED], tl.float32)
    d_bias = tl.zeros([PADDED], tl.float32)
    for row in range(tl.program_id(0), tokens, tl.num_programs(0)):
        at = tl.cast(row, tl.int64) * H + columns
        d_y = tl.load(d_exact + at, real, 0.0).to(tl.float32) + tl.load(d_rounded + at, real, 0.0).to(tl.float32)
        x = tl.load(normalized + at, real, 0.0).to(tl.float32)
        scale = tl.load(scales + row)
        d_weight += d_y * x
        d_bias += d_y
        d_x = d_y * factor
        d_x = (d_x - tl.sum(d_x) / H - x * (tl.sum(d_x * x) / H)) * scale
        tl.store(d_residual + at, d_x, real)
        if DROP:
            d_x = tl.where(kept(seed, threshold, tl.cast(row, tl.int32), columns), d_x * gain, 0.0)
        tl.store(d_update + at, d_x, real)
        d_update_bias += d_x
    parts += tl.program_id(0) * (3 * H) + columns
    tl.store(parts, d_update_bias, real)
    tl.store(parts + H, d_weight, real)
    tl.store(parts + 2 * H, d_bias, real)


def _constants(width: int, drop: Drop) -> dict[str, Any]:
    padded = 1 << (width - 1).bit_length()
    return {"H": width, "PADDED": padded, "DROP": drop.threshold > 0, "num_warps": 4 if padded <= 1024 else 8}


def forward(
    update: Tensor,
    update_bias: Tensor | None,
    residual: Tensor,
    weight: Tensor,
    bias: Tensor,
    epsilon: float,
    drop: Drop,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The result in the types of `residual` and of `update`, and then the two tensors that `backward` needs."""
    tokens, width = update.shape
    exact, rounded, normalized = torch.empty_like(residual), torch.empty_like(update), torch.empty_like(update)
    scales = update.new_empty(tokens, dtype=torch.float32)
    norm_forward[(tokens,)](
        update, update_bias, residual, weight, bias, exact, rounded, normalized, scales, epsilon, *drop,
        **_constants(width, drop),
    )  # fmt: skip
    return exact, rounded, normalized, scales


def backward(d_exact: Tensor, d_rounded: Tensor, saved: Sequence[Tensor], drop: Drop) -> tuple[Tensor, ...]:
    """The gradients of the update, the residual, the update's bias, the weight and the bias.

    `saved` has the last two results of `forward`, and the weight.
    """
    normalized, scales, weight = saved
    tokens, width = normalized.shape
    programs = min(tokens, PROGRAMS)
    d_update, d_residual = torch.empty_like(d_rounded), torch.empty_like(d_exact)
    parts = scales.new_empty(programs, 3, width)
    norm_backward[(programs,)](
        d_exact, d_rounded, normalized, scales, weight, d_update, d_residual, parts, tokens, *drop,
        **_constants(width, drop),
    )  # fmt: skip
    return d_update, d_residual, *parts.sum(0).to(weight.dtype).unbind()


def add_and_normalize(
    update: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, epsilon: float, p: float
) -> tuple[Tensor, Tensor]:
    """layer_norm(residual + dropout(update)) for [T, H], in the types of `residual` and of `update`."""
    return _AddAndNormalize.apply(update.contiguous(), residual.contiguous(), weight, bias, epsilon, *draw(p))


class _AddAndNormalize(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, update: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, epsilon: float, drop: Drop
    ) -> tuple[Tensor, Tensor]:
        exact, rounded, *saved = forward(update, None, residual, weight, bias, epsilon, drop)
        ctx.save_for_backward(*saved, weight)
        ctx.drop = drop
        return exact, rounded

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_exact: Tensor, d_rounded: Tensor) -> tuple[Tensor | None, ...]:
        d_update, d_residual, _, d_weight, d_bias = backward(
            d_exact.contiguous(), d_rounded.contiguous(), ctx.saved_tensors, ctx.drop
        )
        return d_update, d_residual, d_weight, d_bias, None, None
