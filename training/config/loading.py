"""Reading a recipe: the dataclasses' defaults, then a YAML file, then `KEY=VALUE` overrides, all strict."""

import difflib
import logging
import shlex
from collections.abc import Iterable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from pydantic import TypeAdapter

from mcreason.common.errors import UserError
from mcreason.common.files import atomic_write
from mcreason.common.settings import (
    HEAD_SETTINGS,
    flatten,
    is_head_setting,
    parse_words,
    spread_head_settings,
    validate,
)
from mcreason.training.config.recipe import Recipe

log = logging.getLogger(__name__)

CONFIGS = Path(str(files("mcreason.configs")))
MAX_YAML_BYTES = 1_000_000
_RECIPE = TypeAdapter(Recipe)


def shipped(kind: str) -> dict[str, Path]:
    return {path.stem: path for path in sorted((CONFIGS / kind).glob("*.yaml"))}


def locate(name: str, kind: str = "recipes") -> Path:
    """The shipped file of that name in `configs/KIND`, or else the user's."""
    known = shipped(kind)
    if name in known or Path(name).is_file():
        return known.get(name, Path(name))
    raise UserError(f"{name} is neither a file nor one of the shipped {kind}: {', '.join(known)}")


def read_yaml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_YAML_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_YAML_BYTES:,} bytes for settings")
    try:
        content = yaml.safe_load(path.read_bytes())
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold keys and values, such as `train: {{lr: 1e-5}}`")
    return content


def to_tree(recipe: Recipe) -> dict[str, Any]:
    return _RECIPE.dump_python(recipe, mode="json")


def write_recipe(path: Path, recipe: Recipe) -> None:
    with atomic_write(path) as aside:
        aside.write_text(yaml.safe_dump(to_tree(recipe), sort_keys=False), encoding="utf-8")


DEFAULTS = flatten(to_tree(Recipe()))
AUTO: dict[str, Any] = {
    "model.backbone": "cross-encoder/nli-deberta-v3-xsmall",
    "model.head": "plain",
    "model.entailment": True,
    "model.layout": "shared",
    "model.max_length": 512,
    "model.frozen_layers": None,
    "data.dev_fraction": 0.2,
    "data.folds": None,
    "train.global_batch_size": 8,
    "train.epochs": 2,
    "train.lr": 5e-5,
    "evidence.sources": [],
}
"""The keys whose `auto` is chosen for the machine and the data, and the value that each has until then."""
SECTIONS = {key[:end] for key in DEFAULTS for end, character in enumerate(key) if character == "."}
_ONE_OR_MANY = ("data.train", "data.dev", "data.test")
_NEAR = 0.8
"""The least `difflib` ratio at which a key is worth suggesting."""
_USUAL_NAMES = {
    "learning_rate": "train.lr",
    "batch_size": "train.global_batch_size",
    "num_train_epochs": "train.epochs",
    "output_dir": "output",
    "model.cegi.token_limit": "model.cegi.activation_clamp",
}
_DATA_SUFFIXES = {".xlsx", ".xlsm", ".xls", ".ods", ".csv", ".tsv", ".jsonl", ".parquet", ".arrow", ".gz", ".zip"}


def parse_overrides(words: Iterable[str]) -> dict[str, Any]:
    return parse_words(words, DEFAULTS, one_or_many=_ONE_OR_MANY)


def check_keys(keys: Iterable[str], where: str) -> None:
    for key in keys:
        if key not in DEFAULTS and not is_head_setting(key):
            raise UserError(f"unknown key {key} {where}; {_hint(key)}")


def _hint(key: str) -> str:
    if key in SECTIONS:
        return f"it is a section, with keys such as {next(known for known in DEFAULTS if known.startswith(f'{key}.'))}"
    if usual := _USUAL_NAMES.get(key.removeprefix("train.")):
        return f"the nearest is {usual}"
    # A shared section makes any two keys look alike, so the last part has to be near by itself.
    names = difflib.get_close_matches(_last_part(key), set(map(_last_part, DEFAULTS)), n=3, cutoff=_NEAR)
    section = key.removesuffix(_last_part(key))
    swapped = [known for known in DEFAULTS if known.startswith(section) and sorted(known) == sorted(key)]
    if near := swapped or [known for known in DEFAULTS if _last_part(known) in names]:
        return f"the nearest is {difflib.get_close_matches(key, near, n=1, cutoff=0)[0]}"
    return "docs/settings.md lists every key"


def _last_part(key: str) -> str:
    return key.rpartition(".")[2]


def load_recipe(name: str, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """`name` is a shipped recipe or a YAML file. Commands call `resolve_recipe`, which also knows stored runs."""
    path, given = locate_recipe(name), flatten(overrides or {})
    written = read_settings(path)
    return from_flat(merge(path, DEFAULTS, written, given, given if name in shipped("recipes") else written | given))


def read_settings(path: Path) -> dict[str, Any]:
    """Return a recipe's flat settings, unchecked."""
    written = flatten(read_yaml(path))
    # A section with nothing under it reads as null.
    return {key: value for key, value in written.items() if value is not None or key not in SECTIONS}


def merge(
    path: Path,
    defaults: Mapping[str, Any],
    written: dict[str, Any],
    given: Mapping[str, Any],
    by_user: Mapping[str, Any],
    review_dev: bool = True,
) -> dict[str, Any]:
    """Lay the overrides `given` over what is `written` in `path`. `by_user` leaves out a shipped recipe's settings."""
    check_keys(written, f"in {path}")
    check_keys(given, "among the overrides")
    if review_dev:
        _review_dev(written, given)
    settings = {**defaults, **spread_head_settings(written), **spread_head_settings(given)}
    settings |= {key: AUTO[key] for key in auto_keys(settings)}
    _pass_to_stages(settings, by_user)
    settings["output"] = settings["output"] or default_output(path)
    return settings


def auto_keys(settings: Mapping[str, Any]) -> set[str]:
    return {key for key in AUTO if settings.get(key) in ("auto", ["auto"])}


def default_output(recipe: Path) -> str:
    return str(Path("runs", recipe.stem))


def locate_recipe(name: str) -> Path:
    path = Path(name).expanduser()
    if name in shipped("recipes"):
        return locate(name)
    if path.is_dir():
        raise UserError(f"{name} is a folder, but not a run's. {_recipe_first(name)}")
    if name.partition("=")[0] in DEFAULTS and not path.exists():
        raise UserError(f"a recipe comes first, as in: mcreason train finetune {shlex.quote(name)}")
    if path.suffix.lower() in _DATA_SUFFIXES or _is_json_array(path):
        raise UserError(f"{name} looks like a file of questions. {_recipe_first(name)}")
    return path if path.is_file() else locate(name)


def _recipe_first(data: str) -> str:
    return f"A recipe comes first, as in: mcreason train finetune {shlex.quote(f'data.train={data}')}"


def _is_json_array(path: Path) -> bool:
    if path.suffix.lower() != ".json" or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(1024).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"[")


def _review_dev(written: dict[str, Any], given: Mapping[str, Any]) -> None:
    """A recipe's dev questions belong with its own training questions."""
    if not written.get("data.dev") or "data.dev" in given:
        return
    if given.get("data.dev_fraction"):
        written["data.dev"] = None
        return
    own, replacement = _names(written.get("data.train")), _names(given.get("data.train"))
    if own and replacement and not own & replacement:
        limit = written.get("data.train_limit") if "data.train_limit" not in given else None
        log.warning(
            "data.train is replaced, but data.dev is still the recipe's %s: that is what the model will be chosen, "
            "calibrated and scored on. Set data.dev=FILE, or data.dev_fraction=0.2 to hold out a part of yours.%s",
            written["data.dev"],
            f" The recipe's data.train_limit={limit} also still holds." if limit else "",
        )


def _names(value: Any) -> set[str]:
    return {str(name) for name in (value if isinstance(value, list | tuple) else [value]) if name}


def _pass_to_stages(settings: dict[str, Any], by_user: Mapping[str, Any]) -> None:
    """The user's `train.max_steps` caps each stage that they gave no length of its own, so a trial run is short.

    Their `train.seed` likewise seeds each stage that they gave no seed.
    """
    checked = from_flat(settings).train
    cap = checked.max_steps if "train.max_steps" in by_user else None
    for key in [key for key in DEFAULTS if key.endswith(".seed") and key not in by_user]:
        settings[key] = by_user.get("train.seed", settings[key])
    for key in [key for key in DEFAULTS if key.endswith(".max_steps") and key not in by_user]:
        if key.replace(".max_steps", ".epochs") in by_user:
            settings[key] = None
        elif cap:
            settings[key] = min(cap, settings[key] or cap)


def from_flat(settings: Mapping[str, Any]) -> Recipe:
    spread = spread_head_settings(settings)
    if HEAD_SETTINGS in spread or any(key.count(".") > 2 for key in filter(is_head_setting, spread)):
        raise UserError(f"{HEAD_SETTINGS} takes plain keys with their values, as in {HEAD_SETTINGS}.width=64")
    return validate(_RECIPE, spread, DEFAULTS)
