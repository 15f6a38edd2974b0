"""The held-out answers that a saved model keeps, for `--target-accuracy`. See docs/formats.md."""

import json
from collections.abc import Container
from pathlib import Path
from typing import Any

from mcreason.common.errors import DamagedFile
from mcreason.common.files import read_json, read_versioned, write_json
from mcreason.data.seen import DEV_SEEN
from mcreason.inference.abstention import HeldOut
from mcreason.inference.calibration import tempered
from mcreason.inference.locate import DEV_PREDICTIONS, FOLD_PREDICTIONS
from mcreason.inference.scoring import credit
from mcreason.modeling.config import MANIFEST

FORMAT_VERSION = 1
HELD_OUT = "held_out.json"

Row = dict[str, Any]


def save_held_out(model: Path, run: Path, temperature: float, trained_on: Container[int] = ()) -> None:
    """Copy the confidence and the outcome of the run's answers on dev and on all folds. No text is kept.

    `trained_on` has the places of the dev questions that are in train too. They would set the threshold too low.
    """
    dev = [row for place, row in enumerate(_rows(run / DEV_PREDICTIONS)) if place not in trained_on]
    if found := _pooled(dev, run, temperature):
        write_json(model / HELD_OUT, {"format_version": FORMAT_VERSION, **found._asdict()})


def read_held_out(model: Path) -> HeldOut | None:
    """A model from before that file was kept has them only while it lies in its run."""
    if (model / HELD_OUT).exists():
        content = read_versioned(model / HELD_OUT, FORMAT_VERSION)
        found = HeldOut(content.get("confidences", ()), content.get("correct", ()))
        if not 0 < len(found.confidences) == len(found.correct):
            raise DamagedFile(f"{model / HELD_OUT} is damaged: it needs a confidence and an outcome for each answer")
        return found
    model = model.resolve()
    if model.name != "model" or (model / DEV_SEEN).exists():
        return None
    manifest, dev = read_json(model / MANIFEST), _rows(model.parent / DEV_PREDICTIONS)
    scores = manifest.get("scores", {}).get("dev", {"count": 0, "accuracy": 0})
    if (len(dev), sum(map(_is_right, dev))) != (scores["count"], round(scores["count"] * scores["accuracy"])):
        return None  # they are another model's
    return _pooled(dev, model.parent, manifest.get("temperature", 1.0))


def _pooled(dev: list[Row], run: Path, temperature: float) -> HeldOut | None:
    """Each fold fitted a temperature of its own, so its probabilities are first put on the model's scale.

    Where a fold's was not recorded, the two are comparable only if the model is calibrated as well.
    """
    folds = [row for row in _rows(run / FOLD_PREDICTIONS) if "temperature" in row or temperature != 1]
    rescaled = [tempered(row["probabilities"], temperature / row.get("temperature", temperature)) for row in folds]
    confidences = list(map(max, [*(row["probabilities"] for row in dev), *rescaled]))
    correct = [credit(row["probabilities"], row["label"]) for row in dev + folds]
    return HeldOut(confidences, correct) if confidences else None


def _is_right(row: Row) -> bool:
    return bool(row["prediction"] == row["label"])


def _rows(path: Path) -> list[Row]:
    if not path.is_file():
        return []
    try:
        rows = [dict(json.loads(line)) for line in path.read_bytes().splitlines()]
    except (ValueError, TypeError) as error:
        raise DamagedFile(f"{path} is damaged: {error}") from error
    if not all(row.keys() >= {"probabilities", "prediction", "label"} for row in rows):
        raise DamagedFile(f"{path} is damaged: an answer lacks its probabilities or its label")
    return rows
