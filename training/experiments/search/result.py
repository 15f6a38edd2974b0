"""What a search prints when it has ended."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from optuna.trial import FrozenTrial

from mcreason.common.markdown import markdown_table
from mcreason.inference.scoring import interval, span
from mcreason.training.experiments.search import records
from mcreason.training.runs.names import BEST_RECIPE
from mcreason.training.runs.run_settings import as_typed, show

MAX_ROWS = 10


def render(folder: Path, trials: Sequence[FrozenTrial]) -> str:
    """At least one trial is complete."""
    described = [records.describe(folder, trial) for trial in trials]
    ranked = sorted(described, key=lambda trial: (trial["state"] != "complete", -(trial["score"] or 0)))
    best, states = ranked[0], Counter(trial["state"] for trial in described)
    table = [["trial", "state", "dev accuracy", *best["params"]]]
    for trial in ranked[:MAX_ROWS]:
        score = "" if trial["score"] is None else f"{trial['score']:.1%}"
        table.append(
            [trial["number"], trial["state"], score, *(as_typed(trial["params"][key]) for key in best["params"])]
        )
    lines = [
        f"{len(trials)} trials: " + ", ".join(f"{count} {state}" for state, count in sorted(states.items())),
        *("", markdown_table(table), ""),
        f"best: trial {best['number']}, dev accuracy {best['score']:.1%}: {show(best['params'])}",
    ]
    if found := records.baseline(folder, trials):
        majority, count = found
        ends = interval(round(best["score"] * count), count)
        lines.append(f"majority baseline {majority:.1%}, {count} questions; the best's 95% interval is {span(ends)}")
        if ends[0] <= majority:
            lines.append("No trial is clearly above the majority baseline.")
    if len(best["params"]) > 1 and (reason := records.why_no_importance(trials)):
        lines.append(f"The settings are not ranked by importance: {reason}.")
    model = Path(best["folder"], "model")
    lines.append(f"recipe: {folder / BEST_RECIPE}")
    lines.append(f"model: {model}" + ("" if model.is_dir() else " is missing. Train that recipe to make it again."))
    return "\n".join(lines)
