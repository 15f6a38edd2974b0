"""Keeping all runs of a search or a study on the same data, backbones and code of outside heads.

Each run reads the files for itself, perhaps days after the first, and puts their digests in its `run.json`.
"""

import logging
import shutil
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from mcreason.common.errors import UserError
from mcreason.training.config.loading import flatten, to_tree
from mcreason.training.config.recipe import Recipe
from mcreason.training.experiments.jobs import Failure, Job, data_digests
from mcreason.training.runs.head_digest import HEAD_CODE, head_digest
from mcreason.training.runs.record import RunRecord, read_record
from mcreason.training.runs.run_folder import has_progress, is_in_use
from mcreason.training.runs.run_settings import as_typed

log = logging.getLogger(__name__)

SET_ASIDE = "set-aside"


def _name(key: str, settings: Mapping[str, Any]) -> str:
    """Two runs must agree on the digest of `key` if they agree on this."""
    keys = [key]
    if key.startswith("data."):
        keys = sorted(each for each in settings if each.startswith("data."))
        if settings.get("data.dev_fraction") or settings.get("data.fold"):  # what a model has seen is not held out
            keys += ["model.backbone", "model.pretrained", "train.init_from"]
    elif key.endswith("backbone"):  # its weights count only if the run starts from them
        keys += ["model.pretrained", "train.init_from"]
    return repr([key, *(settings.get(each) for each in keys)])


def _head_of(folder: Path) -> tuple[str, str] | None:
    """Return (name, digest of the code), if the run there has recorded an outside head."""
    record = read_record(folder)
    return (
        (record.settings["model.head"], record.digests[HEAD_CODE]) if record and HEAD_CODE in record.digests else None
    )


class Inputs:
    def __init__(self, folder: Path, kind: str) -> None:
        """`kind` is `search` or `study`."""
        self.folder, self.kind = folder, kind
        self._digests: dict[str, str] = {}
        self._heads: dict[str, str] = {}
        """By name, the digest of an outside head's code in the runs that count."""
        self._origins: dict[Job, tuple[Recipe, Mapping[str, str]]] = {}
        self._found: dict[Job, list[str]] = {}
        """The keys that have changed, for each job whose record has been read. Only agreement is final."""

    def expect(self, job: Job, origin: Recipe, digests: Mapping[str, str]) -> None:
        """`digests` are those of `origin`, which is the job's recipe, or the one that it is a variation of."""
        settings = flatten(to_tree(origin))
        self._digests |= {_name(key, settings): digest for key, digest in digests.items()}
        self._origins[job] = origin, digests

    def remember(self, record: RunRecord) -> None:
        """Take what a finished run read as right, where nothing else says."""
        for key, digest in record.digests.items():
            self._digests.setdefault(_name(key, record.settings), digest)

    def remember_head(self, folder: Path) -> None:
        """Take the head's code in this run as right, and warn if it has been edited since."""
        if (found := _head_of(folder)) and found[0] not in self._heads:
            self._heads[found[0]] = found[1]
            with suppress(UserError):  # results can be shown without the head
                if head_digest(found[0]) != found[1]:
                    log.warning(
                        "The code of %s has changed. This %s's results are the earlier code's", found[0], self.kind
                    )

    def changed(self, job: Job) -> list[str]:
        """The keys for which the run in the job's folder has read something else. Empty if it has yet to read."""
        if self._found.get(job) != [] and (record := read_record(job.folder)):
            settings = flatten(to_tree(job.recipe))
            names = {key: _name(key, settings) for key in record.digests if key != HEAD_CODE}
            new = {key for key, name in names.items() if name not in self._digests}
            changed = [key for key in names if key not in new and self._digests[names[key]] != record.digests[key]]
            if not changed and new & self._origins[job][1].keys():  # as with a `data.train_limit` of its own
                changed = self._reread(job)
            if not changed:
                self._digests |= {names[key]: record.digests[key] for key in new}
            self._found[job] = changed
            return changed
        return []

    def prepare(self, job: Job) -> None:
        """Before a job starts: clear its folder of a run on other input, which a worker that was killed can leave."""
        if has_progress(job.folder):
            self.remember_head(job.folder)
        if (head := job.recipe.model.head) in self._heads and head_digest(head) != self._heads[head]:
            raise self._stop(f"the code of {head}", job)
        self._found.pop(job, None)
        if self.changed(job) and not is_in_use(job.folder):
            self._clear(job, self._found[job][0])
        self._found.pop(job, None)  # a run that has not got far writes its record anew

    def check(self, job: Job, failure: Failure | None) -> None:
        """After a job: stop the command if the input has changed, before the job's score or failure can count."""
        self._found.pop(job, None)
        if not failure and (found := _head_of(job.folder)) and self._heads.setdefault(*found) != found[1]:
            self._clear(job, "head")
            raise self._stop(f"the code of {found[0]}", job)
        if changed := self.changed(job):
            self._clear(job, changed[0])
        elif failure and failure.kind == "refused":
            changed = self._reread(job)
            if not changed and "holds another run" in failure.message:  # it was resumed with another backbone
                raise UserError(f"{job.name} cannot go on, so the {self.kind} stops: {failure.message}")
        if changed:
            settings = flatten(to_tree(job.recipe))
            names = " and ".join(f"{key} ({as_typed(settings.get(key) or settings['data.train'])})" for key in changed)
            raise self._stop(names, job)

    def _stop(self, changed: str, job: Job) -> UserError:
        return UserError(
            f"{changed} changed after this {self.kind} began, so it stops, and {job.name} does not count. "
            "Restore what was there, and the same command goes on. Or set output=NEW_FOLDER to start afresh."
        )

    def _reread(self, job: Job) -> list[str]:
        origin, digests = self._origins[job]
        try:
            now = data_digests(origin, job.only)
        except UserError as error:
            raise UserError(
                f"the {self.kind}'s data can no longer be read: {str(error).rstrip('.')}. "
                "Once it is restored, the same command goes on."
            ) from error
        return [key for key, digest in digests.items() if now.get(key) != digest]

    def _clear(self, job: Job, changed: str) -> None:
        if has_progress(job.folder):
            (aside := self.folder / SET_ASIDE).mkdir(exist_ok=True)
            place = next(path for n in count(1) if not (path := aside / f"{job.folder.name}-{n}").exists())
            job.folder.rename(place)
            log.warning("The run of %s read another %s, and is now in %s", job.name, changed, place)
        else:
            shutil.rmtree(job.folder)
        self._found.pop(job, None)
