"""The child process of `selection`: a layer through the Triton kernels against one through SDPA. It prints JSON."""

import json
import sys
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import dropout, gelu, layer_norm, linear

from mcreason.modeling.kernels.fused.layer import LayerSettings, LayerWeights, fused_layer
from mcreason.modeling.kernels.fused.self_attention import FusedAttention, triton_attention
from mcreason.modeling.kernels.relative import Distances, Positions
from mcreason.modeling.kernels.sdpa_attention import sdpa_attention
from mcreason.modeling.kernels.sequences import PackedSequences

EPSILON = 1e-7
TOLERANCE = {torch.float32: 1e-3, torch.float16: 1e-2, torch.bfloat16: 5e-2}
"""The error allowed in a tensor, as a share of its norm."""


class TrialLayer:
    """Random fp32 weights and inputs for one layer."""

    def __init__(self, packing: PackedSequences, dtype: torch.dtype, heads: int, size: int, relative: bool) -> None:
        self.packing, self.dtype, self.heads, self.size = packing, dtype, heads, size
        self.scale = ((3 if relative else 1) * size) ** -0.5
        h = heads * size
        shapes = {"qkv": (3 * h, h), "qkv_bias": (3 * h,), "mix": (h, h), "up": (4 * h, h), "up_bias": (4 * h,)}
        shapes |= {"down": (h, 4 * h), **{f"norm_{i}": (h,) for i in range(6)}}
        if relative:
            shapes |= {"tables": (2 * h, h), "tables_bias": (2 * h,)}
        normal = partial(torch.randn, device=packing.device)
        self.leaves = {name: normal(s) * (1.5 / s[1] ** 0.5 if len(s) == 2 else 1) for name, s in shapes.items()}
        self.leaves["input"] = normal(packing.tokens, h)
        self.rows = None
        if relative:
            distances = Distances(normal(512, h), packing.width, buckets=256, farthest=512)
            self.leaves["distances"], self.rows = distances.embeddings.clone(), distances.rows
        for leaf in self.leaves.values():
            leaf.requires_grad_()
        self.d_output = normal(packing.tokens, h)

    def triton(self, p: float) -> Tensor:
        leaves, distances = self.leaves, self.leaves.get("distances")
        weights = LayerWeights(*([leaves[name]] if name in leaves else [] for name in LayerWeights._fields))
        attention = FusedAttention(self.packing, self.rows, self.dtype, self.heads, self.size, False, self.scale)
        rounded = None if distances is None else distances.detach().to(self.dtype)
        settings = LayerSettings(attention, EPSILON, (p, p, p), p, rounded)
        norms = [leaves[f"norm_{i}"] for i in range(6)]
        return fused_layer(leaves["input"], leaves["input"].to(self.dtype), distances, weights, norms, settings)[0]

    def sdpa(self, p: float) -> Tensor:
        leaves = self.leaves

        def dense(x: Tensor, weight: str, bias: str) -> Tensor:
            return linear(x.to(self.dtype), leaves[weight].to(self.dtype), leaves[bias].to(self.dtype))

        def add_and_normalize(update: Tensor, residual: Tensor, weight: str, bias: str) -> Tensor:
            return layer_norm(residual + dropout(update, p), residual.shape[1:], leaves[weight], leaves[bias], EPSILON)

        query, key, value = dense(leaves["input"], "qkv", "qkv_bias").unflatten(1, (3, self.heads, -1)).unbind(1)
        positions = None
        if self.rows is not None:
            tables = dense(dropout(leaves["distances"], p), "tables", "tables_bias").unflatten(1, (2, self.heads, -1))
            positions = Positions(tables[:, 0], tables[:, 1], self.rows)
        context = sdpa_attention(query, key, value, positions, self.packing, self.scale, p).flatten(1)
        hidden = add_and_normalize(dense(context, "mix", "norm_0"), leaves["input"], "norm_1", "norm_2")
        update = dense(gelu(dense(hidden, "up", "up_bias")), "down", "norm_3")
        return add_and_normalize(update, hidden, "norm_4", "norm_5")

    def results(self, forward: Callable[[float], Tensor], p: float) -> dict[str, Tensor]:
        output = forward(p)
        gradients = torch.autograd.grad(output, list(self.leaves.values()), self.d_output)
        return {"the output": output} | {f"the gradient of {n}": g for n, g in zip(self.leaves, gradients, strict=True)}


def _differs(ours: Tensor, theirs: Tensor, dtype: torch.dtype) -> bool:
    return not (ours.float() - theirs.float()).norm() <= TOLERANCE[dtype] * theirs.float().norm()  # true for NaN


def mismatch(device: torch.device, dtype: torch.dtype, heads: int, size: int, relative: bool) -> str | None:
    """The first result in which the two differ, if any."""
    marks = [(1 + i, 0) for i in range(70)] + [(i and 70 + i, k) for k in range(1, 5) for i in range(10 * k)]
    positions, owners = torch.tensor([*marks, *marks[60:]]).unbind(1)
    packings = {
        "separate": PackedSequences([131, 1, 64], device),
        "shared": PackedSequences([len(marks), len(marks) - 60], device, positions, owners),
    }
    for name, packing in packings.items():
        layer = TrialLayer(packing, dtype, heads, size, relative)
        # A rate that drops next to nothing takes the same compiled kernels as training will.
        ours, theirs = layer.results(layer.triton, 2**-24), layer.results(layer.sdpa, 0.0)
        with torch.no_grad():  # answering has kernels of its own
            ours["the output without dropout"] = layer.triton(0.0)
        theirs["the output without dropout"] = theirs["the output"]
        for result in theirs:
            if _differs(ours[result], theirs[result], dtype):
                return f"{result}, in the {name} layout"
    return None if _dropout_is_sound(device, dtype, heads, size) else "dropout"


def _dropout_is_sound(device: torch.device, dtype: torch.dtype, heads: int, size: int) -> bool:
    """With an identity matrix for values, the output is the dropped weights, and the values' gradient their mirror."""
    identity = torch.eye(size, device=device, dtype=dtype)[:, None].repeat(1, heads, 1).requires_grad_()
    zeros = torch.zeros_like(identity)
    weights = triton_attention(zeros, zeros, identity, None, PackedSequences([size], device), 1.0, 0.5)
    (mirrored,) = torch.autograd.grad(weights, identity, identity.detach())
    near_half = abs(float((weights == 0).float().mean()) - 0.5) < 3 / weights.numel() ** 0.5
    return near_half and not _differs(mirrored.transpose(0, 2), weights, dtype)


def seconds(layer: TrialLayer, turns: int, repeats: int) -> dict[str, float]:
    """The best time of a forward and backward pass, from turns taken alternately."""
    best = {"sdpa": float("inf"), "triton": float("inf")}
    for _ in range(turns):
        for name, forward in ("sdpa", layer.sdpa), ("triton", layer.triton):
            began = time.perf_counter()
            for _ in range(repeats):
                output = layer.results(forward, 0.1)["the gradient of input"]
            output[0, 0].item()  # waits for the device
            best[name] = min(best[name], (time.perf_counter() - began) / repeats)
    return best


def main(device: str, dtype: str, head_size: int, relative: bool) -> None:
    torch.manual_seed(0)
    where, kind = torch.device(device), getattr(torch, dtype)
    # A large model's layer on eight questions; on a CPU the kernels run in Triton's interpreter, which is very slow.
    heads, lengths, turns, repeats = 2, [20], 1, 1
    if where.type == "cuda":
        torch.cuda.set_device(where)
        heads, lengths, turns, repeats = 1024 // head_size, list(range(70, 166, 3)), 4, 5
    wrong = mismatch(where, kind, heads, head_size, relative)
    layer = TrialLayer(PackedSequences(lengths, where), kind, heads, head_size, relative)
    print(json.dumps({"mismatch": wrong, "seconds": {} if wrong else seconds(layer, turns, repeats)}))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
