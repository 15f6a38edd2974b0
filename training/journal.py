"""A run's `metrics.jsonl`, and the same figures for TensorBoard."""

import json
from pathlib import Path
from typing import Any

from mcreason.modeling.files import written_aside

METRICS = "metrics.jsonl"


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    """The whole lines. A job that is killed, or still writing, can leave half of one at the end."""
    path = folder / METRICS
    lines = path.read_text(encoding="utf-8").split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines if line.strip()]


class Journal:
    def __init__(self, folder: Path, step: int) -> None:
        """Go on after `step`. Later lines are dropped, as the run is about to take those steps again."""
        from torch.utils.tensorboard import SummaryWriter

        kept = [line for line in read_metrics(folder) if line["step"] <= step]
        with written_aside(folder / METRICS) as aside:
            aside.write_text("".join(json.dumps(line) + "\n" for line in kept), encoding="utf-8")
        self.file = (folder / METRICS).open("a", encoding="utf-8")
        for events in (folder / "tensorboard").glob("events.out.tfevents.*"):
            events.unlink()
        self.board = SummaryWriter(str(folder / "tensorboard"), flush_secs=10)
        for line in kept:
            self._plot(line)

    def write(self, line: dict[str, Any]) -> None:
        print(json.dumps(line), file=self.file, flush=True)
        self._plot(line)

    def _plot(self, line: dict[str, Any]) -> None:
        for key, value in line.items():
            if key != "step" and value is not None and ("loss" in line or key != "seconds"):
                self.board.add_scalar(
                    f"train/{key}" if "loss" in line else key.replace("_", "/", 1), value, line["step"]
                )

    def close(self) -> None:
        self.file.close()
        self.board.close()
