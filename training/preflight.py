"""From `train`'s arguments to the recipe that it trains. Whatever can be refused before torch loads is refused here."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from mcreason.common.errors import UserError
from mcreason.data import splits
from mcreason.data.config import DataConfig
from mcreason.data.datasets.download import catalog_entry
from mcreason.data.file_set import generator_of
from mcreason.data.formats.pipes import is_pipe
from mcreason.data.outputs import check_output_folder
from mcreason.data.sources import Source
from mcreason.training.config.loading import flatten, to_tree
from mcreason.training.config.recipe import Recipe
from mcreason.training.runs.credits import named_data, used_settings
from mcreason.training.runs.evidence_settings import SOURCES
from mcreason.training.runs.init_from import is_missing_path
from mcreason.training.runs.names import SUMMARY
from mcreason.training.runs.record import settings_in_force
from mcreason.training.runs.resolve import resolve_recipe
from mcreason.training.runs.trackers import check_installed

log = logging.getLogger(__name__)


def recipe_to_train(name: str, overrides: Mapping[str, Any], only: str | None = None) -> Recipe:
    """`only` names a generator to train alone."""
    checked_recipe(name, overrides, only)
    return resolve_recipe(name, overrides, choose=None if only == "factual" else choose_auto)


def choose_auto(recipe: Recipe, auto: set[str]) -> dict[str, Any]:
    """Return the values of the `auto` keys that depend on the data or the machine."""
    chosen = {}
    if SOURCES in auto and "given" not in recipe.evidence.sources and _has_evidence(recipe.data):
        log.info("The questions have evidence, which the model will read. To train without it, set '%s=[]'.", SOURCES)
        chosen[SOURCES] = ["given", *recipe.evidence.sources]
    if others := auto - {SOURCES}:
        from mcreason.training.finetune.choice import choose

        chosen |= choose(recipe, others)
    return chosen


def choose_for_experiment(recipe: Recipe, auto: set[str]) -> dict[str, Any]:
    """`choose_auto` for a search or a study, whose runs are scored on one dev set and not by folds."""
    return choose_auto(recipe, auto - {"data.folds"})


def own_files(data: DataConfig) -> list[str]:
    """Return the names that are no known data set, and so may have an evidence column."""
    names = filter(None, (*data.train_names, data.dev, data.test))
    return [name for name in names if not (generator_of(name) or catalog_entry(name) or is_pipe(name))]


def _has_evidence(data: DataConfig) -> bool:
    with suppress(UserError):  # the run reports a bad file
        sources = (Source(name, config=replace(data, labels="ignore")) for name in own_files(data))
        return any(question.all_evidence for source in sources for question in source)
    return False


def checked_recipe(name: str, overrides: Mapping[str, Any], only: str | None = None) -> Recipe:
    """The files that it needs exist, though none has been read."""
    recipe = resolve_recipe(name, overrides)
    finished = (Path(recipe.output).expanduser() / SUMMARY).exists()  # its result needs none of its input
    if only != "factual" and not finished:  # the factual generator learns from triples alone
        splits.check_exists(recipe.data)
        check_recipe_output(recipe)
    if settings_in_force(recipe.output):
        return recipe  # what it still needs depends on how far it has got
    check_installed(recipe.train.report_to)
    settings = used_settings(flatten(to_tree(recipe)))
    in_use = ("model.", "train.", "evidence.") if only is None else (f"evidence.{only}.",)
    for key, value in named_data(settings):
        if key.startswith(in_use) and ":" not in value and not Path(value).expanduser().exists():
            raise UserError(f"{key}: {value} does not exist. Give a file, or NAME:SPLIT.")
    for key, value in settings.items():
        is_model = key.endswith((".backbone", ".trained", ".init_from")) and key.startswith(in_use)
        if is_model and value and is_missing_path(value):
            raise UserError(f"{key}: there is no model at {value}")
    return recipe


def check_recipe_output(recipe: Recipe, output: Path | None = None) -> None:
    """Refuse an output folder, the recipe's by default, that holds any of its data or lies among it."""
    names = [name for _, name in named_data(used_settings(flatten(to_tree(recipe))))]
    check_output_folder(output or Path(recipe.output).expanduser(), names)
