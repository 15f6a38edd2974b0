"""Whether a recipe's reader fits a device, without loading weights."""

import copy
import math
from dataclasses import dataclass, replace

from mcreason.modeling.backbones.backbone import Backbone
from mcreason.modeling.config import ModelConfig
from mcreason.modeling.inputs.features import Features, batch_tokens
from mcreason.modeling.reader import Reader
from mcreason.training.checks import empty_reader
from mcreason.training.config.loop_config import TrainConfig
from mcreason.training.distributed import memory
from mcreason.training.planning import synthetic


@dataclass(frozen=True)
class Footprint:
    """What a memory estimate needs of a model and its data."""

    model: memory.ModelSize
    question_tokens: int
    """The `batch_tokens` of the largest question."""

    @classmethod
    def of(cls, reader: Reader, largest: Features) -> "Footprint":
        tokens = batch_tokens(largest)
        return cls(memory.ModelSize.of_reader(reader, max(map(len, largest["input_ids"])), tokens), tokens)


@dataclass(frozen=True)
class MemoryPlan:
    backend: str
    micro_batch: int
    """Questions of the largest size. Training takes more of shorter ones."""
    checkpointing: bool
    parts: dict[str, int]
    fits: bool

    @property
    def total(self) -> int:
        return sum(self.parts.values())


def is_fast(config: ModelConfig, backbone: Backbone) -> bool:
    """Whether the fast encoder runs this backbone."""
    return empty_reader(replace(config, head="plain"), first_layers(backbone, 1)).encoder.fast


def first_layers(backbone: Backbone, layers: int) -> Backbone:
    architecture = copy.deepcopy(backbone.architecture)
    synthetic.cut_layers(architecture, layers)
    return Backbone(architecture, backbone.tokenizer)


def backends(device: str, processes: int) -> list[str]:
    """The backends that apply, fastest first."""
    on_device = ["ddp", "zero2"] if processes > 1 else ["single"]
    return [*on_device, "zero2-offload"] if device == "cuda" else on_device


def make_plan(footprint: Footprint, train: TrainConfig, setup: memory.Setup, capacity: int) -> MemoryPlan:
    model, question = footprint.model, footprint.question_tokens
    fit = memory.choose(model, setup, capacity, question, train)
    share = math.ceil(train.global_batch_size / setup.processes)
    micro_batch = min(fit.tokens // question, train.micro_batch_size or share, share)
    activations = micro_batch * question * memory.bytes_per_token(model, setup, fit.checkpointing)
    parts = {**memory.fixed_bytes(model, setup), "activations": activations}
    if not parts["libraries"]:
        del parts["libraries"]
    return MemoryPlan(setup.backend, micro_batch, fit.checkpointing, parts, fit.fits)


def recommend(plans: list[MemoryPlan]) -> MemoryPlan | None:
    """Recomputing and offloading cost time, so they come only when nothing else fits."""
    fitting = [plan for plan in plans if plan.fits]
    return min(fitting, key=lambda plan: (plan.backend == "zero2-offload", plan.checkpointing), default=None)
