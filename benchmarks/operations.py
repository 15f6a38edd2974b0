"""Counting what one encoder layer asks of a GPU, on any machine.

The GPU's code runs on tensors of the `meta` device, which have shapes and no values, with CUDA's casts and CUDA's
choice of operators. An operation is an operator that is no view or allocation, or a launch of a Triton kernel. Its
traffic is the bytes of its inputs and outputs, each moved once, so it knows of no cache and of no repeated reads.
"""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from mcreason.benchmarks import report
from mcreason.benchmarks.bench import Bench, Results
from mcreason.common.process_group import chunks
from mcreason.modeling.backbones.backbone import Backbone
from mcreason.modeling.config import ModelConfig
from mcreason.modeling.inputs.features import Features, encoded_tokens
from mcreason.training.checks import empty_reader
from mcreason.training.planning.memory_plan import first_layers

aten = torch.ops.aten
COUNTED_STEPS = 4
META = torch.device("meta")
ALLOCATIONS = (aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten.new_empty_strided)
OVERWRITES = (aten.copy_, aten.zero_, aten.fill_, aten.zeros_like, aten.ones_like, aten.new_zeros, aten.new_ones)
"""Operators that do not read their first argument."""
PRODUCTS = (F.linear, torch.bmm, torch.mm, torch.addmm, torch.matmul, Tensor.matmul, Tensor.__matmul__)


class Tally(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.operations: Counter[str] = Counter()
        self.traffic: Counter[str] = Counter()

    def add(self, name: str, touched: Any) -> None:
        if tensors := [leaf for leaf in tree_leaves(touched) if isinstance(leaf, Tensor) and leaf.is_meta]:
            self.operations[name] += 1
            self.traffic[name] += sum(map(stored_bytes, tensors))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        operator = func.overloadpacket
        if not func.is_view and operator not in (*ALLOCATIONS, aten._unsafe_view):
            inputs = {key: value for key, value in (kwargs or {}).items() if key != "out"}
            self.add(operator.__name__, (args[1:] if operator in OVERWRITES else args, inputs, result))
        return result


def stored_bytes(tensor: Tensor) -> int:
    """A broadcast value counts once."""
    sizes = (size if stride else min(size, 1) for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return math.prod(sizes) * tensor.element_size()


class _AsCuda(TorchFunctionMode):
    """CUDA's autocast to bf16, and the fused operators that it has for dropout and attention."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not (args and isinstance(args[0], Tensor) and args[0].is_meta):
            return func(*args, **kwargs)
        if func in (*PRODUCTS, F.scaled_dot_product_attention, F.layer_norm):
            dtype = torch.float32 if func is F.layer_norm else torch.bfloat16
            args, kwargs = tree_map_only(Tensor, lambda value: value.to(dtype), (args, kwargs))
        fused: dict[Any, Any] = {F.scaled_dot_product_attention: _fused_attention, F.dropout: _fused_dropout}
        return fused.get(func, func)(*args, **kwargs)


def _fused_dropout(values: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return torch.native_dropout(values, p, True)[0] if training and p else values


def _fused_attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor, dropout_p: float = 0.0, scale: float | None = None
) -> Tensor:
    bias = attn_mask.expand(*query.shape[:3], key.shape[2])
    return aten._scaled_dot_product_efficient_attention(query, key, value, bias, True, dropout_p, scale=scale)[0]


@contextmanager
def counting(triton: bool = False) -> Iterator[Tally]:
    tally = Tally()

    def launcher(kernel: Any, grid: Any) -> Callable[..., None]:
        name = getattr(kernel, "__name__", None) or kernel.fn.__name__
        return lambda *args, **kwargs: tally.add(name, (args, kwargs))

    with ExitStack() as stack:
        stack.enter_context(patch("torch.amp.is_autocast_available", lambda device: True))
        stack.enter_context(patch("torch.is_autocast_enabled", lambda device="cuda": device == "meta"))
        stack.enter_context(patch("torch.get_autocast_dtype", lambda device: torch.bfloat16))
        if triton:
            stack.enter_context(patch("triton.runtime.jit.KernelInterface.__getitem__", launcher))
        stack.enter_context(_AsCuda())
        yield stack.enter_context(tally)


def count_layer(config: ModelConfig, backbone: Backbone, steps: Sequence[list[Features]]) -> list[Tally]:
    """For each step, what a third layer adds to two, which leaves out all that is done once for all layers."""
    readers = [empty_reader(replace(config, frozen_layers=None), first_layers(backbone, count)) for count in (2, 3)]
    for reader in readers:
        reader.encoder.attention = "triton" if config.attention == "triton" else "sdpa"
    tallies = []
    for step in steps:
        pair = []
        for reader in readers:
            batch = reader.train().collate(step).to(META)
            reader.zero_grad()  # as at the start of a step on one GPU, which has no gradients to add to
            with counting(config.attention == "triton") as tally:
                reader.encoder(batch).sum().backward()
            pair.append(tally)
        pair[1].operations.subtract(pair[0].operations)
        pair[1].traffic.subtract(pair[0].traffic)
        tallies.append(pair[1])
    return tallies


def layer_rows(config: ModelConfig, backbone: Backbone, steps: Sequence[list[Features]]) -> list[dict[str, Any]]:
    """The means over the steps, for each attention backend."""
    rows = []
    for attention in "sdpa", "triton":
        row: dict[str, Any] = {"layout": config.layout, "attention": attention}
        rows.append(row)
        if attention == "triton" and not find_spec("triton"):
            row["error"] = "triton is not installed"
            continue
        tallies = count_layer(replace(config, attention=attention), backbone, steps)
        row["tokens"] = statistics.fmean(sum(map(encoded_tokens, step)) for step in steps)
        row["operations"] = statistics.fmean(tally.operations.total() for tally in tallies)
        row["traffic_bytes"] = statistics.fmean(tally.traffic.total() for tally in tallies)
        first = tallies[0]
        row["first_step"] = {name: [count, first.traffic[name]] for name, count in first.operations.items() if count}
    return rows


def operations(bench: Bench) -> Results:
    """The part: counts for shuffled steps, as training takes them. Only the fast encoder is counted."""
    header = ["One layer on a GPU, counted", "attention", "tokens", "device operations", "memory traffic"]
    rows = []
    for layout in bench.layouts if bench.fast else ():
        steps = list(chunks(bench.features(layout, bench.questions[: COUNTED_STEPS * bench.batch]), bench.batch))
        rows += layer_rows(bench.recipe_in(layout).model, bench.backbone, steps)
        yield rows, report.table(header, ([row["layout"], row["attention"], *_cells(row)] for row in rows))


def _cells(row: dict[str, Any]) -> list[str]:
    if "error" in row:
        return [row["error"]]
    return [f"{row['tokens']:.0f}", f"{row['operations']:.0f}", f"{row['traffic_bytes'] / 1e9:.2f} GB"]
