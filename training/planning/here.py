"""The estimate of `train --dry-run`: the real features, on this machine."""

from dataclasses import dataclass

import numpy as np

from mcreason.common.devices import default_device
from mcreason.modeling.backbones.backbone import Backbone
from mcreason.training.config.recipe import Recipe
from mcreason.training.distributed.memory import ModelShape
from mcreason.training.feature_cache import FeatureSet
from mcreason.training.planning import fit, hardware
from mcreason.training.planning.cost import mean_length
from mcreason.training.planning.demand import SAMPLE
from mcreason.training.planning.forecast import Demand, Split, forecast
from mcreason.training.planning.wording import disk_line, duration, gigabytes, steps_line


@dataclass(frozen=True)
class Estimate:
    device: str
    backend: str
    processes: int
    precision: str
    steps: int
    steps_per_epoch: int
    parameters: int
    trainable_parameters: int
    micro_batch: int
    """Questions of the largest size."""
    checkpointing: bool
    memory_bytes: int
    """For each process, as `capacity_bytes` is."""
    capacity_bytes: int
    fits: bool
    checkpoint_bytes: int
    model_bytes: int
    disk_bytes: int
    seconds: float
    """Of the reader's steps, evaluations and saving."""

    def lines(self) -> list[str]:
        verdict = "it fits" if self.fits else "it does not fit; see `mcreason plan`"
        if self.fits and self.checkpointing:
            verdict += " with gradient checkpointing"
        return [
            steps_line(self.steps, self.steps_per_epoch),
            f"Parameters: {self.trainable_parameters:,} of {self.parameters:,} train.",
            f"Memory: {gigabytes(self.memory_bytes)} of {gigabytes(self.capacity_bytes)} for each process; {verdict}.",
            disk_line(self.disk_bytes, self.checkpoint_bytes, self.model_bytes),
            f"Time: about {duration(self.seconds)} in {self.processes} process(es) on {self.device} "
            f"({self.backend}, {self.precision}), estimated from this device's measured peak rates.",
        ]


def _sample(features: FeatureSet) -> list[int]:
    return np.linspace(0, len(features) - 1, min(len(features), SAMPLE)).astype(int).tolist()


def _split(features: FeatureSet) -> Split:
    return Split(len(features), [int(features.sizes[index]) for index in _sample(features)])


def estimate_here(
    recipe: Recipe, train: FeatureSet, dev: FeatureSet | None, processes: int = 1, backend: str | None = None
) -> Estimate:
    """It loads no weights and writes nothing. Call it in one process."""
    reader, largest = fit.empty_reader(recipe.model, Backbone.open(recipe.model)), int(max(train.sizes))
    shape = ModelShape.of_reader(reader, int(train.column("length").max()), largest)
    length = mean_length(train.take(_sample(train)))
    demand = Demand(recipe.train, fit.Footprint(shape, largest), _split(train), _split(dev) if dev else None, length)
    machine = hardware.measure(default_device(), recipe.train.precision)
    if backend in (None, "ddp"):
        backend = "ddp" if processes > 1 else "single"
    result = forecast(demand, machine, str(backend), processes, None)
    return Estimate(
        device=machine.name,
        backend=result.plan.backend,
        processes=processes,
        precision=machine.precision,
        steps=demand.schedule.steps,
        steps_per_epoch=demand.schedule.steps_per_epoch,
        parameters=shape.parameters,
        trainable_parameters=shape.trained_parameters,
        micro_batch=result.plan.micro_batch,
        checkpointing=result.plan.checkpointing,
        memory_bytes=result.plan.total,
        capacity_bytes=machine.memory_each(processes),
        fits=result.plan.fits,
        checkpoint_bytes=demand.checkpoint_bytes,
        model_bytes=demand.model_bytes,
        disk_bytes=demand.disk_bytes,
        seconds=result.seconds,
    )
