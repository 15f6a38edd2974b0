"""A run's `metrics.jsonl`, and the same figures for TensorBoard and any trackers."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from mcreason.common.files import atomic_write, writing
from mcreason.training.config.loop_config import LoopConfig, TrainConfig
from mcreason.training.runs.record import stored_settings
from mcreason.training.runs.trackers import Trackers

METRICS, TENSORBOARD = "metrics.jsonl", "tensorboard"


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    """The whole lines. A job that is killed, or still writing, can leave half of one."""
    path, lines = folder / METRICS, []
    for line in path.read_bytes().split(b"\n")[:-1] if path.exists() else ():
        with suppress(ValueError):
            if isinstance(row := json.loads(line), dict) and isinstance(row.get("step"), int):
                lines.append(row)
    return lines


def scalars_of(line: Mapping[str, Any]) -> dict[str, float]:
    """A line's figures under the names of their curves, such as `train/loss` and `dev/accuracy`."""
    figures = {key: value for key, value in line.items() if key != "step" and isinstance(value, int | float)}
    if "loss" in line:
        return {f"train/{key}": value for key, value in figures.items()}
    return {key.replace("_", "/", 1): value for key, value in figures.items() if key not in ("seconds", "progress")}


class _EventFile:
    """TensorBoard's. `SummaryWriter` writes from a thread of its own, where a full disk cannot be caught."""

    def __init__(self, folder: Path) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        folder.mkdir(exist_ok=True)
        for earlier in folder.glob("events.out.tfevents.*"):
            earlier.unlink()
        self.records = RecordWriter((folder / f"events.out.tfevents.{time.time():.0f}.mcreason").open("wb"))
        self.records.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())

    def write(self, scalars: Mapping[str, float], step: int) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.compat.proto.summary_pb2 import Summary

        summary = Summary(value=[Summary.Value(tag=name, simple_value=value) for name, value in scalars.items()])
        self.records.write(Event(wall_time=time.time(), step=step, summary=summary).SerializeToString())
        self.records.flush()


class MetricsLog:
    def __init__(self, folder: Path, step: int, settings: LoopConfig | None = None) -> None:
        """Go on after `step`. Later lines are dropped, with that step's evaluation: the run is about to repeat them."""
        self.folder = folder
        kept = [line for line in read_metrics(folder) if line["step"] < step + ("loss" in line)]
        with atomic_write(folder / METRICS) as aside:
            aside.write_text("".join(json.dumps(line) + "\n" for line in kept), encoding="utf-8")
        self.file = (folder / METRICS).open("a", encoding="utf-8")
        with writing(folder / TENSORBOARD):
            self.events = _EventFile(folder / TENSORBOARD)
        self.trackers = None
        if isinstance(settings, TrainConfig) and settings.report_to:
            self.trackers = Trackers(folder, settings.report_to, stored_settings(folder) or {})
        for line in kept:
            self._plot(line)

    def write(self, line: dict[str, Any]) -> None:
        with writing(self.folder / METRICS):
            print(json.dumps(line), file=self.file, flush=True)
        self._plot(line)

    def _plot(self, line: dict[str, Any]) -> None:
        scalars = scalars_of(line)
        with writing(self.folder / TENSORBOARD):
            self.events.write(scalars, line["step"])
        if self.trackers:
            self.trackers.log(scalars, line["step"], is_evaluation="loss" not in line)

    def close(self, finished: bool = True) -> None:
        if self.trackers:
            self.trackers.close(finished)
        for file in self.file, self.events.records:
            with suppress(OSError):  # what could not be written has been reported
                file.close()
