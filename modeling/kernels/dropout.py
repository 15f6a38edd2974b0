"""Dropout with cheap masks on the CPU, where torch draws one slow random number for each element."""

import math

import numpy as np
import torch
from torch import Tensor, nn

LEVELS = 2**16


def rate(layer: nn.Dropout) -> float:
    return layer.p if layer.training else 0.0


def gain(p: float) -> float:
    """The factor on the kept elements that preserves the mean."""
    return 1 / (1 - p) if p < 1 else 0.0


def keep_mask(shape: torch.Size, p: float) -> Tensor:
    """Bytes that are 0 with probability `p`, to the nearest 1/65536, and otherwise 1.

    Each 64-bit draw gives four elements. The seed comes from torch's global generator, so `torch.manual_seed` and
    gradient checkpointing repeat the mask.
    """
    count = math.prod(shape)
    seed = int(torch.randint(2**62, (), device="cpu"))
    draws = np.random.SFC64(seed).random_raw((count + 3) // 4).view(np.uint16)[:count]
    return torch.from_numpy((draws >= round(p * LEVELS)).view(np.uint8)).view(shape)


def dropout(x: Tensor, layer: nn.Dropout) -> Tensor:
    p = rate(layer)
    if p == 0:
        return x
    if x.device.type != "cpu":
        return nn.functional.dropout(x, p)
    return (x * keep_mask(x.shape, p)).mul_(gain(p))


def add_dropout(residual: Tensor, x: Tensor, layer: nn.Dropout, tokens: int, rows: Tensor | None = None) -> Tensor:
    """Return `residual + dropout(x)`. If these are some `rows` of `tokens`, they get their part of the whole mask."""
    p = rate(layer)
    if p == 0 or x.device.type != "cpu":
        return residual + dropout(x, layer)
    keep = keep_mask(torch.Size([tokens, x.shape[1]]), p)
    return torch.addcmul(residual, x, keep if rows is None else keep[rows], value=gain(p))
