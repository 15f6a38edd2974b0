"""What keeps the runs, searches and studies of earlier releases going with the training that they began with.

When you change a default, or add a key whose default trains otherwise than before, add a row to `OLD_DEFAULTS`. When
you change a shipped recipe, add one to `OLD_RECIPES`. tests/formats/test_settings.py names any row that is missing.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mcreason.common.errors import DamagedFile
from mcreason.common.files import read_json
from mcreason.training.config.loading import DEFAULTS
from mcreason.training.runs.names import RECORD, SEARCH, STEPS, STUDY, SUMMARY

if TYPE_CHECKING:
    from optuna.storages import RDBStorage

DEFAULTS_VERSION = 2
"""Stored with a run, a search or a study when it begins. One without it has version 1, which the tables describe."""

OLD_DEFAULTS: dict[str, Any] = {
    "data.split_rule": "passage",
    "train.cutting": "tail",
    "evidence.retrieved.method": "bm25",
    "evidence.retrieved.save_corpus": True,
}
"""By key: the value with which version 1 trained unless told otherwise, where that is not today's default."""

OLD_RECIPES: dict[str, dict[str, Any]] = {
    "finetune": {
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
        "train.lr": "5e-5",  # as YAML reads it, so that a copy of the old file is recognised
    },
}
"""By shipped recipe and key: the value that version 1 gave it, where today's file gives another."""

RENAMED = {"model.cegi.token_limit": "model.cegi.activation_clamp"}


def defaults_version(folder: Path) -> int:
    """Return the version of the defaults with which the run, search or study in `folder` began, or else today's."""
    for name in RECORD, SEARCH, STUDY:
        with suppress(DamagedFile, OSError):
            return 1 if read_json(folder / name).get("defaults_version", 1) == 1 else DEFAULTS_VERSION
    return DEFAULTS_VERSION


def defaults_of(version: int) -> dict[str, Any]:
    return DEFAULTS | OLD_DEFAULTS if version == 1 else DEFAULTS


def recipe_of(version: int, name: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the shipped recipe `name` as that version had it, given today's flat `settings` for it."""
    return {**settings, **(OLD_RECIPES.get(name, {}) if version == 1 else {})}


def rename_keys(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {RENAMED.get(key, key): value for key, value in stored.items()}


def upgrade_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return all of today's keys, from the flat settings that any release stored."""
    return DEFAULTS | OLD_DEFAULTS | rename_keys(stored)


def settings_to_hash(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Drop version 1's defaults and restore its names, so that folders named by a hash of the rest are still found."""
    defaults, first_names = defaults_of(1), {new: old for old, new in RENAMED.items()}
    return {first_names.get(key, key): value for key, value in settings.items() if value != defaults.get(key)}


def start_may_move(stored: Mapping[str, Any], digests: Mapping[str, str], folder: Path) -> bool:
    """Version 1 has no digest of `train.init_from`, but its checkpoints have one of any frozen weights from there."""
    frozen = stored.get("model.lora.rank") or stored.get("model.frozen_layers") is not None
    resumes = any(folder.glob(STEPS)) and not (folder / SUMMARY).exists()
    return bool(stored.get("train.init_from") and "train.init_from" not in digests and frozen and resumes)


def credits_in_card(card: Path) -> list[list[str]]:
    """Return (setting, name, credit, terms) from a model card. The first release wrote no `credits.json`."""
    section = card.read_text(encoding="utf-8", errors="replace").partition("\n## Data\n")[2].partition("\n## ")[0]
    rows = [re.split(r"(?<!\\)\|", line)[1:-1] for line in section.splitlines() if line.startswith("|")]
    return [[re.sub(r"\\(.)", r"\1", cell.strip()) for cell in row] for row in rows[2:] if len(row) == 4]


def predates_judge(study: Path, identity: str, judge: str) -> bool:
    """Whether a study's run was begun by a release that had no judge, and has had no other since."""
    paths = study.glob(f"runs/*-{identity}/{RECORD}")
    return any(read_json(path).get("settings", {}).get("evidence.textual.judge", judge) == judge for path in paths)


def upgrade_search_terms(terms: Mapping[str, str]) -> dict[str, str]:
    """`terms` are what a search recorded of its space and its sampler."""
    names = {f"the space of {old}": f"the space of {new}" for old, new in RENAMED.items()}
    return {names.get(term, term): value for term, value in terms.items()}


def upgrade_trials(storage: "RDBStorage", study_name: str) -> None:
    """Rename the parameters of a search's trials in its database, since Optuna's samplers know them by name."""
    from sqlalchemy import text

    rename = text(
        "UPDATE trial_params SET param_name = :new WHERE param_name = :old "
        "AND trial_id IN (SELECT trial_id FROM trials WHERE study_id = :study)"
    )
    study = storage.get_study_id_from_name(study_name)
    with storage.engine.begin() as connection:
        connection.execute(rename, [{"old": old, "new": new, "study": study} for old, new in RENAMED.items()])
