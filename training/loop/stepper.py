"""Taking one optimizer step: its examples, in micro-batches that fit, through the engine."""

import heapq
import logging
from collections.abc import Iterator
from typing import Any

import torch
from accelerate.utils import send_to_device

from mcreason.common.errors import OutOfMemory, is_out_of_memory
from mcreason.modeling.backbones.pretrained import BUILDING
from mcreason.training.config.loop_config import LoopConfig
from mcreason.training.distributed import memory
from mcreason.training.distributed.cluster import Cluster
from mcreason.training.distributed.engine import MicroBatch, start_engine
from mcreason.training.loop.profiler import StepProfiler
from mcreason.training.loop.schedule import Schedule, shard_micro_batches
from mcreason.training.loop.task import Examples

log = logging.getLogger(__name__)


class Stepper:
    def __init__(self, task: Examples, settings: LoopConfig, cluster: Cluster, section: str = "train") -> None:
        """`section` is where the recipe has these settings."""
        self.section = section
        self.task, self.settings, self.cluster = task, settings, cluster
        self.schedule = Schedule(settings, len(task.sizes))
        self.setup = memory.Setup(cluster.device.type, cluster.precision, cluster.backend, cluster.world_size)
        self.fit = memory.choose(task.model_size, self.setup, cluster.memory(), max(task.sizes), settings)
        if self.fit.checkpointing:
            task.checkpoint_layers()
        if not self.fit.fits:
            log.warning("By the estimate, this will not fit the memory. %s", self.remedies())
        try:
            self.engine = start_engine(task.model, settings, cluster)
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error):
                remedy = "Try --backend zero2 on more GPUs, or zero2-offload; `mcreason plan` tells which fits."
                raise OutOfMemory(f"out of memory for the weights and the optimizer. {remedy}") from error
            raise
        self._untried = True
        self.profiler: StepProfiler | None = None
        self.num_correct: torch.Tensor | None = None
        """This process's right answers in the last step, for a model that counts them."""

    def step(self, step: int) -> tuple[torch.Tensor, torch.Tensor]:
        self.task.model.train()
        with BUILDING:  # a model built in another thread would draw from the random numbers that dropout uses
            if self.profiler is None:
                return self.engine.step(self._micro_batches(step), self.schedule.lr_scale(step))
            with self.profiler.watch(step, self._micro_batches(step)) as micro_batches:
                return self.engine.step(micro_batches, self.schedule.lr_scale(step))

    def _micro_batches(self, step: int) -> Iterator[MicroBatch]:
        indices, sizes, cluster = self.schedule.indices(step), self.task.sizes, self.cluster

        def on_device(members: list[int]) -> Any:
            batch = self.task.batch(members, self.schedule.epoch(step))
            return send_to_device(batch, cluster.device, non_blocking=True)

        if self._untried:
            # The largest micro-batch there can be, at no weight: a lack of memory shows now, and not in an hour.
            largest = heapq.nlargest(self.settings.global_batch_size, range(len(sizes)), key=sizes.__getitem__)
            self._untried = False
            yield MicroBatch(on_device(self._plan(largest)[0][0]), 0.0, last=False, trial=True)
        torch.manual_seed(self.schedule.dropout_seed(step, cluster.rank))
        plan = self._plan(indices)[cluster.rank]
        correct = []
        for number, members in enumerate(plan, 1):
            batch = on_device(members or [min(indices, key=sizes.__getitem__)])
            yield MicroBatch(batch, 1 / len(indices) if members else 0.0, last=number == len(plan))
            if (count := getattr(self.task.model, "num_correct", None)) is not None:
                correct.append(count if members else torch.zeros_like(count))
        self.num_correct = torch.stack(correct).sum() if correct else None

    def _plan(self, indices: list[int]) -> list[list[list[int]]]:
        return shard_micro_batches(
            indices, self.task.sizes, self.cluster.world_size, self.fit.tokens, self.settings.micro_batch_size
        )

    def remedies(self) -> str:
        """Return the settings to try when memory runs out."""
        remedies = []
        if self.settings.micro_batch_size != 1:
            remedies.append(f"{self.section}.micro_batch_size=1")
        if not self.fit.checkpointing:
            remedies.append(f"{self.section}.gradient_checkpointing=true")
        if self.setup.device == "cuda" and self.setup.backend != "zero2-offload":
            remedies.append("--backend zero2-offload")
        remedies.append("shorter sequences or a smaller backbone, in a new output folder")
        return f"Try {', then '.join(remedies)}. All but the last leave the training as it is."
