"""`mcreason plan`: a recipe's memory, time and cost on 1 to N devices, and the command that trains it best."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from mcreason.common.errors import UserError
from mcreason.training.config.loading import parse_overrides
from mcreason.training.config.recipe import Recipe
from mcreason.training.distributed.memory import Setup
from mcreason.training.planning import hardware, memory_plan, report, workload
from mcreason.training.planning.bench_results import BenchResults
from mcreason.training.planning.forecast import Forecast, best_value, forecasts
from mcreason.training.planning.hardware import Hardware
from mcreason.training.preflight import recipe_to_train
from mcreason.training.runs.resolve import resolve_recipe
from mcreason.training.runs.run_folder import RunFolder

MAX_PROCESSES = 1024
GPUS_PER_NODE = 8


@dataclass(frozen=True)
class Resources:
    """The hardware to plan for, as the command's flags give it."""

    gpus: int | None = None
    cpu_processes: int | None = None
    memory: int | None = None
    card: str | None = None
    link: str | None = None
    bench: Path | None = None

    def resolve(self, recipe: Recipe) -> tuple[Hardware, BenchResults | None, int]:
        """Return (hardware, benchmark, max_processes)."""
        on_cpu = self.gpus == 0 or self.cpu_processes
        if on_cpu and (self.gpus or self.card or self.link):
            raise UserError("--gpus 0 and --processes plan for a CPU, and --gpus N, --card and --link for GPUs")
        bench = BenchResults.read(self.bench, recipe, self.link) if self.bench else None
        if bench:
            found = bench.hardware
            if on_cpu if found.device == "cuda" else self.gpus or self.link:
                flag = "--gpus" if found.device == "cuda" else "--processes"
                raise UserError(f"{self.bench} was measured on {found.name}: plan for that with {flag} N")
        elif on_cpu:
            found = hardware.measure(torch.device("cpu"), recipe.train.precision)
        else:
            name = self.card or hardware.DEFAULT_CARD
            found = hardware.card(name, self.link, recipe.train.precision, recipe.model.attention)
        measured = max(each.model.setup.processes for each in bench.measurements) if bench else 1
        processes = self.gpus or self.cpu_processes or measured
        if processes > MAX_PROCESSES:
            raise UserError(f"plan goes up to {MAX_PROCESSES:,} GPUs or processes")
        if self.memory:
            found = replace(found, memory=self.memory if found.device == "cuda" else self.memory * processes)
        return found, bench, processes


class RunPlan:
    """`price` is for one GPU and an hour. `refusal` says why `train` would refuse the files or the output folder."""

    def __init__(self, name: str, overrides: Sequence[str], resources: Resources, price: float | None = None) -> None:
        self.price, self.refusal, self.work = price, None, None
        settings = parse_overrides(overrides)
        self.recipe = resolve_recipe(name, settings)
        try:
            self.recipe = recipe_to_train(name, settings)
            RunFolder(self.recipe).check()
        except UserError as error:
            self.refusal = str(error)
        self.hardware, self.bench, self.processes = resources.resolve(self.recipe)
        reader = workload.open_reader(self.recipe)
        try:
            self.work = workload.of_recipe(self.recipe, reader)
        except UserError as error:  # the data may be only where the GPUs are, and memory can be told without them
            self.refusal = str(error)
        footprint = self.work.footprint if self.work else workload.footprint_of(self.recipe, reader)
        device, self.capacity = self.hardware.device, self.hardware.memory_each(self.processes)
        backends = memory_plan.backends(device, self.processes)
        setups = [Setup(device, self.hardware.precision, backend, self.processes) for backend in backends]
        self.plans = [memory_plan.make_plan(footprint, self.recipe.train, setup, self.capacity) for setup in setups]
        self.forecasts = forecasts(self.work, self.hardware, self.processes, self.bench) if self.work else []
        self.best = best_value(self.forecasts)
        self.best_startable = best_value(list(filter(self._can_start, self.forecasts)))
        self.command = None if self.refusal else self._train_command([name, *overrides])

    def to_json(self) -> dict[str, Any]:
        work, recommended = self.work, memory_plan.recommend(self.plans)
        times = [
            {
                "processes": each.processes,
                "backend": each.plan.backend,
                "fits": each.plan.fits,
                "step_seconds": each.step_seconds,
                "seconds": each.seconds,
                "measured": each.measured,
                "cost": None if self.price is None else each.cost(self.price),
            }
            for each in self.forecasts
        ]
        return {
            "plans": [{**asdict(each), "total": each.total} for each in self.plans],
            "recommended": recommended and recommended.backend,
            "steps": work and work.schedule.steps,
            **{key: work and getattr(work, key) for key in ("checkpoint_bytes", "model_bytes", "disk_bytes")},
            "hardware": self.hardware.name,
            "basis": "bench" if self.bench else "model",
            "times": times,
            "paying_processes": self.best and self.best.processes,
            "command": self.command,
            "refusal": self.refusal,
        }

    def to_text(self) -> str:
        unit = "GPUs" if self.hardware.device == "cuda" else "processes"
        each = f" of each of {self.processes} {unit}" if self.processes > 1 else ""
        paragraphs = [
            f"Estimated memory{each}, out of {report.gigabytes(self.capacity)}, with every sequence at full length:",
            report.memory_table(self.plans),
        ]
        if self.work:
            times = report.time_table(self.forecasts, unit, self.price)
            paragraphs += ["\n".join(report.steps_and_disk(self.work)), self._basis(), times]
        return "\n\n".join([*paragraphs, "\n".join(self._advice(unit))])

    def _basis(self) -> str:
        source = "a model of compute, launches and communication"
        if self.bench:
            source = f"the benchmark's steps where it says measured, and elsewhere {source} scaled to them"
        left_out = "Starting and preparing the data"
        if set(self.recipe.evidence.sources) - {"given"}:
            left_out = "Starting, preparing the data and making evidence"
        return (
            f"Estimated time of the steps, evaluations and saving on {self.hardware.name}, "
            f"in {self.hardware.precision}.\nIt comes from {source}.\n{left_out} come on top."
        )

    def _advice(self, unit: str) -> list[str]:
        best, lines = self.best, []
        if best and best.processes < self.processes:
            why = "beyond that, twice as many are not 1.4 times as fast"
            lines.append(f"More {unit} stop paying after {best.processes}: {why}.")
        elif best and self.processes > 1:
            lines.append(f"More {unit} pay up to all {self.processes}.")
        if self.command:
            lines.append(f"Recommended: {self.command}\nIt picks its micro-batch and checkpointing by itself.")
        if best and best != self.best_startable:
            lines.append(f"This machine cannot start {best.processes} on {best.plan.backend}: see docs/launching.md.")
        if not best and not memory_plan.recommend(self.plans):
            remedies = "more GPUs, model.lora.rank=16, a lower model.max_length or a smaller backbone"
            lines.append(f"Nothing fits. Try {remedies}.")
        if self.refusal:
            lines.append(f"No command is recommended, as `train` would stop here: {self.refusal}")
        return lines

    def _can_start(self, option: Forecast) -> bool:
        """Whether `mcreason train --processes` takes it: on this machine if that has GPUs, or else on one node."""
        has_zero = find_spec("deepspeed") and (self.hardware.device, self.hardware.precision) != ("cpu", "fp16")
        if option.plan.backend.startswith("zero2") and not has_zero:
            return False
        return self.hardware.device == "cpu" or option.processes <= (torch.cuda.device_count() or GPUS_PER_NODE)

    def _train_command(self, recipe_words: list[str]) -> str | None:
        if not (best := self.best_startable):
            return None
        words = ["mcreason", "train", *recipe_words]
        if best.processes > 1:
            words += ["--processes", str(best.processes)]
        if best.plan.backend.startswith("zero2"):
            words += ["--backend", best.plan.backend]
        hidden = "CUDA_VISIBLE_DEVICES= " if self.hardware.device == "cpu" and torch.cuda.is_available() else ""
        return hidden + shlex.join(words)
