"""The `model/` of a run or a stage: writing it whole, and knowing whether it still is."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from mcreason.common.checksums import CHECKSUMS, verify_checksums, write_checksums
from mcreason.common.errors import DamagedFile
from mcreason.common.files import atomic_write, read_json, write_json
from mcreason.training.runs.names import MODEL, STEPS

SELECTION = "selection.json"
READER_FILES = ("mcreason.json", "config.json", "tokenizer.json", "tokenizer_config.json")


def save(folder: Path, selection: dict[str, Any], fill: Callable[[Path], None]) -> None:
    """`selection` has the evaluation's `step`, `score` and `metrics`. `fill` writes the model into an empty folder."""
    with atomic_write(folder / MODEL) as aside:
        aside.mkdir()
        fill(aside)
        write_json(aside / SELECTION, selection)
        write_checksums(aside)


def verify(folder: Path, required: Sequence[str] = ()) -> dict[str, Any]:
    """The selection of a model that is whole. One without checksums must have the `required` JSON files."""
    model = folder / MODEL
    if not model.is_dir():
        raise DamagedFile(f"{model} is missing")
    verify_checksums(model)
    if not (model / CHECKSUMS).exists():
        for name in required:
            read_json(model / name)
        for path in list(model.glob("*.safetensors")) or [model / "model.safetensors"]:
            try:
                safe_open(path, "np")
            except (OSError, SafetensorError) as error:
                raise DamagedFile(f"{path} is missing or damaged: {error}") from error
    selection = read_json(model / SELECTION)
    if missing := {"step", "score", "metrics"} - selection.keys():
        raise DamagedFile(f"{model / SELECTION} is damaged: it lacks {min(missing)}")
    return selection


def beyond_repair(folder: Path, damage: DamagedFile, step: int) -> DamagedFile:
    later = sorted(folder.glob(STEPS))
    reuse = f" A new run can start from the last weights, with train.init_from={later[-1]}." if later else ""
    return DamagedFile(
        f"{damage}. The best model was that of step {step}, and no checkpoint from then or before is left to make it "
        f"again. Put back a copy of {folder / MODEL}, or delete {folder} to train again.{reuse}"
    )
