"""A whole run's steps, disk space and time, on each number of processes and each backend."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from mcreason.training.distributed.memory import Setup, choose
from mcreason.training.planning import memory_plan
from mcreason.training.planning.bench_results import BenchResults
from mcreason.training.planning.hardware import Hardware
from mcreason.training.planning.step_time import StepModel, StepWork
from mcreason.training.planning.workload import Workload

SAVING_RATE = 300 * 2**20
"""Bytes a second, for writing a file and taking its checksum."""


@dataclass(frozen=True)
class Forecast:
    processes: int
    plan: memory_plan.MemoryPlan
    step_seconds: float
    seconds: float
    """The time of all steps, evaluations and saving. Starting, and preparing data or evidence, come on top."""
    measured: bool
    """The benchmark ran this backend on this many processes."""

    def cost(self, price: float) -> float:
        """`price` is for one GPU and an hour."""
        return price * self.processes * self.seconds / 3600


def forecast(
    workload: Workload, hardware: Hardware, backend: str, processes: int, bench: BenchResults | None
) -> Forecast:
    settings, schedule, size = workload.recipe.train, workload.schedule, workload.footprint.model
    setup = Setup(hardware.device, hardware.precision, backend, processes)
    capacity = hardware.memory_each(processes)
    nearest = bench.nearest(setup) if bench else None
    if nearest:  # the attention backend that was measured
        size = replace(size, keeps_scores=nearest.model.work.model.keeps_scores)
    batch = min(settings.global_batch_size, workload.train.questions)
    work = StepWork(size, workload.train.tokens, workload.length, batch, settings.micro_batch_size)
    fit = choose(workload.footprint.model, setup, capacity, workload.footprint.question_tokens, settings)
    model = StepModel(work, hardware, setup, fit)

    step = model.step_seconds() * (nearest.scale if nearest else 1)
    evaluations = math.ceil(schedule.steps / schedule.eval_every)
    passes = model.trial_seconds()
    if workload.dev:
        passes += evaluations * model.evaluation_seconds(workload.dev.tokens, workload.dev.questions)
    if bench:  # they have no update and no communication, whatever the backend
        passes *= bench.nearest(replace(setup, backend="ddp")).scale
    seconds = schedule.steps * step + passes
    by_step = math.ceil(schedule.steps / (settings.save_every or schedule.steps))
    checkpoints = max(by_step, math.ceil(seconds / (60 * settings.save_minutes)))
    seconds += (checkpoints * workload.checkpoint_bytes + evaluations * workload.model_bytes) / SAVING_RATE
    plan = memory_plan.make_plan(workload.footprint, settings, setup, capacity)
    return Forecast(
        processes, plan, step, workload.runs * seconds, nearest is not None and nearest.model.setup == setup
    )


def process_counts(most: int) -> list[int]:
    return sorted({*range(1, min(most, 8) + 1), *(2**power for power in range(most.bit_length())), most})


def forecasts(workload: Workload, hardware: Hardware, most: int, bench: BenchResults | None) -> list[Forecast]:
    return [
        forecast(workload, hardware, backend, processes, bench)
        for processes in process_counts(most)
        for backend in memory_plan.backends(hardware.device, processes)
    ]


def best_value(options: Sequence[Forecast]) -> Forecast | None:
    """The fastest option that pays: more processes pay while twice as many are 1.4 times as fast."""
    fitting = [option for option in options if option.plan.fits]
    return min(fitting, key=lambda option: option.seconds * math.sqrt(option.processes), default=None)
