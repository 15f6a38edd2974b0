"""`train --dry-run`: a run's checks and its cost, with no weights loaded and nothing written."""

import os
import shutil
import tempfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from mcreason.common.errors import UserError
from mcreason.data import overlap
from mcreason.training.config.loading import flatten, to_tree
from mcreason.training.config.recipe import Recipe
from mcreason.training.distributed.cluster import Cluster, check_gpus
from mcreason.training.feature_cache import FeatureSet
from mcreason.training.planning.here import estimate_here
from mcreason.training.planning.wording import duration, gigabytes
from mcreason.training.run import TrainingRun
from mcreason.training.runs.run_folder import RunFolder, is_in_use


def dry_run(recipe: Recipe, processes: int, backend: str | None) -> tuple[dict[str, Any], list[str]]:
    """The report for `--json`, and the same as lines of text."""
    check_gpus(processes)
    run = TrainingRun(recipe, Cluster(recipe.train), None)
    output = run.folder.path
    state = _state(run.folder)
    shared = overlap.warn_of_overlap(run.sources)
    featurizer = run.backbone.featurizer(recipe.model)
    with tempfile.TemporaryDirectory() as scratch:
        features = {
            split: FeatureSet(replace(source, evidence="given" in recipe.evidence.sources), featurizer, Path(scratch))
            for split, source in run.sources.items()
        }
        data = {
            split: {"source": run.sources[split].title, "questions": len(each), "cut": each.cuts()}
            for split, each in features.items()
        }
        estimate = estimate_here(recipe, features["train"], features.get("dev"), processes, backend)
    folds = 0 if recipe.data.fold else recipe.data.folds or 0
    # k folds of (k - 1) / k of the data each, and then the model itself
    total_seconds = estimate.seconds * max(1, folds)
    free_bytes = shutil.disk_usage(next(path for path in (output, *output.absolute().parents) if path.exists())).free
    made = [name for name in recipe.evidence.sources if name != "given"]

    lines = [f"Output: {output} ({state}).", f"Model: {recipe.model.head} on {recipe.model.backbone}."]
    lines += [_data_line(split, each) for split, each in data.items()]
    lines += estimate.lines()
    if folds:
        lines.append(f"With {folds} folds first, about {duration(total_seconds)} in all.")
    if free_bytes < estimate.disk_bytes:
        lines.append(f"The disk has only {gigabytes(free_bytes)} free.")
    if made:
        lines.append(f"Not counted: making {' and '.join(made)} evidence, and the tokens that it adds.")
    report = {"output": str(output), "state": state, "data": data, "overlap": shared, **asdict(estimate)}
    report |= {"total_seconds": total_seconds, "free_disk_bytes": free_bytes, "evidence_not_counted": made}
    return report | {"settings": flatten(to_tree(recipe))}, lines


def _data_line(split: str, data: dict[str, Any]) -> str:
    cuts = ", ".join(f"the {part} of {count:,}" for part, count in data["cut"].items() if count)
    note = f"; model.max_length cuts {cuts}" if cuts else ""
    return f"{split.capitalize()}: {data['questions']:,} questions from {data['source']}{note}."


def _state(folder: RunFolder) -> str:
    """What `train` would find in the folder. Claiming it, as a run does, would write there."""
    path = folder.path
    existing = next(each for each in (path, *path.absolute().parents) if each.exists())
    if not existing.is_dir():
        raise UserError(f"output: cannot use {path} as a folder: {existing} is a file")
    if is_in_use(path):
        raise UserError(f"another job is using {path}. Wait for it, or give this one another output.")
    if folder.result():
        return "finished"
    if not os.access(existing, os.W_OK):
        raise UserError(f"output: cannot use {path} as a folder: {existing} is not writable")
    return "to be resumed" if folder.check() else "new"
