"""From a command's RECIPE and overrides to its settings, given what is stored: its run, and `train.init_from`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mcreason.common.errors import UserError
from mcreason.training.config import loading
from mcreason.training.config.loading import DEFAULTS, auto_keys, flatten, read_settings, shipped
from mcreason.training.config.recipe import Recipe
from mcreason.training.runs import evidence_settings, init_from, migrations
from mcreason.training.runs.names import BEST_RECIPE, CONFIG, SEARCH
from mcreason.training.runs.record import has_begun, settings_in_force, stored_settings

_NOT_INHERITED = ("model.encoder", "model.attention", "model.pretrained")


Chooser = Callable[[Recipe, set[str]], dict[str, Any]]
"""From a recipe and its keys that are `auto` to their values."""


def resolve_recipe(
    name: str, overrides: Mapping[str, Any] | None = None, owner: Path | None = None, choose: Chooser | None = None
) -> Recipe:
    """`name` is a shipped recipe, a YAML file, or the folder of a run to resume.

    A run that has begun gets the defaults and shipped recipes that it began with. So does the search or study in the
    folder `owner`. A new one gets the values of `choose` for `auto`, or without it those of `loading.AUTO`.
    """
    path, given = recipe_path(name), flatten(overrides or {})
    written, version = read_settings(path), migrations.DEFAULTS_VERSION
    stored = stored_settings(path.parent) if path.name == CONFIG else None
    if stored or (path.name == BEST_RECIPE and (path.parent / SEARCH).is_file()):
        written, version = migrations.rename_keys(written), migrations.defaults_version(path.parent)
    if stored:
        # The run may have been moved or copied. An `output` that the user has edited in the file still holds.
        if Path(name).expanduser().is_dir() or written.get("output") == stored["output"]:
            written["output"] = str(path.parent)
        if written.get("train.profile") == stored["train.profile"]:
            written["train.profile"] = False
    folder = owner or Path(str((written | given).get("output") or loading.default_output(path))).expanduser()
    if has_begun(folder):
        version = min(version, migrations.defaults_version(folder))
    recipe_name = _shipped_name(written, version)
    auto = auto_keys((read_settings(shipped("recipes")[recipe_name]) if recipe_name else written) | given)
    if recipe_name:
        written = migrations.recipe_of(version, recipe_name, written)
    by_user = {key: value for key, value in (given if recipe_name else written | given).items() if key not in auto}
    settings = loading.merge(path, migrations.defaults_of(version), written, given, by_user, review_dev=not stored)
    if settings["train.init_from"]:
        settings |= (inherited := _inherited_model(settings, by_user))
        auto -= inherited.keys()
    if in_force := settings_in_force(str(settings["output"])):
        settings |= {key: in_force[key] for key in auto}
        settings |= evidence_settings.for_resumed_run(settings, by_user, in_force)
    elif version > 1:  # a search or a study of version 1 chose nothing
        settings |= evidence_settings.for_new_run(settings, by_user, given)
        if choose:
            settings |= choose(loading.from_flat(settings), auto | {evidence_settings.SOURCES} - by_user.keys())
    return loading.from_flat(settings)


def recipe_path(name: str) -> Path:
    config = Path(name).expanduser() / CONFIG
    return config if name not in shipped("recipes") and config.is_file() else loading.locate_recipe(name)


def _shipped_name(written: Mapping[str, Any], version: int) -> str | None:
    """Return the shipped recipe of which `written` is a copy, from today's release or from that version's."""
    defaults = migrations.defaults_of(version)
    for name, path in shipped("recipes").items():
        today = read_settings(path)
        earlier = defaults | migrations.recipe_of(version, name, today)
        if written == today or (version == 1 and {**defaults, **written} == earlier):
            return name
    return None


def _inherited_model(settings: Mapping[str, Any], by_user: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `model.*` settings of `train.init_from`, but for the user's own."""
    keys = [key for key in DEFAULTS if key.startswith("model.") and key not in by_user and key not in _NOT_INHERITED]
    if not keys:
        return {}
    origin = str(settings["train.init_from"])
    # A run that has begun keeps what it took, even if that model has changed or gone.
    saved = settings_in_force(str(settings["output"]))
    if not saved or not saved["train.init_from"]:
        if not (found := init_from.model_settings(origin)):
            return {}
        saved = migrations.upgrade_settings(flatten(found))
    if "model.head" in keys and ":" in str(head := saved["model.head"]):
        raise UserError(
            f"{origin} has a head from outside mcreason, {head!r}, and loading it runs that module's code. "
            "If you trust it, name it as model.head too."
        )
    return {key: saved[key] for key in keys}
