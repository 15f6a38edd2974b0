"""Whether each variant of a study differs from the first."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mcreason.training.experiments.scored_questions import passages_or_guess, questions_of
from mcreason.training.experiments.significance import Difference, judge, verdict
from mcreason.training.runs.answers import read_credits
from mcreason.training.runs.record import read_record

Cell = Mapping[str, Any]


class _Untested(NamedTuple):
    reason: str


def differences(cells: Sequence[Cell], folders: Mapping[tuple[str, str], list[Path]]) -> list[dict[str, Any]]:
    """Return a test for each part and later variant, in the table's units. `folders` has their finished runs.

    The p-values are corrected for all tests of the study.
    """
    rows: list[dict[str, Any]] = []
    gaps = []
    for part in dict.fromkeys(cell["part"] for cell in cells):
        first, *others = _tested_column([cell for cell in cells if cell["part"] == part])
        passages: list[np.ndarray] = []
        for cell in others:
            gap = _gap(first, cell, folders[part, first["variant"]], folders[part, cell["variant"]], passages)
            row = {"part": part, "variant": cell["variant"], "against": first["variant"], "measure": cell["measure"]}
            difference = cell["mean"] - first["mean"] if cell["values"] and first["values"] else None
            rows.append(row | {"difference": difference, "interval": None, "p_value": None, "needs": []})
            gaps.append(gap)
    tests = iter(judge([gap for gap in gaps if isinstance(gap, Difference)]))
    for row, gap in zip(rows, gaps, strict=True):
        name = f"{row['part']}: {row['variant']}" if row["part"] else row["variant"]
        if isinstance(gap, _Untested):
            row["verdict"] = f"{name} is not tested against {row['against']}: {gap.reason}."
            continue
        row |= next(tests)
        if gap.questions:
            row |= {"difference": 100 * row["difference"], "interval": [100 * end for end in row["interval"]]}
        unit = f" points on {_split(row['measure'])}" if gap.questions else f" in {row['measure']}, over seeds alone"
        row["verdict"] = verdict(name, row["against"], row, 1, unit)
    return rows


def _split(measure: str) -> str | None:
    return {"test_accuracy": "test", "dev_accuracy": "dev"}.get(measure)


def _tested_column(cells: Sequence[Cell]) -> list[Cell]:
    """Return each variant's cell for test accuracy, or else dev accuracy, or else the first column that has figures."""
    filled = [cell["measure"] for cell in cells if cell["values"]] or [cells[0]["measure"]]
    measure = next(each for each in ("test_accuracy", "dev_accuracy", filled[0]) if each in filled)
    return list({cell["variant"]: cell for cell in cells if cell["measure"] == measure}.values())


def _gap(
    first: Cell, second: Cell, first_runs: list[Path], second_runs: list[Path], passages: list[np.ndarray]
) -> Difference | _Untested:
    """`passages` keeps the first variant's, once they have been read."""
    if min(len(first["values"]), len(second["values"])) < 2:
        return _Untested("a verdict takes two finished seeds of each, and three are better")
    if not (split := _split(first["measure"])):
        return Difference.over_seeds(first["values"], second["values"])
    runs = [*first_runs, *second_runs]
    credits = [read_credits(run, split) for run in runs]
    if None in credits:
        return _Untested(f"some of their {split}_predictions.jsonl are gone")
    if len({record and record.digests.get(f"data.{split}") for record in map(read_record, runs)}) > 1:
        return _Untested(f"they were scored on different {split} questions")
    rows = np.array(credits)
    if not passages:
        passages.append(passages_or_guess(questions_of(runs[0], split), rows.shape[1]))
    return Difference.between(rows[: len(first_runs)], rows[len(first_runs) :], passages[0])
