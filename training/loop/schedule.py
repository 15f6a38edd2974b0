"""Each step's examples and learning rate. They follow from the seed and the step, never from the hardware.

Accelerate gets no data loader or scheduler, as it would pad the one with duplicates and step the other once for each
process.
"""

import math
from collections.abc import Sequence

import numpy as np

from mcreason.modeling.inputs.bucketing import bucket_by_size
from mcreason.training.config.loop_config import LoopConfig, TrainConfig


class Schedule:
    """Steps count from 1."""

    def __init__(self, settings: LoopConfig, examples: int) -> None:
        self.settings, self.examples = settings, examples
        self.steps_per_epoch = math.ceil(examples / settings.global_batch_size)
        self.steps = settings.max_steps or settings.epochs * self.steps_per_epoch
        self.warmup = math.ceil(settings.warmup_ratio * self.steps)
        self.eval_every = settings.eval_every or self.steps_per_epoch
        self.saves_last = settings.save_last if isinstance(settings, TrainConfig) else True
        self._epoch, self._order = -1, np.arange(0)

    def epoch(self, step: int) -> int:
        return (step - 1) // self.steps_per_epoch

    def indices(self, step: int) -> list[int]:
        """The step's examples. The last step of an epoch may have fewer."""
        epoch, place = divmod(step - 1, self.steps_per_epoch)
        if epoch != self._epoch:
            # NumPy keeps RandomState's stream the same in every version.
            self._order = np.random.RandomState([self.settings.seed, epoch]).permutation(self.examples)
            self._epoch = epoch
        size = self.settings.global_batch_size
        return self._order[place * size : (place + 1) * size].tolist()

    def lr_scale(self, step: int) -> float:
        """The share of the peak learning rate. No step has a learning rate of zero."""
        if step <= self.warmup:
            return step / self.warmup
        return (self.steps - step + 1) / (self.steps - self.warmup)

    def logs(self, step: int) -> bool:
        return self._due(step, self.settings.log_every)

    def saves(self, step: int) -> bool:
        return self.saves_last if step == self.steps else self._due(step, self.settings.save_every or self.steps)

    def evaluates(self, step: int) -> bool:
        return self._due(step, self.eval_every)

    def _due(self, step: int, every: int) -> bool:
        return step % every == 0 or step == self.steps

    def dropout_seed(self, step: int, rank: int) -> int:
        return int(np.random.SeedSequence([self.settings.seed, step, rank]).generate_state(1)[0])


def shard_micro_batches(
    indices: Sequence[int], sizes: Sequence[int], processes: int, budget: int, max_examples: int | None
) -> list[list[list[int]]]:
    """Return a step's micro-batches for each process, balanced by tokens.

    All processes get equally many, since ZeRO-2 communicates in every backward pass. An empty one needs a filler.
    """
    shares: list[list[int]] = [[] for _ in range(processes)]
    loads = [0] * processes
    for index in sorted(indices, key=lambda index: -sizes[index]):
        rank = loads.index(min(loads))
        shares[rank].append(index)
        loads[rank] += sizes[index]
    plans = [bucket_by_size(share, sizes, budget, max_examples) for share in shares]
    count = max(map(len, plans))
    for plan in plans:
        while len(plan) < count:
            largest = max(plan, key=len, default=[])
            plan.append([largest.pop() for _ in range(len(largest) // 2)])
    return plans
