"""A run's folder: one job at a time, and never another run's settings or data."""

import hashlib
import json
import logging
import shutil
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mcreason.common.errors import DamagedFile, UserError
from mcreason.common.files import read_json, read_versioned, recover, write_json, writing
from mcreason.common.locks import HostLock, is_held, other_host
from mcreason.training.config.loading import flatten, to_tree, write_recipe
from mcreason.training.config.recipe import Recipe
from mcreason.training.runs import best_model, migrations
from mcreason.training.runs.names import CHECKPOINTS, CONFIG, LOCK, MODEL, RECORD, START, STEPS, SUMMARY
from mcreason.training.runs.record import has_begun

log = logging.getLogger(__name__)

FORMAT_VERSION = 2

MAY_CHANGE = (
    "output",
    "evidence.shared",
    "evidence.textual.judge",
    "model.encoder",
    "model.attention",
    "train.report_to",
    "train.profile",
    "train.save_last",
    "train.eval_on_start",
    ".micro_batch_size",
    ".gradient_checkpointing",
    ".precision",
    ".timeout_seconds",
    ".log_every",
    ".save_every",
    ".save_minutes",
    ".keep_checkpoints",
    "decoding.batch_size",
)
"""Hardware and logging settings, in any stage."""


def lock(folder: Path) -> HostLock:
    """Take the folder. If a job on another host had it, wait to see whether that one is still alive."""
    held = HostLock(folder / LOCK)
    try:
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            if first := other_host(held.path):
                log.warning("A job on %s had %s a moment ago. Waiting to see whether it has ended.", first[0], folder)
            while first and other_host(held.path) == first:  # until it beats again, lets go, or is too old
                time.sleep(0.2)
            if not held.acquire(timeout=2):
                raise UserError(f"another job is using {folder}. Wait for it, or give this one another output.")
    except OSError as error:
        raise UserError(f"output: cannot use {folder} as a folder: {error.strerror}") from error
    return held


def is_in_use(folder: Path) -> bool:
    return is_held(folder / LOCK)


def has_progress(folder: Path) -> bool:
    return (folder / SUMMARY).exists() or any(folder.glob(STEPS))


def changes_between(
    before: Mapping[str, Any], data_before: Mapping[str, str], now: Mapping[str, Any], data_now: Mapping[str, str]
) -> list[str]:
    """The differences between two sets of flat settings, with their data's digests, that would alter the training."""
    before, changes = migrations.upgrade_settings(before), []
    for key, value in now.items():
        if key in data_before and key in data_now:
            if data_before[key] != data_now[key]:
                kind = "backbone" if key.endswith("backbone") else "model" if key == "train.init_from" else None
                how = f"is not the {kind} that it was" if kind else "does not hold the data that it did"
                changes.append(f"{key} ({value}) {how}")
        elif before[key] != value and not key.endswith(MAY_CHANGE):
            changes.append(f"{key} was {before[key]} and is now {value}")
    return changes


def identity(settings: Mapping[str, Any], *more: object) -> str:
    """Return a name for what these flat settings train, on which all releases agree."""
    chosen = migrations.settings_to_hash(
        {key: value for key, value in settings.items() if not key.endswith(MAY_CHANGE)}
    )
    return hashlib.sha256(json.dumps([chosen, *more], sort_keys=True).encode()).hexdigest()[:10]


class RunFolder:
    def __init__(self, recipe: Recipe) -> None:
        self.path = Path(recipe.output).expanduser()
        self.recipe = recipe
        self.digests: dict[str, str] = {}
        """The content of each setting that names data or a backbone, so that the files themselves may move."""
        self.commits: dict[str, str] = {}
        self._lock: HostLock | None = None

    def check(self) -> dict[str, str]:
        """Refuse a folder that is not this run's, and write nothing. Returns the digests that it has on record."""
        present = {path.name for path in self.path.glob("[!.]*")}
        if RECORD not in present:
            if CONFIG in present and present & {CHECKPOINTS, "metrics.jsonl", SUMMARY}:
                raise DamagedFile(
                    f"{self.path / RECORD} is missing, so there is no telling whether this is the run that was in "
                    "that folder. Put it back, or set output=NEW_FOLDER."
                )
            if present:
                raise UserError(
                    f"{self.path} holds other files ({min(present)}), so it is left alone. Set another output."
                )
            return {}
        record = read_versioned(self.path / RECORD, FORMAT_VERSION)
        if not all(isinstance(record.get(key), dict) for key in ("settings", "data")):
            raise DamagedFile(f"{self.path / RECORD} is damaged: it lacks the settings or the data's checksums")
        if not has_begun(self.path):
            return {}
        self._refuse_changes(record["settings"], record["data"])
        return dict(record["data"])

    def result(self) -> dict[str, Any] | None:
        """The summary, if this run has finished and its model is whole. It takes no lock and writes nothing."""
        if not (self.path / SUMMARY).exists():
            return None
        self.check()
        summary = read_json(self.path / SUMMARY)
        if missing := {"best_step", "stages"} - summary.keys():
            raise DamagedFile(f"{self.path / SUMMARY} is damaged: it lacks {min(missing)}")
        try:
            if best_model.verify(self.path, best_model.READER_FILES)["step"] != summary["best_step"]:
                raise DamagedFile(f"{self.path / MODEL} is not the model that {SUMMARY} tells of")
        except DamagedFile as damage:
            if not any(self.path.glob(STEPS)):
                raise best_model.beyond_repair(self.path, damage, summary["best_step"]) from damage
            log.warning("The run in %s has finished, but %s.", self.path, damage)
            return None
        return summary

    def claim(self) -> None:
        """Make the folder this run's, or refuse."""
        self._lock = lock(self.path)
        if (self.path / RECORD).exists():
            read_versioned(self.path / RECORD, FORMAT_VERSION)
            recover(self.path)
        digests = self.check() | self.digests
        settings = flatten(to_tree(self.recipe))  # config.yaml has them too, but that is the user's to edit
        version = migrations.defaults_version(self.path) if has_begun(self.path) else migrations.DEFAULTS_VERSION
        record = {"format_version": FORMAT_VERSION, "defaults_version": version, "settings": settings, "data": digests}
        write_json(self.path / RECORD, record | {"commits": self.commits})
        write_recipe(self.path / CONFIG, self.recipe)

    def finish(self, summary: Mapping[str, Any]) -> None:
        write_json(self.path / SUMMARY, summary)
        shutil.rmtree(self.path / START, ignore_errors=True)

    def release(self) -> None:
        if self._lock:
            self._lock.release()

    def _refuse_changes(self, settings: Mapping[str, Any], digests: Mapping[str, str]) -> None:
        if migrations.start_may_move(settings, digests, self.path) and self.recipe.train.init_from:
            settings = {**settings, "train.init_from": self.recipe.train.init_from}
        if changes := changes_between(settings, digests, flatten(to_tree(self.recipe)), self.digests):
            weights = [*sorted(self.path.glob(STEPS))[-1:], *self.path.glob(MODEL)]
            reuse = f", and add train.init_from={weights[-1]} to start from its weights" if weights else ""
            raise UserError(
                f"{self.path} holds another run, which is left as it is: {'; '.join(changes)}. "
                f"Set output=NEW_FOLDER to start afresh{reuse}."
            )
