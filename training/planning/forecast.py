"""A whole run's steps, disk space and time, on each number of processes and each backend."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from mcreason.training.config.loop_config import TrainConfig
from mcreason.training.distributed.memory import Setup
from mcreason.training.loop.schedule import Schedule
from mcreason.training.planning import fit
from mcreason.training.planning.cost import StepModel, Work
from mcreason.training.planning.hardware import Hardware
from mcreason.training.planning.measured import Measured

SAVING_RATE = 300 * 2**20
"""Bytes a second, for writing a file and taking its checksum."""


class Split(NamedTuple):
    questions: int
    sizes: Sequence[int]
    """The `batch_tokens` of a sample of them."""


@dataclass(frozen=True)
class Demand:
    """What a recipe asks of any hardware."""

    settings: TrainConfig
    footprint: fit.Footprint
    train: Split
    dev: Split | None
    length: float
    """As `Work.length`."""
    runs: int = 1
    """How many times as long it takes as one training."""

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.settings, self.train.questions)

    @property
    def checkpoint_bytes(self) -> int:
        """Each trained weight and its two moments, in fp32."""
        return 12 * self.footprint.shape.trained_parameters

    @property
    def model_bytes(self) -> int:
        """Adapters are merged into the weights."""
        return 4 * (self.footprint.shape.parameters - self.footprint.shape.adapter_parameters)

    @property
    def disk_bytes(self) -> int:
        """At most. A new checkpoint or model is whole before the old one goes."""
        return (self.settings.keep_checkpoints + 1) * self.checkpoint_bytes + 2 * self.model_bytes


@dataclass(frozen=True)
class Forecast:
    processes: int
    plan: fit.Plan
    step_seconds: float
    seconds: float
    """Of all steps, evaluations and saving. Starting, and preparing data or evidence, come on top."""
    measured: bool
    """The benchmark ran this backend on this many processes."""


def forecast(demand: Demand, hardware: Hardware, backend: str, processes: int, bench: Measured | None) -> Forecast:
    settings, schedule, shape = demand.settings, demand.schedule, demand.footprint.shape
    setup = Setup(hardware.device, hardware.precision, backend, processes)
    capacity = hardware.memory_each(processes)
    nearest = bench.nearest(setup) if bench else None
    if nearest:  # the attention backend that was measured
        shape = replace(shape, keeps_scores=nearest.model.work.shape.keeps_scores)
    batch = min(settings.global_batch_size, demand.train.questions)
    work = Work(shape, demand.train.sizes, demand.length, batch, settings.micro_batch_size)
    model = StepModel(work, hardware, setup, demand.footprint.fit(settings, setup, capacity))

    step = model.step_seconds() * (nearest.scale if nearest else 1)
    evaluations = math.ceil(schedule.steps / schedule.eval_every)
    passes = model.trial_seconds()
    if demand.dev:
        passes += evaluations * model.evaluation_seconds(demand.dev.sizes, demand.dev.questions)
    if bench:  # they have no update and no communication, whatever the backend
        passes *= bench.nearest(replace(setup, backend="ddp")).scale
    seconds = schedule.steps * step + passes
    by_step = math.ceil(schedule.steps / (settings.save_every or schedule.steps))
    checkpoints = max(by_step, math.ceil(seconds / (60 * settings.save_minutes)))
    seconds += (checkpoints * demand.checkpoint_bytes + evaluations * demand.model_bytes) / SAVING_RATE
    plan = fit.make_plan(demand.footprint, settings, setup, capacity)
    return Forecast(processes, plan, step, demand.runs * seconds, nearest is not None and nearest.model.setup == setup)


def process_counts(most: int) -> list[int]:
    return sorted({*range(1, min(most, 8) + 1), *(2**power for power in range(most.bit_length())), most})


def forecasts(demand: Demand, hardware: Hardware, most: int, bench: Measured | None) -> list[Forecast]:
    return [
        forecast(demand, hardware, backend, processes, bench)
        for processes in process_counts(most)
        for backend in fit.backends(hardware.device, processes)
    ]


def best_value(options: Sequence[Forecast]) -> Forecast | None:
    """More processes pay while doubling them makes the run at least 1.4 times as fast."""
    fitting = [option for option in options if option.plan.fits]
    return min(fitting, key=lambda option: option.seconds * math.sqrt(option.processes), default=None)
