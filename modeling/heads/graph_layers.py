"""Message passing between discourse units (DaGATN 3.3), over all graphs of a batch as one edge list."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mcreason.modeling.config import DaGATNConfig
from mcreason.modeling.heads.base import Tap
from mcreason.modeling.kernels import scatter

LEAKY_SLOPE = 0.2


class GraphAttention(nn.Module):
    """Eq. 5 to 9. The last layer averages its heads (Eq. 9), and any other concatenates them (Eq. 8)."""

    def __init__(self, inputs: int, head_width: int, heads: int, average: bool) -> None:
        super().__init__()
        self.heads, self.head_width, self.average = heads, head_width, average
        self.project = nn.Linear(inputs, heads * head_width, bias=False)  # W
        # a([W h_i || W h_j]) is the sum of a term for each node, so the pair is never concatenated.
        bound = 1 / math.sqrt(2 * head_width)
        self.attend = nn.Parameter(torch.empty(2, heads, head_width).uniform_(-bound, bound))  # a
        self.attention = Tap()

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        kernels = scatter.kernels_for(nodes.device.type)
        source, target = edges
        projected = self.project(nodes).unflatten(1, (self.heads, self.head_width)).float()  # [N, K, F']
        as_target, as_source = (projected * self.attend[:, None].float()).sum(-1)  # [N, K] each
        raw = as_target.index_select(0, target) + as_source.index_select(0, source)  # Eq. 5: [E, K]
        weights = self.attention(kernels.softmax(F.leaky_relu(raw, LEAKY_SLOPE), target, len(nodes)))  # Eq. 6
        aggregated = kernels.sum(weights[..., None] * projected.index_select(0, source), target, len(nodes))  # Eq. 7
        return F.relu(aggregated.mean(1) if self.average else aggregated.flatten(1)).to(nodes.dtype)


class GraphConvolution(nn.Module):
    """Table 5's DGCN: the mean over a node and its neighbours.

    That is Eq. 7 with even weights, and is defined for a node with no neighbour too.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, width, bias=False)

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        kernels = scatter.kernels_for(nodes.device.type)
        source, target = edges
        messages = self.project(nodes).float().index_select(0, source)  # [E, F]
        degrees = kernels.sum(torch.ones_like(messages[:, :1]), target, len(nodes))
        return F.relu(kernels.sum(messages, target, len(nodes)) / degrees).to(nodes.dtype)


class GraphNetwork(nn.Module):
    """`config.steps` layers, from nodes [N, width] to nodes [N, width]."""

    def __init__(self, width: int, config: DaGATNConfig) -> None:
        super().__init__()
        self.layers = nn.ModuleList()
        inputs = width
        for step in range(1, config.steps + 1):
            if config.graph == "convolution":
                self.layers.append(GraphConvolution(width))
                continue
            last = step == config.steps
            head_width = width if last else math.ceil(width / config.heads)
            self.layers.append(GraphAttention(inputs, head_width, config.heads, average=last))
            inputs = head_width * config.heads

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        for layer in self.layers:
            nodes = layer(nodes, edges)
        return nodes
