"""A study's runs, as one of its workers sees them. The run folders are all the state there is."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mcreason.common.errors import UserError
from mcreason.common.files import read_json
from mcreason.training.config.loading import flatten, to_tree
from mcreason.training.experiments.inputs import Inputs
from mcreason.training.experiments.jobs import SHARED_EVIDENCE, Failure, Job, data_digests, remove
from mcreason.training.experiments.locks import FileLocks
from mcreason.training.experiments.study.design import StudyRun, slug
from mcreason.training.runs.migrations import defaults_of
from mcreason.training.runs.names import RECORD, SUMMARY
from mcreason.training.runs.run_folder import MAY_CHANGE, identity

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
GIVE_UP_AFTER = 3
JUDGE = "evidence.textual.judge"


class Study:
    def __init__(self, runs: Sequence[StudyRun], only: str | None, folder: Path) -> None:
        """A run's folder is named by its settings and data, so runs that are the same are trained once."""
        self.only, self.folder = only, folder
        self.inputs = Inputs(folder, "study")
        self.jobs: list[Job] = []
        """One for each run."""
        known: dict[str, dict[str, str]] = {}
        named: dict[str, Job] = {}
        for run in runs:
            recipe = run.recipe
            if (data := repr((recipe.data, recipe.evidence))) not in known:
                known[data] = data_digests(recipe, only)
            settings = flatten(to_tree(recipe))
            # A run may change these when it resumes, but a table may be about them.
            compared = sorted(key for key in {*run.varied, "train.precision"} if key.endswith(MAY_CHANGE))
            hardware = [(key, settings[key]) for key in compared if settings[key] != defaults_of(1)[key]]
            key = identity(settings | known[data], only, *hardware)
            if settings[JUDGE] and "textual" in recipe.evidence.sources and not self._is_older(key, settings[JUDGE]):
                key = identity(settings | known[data], only, *hardware, settings[JUDGE])  # its figure is in the table
            if key not in named:
                name = slug(f"{run.part} {run.variant}")[:50].strip("-") + f"-seed{run.seed}"
                recipe.output = str(next((folder / "runs").glob(f"*-{key}"), folder / "runs" / f"{name}-{key}"))
                if recipe.evidence.sources and not only:
                    recipe.evidence.shared = recipe.evidence.shared or str(folder / SHARED_EVIDENCE)
                named[key] = Job(run.name, recipe, only)
                self.inputs.expect(named[key], recipe, known[data])
            self.jobs.append(named[key])
        self.distinct = list(named.values())
        self.failures: dict[Job, Failure] = {}
        self.locks = FileLocks(folder)
        for job in self.distinct:
            self._is_finished(job)  # so that it is the finished runs' backbones that the others must have

    def _is_older(self, key: str, judge: str) -> bool:
        """Whether this run was begun by a release that had no judge, and has had no other since."""
        paths = self.folder.glob(f"runs/*-{key}/{RECORD}")
        return any(read_json(path).get("settings", {}).get(JUDGE, judge) == judge for path in paths)

    def _summary_path(self, job: Job) -> Path:
        return job.folder / "evidence" / self.only / SUMMARY if self.only else job.folder / SUMMARY

    def summary(self, job: Job) -> dict[str, Any] | None:
        if not self._is_finished(job):
            return None
        path = self._summary_path(job)
        return {"stages": {self.only: read_json(path)}} if self.only else read_json(path)

    def _is_finished(self, job: Job) -> bool:
        return self._summary_path(job).exists() and not self.inputs.changed(job)

    def _ended(self, job: Job) -> bool:
        return job in self.failures or self._is_finished(job)

    def progress(self) -> tuple[int, int]:
        ended = sum(self._ended(job) and job.folder.name not in self.locks.held for job in self.distinct)
        causes = {failure.message for failure in self.failures.values()}
        if ended == len(self.failures) >= GIVE_UP_AFTER and len(causes) == 1:
            raise UserError(f"every run so far has failed in the same way, so the study stops: {causes.pop()}")
        return ended, len(self.distinct)

    def take(self) -> Job | None:
        job = next((job for job in self.distinct if not self._ended(job) and self.locks.take(job.folder.name)), None)
        if job:
            self.inputs.prepare(job)
        return job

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
        self.locks.release(job.folder.name)
