"""From `compare`'s arguments to groups of runs. A group is one recipe's seeds, or a single run or model."""

import glob
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mcreason.common.errors import UserError
from mcreason.common.files import read_json
from mcreason.inference.locate import TRIALS, find_model
from mcreason.training.experiments.study.design import slug
from mcreason.training.runs.names import RECORD, SEARCH_RESULT, STUDY
from mcreason.training.runs.record import read_record
from mcreason.training.runs.run_folder import MAY_CHANGE
from mcreason.training.runs.run_settings import differing_settings


class Group(NamedTuple):
    name: str
    runs: list[str]
    caveat: str | None = None
    """Why its stored score on dev flatters it."""


def folder_of(name: str) -> Path:
    """Return the run's folder, if `name` is a run, its model or a search."""
    path = Path(name).expanduser()
    if (path / TRIALS).is_file():
        path = find_model(path)
    return path.parent if path.name == "model" and not (path / RECORD).exists() else path


def groups_of(names: Sequence[str], need_models: bool) -> list[Group]:
    """With `need_models`, a confirmed search is only the run whose weights it has kept."""
    groups = [group for name in names for group in _expand(name, need_models)]
    if len(groups) < 2:
        raise UserError("compare needs two runs or more, or a study with two variants")
    return groups


def _expand(name: str, need_models: bool) -> list[Group]:
    path = Path(name).expanduser()
    study, _, variant = name.partition(":")
    if (path / STUDY).is_file():
        return _variants(name, "")
    if variant and Path(study, STUDY).expanduser().is_file():
        return _variants(study, variant)
    if (path / TRIALS).is_file():
        return [_search(name, need_models)]
    if path.is_dir():
        runs = [] if (path / RECORD).exists() else [str(each.parent) for each in sorted(path.glob(f"*/{RECORD}"))]
    elif "," in name:
        runs = name.split(",")
    else:
        runs = [each for each in sorted(glob.glob(str(path))) if Path(each, RECORD).exists()]
    return [_seeds(name, runs) if runs else Group(name, [name])]


def _variants(name: str, wanted: str) -> list[Group]:
    folder = Path(name).expanduser()
    tables = sorted(folder.glob("*.table.json"), key=lambda path: path.stat().st_mtime)
    found: dict[str, list[str]] = {}
    for run in read_json(tables[-1])["runs"] if tables else ():
        full = f"{run['part']} {run['variant']}".strip()
        named = not wanted or slug(wanted) in map(slug, (run["part"], run["variant"], full))
        if named and run["dev_accuracy"] is not None:
            found.setdefault(f"{name}:{full}", []).append(str(folder / "runs" / Path(run["folder"]).name))
    if not found:
        raise UserError(f"the study in {name} has no finished run" + f" of a variant or part {wanted}" * bool(wanted))
    return [Group(variant, runs) for variant, runs in found.items()]


def _search(name: str, need_models: bool) -> Group:
    folder = Path(name).expanduser()
    result = read_json(folder / SEARCH_RESULT) if (folder / SEARCH_RESULT).exists() else {}
    caveat = "was picked as its search's best on the dev questions, which flatters it here"
    if result.get("expected_accuracy") is not None:
        caveat += f". Expect {result['expected_accuracy']:.1%} on new ones"
    confirmed = (
        [folder / run for run in result["confirmation"]["trials"][0]["runs"]] if result.get("confirmation") else []
    )
    current = not need_models and folder_of(name) in confirmed
    return Group(name, list(map(str, confirmed)) if current else [name], caveat)


def _seeds(name: str, runs: Sequence[str]) -> Group:
    """Refuse runs that are not seeds of one recipe, whose spread would say nothing of a seed's luck."""
    records = [read_record(folder_of(run)) for run in runs]
    for run, record in zip(runs, records, strict=True):
        if not record:
            raise UserError(f"{run}, in the group {name}, is not a run's folder")
    if keys := {key for own in differing_settings(records) for key in own if not key.endswith((".seed", *MAY_CHANGE))}:
        raise UserError(f"{name} is not a group of seeds: its runs differ in {min(keys)}. Name them one by one.")
    if len({record.settings["train.seed"] for record in records if record}) < len(runs):
        raise UserError(f"{name} is not a group of seeds: two of its runs have the same train.seed")
    return Group(name, list(runs))
