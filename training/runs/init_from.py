"""What is known of the model that `train.init_from` names, without loading it."""

import os
from pathlib import Path
from typing import Any

from mcreason.common.errors import DamagedFile, UserError
from mcreason.common.files import read_json
from mcreason.common.hub import split_revision
from mcreason.inference.locate import TRIALS, find_model
from mcreason.modeling.config import MANIFEST
from mcreason.training.runs.names import CHECKPOINTS, MODEL, RECORD


def local_model(name: str) -> Path | None:
    """The folder of a saved model, given as itself or as its run."""
    path = Path(name).expanduser()
    return next((folder for folder in (path, path / MODEL) if (folder / MANIFEST).is_file()), None)


def run_of_checkpoint(name: str) -> Path | None:
    path = Path(name).expanduser().absolute()
    if path.is_dir() and path.parent.name == CHECKPOINTS and (path.parents[1] / RECORD).is_file():
        return path.parents[1]
    return None


def is_missing_path(name: str) -> bool:
    """Whether `name` is surely meant as a path, and not as a name on the Hub, and nothing is there."""
    owner, _, rest = name.partition("/")
    is_path = name.startswith(("/", ".", "~")) or "/" in rest.partition("@")[0] or os.path.isdir(owner)
    return is_path and not Path(name).expanduser().exists()


def model_folder(name: str) -> Path:
    if is_missing_path(name):
        raise UserError(f"train.init_from: there is no model at {name}")
    return find_model(name)


def model_settings(name: str) -> dict[str, Any]:
    """Its `model.*` settings, dotted or nested."""
    if run := run_of_checkpoint(name):
        return _section(run / RECORD, "settings")
    path = Path(name).expanduser()
    if path.is_dir() and not local_model(name) and not (path / TRIALS).is_file():
        return {}  # a checkpoint that has been taken out of its run, or something that the run will refuse
    folder = model_folder(name)
    model = _section(folder / MANIFEST, "model")
    if not _is_at_hand(str(model.get("backbone"))):
        model["backbone"] = str(folder)  # it has the backbone's config and tokenizer
    return {"model": model}


def _section(path: Path, key: str) -> dict[str, Any]:
    if not isinstance(section := read_json(path).get(key), dict):
        raise DamagedFile(f"{path} is damaged: it lacks {key}")
    return section


def _is_at_hand(backbone: str) -> bool:
    from huggingface_hub import try_to_load_from_cache

    if Path(backbone).expanduser().is_dir():
        return True
    repository, revision = split_revision(backbone)
    try:
        return isinstance(try_to_load_from_cache(repository, "config.json", revision=revision), str)
    except ValueError:  # not even in the form of a Hub name
        return False
