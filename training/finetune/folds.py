"""Cross-validation: every training question is answered by a model that never saw it."""

import json
import logging
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from mcreason.common.files import atomic_write, read_json, write_json
from mcreason.common.json_text import json_line
from mcreason.common.process_group import Group
from mcreason.inference import scoring
from mcreason.modeling.config import MANIFEST
from mcreason.training.config.recipe import Recipe
from mcreason.training.runs.names import CROSS_VALIDATION, DEV_PREDICTIONS, FOLD_PREDICTIONS, FOLDS, MODEL
from mcreason.training.runs.seen_record import run_sources

log = logging.getLogger(__name__)


def check_folds(recipe: Recipe) -> None:
    """Refuse a number of folds that the data does not have."""
    if recipe.data.folds and not recipe.data.fold:
        run_sources(fold_recipe(recipe, 1, Path(recipe.output)))


def cross_validate(recipe: Recipe, group: Group, train: Callable[[Recipe], dict[str, Any]]) -> dict[str, Any]:
    """The summary's `cross_validation`, if `data.folds` asks for it. `train` runs a recipe, and gives its summary."""
    count, folder = recipe.data.folds, Path(recipe.output).expanduser()
    if not count or recipe.data.fold:
        return {}
    results = []
    for number in range(1, count + 1):
        fold = folder / FOLDS / f"fold-{number}"
        if not group.on_main(fold.with_suffix(".json").exists):
            log.info("Fold %d of %d", number, count)
            group.on_main(partial(keep_answers, fold, train(fold_recipe(recipe, number, fold))))
        results.append(group.on_main(partial(_close_fold, fold)))
    estimate = _pooled(results)
    group.on_main(partial(_write, folder, results, estimate))
    log.info("The folds have finished. Now the model itself, on all the training questions.")
    return {"cross_validation": estimate}


def fold_recipe(recipe: Recipe, number: int, folder: Path) -> Recipe:
    """Only its last step is scored: choosing a step on the held-out questions would flatter the estimate."""
    data = replace(recipe.data, fold=number, dev=None, dev_fraction=None, dev_limit=None, test=None)
    train = replace(recipe.train, eval_every=sys.maxsize, patience=None, report_to=[], profile=False)
    return replace(recipe, output=str(folder), data=data, train=train)


def keep_answers(fold: Path, summary: dict[str, Any]) -> None:
    lines = (fold / DEV_PREDICTIONS).read_text(encoding="utf-8").splitlines()
    temperature = read_json(fold / MODEL / MANIFEST)["temperature"]
    answers = [json.loads(line) | {"temperature": temperature} for line in lines]
    write_json(fold.with_suffix(".json"), {"untrained": summary.get("untrained"), "answers": answers})


def _close_fold(fold: Path) -> dict[str, Any]:
    """A fold's weights are of no further use, and would multiply the run's size."""
    result = read_json(fold.with_suffix(".json"))
    shutil.rmtree(fold, ignore_errors=True)
    return result


def _pooled(results: Sequence[dict[str, Any]]) -> dict[str, Any]:
    answers = [answer for result in results for answer in result["answers"]]
    estimate = scoring.scores([answer["probabilities"] for answer in answers], [answer["label"] for answer in answers])
    # Each fold's temperature was fitted on the very questions that it is scored on.
    del estimate["calibration_error"]
    estimate["folds"] = [
        fmean(scoring.credit(answer["probabilities"], answer["label"]) for answer in result["answers"])
        for result in results
    ]
    untrained = [result["untrained"] or {} for result in results]
    if all("layout" in scores for scores in untrained):  # an earlier release scored a fold in the run's own layout
        right = sum(scores["accuracy"] * scores["count"] for scores in untrained)
        estimate["untrained"] = {"accuracy": right / len(answers), "interval": scoring.interval(right, len(answers))}
    return estimate


def _write(folder: Path, results: Sequence[dict[str, Any]], estimate: dict[str, Any]) -> None:
    with atomic_write(folder / FOLD_PREDICTIONS) as aside, aside.open("w", encoding="utf-8") as file:
        for number, result in enumerate(results, 1):
            for answer in result["answers"]:
                print(json_line({**answer, "fold": number}), file=file)
    write_json(folder / CROSS_VALIDATION, estimate)
