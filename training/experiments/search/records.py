"""What a search leaves in its folder. All of it follows from the study, and any worker can write it again."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from mcreason.common.files import atomic_write, read_json
from mcreason.common.json_text import json_line
from mcreason.training.config.recipe import Recipe
from mcreason.training.experiments.jobs import SHARED_EVIDENCE, remove
from mcreason.training.experiments.search.best_recipe import write_best
from mcreason.training.experiments.search.space import settings_of
from mcreason.training.runs.metrics_log import read_metrics
from mcreason.training.runs.names import BEST_RECIPE, CHECKPOINTS, MODEL, START, SUMMARY, TRIALS

CONFIRMATION = "confirmation"
"""The attribute of Optuna's study."""
STATES = {TrialState.COMPLETE: "complete", TrialState.PRUNED: "pruned", TrialState.FAIL: "failed"}
MIN_TRIALS_FOR_IMPORTANCE = 20
"""Scored trials. A ranking of the settings from a handful is often wrong."""


def trial_folder(folder: Path, number: int) -> Path:
    return folder / "trials" / f"{number:04d}"


def score(trial: FrozenTrial) -> float | None:
    """The best dev accuracy that it reached."""
    if trial.state == TrialState.FAIL:
        return None
    return trial.value if trial.state == TrialState.COMPLETE else max(trial.intermediate_values.values(), default=None)


def ranked(trials: Sequence[FrozenTrial]) -> list[FrozenTrial]:
    """Return the complete trials, best first."""
    return sorted((trial for trial in trials if trial.state == TrialState.COMPLETE), key=lambda t: -(t.value or 0))


def confirmation(study: optuna.Study) -> dict[str, Any] | None:
    """Return the outcome of `--confirm`, unless a later trial has entered the top ranks that it covered."""
    if not (stored := study.user_attrs.get(CONFIRMATION)):
        return None
    top = ranked(study.get_trials(deepcopy=False))[: len(stored["trials"])]
    return dict(stored) if {trial.number for trial in top} == {each["number"] for each in stored["trials"]} else None


def chosen(folder: Path, study: optuna.Study) -> tuple[FrozenTrial, Path]:
    """Return the trial that the search stands for, and the run that has its model. One trial at least is complete."""
    trials = study.get_trials(deepcopy=False)
    if outcome := confirmation(study):
        winner = outcome["trials"][0]
        return trials[winner["number"]], folder / winner["runs"][0]
    best = ranked(trials)[0]
    return best, trial_folder(folder, best.number)


def describe(folder: Path, trial: FrozenTrial) -> dict[str, Any]:
    failure = trial.user_attrs.get("failure") if trial.state == TrialState.FAIL else None
    return {
        "number": trial.number,
        "state": STATES.get(trial.state, "running"),
        "score": score(trial),
        "params": settings_of(trial.params),
        "evaluations": [value for _, value in sorted(trial.intermediate_values.items())],
        "cause": failure and failure["kind"],
        "error": failure and failure["message"],
        "folder": str(trial_folder(folder, trial.number)),
    }


def update(folder: Path, study: optuna.Study, recipe_of: Callable[[Mapping[str, Any], Path], Recipe]) -> None:
    """Write the trials and the best recipe, and remove the weights of all trials that have ended but the best."""
    trials = study.get_trials(deepcopy=False)
    lines, leader = [describe(folder, trial) for trial in trials], next(iter(ranked(trials)), None)
    if leader:
        pick, run = chosen(folder, study)
        if confirmation(study):
            lines[pick.number]["confirmed_run"] = str(run.relative_to(folder))
        write_best(folder / BEST_RECIPE, recipe_of(pick.params, folder / "best"))
    with atomic_write(folder / TRIALS) as aside:
        aside.write_text("".join(json_line(line) + "\n" for line in lines), encoding="utf-8")
    for trial in trials:
        if trial.state.is_finished():
            place = trial_folder(folder, trial.number)
            leftovers = [path.name for pattern in (".*.partial", ".*.old") for path in place.glob(pattern)]
            remove(place, CHECKPOINTS, START, *leftovers, *([] if trial is leader else [MODEL]))
            _show_in_tensorboard(folder / "tensorboard" / place.name, trial)


def _show_in_tensorboard(folder: Path, trial: FrozenTrial) -> None:
    if score(trial) is None or folder.exists():
        return
    from torch.utils.tensorboard import SummaryWriter

    params = {key: "null" if value is None else value for key, value in trial.params.items()}
    with atomic_write(folder) as aside, SummaryWriter(str(aside)) as board:
        board.add_hparams(params | {"state": STATES[trial.state]}, {"dev_accuracy": score(trial)}, run_name=".")


def baseline(folder: Path, trials: Sequence[FrozenTrial]) -> tuple[float, int] | None:
    """The majority's accuracy on dev, and the number of questions. None if the trials' runs have been deleted."""
    lines = (line for trial in trials for line in read_metrics(trial_folder(folder, trial.number)))
    return next(((line["majority_accuracy"], line["dev_count"]) for line in lines if "dev_count" in line), None)


def why_no_importance(trials: Sequence[FrozenTrial]) -> str | None:
    scores = [value for trial in trials if (value := score(trial)) is not None]
    if len(trials[0].params) < 2:
        return "only one was searched"
    if len(scores) < MIN_TRIALS_FOR_IMPORTANCE:
        return f"that takes {MIN_TRIALS_FOR_IMPORTANCE} scored trials, not {len(scores)}"
    return "all trials scored alike" if len(set(scores)) < 2 else None


def remove_unused_evidence(folder: Path, kept_run: Path) -> None:
    if (summary := kept_run / SUMMARY).exists():
        needed = {Path(path).name for path in read_json(summary).get("shared_evidence", ())}
        shared = folder / SHARED_EVIDENCE
        remove(shared, *(path.name for path in shared.glob("*/") if path.name not in needed))
