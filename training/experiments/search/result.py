"""A search's result: its winner, and what that is worth on new questions."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.trial import FrozenTrial

from mcreason.common.markdown import markdown_table
from mcreason.inference.scoring import span
from mcreason.training.experiments.scored_questions import (
    overlap_count,
    overlap_note,
    passages_or_guess,
    questions_of,
    unseen_mask,
)
from mcreason.training.experiments.search import records
from mcreason.training.experiments.search.space import settings_of
from mcreason.training.experiments.selection_bias import expected_accuracy, tied_with
from mcreason.training.experiments.significance import Difference, judge, verdict
from mcreason.training.runs.answers import read_credits, read_evaluations
from mcreason.training.runs.names import BEST_RECIPE, MODEL
from mcreason.training.runs.run_settings import as_typed, show

FORMAT_VERSION = 1
MAX_ROWS = 10


def summarize(folder: Path, study: optuna.Study) -> dict[str, Any]:
    """Return what `--json` prints. At least one trial is complete."""
    trials, confirmation = study.trials, records.confirmation(study)
    best, (chosen, run) = records.ranked(trials)[0], records.chosen(folder, study)
    best_run = records.trial_folder(folder, best.number)
    majority, count = records.baseline(folder, trials) or (None, None)
    result: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "best_trial": best.number,
        "best_accuracy": best.value,
        **{"expected_accuracy": None, "interval": None, "tied_trials": []},
        **{"majority_accuracy": majority, "count": count, "confirmation": confirmation},
        **{"chosen_trial": chosen.number, "params": settings_of(chosen.params)},
        **{"recipe": str(folder / BEST_RECIPE), "model": str(run / MODEL)},
        **{"seen_count": overlap_count(best_run, "dev"), "unseen": None},
        "why_no_importance": records.why_no_importance(trials),
        "trials": [records.describe(folder, trial) for trial in trials],
    }
    answers, result["trials_with_lost_answers"] = _stored_answers(folder, trials)
    if best.number in answers:
        passages = passages_or_guess(questions_of(best_run, "dev"), answers[best.number].shape[1])
        answers = {number: rows for number, rows in answers.items() if rows.shape[1] == len(passages)}
        # Pruned trials count too: dev decided which ones went on, so leaving them out would flatter the rest.
        candidates = np.vstack([*answers.values()])
        result["expected_accuracy"], result["interval"] = expected_accuracy(candidates, passages)
        at_best = {number: rows[rows.mean(1).argmax()] for number, rows in answers.items()}
        result["tied_trials"] = tied_with(best.number, at_best, passages)
        if result["seen_count"] and (new := unseen_mask(best_run, "dev")) is not None and new.any():
            expected = expected_accuracy(candidates, passages, new)
            result["unseen"] = {"count": int(new.sum()), "accuracy": float(at_best[best.number][new].mean())}
            result["unseen"] |= {"expected_accuracy": expected.accuracy, "interval": expected.interval}
        if confirmation:
            result["confirmation"] = confirmation | {"differences": _differences(folder, confirmation, passages)}
    return result


def _stored_answers(folder: Path, trials: Sequence[FrozenTrial]) -> tuple[dict[int, np.ndarray], list[int]]:
    """Return (each scored trial's credits as [evaluations, questions], the trials that lack some evaluations')."""
    answers, lost = {}, []
    for trial in trials:
        if records.score(trial) is not None:
            run = records.trial_folder(folder, trial.number)
            rows = read_evaluations(run)
            if len(rows) < max(len(trial.intermediate_values), 1):  # earlier releases kept only the best one's
                rows += filter(None, [read_credits(run, "dev")])
            if len(rows) < len(trial.intermediate_values):
                lost.append(trial.number)
            if rows:
                answers[trial.number] = np.array(rows)
    return answers, lost


def _differences(folder: Path, confirmation: dict[str, Any], passages: np.ndarray) -> list[dict[str, Any]]:
    """Test each confirmed trial against the winner. That was picked by the same scores, so all pairs are counted."""
    outcomes = confirmation["trials"]
    credits = {each["number"]: [read_credits(folder / run, "dev") for run in each["runs"]] for each in outcomes}
    tested = {number: np.array(rows) for number, rows in credits.items() if len(rows) > 1 and None not in rows}
    if (winner := tested.pop(outcomes[0]["number"], None)) is None:
        return []
    gaps = [Difference.between(winner, rows, passages) for rows in tested.values()]
    tests = judge(gaps, len(outcomes) * (len(outcomes) - 1) // 2)
    return [{"trial": number} | test for number, test in zip(tested, tests, strict=True)]


def render(result: dict[str, Any]) -> str:
    trials, keys = result["trials"], list(result["params"])
    states = Counter(trial["state"] for trial in trials)
    table = [["trial", "state", "dev accuracy", *keys]]
    for trial in sorted(trials, key=lambda trial: (trial["state"] != "complete", -(trial["score"] or 0)))[:MAX_ROWS]:
        score = "" if trial["score"] is None else f"{trial['score']:.1%}"
        table.append([trial["number"], trial["state"], score, *(as_typed(trial["params"][key]) for key in keys)])
    best = trials[result["best_trial"]]
    lines = [
        f"{len(trials)} trials: " + ", ".join(f"{count} {state}" for state, count in sorted(states.items())),
        *("", markdown_table(table), ""),
        f"best: trial {best['number']}, dev accuracy {best['score']:.1%}: {show(best['params'])}",
        *_worth_lines(result),
    ]
    if result["seen_count"]:
        if unseen := result["unseen"]:
            unseen = (
                f"{unseen['accuracy']:.1%}, expected {unseen['expected_accuracy']:.1%} ({span(unseen['interval'])})"
            )
        lines.append(overlap_note(result["seen_count"], result["count"], "dev", unseen))
    if len(keys) > 1 and result["why_no_importance"]:
        lines.append(f"The settings are not ranked by importance: {result['why_no_importance']}.")
    if result["confirmation"]:
        lines += _confirmation_lines(result)
    missing = "" if Path(result["model"]).is_dir() else " is missing. Train that recipe to make it again."
    return "\n".join([*lines, f"recipe: {result['recipe']}", f"model: {result['model']}{missing}"])


def _worth_lines(result: dict[str, Any]) -> list[str]:
    if result["expected_accuracy"] is None:
        return ["That score flatters, as the best of many. Its answers are gone, so it cannot be corrected."]
    figures = f"{result['expected_accuracy']:.1%} (95% interval {span(result['interval'])})"
    questions = "questions that overlap train as much" if result["seen_count"] else "new questions"
    lines = [f"expected on {questions}: {figures}, corrected for having picked the best"]
    if lost := result["trials_with_lost_answers"]:
        lines.append(f"That may still be too high: {len(lost)} trial(s) lack the answers of some evaluations.")
    if (majority := result["majority_accuracy"]) is not None:
        lines.append(f"majority baseline {majority:.1%}, {result['count']} questions")
        if result["interval"][0] <= majority:
            lines.append("No trial is clearly above the majority baseline.")
    if tied := result["tied_trials"]:
        advice = "" if result["confirmation"] else " --confirm K trains the K best again on new seeds."
        lines.append(f"These trials cannot be told from the best: {', '.join(map(str, tied))}.{advice}")
    return lines


def _confirmation_lines(result: dict[str, Any]) -> list[str]:
    confirmation, chosen = result["confirmation"], f"trial {result['chosen_trial']}"
    table = [["trial", "mean", f"on seeds {', '.join(map(str, confirmation['seeds']))}"]]
    for each in confirmation["trials"]:
        failed = len(confirmation["seeds"]) - len(each["runs"])
        scores = [f"{accuracy:.1%}" for accuracy in each["accuracies"]] + [f"{failed} failed"] * bool(failed)
        table.append([each["number"], "" if each["mean"] is None else f"{each['mean']:.1%}", ", ".join(scores)])
    return [
        *("", markdown_table(table), ""),
        f"confirmed: {chosen}, by its mean on the same dev questions: {show(result['params'])}",
        *(verdict(f"Trial {test['trial']}", chosen, test) for test in confirmation.get("differences", ())),
    ]
