"""A study's table: mean and spread over the seeds, beside the paper's figure."""

import re
import statistics
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from mcreason.common.markdown import markdown_table, markdown_text
from mcreason.training.config.loading import flatten
from mcreason.training.experiments.jobs import Job
from mcreason.training.experiments.run_set import RunSet
from mcreason.training.experiments.scored_questions import overlap_count, overlap_note, unseen_mask
from mcreason.training.experiments.study.design import LEADERBOARD, Design, StudyRun
from mcreason.training.experiments.study.differences import differences
from mcreason.training.runs.answers import read_credits
from mcreason.training.runs.record import read_record

FORMAT_VERSION = 2
MAX_COLUMNS = 8
"""A wider table is turned on its side."""
_RATE = re.compile(r"(accuracy|bleu|score|novel|overlap|calibration)[^.]*$")


def results(design: Design, runs: Sequence[StudyRun], jobs: Sequence[Job], study: RunSet) -> dict[str, Any]:
    """`jobs` has one for each run. Rates are in percent, as the papers give them."""
    cells, listed = [], []
    summaries: dict[tuple[str, str], list[dict[str, Any]]] = {}
    folders: dict[tuple[str, str], list[Path]] = {}
    for run, job in zip(runs, jobs, strict=True):
        summary, failure = study.summary(job) or {}, study.failures.get(job)
        summaries.setdefault((run.part, run.variant), []).append(flatten(summary))
        folders.setdefault((run.part, run.variant), []).extend([job.folder] * bool(summary))
        listed.append(
            {
                **{"part": run.part, "variant": run.variant, "seed": run.seed, "folder": str(job.folder)},
                "submission": str(job.folder / summary["submission"]) if "submission" in summary else None,
                "dev_accuracy": summary.get("dev_accuracy"),
                "majority_accuracy": summary.get("majority_accuracy"),
                "error": failure and failure.message,
            }
        )
    for (part_name, variant), found in summaries.items():
        part = design.parts[part_name]
        for index, (column, key) in enumerate(part.columns.items()):
            scale = 100 if _RATE.search(key) else 1
            values = [scale * each[key] for each in found if isinstance(each.get(key), int | float)]
            cells.append(
                {
                    **{"part": part_name, "variant": variant, "column": column, "measure": key, "values": values},
                    "mean": statistics.mean(values) if values else None,
                    "spread": statistics.stdev(values) if len(values) > 1 else None,
                    "paper": part.paper[variant][index] if variant in part.paper else None,
                }
            )
    return {
        **{"format_version": FORMAT_VERSION, "title": design.title, "seeds": design.seeds},
        **{
            "overrides": _overrides(runs),
            "differences": differences(cells, folders),
            "overlap": _overlap(folders),
            "cells": cells,
            "runs": listed,
        },
    }


def _overlap(folders: Mapping[tuple[str, str], list[Path]]) -> list[dict[str, Any]]:
    """List the variants that were trained on dev or test questions, with their mean score on the `unseen` ones."""
    rows: list[dict[str, Any]] = []
    masks: dict[str, np.ndarray | None] = {}
    for ((part, variant), runs), split in product(folders.items(), ("dev", "test")):
        if runs and (seen := overlap_count(runs[0], split)) and (record := read_record(runs[0])):
            if (key := repr((split, record.digests, record.settings["train.init_from"]))) not in masks:
                masks[key] = unseen_mask(runs[0], split)
            new, credits = masks[key], np.array([row for run in runs if (row := read_credits(run, split))])
            if credits.size:
                unseen = 100 * float(credits[:, new].mean()) if new is not None and new.any() else None
                rows.append({"part": part, "variant": variant, "split": split, "count": credits.shape[1]})
                rows[-1] |= {"seen_count": seen, "unseen": unseen}
    return rows


def _overlap_line(row: dict[str, Any]) -> str:
    unseen = None if row["unseen"] is None else f"{row['unseen']:.1f}"
    note = overlap_note(row["seen_count"], row["count"], row["split"], unseen)
    return f"{row['part']} {row['variant']}: {note}".strip()


def _overrides(runs: Sequence[StudyRun]) -> list[str]:
    where: dict[str, list[StudyRun]] = {}
    for run in runs:
        for override in run.overrides:
            where.setdefault(override, []).append(run)
    lines = []
    for override, some in where.items():
        scopes = [sorted({getattr(run, kind) for run in some}) for kind in ("part", "variant")]
        whole = [sorted({getattr(run, kind) for run in runs}) for kind in ("part", "variant")]
        names = [name for scope, every in zip(scopes, whole, strict=True) if scope != every for name in scope]
        lines.append(override + (f" in {', '.join(names)}" if names else ""))
    return lines


def render(result: dict[str, Any]) -> str:
    cells, seeds = result["cells"], result["seeds"]
    paper = any(cell["paper"] is not None for cell in cells)
    grid: dict[str, dict[str, str]] = {}
    for cell in cells:
        grid.setdefault(cell["variant"], {})[f"{cell['part']} {cell['column']}".strip()] = _cell(cell, len(seeds))
    rows = [["", *next(iter(grid.values()))], *([variant, *texts.values()] for variant, texts in grid.items())]
    if len(rows[0]) > MAX_COLUMNS + 1:
        rows = [list(row) for row in zip(*rows, strict=True)]
    method = f"Mean ± standard deviation over seeds {', '.join(map(str, seeds))}" if seeds[1:] else f"Seed {seeds[0]}"
    blocks = [f"# {markdown_text(result['title'])}", markdown_table(rows)]
    blocks.append(f"{method}{'; in brackets, the paper' * paper}.")
    runs = result["runs"]
    if majorities := {run["part"]: run["majority_accuracy"] for run in runs if run["majority_accuracy"] is not None}:
        shares = ", ".join(f"{markdown_text(part)} {100 * share:.1f}".strip() for part, share in majorities.items())
        blocks.append(f"The majority baseline on dev: {shares}.")
    missing = sorted({cell["measure"] for cell in cells} - {cell["measure"] for cell in cells if cell["values"]})
    notes = {
        "Training and scoring overlap:": list(map(_overlap_line, result["overlap"])),
        "Against the first variant, over seeds and questions, with p corrected for the number of tests:": [
            each["verdict"] for each in result["differences"]
        ],
        f"This is not the {'paper' if paper else 'study'}'s setting:": result["overrides"],
        "Only the leaderboard can fill the blanks. The submission of the seed that did best on dev:": _submissions(
            runs
        ),
        "No run has these in its summary.json:": [key for key in missing if key != LEADERBOARD],
        "These runs failed, and are left out:": [f"{_name(run)}: {run['error']}" for run in runs if run["error"]],
    }
    for heading, lines in notes.items():
        blocks += [heading, "\n".join(f"- {markdown_text(line)}" for line in lines)] if lines else []
    return "\n\n".join(blocks) + "\n"


def _cell(cell: dict[str, Any], seeds: int) -> str:
    words = []
    if values := cell["values"]:
        words.append(f"{cell['mean']:.1f}" + (f" ± {cell['spread']:.1f}" if values[1:] else ""))
        words += [f"of {len(values)}"] * (len(values) < seeds)
    return " ".join(words + ([] if cell["paper"] is None else [f"({cell['paper']:g})"]))


def _name(run: dict[str, Any]) -> str:
    return f"{run['part']} {run['variant']}, seed {run['seed']}".strip()


def _submissions(runs: Sequence[dict[str, Any]]) -> list[str]:
    chosen: dict[tuple[str, str], dict[str, Any]] = {}
    for run in runs:
        if run["submission"]:
            key = run["part"], run["variant"]
            chosen[key] = max(chosen.get(key, run), run, key=lambda each: each["dev_accuracy"] or 0)
    return [f"{_name(run)}: {run['submission']}" for run in chosen.values()]
