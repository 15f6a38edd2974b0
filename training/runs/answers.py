"""Which questions a run got right. A *credit* is 1 or 0, or 1/k for a tie among k options."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mcreason.common.errors import DamagedFile
from mcreason.common.files import read_json, write_json
from mcreason.inference.scoring import credit
from mcreason.training.runs.metrics_log import read_metrics


def _evaluation_path(folder: Path, step: int) -> Path:
    return folder / "evaluations" / f"step-{step}.json"


def write_evaluation(folder: Path, step: int, credits: Sequence[float]) -> None:
    write_json(_evaluation_path(folder, step), {"format_version": 1, "credits": " ".join(f"{c:.9g}" for c in credits)})


def read_evaluations(folder: Path) -> list[list[float]]:
    """Return the credits on dev at each evaluation. Runs of earlier releases have none."""
    paths = [_evaluation_path(folder, line["step"]) for line in read_metrics(folder) if "dev_accuracy" in line]
    return [list(map(float, read_json(path)["credits"].split())) for path in paths if path.exists()]


def read_predictions(folder: Path, split: str) -> list[dict[str, Any]] | None:
    """Return the saved model's `id`, `label` and `probabilities` for each question, if it has answered them."""
    path = folder / f"{split}_predictions.jsonl"
    if not path.exists():
        return None
    try:
        lines = map(json.loads, path.read_bytes().splitlines())
        return [{key: line[key] for key in ("id", "label", "probabilities")} for line in lines]
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedFile(f"{path} is damaged: {error}") from error


def read_credits(folder: Path, split: str) -> list[float] | None:
    """Return the saved model's credits, or None if it has answered no labelled questions of that split."""
    rows = read_predictions(folder, split)
    if not rows or any(row["label"] is None for row in rows):
        return None
    return [credit(row["probabilities"], row["label"]) for row in rows]
