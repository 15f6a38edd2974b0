"""`--confirm`: training a search's best trials again on new seeds, and picking by their mean."""

from collections.abc import Sequence
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mcreason.common.errors import UserError
from mcreason.training.experiments.jobs import Failure, Job, Runner, remove
from mcreason.training.experiments.run_set import RunSet
from mcreason.training.experiments.search import records
from mcreason.training.experiments.search.trials import Search

DEFAULT_SEEDS = 3
MAX_RUNS = 1000


class Candidate(NamedTuple):
    number: int
    jobs: list[Job]
    """One for each seed."""


class _Reruns(RunSet):
    def __init__(self, search: Search, candidates: Sequence[Candidate]) -> None:
        jobs = [job for same_seed in zip(*(each.jobs for each in candidates), strict=True) for job in same_seed]
        super().__init__(jobs, search.inputs, search.locks, f"{search.study_lock}-")
        self.candidates = candidates

    def finish(self, job: Job, failure: Failure | None) -> None:
        """Keep one model for each trial: the first seed's, which no score has picked."""
        super().finish(job, failure)
        siblings = next(each.jobs for each in self.candidates if job in each.jobs)
        for later in [each for each in siblings if self.summary(each)][1:]:
            remove(later.folder, "model")

    def outcome(self, candidate: Candidate, folder: Path) -> dict[str, Any]:
        finished = {job: summary["dev_accuracy"] for job in candidate.jobs if (summary := self.summary(job))}
        return {
            "number": candidate.number,
            "accuracies": list(finished.values()),
            "mean": float(np.mean(list(finished.values()))) if finished else None,
            "runs": [str(job.folder.relative_to(folder)) for job in finished],
        }


def confirm(search: Search, top: int, seed_count: int, train: Runner) -> None:
    """Store the outcome with the search, best first. A trial that fails on a seed ranks below those that do not."""
    trials = search.trials()
    used = {search.recipe.train.seed, *(trial.params.get("train.seed") for trial in trials)}
    seeds = list(islice((seed for seed in count(1) if seed not in used), seed_count))
    candidates = []
    for trial in records.ranked(trials)[:top]:
        folders = {seed: search.folder / "confirm" / f"{trial.number:04d}-seed{seed}" for seed in seeds}
        jobs = [
            search.job(f"trial {trial.number}, seed {seed}", trial.params | {"train.seed": seed}, folder)
            for seed, folder in folders.items()
        ]
        candidates.append(Candidate(trial.number, jobs))
    if not candidates:
        return
    reruns = _Reruns(search, candidates)
    train(reruns, "run")
    outcomes = [reruns.outcome(candidate, search.folder) for candidate in candidates]
    outcomes.sort(key=lambda outcome: (len(outcome["runs"]), outcome["mean"] or 0), reverse=True)
    if not outcomes[0]["runs"]:
        raise UserError(f"every run on a new seed failed: {next(iter(reruns.failures.values())).message}")
    search.study.set_user_attr(records.CONFIRMATION, {"seeds": seeds, "trials": outcomes})
