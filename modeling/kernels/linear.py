"""Linear maps, through oneDNN on the CPUs where that is faster than torch's default, MKL."""

from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable


@cache
def onednn_is_faster() -> bool:
    """MKL leaves AVX-512 unused on AMD's processors. Elsewhere oneDNN is level with it, or slower.

    The choice goes by the CPU and not by a timing, so that a machine always repeats its runs exactly.
    """
    is_amd = "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
    return is_amd and torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.backends.mkldnn.is_available()


def compute_dtype(x: Tensor) -> torch.dtype:
    """Return the type in which a matrix product with `x` is taken."""
    device = x.device.type
    if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
        return torch.get_autocast_dtype(device)
    return x.dtype


def is_bare(module: Any) -> bool:
    """Whether a module is a linear layer with nothing added, so that its weights say all that it does."""
    return type(module) is nn.Linear and "forward" not in vars(module) and not module._forward_hooks


def _suits_onednn(x: Tensor) -> bool:
    return onednn_is_faster() and x.is_cpu and compute_dtype(x) == torch.float32 and x.dim() > 1 and x.numel() > 0


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not _suits_onednn(x):
        return F.linear(x, weight, bias)
    return _OneDNNLinear.apply(x.flatten(0, -2), weight, bias).unflatten(0, x.shape[:-1])


def project(module: Any, x: Tensor) -> Tensor:
    """Return `module(x)`, for a linear layer or an adapter around one."""
    return linear(x, module.weight, module.bias) if _suits_onednn(x) and is_bare(module) else module(x)


def _onednn(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class _OneDNNLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight)
        return _onednn(x, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), needs = ctx.saved_tensors, ctx.needs_input_grad
        return (
            _onednn(d_output, weight.T) if needs[0] else None,
            _onednn(d_output.T, x.T) if needs[1] else None,
            d_output.sum(0) if needs[2] else None,
        )
