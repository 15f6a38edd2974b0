"""The runs in a folder: state, scores, time and memory. It writes nothing, and does not load torch."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from mcreason.common.errors import DamagedFile, UserError
from mcreason.common.files import read_json
from mcreason.common.locks import is_held
from mcreason.common.markdown import markdown_table, markdown_text
from mcreason.inference.locate import TRIALS
from mcreason.training.runs.metrics_log import read_metrics
from mcreason.training.runs.names import CONFIG, LOCK, RECORD, SEARCH, STUDY, SUMMARY
from mcreason.training.runs.record import RunRecord, read_record
from mcreason.training.runs.run_settings import differing_settings, show

MAX_DEPTH = 4
FIGURES = ("steps", "dev_accuracy", "majority_accuracy", "dev_count", "test_accuracy", "seconds", "peak_memory_bytes")

Row = dict[str, Any]


def list_runs(folder: Path) -> list[Row]:
    """A search or a study is one row, unless it is `folder` itself."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder" if folder.exists() else f"there is no folder {folder}")
    kind = _kind(folder)
    if kind in ("search", "study"):
        found = _members(folder, kind)
    else:
        found = [_describe(path) for path in ([folder] if kind else _walk(folder, MAX_DEPTH))]
    settings = differing_settings([record for _, record in found])
    return [row | {"settings": own} for (row, _), own in zip(found, settings, strict=True)]


def _kind(folder: Path) -> str | None:
    def has(name: str) -> bool:
        return os.path.exists(folder / name)  # unlike `Path.exists`, it passes over a folder that we may not enter

    if has(RECORD) or (has(CONFIG) and (has(SUMMARY) or has("metrics.jsonl"))):
        return "run"
    return "search" if has(SEARCH) else "study" if has(STUDY) else None


def _walk(folder: Path, depth: int) -> Iterator[Path]:
    for path in sorted(folder.glob("[!.]*/")):
        if _kind(path):
            yield path
        elif depth > 1 and not path.is_symlink():
            yield from _walk(path, depth - 1)


def _describe(folder: Path) -> tuple[Row, RunRecord | None]:
    kind = _kind(folder)
    if kind not in ("search", "study"):
        return _run(folder)
    members = _members(folder, kind)
    finished = [member for member in members if member[0]["state"] == "finished" and kind == "search"]
    best, record = max(finished, key=lambda member: member[0]["dev_accuracy"] or 0, default=(_blank(folder), None))
    states = Counter(row["state"] for row, _ in members)
    return best | {
        **{"folder": str(folder), "kind": kind, "members": dict(sorted(states.items()))},
        "state": "running" if states["running"] else "stopped" if states["stopped"] else "idle",
        "seconds": sum(row["seconds"] or 0 for row, _ in members),
        "peak_memory_bytes": max((row["peak_memory_bytes"] or 0 for row, _ in members), default=0) or None,
    }, record


def _members(folder: Path, kind: str) -> list[tuple[Row, RunRecord | None]]:
    if kind == "study":
        return [_run(path) for path in sorted(folder.glob("runs/[!.]*/"))]
    # Only the search knows that a trial was pruned or failed, and one that was refused has no folder.
    ended = {}
    with suppress(OSError, ValueError, KeyError, TypeError):
        for trial in map(json.loads, (folder / TRIALS).read_bytes().splitlines()):
            if trial["state"] in ("pruned", "failed"):
                ended[folder / "trials" / f"{trial['number']:04d}"] = trial["state"]
    members = {path: _run(path) for path in sorted({*folder.glob("trials/[!.]*/"), *ended})}
    for path, state in ended.items():
        members[path][0]["state"] = state
    return list(members.values())


def _blank(folder: Path) -> Row:
    return {"folder": str(folder), "kind": "run", "state": "damaged", **dict.fromkeys((*FIGURES, "cross_validation"))}


def _run(folder: Path) -> tuple[Row, RunRecord | None]:
    row, record = _blank(folder), read_record(folder)
    with suppress(DamagedFile, OSError):
        if (folder / SUMMARY).exists():
            summary, state = read_json(folder / SUMMARY), "finished"
        else:
            summary = _so_far(folder)
            state = "generator only" if not summary and _has_only_finished_stages(folder) else "stopped"
        row |= {key: summary[key] for key in FIGURES if isinstance(summary.get(key), int | float)}
        if isinstance(estimate := summary.get("cross_validation"), dict):
            row["cross_validation"] = {key: estimate.get(key) for key in ("accuracy", "majority_accuracy", "count")}
        if isinstance(stages := summary.get("stages"), dict) and row["seconds"] and not summary.get("shared_evidence"):
            row["seconds"] += sum(stage.get("seconds", 0) for stage in stages.values())
        row["state"] = "running" if is_held(folder / LOCK) else state if record else "damaged"
    return row, record


def _so_far(folder: Path) -> Row:
    """What the summary would say."""
    if not (lines := read_metrics(folder)):
        return {}
    evaluations = [line for line in lines if "dev_accuracy" in line and line["step"]]
    best = max(evaluations, key=lambda line: line["dev_accuracy"], default={})
    return best | {"steps": lines[-1]["step"], "seconds": lines[-1].get("seconds")}


def _has_only_finished_stages(folder: Path) -> bool:
    stages = list(folder.glob("evidence/[!.]*/"))
    return bool(stages) and all((stage / SUMMARY).exists() for stage in stages)


def render(rows: Sequence[Row]) -> str:
    """A value that most runs share is given once, below the table."""
    usual = {}
    for key in dict.fromkeys(key for row in rows for key in row["settings"]):
        values = [row["settings"][key] for row in rows if key in row["settings"]]
        value = max(values, key=values.count)
        if values.count(value) > len(values) / 2:
            usual[key] = value
    table = [["run", "state", "steps", "dev", "majority", "test", "time", "memory", "settings that differ"]]
    for row in rows:
        own = {key: value for key, value in row["settings"].items() if key not in usual or value != usual[key]}
        table.append([row["folder"], _state(row), *_figures(row), show(own, digits=6)])
    filled = [column for column in zip(*table, strict=True) if any(column[1:])]
    blocks = [markdown_table(list(zip(*filled, strict=True)))]
    if usual:
        blocks.append(f"Where not shown: {markdown_text(show(usual, digits=6))}")
    return "\n\n".join(blocks)


def _state(row: Row) -> str:
    if row["kind"] == "run":
        return str(row["state"])
    counts = ", ".join(f"{count} {state}" for state, count in row["members"].items())
    return f"{row['kind']}: {counts or 'nothing yet'}"


def _figures(row: Row) -> list[str]:
    def percent(share: float | None) -> str:
        return "" if share is None else f"{share:.1%}"

    dev, majority = percent(row["dev_accuracy"]), percent(row["majority_accuracy"])
    if not dev and (estimate := row["cross_validation"]):
        dev, majority = f"{percent(estimate['accuracy'])} (folds)", percent(estimate["majority_accuracy"])
    time = "" if row["seconds"] is None else str(timedelta(seconds=round(row["seconds"])))
    memory = f"{row['peak_memory_bytes'] / 2**30:.1f} GB" if row["peak_memory_bytes"] else ""
    return [str(row["steps"] or ""), dev, majority, percent(row["test_accuracy"]), time, memory]
