"""How much memory training takes on each device, and so how large a micro-batch can be."""

import re
import resource
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from mcreason.modeling.inputs.bucketing import FASTEST_TOKENS
from mcreason.training.config.loop_config import LoopConfig

if TYPE_CHECKING:
    from mcreason.modeling.reader import Reader

LIBRARY_BYTES = {"cpu": 550 * 2**20, "cuda": 0}
"""Python and torch themselves. A GPU's context is outside what torch counts, and is not among its free memory."""
BUCKET_VALUES = 50_000_000
"""ZeRO-2 keeps two buckets for its communication."""
USABLE = 0.9
"""The share of a device's memory that a plan may fill; the rest goes to the allocator's gaps."""
MOST_COPIES = 4
"""In the shared layout a head sees at most this many tokens for each one of a batch's budget."""


@dataclass(frozen=True)
class ModelSize:
    """What the estimate needs to know of a model."""

    parameters: int
    layers: int
    width: int
    inner: int
    heads: int
    length: int
    """Tokens in the longest sequence."""
    head_values: int = 0
    """Values that the head keeps for each token."""
    frozen_parameters: int = 0
    frozen_layers: int = 0
    """Those below the lowest that trains. The backward pass stops before them."""
    adapters: bool = False
    """Only LoRA's adapters train in the layers."""
    inner_values: int = 2
    """How many vectors of the size `inner` a layer keeps for each token."""
    keeps_scores: bool = True
    """Attention keeps values for each pair of tokens, which Triton's kernels do not."""
    relative: bool = False
    """Attention has DeBERTa's position terms."""
    adapter_parameters: int = 0

    @property
    def trained_parameters(self) -> int:
        return self.parameters - self.frozen_parameters

    @property
    def trained_layers(self) -> int:
        return self.layers - self.frozen_layers

    @classmethod
    def of(cls, model: nn.Module, architecture: Any, length: int, head_values: int = 0) -> "ModelSize":
        width = architecture.hidden_size
        return cls(
            sum(parameter.numel() for parameter in model.parameters()),
            architecture.num_hidden_layers,
            width,
            getattr(architecture, "intermediate_size", 4 * width),
            architecture.num_attention_heads,
            length,
            head_values,
            sum(parameter.numel() for parameter in model.parameters() if not parameter.requires_grad),
        )

    @classmethod
    def of_reader(cls, reader: "Reader", length: int, question_tokens: int) -> "ModelSize":
        """`length` is that of the longest option's sequence, and `question_tokens` the largest `batch_tokens`."""
        config, architecture = reader.config, reader.backbone.architecture
        head_values = reader.head.activation_widths * architecture.hidden_size
        if config.layout == "shared":
            # A question is one sequence. With many options, each token attends to only a part of it.
            length, head_values = min(question_tokens, 2 * length + 128), MOST_COPIES * head_values
        return replace(
            cls.of(reader, architecture, length, head_values),
            frozen_layers=config.frozen_layers or 0,
            adapters=bool(config.lora.rank),
            inner_values=_inner_values(reader),
            keeps_scores=not (reader.encoder.fast and (reader.encoder.attention or config.attention) == "triton"),
            relative=bool(getattr(architecture, "relative_attention", False)),
            adapter_parameters=sum(weight.numel() for name, weight in reader.named_parameters() if ".lora_" in name),
        )


def _inner_values(reader: "Reader") -> int:
    architecture = reader.backbone.architecture
    if "gelu_new" in (getattr(architecture, key, None) for key in ("activation_function", "hidden_act")):
        return 5  # it is spelt out in several operations, as in GPT-2 and ALBERT
    gated = reader.backbone.family.causal or architecture.model_type == "modernbert"
    return 4 if gated else 2


@dataclass(frozen=True)
class Setup:
    device: str
    precision: str
    backend: str
    processes: int


def fixed_bytes(size: ModelSize, setup: Setup) -> dict[str, int]:
    """What a device holds whatever the batch."""
    return {"libraries": LIBRARY_BYTES[setup.device], **_state_bytes(size, setup)}


def _state_bytes(size: ModelSize, setup: Setup) -> dict[str, int]:
    count, trained = size.parameters, size.trained_parameters
    value = 4 if setup.precision == "fp32" else 2
    if not setup.backend.startswith("zero2"):
        casts = 0 if value == 4 else 2 * count * size.trained_layers // size.layers  # kept for the backward pass
        return {"weights": 4 * count + casts, "gradients": 4 * trained, "optimizer": 8 * trained}
    shard = trained // setup.processes
    if setup.backend == "zero2-offload" and setup.device != "cpu":
        return {"weights": value * count, "gradients": 4 * shard + value * BUCKET_VALUES, "optimizer": 0}
    return {
        "weights": value * count + 4 * shard,
        "gradients": 8 * shard + value * BUCKET_VALUES,
        "optimizer": 8 * shard,
    }


def bytes_per_token(size: ModelSize, setup: Setup, checkpointing: bool) -> int:
    """The activations that the backward pass needs."""
    value = 4 if setup.precision == "fp32" else 2.5  # normalisation stays in fp32 under autocast
    scores = 2.25 * size.heads * size.length if size.keeps_scores or setup.device == "cpu" else 0
    layer = value * (10 * size.width + size.inner_values * size.inner + scores)
    kept = 4 * size.width * size.trained_layers + layer if checkpointing else layer * size.trained_layers
    return int(kept + layer / 2 + value * size.head_values)


@dataclass(frozen=True)
class Fit:
    tokens: int
    """The budget of a micro-batch."""
    checkpointing: bool
    fits: bool


def choose(size: ModelSize, setup: Setup, memory: int, largest: int, settings: LoopConfig) -> Fit:
    """Return the largest useful micro-batch within `memory` bytes. The largest example has `largest` tokens."""
    least_tokens = largest * min(settings.micro_batch_size or 1, settings.global_batch_size)
    checkpointing = settings.gradient_checkpointing
    room = USABLE * memory - sum(fixed_bytes(size, setup).values())
    for recompute in (False, True) if checkpointing == "auto" else (bool(checkpointing),):
        tokens = int(room // bytes_per_token(size, setup, recompute))
        if tokens >= least_tokens:
            return Fit(max(least_tokens, min(tokens, FASTEST_TOKENS[setup.device])), recompute, True)
    return Fit(least_tokens, recompute, False)


def peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    # On Linux, `ru_maxrss` would be that of the process that started this one, if that was larger.
    status = Path("/proc/self/status")
    if status.exists() and (peak := re.search(r"VmHWM:\s*(\d+) kB", status.read_text())):
        return 1024 * int(peak[1])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
