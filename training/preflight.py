"""From `train`'s arguments to the recipe that it trains. Whatever can be refused before torch loads is refused here."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mcreason.common.errors import UserError
from mcreason.data import splits
from mcreason.data.outputs import check_output_folder
from mcreason.training.config.loading import flatten, read_settings, shipped_name, to_tree
from mcreason.training.config.recipe import Recipe
from mcreason.training.runs.credits import named_data, used_settings
from mcreason.training.runs.init_from import is_missing_path
from mcreason.training.runs.names import SUMMARY
from mcreason.training.runs.record import settings_in_force
from mcreason.training.runs.resolve import recipe_path, resolve_recipe
from mcreason.training.runs.trackers import check_installed


def recipe_to_train(name: str, overrides: Mapping[str, Any], only: str | None = None) -> Recipe:
    """`only` names a generator to train alone."""
    recipe = checked_recipe(name, overrides, only)
    if shipped_name(read_settings(recipe_path(name))) != "finetune":
        return recipe
    from mcreason.training.finetune.choice import choose

    given = flatten(overrides)
    return resolve_recipe(name, choose(recipe, given) | given)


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
