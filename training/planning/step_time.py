"""A model of a step's time: matrix products, memory traffic, the host's launches, and communication."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from mcreason.modeling.inputs.bucketing import bucket_by_size
from mcreason.modeling.inputs.features import Features, encoded_tokens
from mcreason.training.config.loop_config import LoopConfig
from mcreason.training.distributed.memory import Fit, ModelSize, Setup
from mcreason.training.loop.schedule import Schedule, shard_micro_batches
from mcreason.training.planning.hardware import Hardware

SIMULATED_STEPS = 32
PRODUCT_EFFICIENCY = 0.8
"""The share of the rate of one large matrix product that a layer's products reach."""
LAUNCH_SECONDS = 10e-6
"""What the host spends on one device operation."""
LAYER_OPERATIONS = {"relative": (118, 41), "absolute": (85, 25)}
"""A layer's device operations, by the kind of positions: (with SDPA, with Triton)."""
ADAPTER_OPERATIONS = 120
OTHER_OPERATIONS = 650
"""The device operations of the embeddings, the head and the loss in one micro-batch."""
ZERO_OPERATIONS = 100
"""What ZeRO-2's hooks cost the host for a layer's gradients, in operations."""
UPDATE_BYTES = 44
"""Bytes moved for each parameter in a step: 28 by AdamW, 12 by clipping and 4 by zeroing the gradient."""
HOST_LINK, HOST_BANDWIDTH = 12e9, 40e9
"""Bytes a second between a GPU and the host, and in the host's memory, which an offloaded optimizer works in."""


@dataclass(frozen=True)
class StepWork:
    """A model and the questions that it trains on."""

    model: ModelSize
    question_tokens: Sequence[int]
    """The `batch_tokens` of the questions, or of a sample of them."""
    length: float
    """The length of the sequence that the average token is in."""
    batch: int
    micro_batch: int | None


def mean_length(questions: Sequence[Features]) -> float:
    lengths = []
    for question in questions:
        lengths += [encoded_tokens(question)] if question["shared"] else list(map(len, question["input_ids"]))
    return sum(length**2 for length in lengths) / sum(lengths)


def _layer_weights(model: ModelSize) -> int:
    matrices = 3 if model.inner_values == 4 else 2  # a gated MLP has one more
    return 4 * model.width**2 + matrices * model.width * model.inner


def encoder_flops(model: ModelSize, tokens: float, length: float, training: bool, recompute: bool = False) -> float:
    """The backward pass costs twice the forward one, or the same where weights need no gradient."""
    backward = (1 if model.adapters else 2) + recompute if training else 0
    forward = 2 * tokens * (_layer_weights(model) + 2 * length * model.width)
    return forward * (model.layers + backward * model.trained_layers)


def layer_operations(model: ModelSize) -> int:
    """Device operations, forward and backward, as `mcreason bench --parts operations` counts them."""
    sdpa, triton = LAYER_OPERATIONS["relative" if model.relative else "absolute"]
    if model.adapters:
        return sdpa + ADAPTER_OPERATIONS
    return sdpa if model.keeps_scores else triton


def layer_traffic(model: ModelSize, tokens: float, length: float, precision: str) -> float:
    """Bytes, forward and backward. The factors are fitted to `mcreason bench --parts operations` in bf16."""
    per_width, per_score = (280, 150) if model.keeps_scores else (105, 35)
    token = per_width * model.width + 22 * model.inner + (per_score if model.relative else 0) * model.heads * length
    return (1.5 if precision == "fp32" else 1) * tokens * token + 30 * _layer_weights(model)


@dataclass(frozen=True)
class StepModel:
    work: StepWork
    hardware: Hardware
    setup: Setup
    fit: Fit
    threads: int | None = None
    """The threads of each process on a CPU; by default those that `mcreason train` gives it."""

    def step_seconds(self) -> float:
        """The mean time of steps that are drawn, sharded and packed as in training."""
        work = self.work
        copies = -(-SIMULATED_STEPS * work.batch // len(work.question_tokens))
        question_tokens = list(work.question_tokens) * copies
        schedule = Schedule(LoopConfig(global_batch_size=work.batch), len(question_tokens))
        steps = (schedule.indices(step) for step in range(1, SIMULATED_STEPS + 1))
        return statistics.fmean(self._step(indices, question_tokens) for indices in steps)

    def trial_seconds(self) -> float:
        """The time of the largest micro-batch, which training tries first."""
        largest = max(self.work.question_tokens)
        share = -(-self.work.batch // self.setup.processes)
        return self._pass(min(self.fit.tokens, largest * min(share, self.work.micro_batch or share)), training=True)

    def evaluation_seconds(self, question_tokens: Sequence[int], count: int) -> float:
        """The time to score `count` questions with these token counts."""
        batches = bucket_by_size(range(len(question_tokens)), question_tokens, self.fit.tokens)
        seconds = sum(self._pass(sum(question_tokens[index] for index in batch), training=False) for batch in batches)
        return seconds * count / len(question_tokens) / self.setup.processes

    def _step(self, indices: list[int], tokens: Sequence[int]) -> float:
        plans = shard_micro_batches(indices, tokens, self.setup.processes, self.fit.tokens, self.work.micro_batch)
        filler = min(tokens[index] for index in indices)
        ranks = [[self._pass(sum(tokens[i] for i in batch) or filler, True) for batch in plan] for plan in plans]
        if self.setup.backend.startswith("zero2"):  # every backward pass communicates
            passes = [max(each) for each in zip(*ranks, strict=True)]
            return sum(seconds + self._reduction(seconds) for seconds in passes) + self._update()
        slowest = max(ranks, key=sum)
        return sum(slowest) + self._reduction(slowest[-1]) + self._update()

    def _rates(self) -> Hardware:
        """The rates of one process. Processes on a CPU share its rates."""
        hardware, processes = self.hardware, self.setup.processes
        if hardware.device == "cuda":
            return hardware
        threads = self.threads or (hardware.threads if processes == 1 else max(1, hardware.cores // processes))
        share = threads / hardware.threads * min(1, hardware.cores / processes)
        return replace(hardware, flops=share * hardware.flops, bandwidth=share * hardware.bandwidth)

    def _pass(self, tokens: int, training: bool) -> float:
        """The time of one micro-batch. A GPU works while the host launches, so the slower of the two decides."""
        model, length, rates = self.work.model, self.work.length, self._rates()
        recompute = training and self.fit.checkpointing
        # In units of a layer's forward and backward pass together, of which the former is about a third.
        layers = (model.layers + ((2 + recompute) * model.trained_layers if training else 0)) / 3
        seconds = encoder_flops(model, tokens, length, training, recompute) / (PRODUCT_EFFICIENCY * rates.flops)
        seconds += layers * layer_traffic(model, tokens, length, self.setup.precision) / rates.bandwidth
        if rates.device == "cpu":
            return seconds
        operations = layers * layer_operations(model) + OTHER_OPERATIONS * (1 if training else 1 / 3)
        if training and self.setup.backend.startswith("zero2"):
            operations += ZERO_OPERATIONS * model.trained_layers
        return max(seconds, operations * LAUNCH_SECONDS)

    def _value_bytes(self) -> int:
        """The size of one gradient or weight that is sent."""
        return 2 if self.setup.backend.startswith("zero2") and self.setup.precision != "fp32" else 4

    def _reduction(self, pass_seconds: float) -> float:
        """What a ring all-reduce of the gradients adds to a pass. On GPUs it overlaps the backward part."""
        processes, gradients = self.setup.processes, self._value_bytes() * self.work.model.trained_parameters
        seconds = 2 * (processes - 1) / processes * gradients / self.hardware.link
        if self.hardware.device == "cpu":
            return seconds
        offloading = 2 * gradients / processes / HOST_LINK if self.setup.backend == "zero2-offload" else 0
        return max(0, seconds - 2 / 3 * pass_seconds) + offloading

    def _update(self) -> float:
        trained, processes, backend = self.work.model.trained_parameters, self.setup.processes, self.setup.backend
        if not backend.startswith("zero2"):
            return UPDATE_BYTES * trained / self._rates().bandwidth
        weights = self._value_bytes() * trained
        gathering = (processes - 1) / processes * weights / self.hardware.link
        if backend == "zero2-offload" and self.hardware.device == "cuda":
            return gathering + UPDATE_BYTES * trained / HOST_BANDWIDTH + weights / processes / HOST_LINK
        return gathering + UPDATE_BYTES * trained / processes / self._rates().bandwidth
