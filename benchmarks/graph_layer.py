"""The graph layer's time on each set of scatter kernels, and with a dense adjacency matrix."""

from collections.abc import Callable
from functools import partial
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import Tensor

from mcreason.benchmarks import report
from mcreason.benchmarks.bench import Bench, Results
from mcreason.modeling.heads.graph_layers import LEAKY_SLOPE, GraphAttention
from mcreason.modeling.inputs.batch import collate
from mcreason.modeling.kernels import scatter
from mcreason.training.planning.hardware import best_seconds


def dense_attention(layer: GraphAttention, nodes: Tensor, edges: Tensor) -> Tensor:
    """The last graph layer, with one adjacency matrix over all nodes of the batch."""
    adjacent = torch.zeros(len(nodes), len(nodes), dtype=torch.bool, device=nodes.device)
    adjacent[edges[1], edges[0]] = True
    projected = layer.project(nodes).unflatten(1, (layer.heads, -1)).transpose(0, 1)  # [K, N, F']
    as_target, as_source = (projected * layer.attend[:, :, None]).sum(-1)  # [K, N] each
    raw = F.leaky_relu(as_target[:, :, None] + as_source[:, None], LEAKY_SLOPE)
    return F.relu((raw.masked_fill(~adjacent, -torch.inf).softmax(-1) @ projected).mean(0))


def graph(bench: Bench) -> Results:
    """The part: milliseconds for the forward and backward pass over one step's punctuation graphs, in fp32."""
    if bench.recipe.model.head != "dagatn":
        return
    width, device = bench.backbone.architecture.hidden_size, bench.device
    batch = collate(bench.steps["separate"][bench.step_count // 2], 0)
    layer = GraphAttention(width, width, bench.recipe.model.dagatn.heads, average=True).to(device)
    nodes = torch.randn(len(batch.unit_positions), width, device=device, requires_grad=True)
    edges = batch.punctuation_edges.to(device)

    def milliseconds(forward: Callable[[Tensor, Tensor], Tensor]) -> float:
        return 1000 * best_seconds(lambda: forward(nodes, edges).sum().backward(), device)

    figures = {}
    for kernels in dict.fromkeys([scatter.kernels_for(device.type), scatter.TORCH]):
        with patch.object(scatter, "kernels_for", return_value=kernels):
            figures[kernels.name] = milliseconds(layer)
    figures["dense"] = milliseconds(partial(dense_attention, layer))
    yield figures, report.table(["Graph layer", "ms"], ([name, f"{value:.1f}"] for name, value in figures.items()))
