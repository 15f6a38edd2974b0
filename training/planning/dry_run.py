"""`train --dry-run`: a run's checks and its cost, with no weights loaded and nothing written."""

import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from mcreason.common.devices import default_device
from mcreason.common.errors import UserError
from mcreason.data import overlap
from mcreason.training.config.loading import flatten, to_tree
from mcreason.training.config.recipe import Recipe
from mcreason.training.distributed.cluster import Cluster, check_gpus, settle
from mcreason.training.planning import hardware, workload
from mcreason.training.planning.forecast import forecast
from mcreason.training.planning.report import duration, gigabytes, steps_and_disk
from mcreason.training.run import checked_run
from mcreason.training.runs.run_folder import RunFolder, is_in_use


def dry_run(recipe: Recipe, processes: int, backend: str | None) -> tuple[dict[str, Any], list[str]]:
    """The report for `--json`, and the same as lines of text."""
    check_gpus(processes)
    launch = settle(recipe.train, backend, processes)
    with checked_run(recipe, Cluster(recipe.train)) as run, tempfile.TemporaryDirectory() as scratch:
        output, state = run.folder.path, _state(run.folder)
        shared = overlap.warn_of_overlap(run.sources, run.seen_before)
        features = {
            split: run.prepare(split, replace(source, evidence="given" in recipe.evidence.sources), Path(scratch))
            for split, source in run.sources.items()
        }
        data = {
            split: {"source": run.sources[split].title, "questions": len(each), "cut": each.cuts()}
            for split, each in features.items()
        }
        work = workload.of_features(recipe, run.empty_reader, features["train"], features.get("dev"))
    estimate, estimate_lines = _estimate(work, processes, launch.backend)
    free_bytes = shutil.disk_usage(next(path for path in (output, *output.absolute().parents) if path.exists())).free
    made = [name for name in recipe.evidence.sources if name != "given"]

    lines = [f"Output: {output} ({state}).", f"Model: {recipe.model.head} on {recipe.model.backbone}."]
    lines += [_data_line(split, each) for split, each in data.items()]
    lines += estimate_lines
    if free_bytes < work.disk_bytes:
        lines.append(f"The disk has only {gigabytes(free_bytes)} free.")
    if made:
        lines.append(f"Not counted: making {' and '.join(made)} evidence, and the tokens that it adds.")
    report = {"output": str(output), "state": state, "data": data, "overlap": shared, **estimate}
    report |= {"free_disk_bytes": free_bytes, "evidence_not_counted": made}
    return report | {"settings": flatten(to_tree(recipe))}, lines


def _estimate(work: workload.Workload, processes: int, backend: str) -> tuple[dict[str, Any], list[str]]:
    """The steps, memory, disk space and time on this machine: for `--json`, and as lines of text."""
    machine = hardware.measure(default_device(), work.recipe.train.precision)
    result = forecast(work, machine, backend, processes, None)
    plan, model, capacity = result.plan, work.footprint.model, machine.memory_each(processes)
    figures = {
        "device": machine.name,
        "backend": backend,
        "processes": processes,
        "precision": machine.precision,
        "steps": work.schedule.steps,
        "steps_per_epoch": work.schedule.steps_per_epoch,
        "parameters": model.parameters,
        "trainable_parameters": model.trained_parameters,
        "micro_batch": plan.micro_batch,
        "checkpointing": plan.checkpointing,
        "memory_bytes": plan.total,
        "capacity_bytes": capacity,
        "fits": plan.fits,
        "checkpoint_bytes": work.checkpoint_bytes,
        "model_bytes": work.model_bytes,
        "disk_bytes": work.disk_bytes,
        "seconds": result.seconds / work.runs,
        "total_seconds": result.seconds,
    }
    verdict = "it fits" if plan.fits else "it does not fit; see `mcreason plan`"
    if plan.fits and plan.checkpointing:
        verdict += " with gradient checkpointing"
    lines = [
        f"Parameters: {model.trained_parameters:,} of {model.parameters:,} train.",
        f"Memory: {gigabytes(plan.total)} of {gigabytes(capacity)} for each process; {verdict}.",
        *steps_and_disk(work),
        f"Time: about {duration(result.seconds / work.runs)} in {processes} process(es) on {machine.name} "
        f"({backend}, {machine.precision}), estimated from this device's measured peak rates.",
    ]
    if work.runs > 1:
        lines.append(f"With {work.runs} folds first, about {duration(result.seconds)} in all.")
    return figures, lines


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
