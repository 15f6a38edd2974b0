"""A user's `bench.json`, whose measured step times calibrate the model of a step's time."""

import statistics
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mcreason.common.errors import UserError
from mcreason.common.files import read_json
from mcreason.training.config.recipe import Recipe
from mcreason.training.distributed.memory import Fit, ModelSize, Setup
from mcreason.training.planning.hardware import Hardware, link_speed
from mcreason.training.planning.step_time import StepModel, StepWork

FORMAT_VERSION = 2
"""Version 1 called a row's `model_size` its `shape`."""


@dataclass(frozen=True)
class Measurement:
    model: StepModel
    step_seconds: float

    @property
    def scale(self) -> float:
        """The measured time over the modelled one."""
        return self.step_seconds / self.model.step_seconds()


@dataclass(frozen=True)
class BenchResults:
    hardware: Hardware
    measurements: list[Measurement]

    @classmethod
    def read(cls, path: Path, recipe: Recipe, link: str | None = None) -> "BenchResults":
        path = path / "bench.json" if path.is_dir() else path
        if not path.is_file():
            raise UserError(f"--bench: there is no file {path}. `mcreason bench` writes one.")
        report, again = read_json(path), "Run `mcreason bench` with this recipe and its settings, and --parts train."
        if report.get("format_version") not in (1, FORMAT_VERSION) or "hardware" not in report:
            raise UserError(f"{path} lacks what `plan` needs of a benchmark. {again}")
        try:
            rows = _matching_rows(report, recipe)
            if not rows:
                raise UserError(f"{path} has no training of ours with model.layout={recipe.model.layout}. {again}")
            precision = rows[0]["precision"]
            wanted = {"backbone": recipe.model.backbone, "head": recipe.model.head, "precision": recipe.train.precision}
            for key, value in wanted.items():
                if value not in ("auto", found := {**report, "precision": precision}[key]):
                    raise UserError(f"{path} measured the {key} {found}, but the recipe has {value}. {again}")
            hardware = Hardware(**report["hardware"])
            hardware = replace(hardware, memory=min(hardware.memory, report["memory_cap"] or hardware.memory))
            hardware = replace(hardware, link=link_speed(link)) if link else hardware
            return cls(hardware, [_measurement(report, row, hardware) for row in rows])
        except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
            raise UserError(f"{path} is damaged ({type(error).__name__}: {error}). {again}") from error

    def nearest(self, setup: Setup) -> Measurement:
        """The measurement of the same backend on the nearest number of processes, where there is one."""

        def distance(measurement: Measurement) -> tuple[bool, int, bool]:
            other = measurement.model.setup
            alike = other.backend == setup.backend or {other.backend, setup.backend} == {"single", "ddp"}
            # On a CPU, `scaling` leaves cores idle for all but its most processes, and `train` does not.
            return not alike, abs(other.processes - setup.processes), measurement.model.threads is not None

        return min(self.measurements, key=distance)


def _matching_rows(report: dict[str, Any], recipe: Recipe) -> list[dict[str, Any]]:
    """The rows that time this recipe's training, fastest first, as `model.attention=auto` takes the faster backend."""
    rows = [
        row
        for row in [*(report.get("train") or ()), *(report.get("scaling") or ())]
        if row["contender"] == "ours" and "error" not in row and not row["memory_cap"]
        if row["layout"] == recipe.model.layout
    ]
    chosen = [row for row in rows if row["attention"] == recipe.model.attention]
    return sorted(chosen or rows, key=lambda row: -row["questions_per_second"])


def _measurement(report: dict[str, Any], row: dict[str, Any], hardware: Hardware) -> Measurement:
    size = ModelSize(**row["shape" if report["format_version"] == 1 else "model_size"])
    work = StepWork(size, row["sizes"], row["mean_length"], report["global_batch_size"], report["micro_batch_size"])
    backend = "single" if row["processes"] == 1 and row["backend"] in (None, "ddp") else row["backend"]
    setup = Setup(hardware.device, row["precision"], backend, row["processes"])
    model = StepModel(work, hardware, setup, Fit(**row["fit"]), row["threads"])
    return Measurement(model, statistics.median(row["seconds"]) / report["steps"])
