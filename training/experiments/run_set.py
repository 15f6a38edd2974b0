"""A fixed list of runs, as one of its workers sees it. The run folders are all the state there is."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mcreason.common.errors import UserError
from mcreason.common.files import read_json
from mcreason.training.config.recipe import Recipe
from mcreason.training.experiments.inputs import Inputs
from mcreason.training.experiments.jobs import Failure, Job, remove
from mcreason.training.experiments.locks import Locks
from mcreason.training.runs.names import SUMMARY

log = logging.getLogger(__name__)

GIVE_UP_AFTER = 3


class RunSet:
    def __init__(self, jobs: Sequence[Job], inputs: Inputs, locks: Locks, lock_prefix: str = "") -> None:
        self.jobs, self.inputs, self.locks, self.lock_prefix = jobs, inputs, locks, lock_prefix
        self.failures: dict[Job, Failure] = {}
        self.running: set[Job] = set()
        for job in jobs:
            if self._is_finished(job):  # this also makes its backbone the one that the others must have
                inputs.remember_head(job.folder)

    def _summary_path(self, job: Job) -> Path:
        return job.folder / "evidence" / job.only / SUMMARY if job.only else job.folder / SUMMARY

    def summary(self, job: Job) -> dict[str, Any] | None:
        if not self._is_finished(job):
            return None
        summary = read_json(self._summary_path(job))
        return {"stages": {job.only: summary}} if job.only else summary

    def _is_finished(self, job: Job) -> bool:
        return self._summary_path(job).exists() and not self.inputs.changed(job)

    def _has_ended(self, job: Job) -> bool:
        return job not in self.running and (job in self.failures or self._is_finished(job))

    def largest_recipes(self) -> list[Recipe]:
        return [job.recipe for job in self.jobs]

    def progress(self) -> tuple[int, int]:
        ended = sum(map(self._has_ended, self.jobs))
        causes = {failure.message for failure in self.failures.values()}
        if ended == len(self.failures) >= GIVE_UP_AFTER and len(causes) == 1:
            raise UserError(
                f"every run so far has failed in the same way, so the {self.inputs.kind} stops: {causes.pop()}"
            )
        return ended, len(self.jobs)

    def take(self) -> Job | None:
        for job in self.jobs:
            if not self._has_ended(job) and self.locks.take(self.lock_prefix + job.folder.name):
                self.inputs.prepare(job)
                self.running.add(job)
                return job
        return None

    def watch(self, job: Job) -> bool:
        self.locks.check()
        return not self.inputs.changed(job)

    def finish(self, job: Job, failure: Failure | None) -> None:
        self.inputs.check(job, failure)
        if failure:
            self.failures[job] = failure
            log.warning("%s failed: %s", job.name, failure.message)
        else:
            remove(job.folder, "checkpoints")
            accuracy = (self.summary(job) or {}).get("dev_accuracy")
            log.info("%s: %s", job.name, "finished" if accuracy is None else f"{accuracy:.1%}")
        self.running.remove(job)
        self.locks.release(self.lock_prefix + job.folder.name)
