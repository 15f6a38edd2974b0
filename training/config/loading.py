"""Reading a recipe: the dataclasses' defaults, then a YAML file, then `KEY=VALUE` overrides, all strict."""

import difflib
import logging
import os
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from pydantic import TypeAdapter, ValidationError

from mcreason.common.errors import DamagedFile, UserError
from mcreason.common.files import atomic_write, read_json
from mcreason.data.config import FileLayout
from mcreason.training.config import starting_point
from mcreason.training.config.recipe import Recipe

log = logging.getLogger(__name__)

CONFIGS = Path(str(files("mcreason.configs")))
RECORD, CONFIG = "run.json", "config.yaml"
"""In a run's folder: the settings that it was started with, and the same as a recipe."""
MAX_YAML_BYTES = 1_000_000
MAX_DEPTH = 8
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


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested keys as dotted ones."""
    if prefix.count(".") > MAX_DEPTH:
        raise UserError(f"{prefix} is nested more than {MAX_DEPTH} deep")
    flat = {}
    for key, value in tree.items():
        flat.update(flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value})
    return flat


def to_tree(recipe: Recipe) -> dict[str, Any]:
    return _RECIPE.dump_python(recipe, mode="json")


def write_recipe(path: Path, recipe: Recipe) -> None:
    with atomic_write(path) as aside:
        aside.write_text(yaml.safe_dump(to_tree(recipe), sort_keys=False), encoding="utf-8")


DEFAULTS = flatten(to_tree(Recipe()))
SECTIONS = {key[:end] for key in DEFAULTS for end, character in enumerate(key) if character == "."}
_RENAMES = {"model.cegi.token_limit": "model.cegi.activation_clamp"}
RENAMED = {old: new for old, new in _RENAMES.items() if new in DEFAULTS}
"""Keys of earlier releases, with their present names. They keep working wherever a key is read."""
_ONE_OR_MANY = ("data.train", "data.dev", "data.test")
_NEAR = 0.8
"""The least `difflib` ratio at which a key is worth suggesting."""
_USUAL_NAMES = {
    "learning_rate": "train.lr",
    "batch_size": "train.global_batch_size",
    "num_train_epochs": "train.epochs",
    "output_dir": "output",
}
_DATA_SUFFIXES = {".xlsx", ".xlsm", ".xls", ".ods", ".csv", ".tsv", ".jsonl", ".parquet", ".arrow", ".gz", ".zip"}
_NOT_INHERITED = ("model.encoder", "model.attention", "model.pretrained")


def current_keys(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Flat settings, with each renamed key under its present name."""
    for old, new in RENAMED.items():
        if old in settings and new in settings and settings[old] != settings[new]:
            raise UserError(f"{old} is the old name of {new}, and they are given different values")
    return {RENAMED.get(key, key): value for key, value in settings.items()}


def original_keys(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse of `current_keys`, for hashes that a rename must not change."""
    first_names = {new: old for old, new in RENAMED.items()}
    return {first_names.get(key, key): value for key, value in settings.items()}


def parse_overrides(words: Iterable[str]) -> dict[str, Any]:
    """Values stay text, for the key's type to interpret, except lists and `null`."""
    overrides: dict[str, Any] = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals:
            raise UserError(f"expected KEY=VALUE, such as train.lr=1e-5, but got {word!r}")
        key = RENAMED.get(key, key)
        bracketed = text.startswith("[") and text.endswith("]") and not os.path.exists(text)
        if key in _ONE_OR_MANY and bracketed:
            overrides[key] = [item.strip(" '\"") for item in text[1:-1].split(",") if item.strip()]
        elif isinstance(DEFAULTS.get(key), list):
            overrides[key] = [item.strip(" '\"") for item in text.strip("[]() ").split(",") if item.strip()]
        else:
            overrides[key] = None if text.lower() in ("null", "none", "") else text
    return overrides


def check_keys(keys: Iterable[str], where: str) -> None:
    for key in keys:
        if key not in DEFAULTS and key not in RENAMED:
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
    """`name` is a shipped recipe, a YAML file, or the folder of a run to resume."""
    path = locate_recipe(name)
    tree = read_yaml(path)
    written, given = current_keys(flatten(tree)), current_keys(flatten(overrides or {}))
    # A section with nothing under it reads as null.
    written = {key: value for key, value in written.items() if value is not None or key not in SECTIONS}
    check_keys(written, f"in {path}")
    check_keys(given, "among the overrides")
    if path.name == CONFIG and (stored := stored_settings(path.parent)):
        # The run may have been moved or copied. An `output` that the user has edited in the file still holds.
        if Path(name).expanduser().is_dir() or written.get("output") == stored["output"]:
            written["output"] = str(path.parent)
        if written.get("train.profile") == stored["train.profile"]:
            written["train.profile"] = False
    else:
        _review_dev(written, given)
    settings = {**DEFAULTS, **written, **given}
    by_user = given if shipped_name(tree) else written | given
    _pass_to_stages(settings, by_user)
    settings["output"] = settings["output"] or str(Path("runs", path.stem))
    if settings["train.init_from"]:
        _inherit_model(settings, by_user)
    return from_flat(settings)


def locate_recipe(name: str) -> Path:
    path = Path(name).expanduser()
    if name in shipped("recipes"):
        return locate(name)
    if path.is_dir():
        if not (path / CONFIG).is_file():
            raise UserError(f"{name} is a folder, but not a run's: it has no {CONFIG}. {_recipe_first(name)}")
        return path / CONFIG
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


def stored_settings(folder: Path) -> dict[str, Any] | None:
    """The flat settings of the run in `folder`. None also for a damaged record, which the run itself reports."""
    try:
        return DEFAULTS | current_keys(read_json(folder / RECORD)["settings"])
    except (DamagedFile, OSError, KeyError, AttributeError, TypeError):
        return None


def settings_in_force(output: str) -> dict[str, Any] | None:
    """Those of the run in `output`, if it has got far enough that they can no longer change."""
    folder = Path(output).expanduser()
    stored = stored_settings(folder)
    if stored and any(path.name not in (RECORD, CONFIG) and path.name[0] != "." for path in folder.iterdir()):
        return stored
    return None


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


def _inherit_model(settings: dict[str, Any], by_user: Mapping[str, Any]) -> None:
    """Take the `model.*` settings of `train.init_from`, but for the user's own."""
    keys = [key for key in DEFAULTS if key.startswith("model.") and key not in by_user and key not in _NOT_INHERITED]
    if not keys:
        return
    origin = str(settings["train.init_from"])
    # A run that has begun keeps what it took, even if that model has changed or gone.
    saved = settings_in_force(str(settings["output"]))
    if not saved or not saved["train.init_from"]:
        if not (found := starting_point.model_settings(origin)):
            return
        saved = DEFAULTS | current_keys(flatten(found))
    if "model.head" in keys and ":" in str(head := saved["model.head"]):
        raise UserError(
            f"{origin} has a head from outside mcreason, {head!r}, and loading it runs that module's code. "
            "If you trust it, name it as model.head too."
        )
    settings |= {key: saved[key] for key in keys}


def shipped_name(tree: Mapping[str, Any]) -> str | None:
    """The shipped recipe that says just this. By path or as a copy, it is still not the user's own settings."""
    return next((name for name, path in shipped("recipes").items() if read_yaml(path) == tree), None)


def load_layout(overrides: Mapping[str, Any]) -> FileLayout:
    """For a command that reads one file, from the `data.*` keys that say how."""
    given = flatten(overrides)
    known = [f"data.{key}" for key in flatten(asdict(FileLayout()))]
    if unknown := sorted(given.keys() - set(known)):
        raise UserError(f"unknown key {unknown[0]}; those that say how to read a file are {', '.join(known)}")
    return from_flat(given).data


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
    tree: dict[str, Any] = {}
    # Stored settings are often laid over DEFAULTS, so a value under an old key wins.
    for key, value in sorted(settings.items(), key=lambda item: item[0] in RENAMED):
        *sections, last = RENAMED.get(key, key).split(".")
        node = tree
        for section in sections:
            node = node.setdefault(section, {})
        node[last] = list(map(_plain, value)) if isinstance(value, list | tuple) else _plain(value)
    try:
        return _RECIPE.validate_python(tree)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        key = max((key for key in DEFAULTS if place.startswith(key)), key=len, default=place)
        raise UserError(f"{key} cannot be {str(problem['input'])[:80]!r}: {problem['msg'].lower()}") from error


def _plain(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else value
