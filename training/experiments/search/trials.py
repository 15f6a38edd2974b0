"""A search, as one of its workers sees it: drawing trials, taking up those of dead workers, pruning and recording."""

import logging
import math
import re
import time
import uuid
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import distribution_to_json
from optuna.pruners import MedianPruner, NopPruner, SuccessiveHalvingPruner
from optuna.samplers import BaseSampler, GridSampler, RandomSampler, TPESampler
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, TrialState

from mcreason.common.errors import UserError
from mcreason.common.files import read_json, write_json
from mcreason.training.config.loading import flatten, from_flat, to_tree
from mcreason.training.config.recipe import Recipe
from mcreason.training.experiments.inputs import Inputs
from mcreason.training.experiments.jobs import SHARED_EVIDENCE, Failure, Job, remove
from mcreason.training.experiments.locks import Locks
from mcreason.training.experiments.search import records, result
from mcreason.training.experiments.search.evaluation_schedule import MIN_EVALUATIONS, EvaluationSchedule
from mcreason.training.experiments.search.space import Space, settings_of, with_params
from mcreason.training.runs import migrations
from mcreason.training.runs.metrics_log import read_metrics
from mcreason.training.runs.names import SEARCH, SEARCH_RESULT, SUMMARY
from mcreason.training.runs.record import read_record
from mcreason.training.runs.run_folder import changes_between, is_in_use
from mcreason.training.runs.run_settings import show

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
DEFAULT_TRIALS = 20
PRUNERS = {
    "median": lambda: MedianPruner(n_startup_trials=3),
    "halving": lambda: SuccessiveHalvingPruner(min_resource=1, reduction_factor=2),
    "none": NopPruner,
}
GIVE_UP_AFTER = {"refused": 3, "crashed": 3, "diverged": 5, "out of memory": 5}
"""Trials that fail alike while none has scored. The last two depend more on what was drawn."""
CHECK_SECONDS = 5.0


@dataclass(frozen=True)
class SearchOptions:
    """The flags of `mcreason search`."""

    trials: int | None = None
    space: str | None = None
    sampler: str | None = None
    pruner: str = "median"
    seed: int = 0
    storage: str | None = None
    name: str = ""
    confirm: int | None = None
    seeds: int | None = None


class _Grid(GridSampler):
    def before_trial(self, study: optuna.Study, trial: FrozenTrial) -> None:
        """Take the first untried point. Optuna's goes by the trial's number, in an order that a renamed key changes."""
        if "grid_id" not in trial.system_attrs:
            tried = {tuple(map(each.params.get, self._param_names)) for each in study.trials if each.params}
            index = next(index for index, point in enumerate(self._all_grids) if point not in tried)
            study._storage.set_trial_system_attr(trial._trial_id, "grid_id", index)

    def after_trial(self, *arguments: Any, **options: Any) -> None:
        """Optuna's would stop `Study.optimize`, which is not running."""


class Search:
    def __init__(
        self,
        recipe: Recipe,
        digests: dict[str, str],
        space: Space,
        options: SearchOptions,
        storage: RDBStorage,
        locks: Locks,
    ) -> None:
        """The recipe's `output` is the search's folder, and `digests` are those of its data."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        self.recipe, self.digests, self.space, self.options = recipe, digests, space, options
        self.storage, self.locks = storage, locks
        self.folder = Path(recipe.output).expanduser()
        self.settings = flatten(to_tree(recipe))
        if recipe.evidence.sources or "evidence.sources" in space.distributions:
            self.settings["evidence.shared"] = recipe.evidence.shared or str(self.folder / SHARED_EVIDENCE)
        self.total = options.trials or DEFAULT_TRIALS
        if space.sampler == "grid":
            points = math.prod(map(len, space.grid().values()))
            self.total = min(options.trials or points, points)
            if self.total < (options.trials or 0):
                log.warning("The grid has only %d points, so that is the number of trials", points)
        self.running: dict[Job, optuna.Trial] = {}
        self.pruned: set[Job] = set()
        self._checked = time.monotonic()
        self.schedule = EvaluationSchedule()
        self.study_lock = f"{self.options.name.encode().hex()[:200]}-study"
        with locks.holding(self.study_lock):
            self.study = self._open()
        self.evaluations: int | None = self.study.user_attrs["mcreason"].get("evaluations")
        self.grid = _Grid(self.space.grid(), options.seed) if space.sampler == "grid" else None
        self.inputs = Inputs(self.folder, "search")
        self._review_earlier_trials()

    def _open(self) -> optuna.Study:
        name = self.options.name
        where: dict[str, Any] = {"study_name": name, "storage": self.storage}
        study = optuna.create_study(**where, direction="maximize", load_if_exists=True)
        before = study.user_attrs.get("mcreason")
        terms = {f"the space of {key}": distribution_to_json(each) for key, each in self.space.distributions.items()}
        terms |= {"--sampler": self.space.sampler, "--seed": str(self.options.seed)}
        settings = {key: value for key, value in self.settings.items() if key != "data.test"}
        record: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "id": uuid.uuid4().hex,
            "settings": settings,
            "data": self.digests,
            "terms": terms,
        }
        if (before or record)["format_version"] > FORMAT_VERSION or (not before and study.trials):
            raise UserError(f"the study {name} is another program's, or has a newer format version. Set --name.")
        if (self.folder / "trials").exists() and read_json(self.folder / SEARCH).get("id") != (before or record)["id"]:
            raise UserError(
                f"{self.folder} holds a search with another --name or --storage, which is left as it is. "
                "Give those again to go on with it, or set output=NEW_FOLDER."
            )
        if before and study.trials:
            changes = changes_between(before["settings"], before["data"], settings, self.digests)
            stored = migrations.upgrade_search_terms(before["terms"])
            changes += [f"{key} differs" for key in stored | terms if stored.get(key) != terms.get(key)]
            if self._failed_entirely(study.trials, bool(changes)):
                log.info("Every trial of the earlier search failed, so it starts afresh")
                optuna.delete_study(**where)
                remove(self.folder, "trials", "tensorboard")
                study = optuna.create_study(**where, direction="maximize")
            elif changes:
                raise UserError(
                    f"the study {name} is another search, which is left as it is: {'; '.join(changes)}. "
                    "Set output=NEW_FOLDER, and with --storage also --name, to start afresh."
                )
            elif before["format_version"] < FORMAT_VERSION:
                migrations.upgrade_trials(self.storage, name)
                study = optuna.load_study(**where)  # the other has the old names in its cache
                study.set_user_attr("mcreason", record | {"id": before["id"]})
        record["id"] = (before or record)["id"]
        if not study.trials:
            study.set_user_attr("mcreason", record | {"evaluations": self._evaluations_for_pruning()})
        marker = {"format_version": FORMAT_VERSION, "defaults_version": migrations.defaults_version(self.folder)}
        write_json(self.folder / SEARCH, marker | {"id": record["id"]})
        study.pruner = PRUNERS[self.options.pruner]()
        return study

    def _evaluations_for_pruning(self) -> int | None:
        """Decided once, as a search's trials are compared evaluation by evaluation."""
        by_user = self.space.distributions.keys() & {"train.eval_every", "train.patience"}
        wanted = self.options.pruner != "none" and not by_user and self.schedule.is_worthwhile(self._without_test())
        return MIN_EVALUATIONS if wanted else None

    def _without_test(self) -> Recipe:
        return replace(self.recipe, data=replace(self.recipe.data, test=None))

    def recipe_of(self, params: Mapping[str, Any], output: Path) -> Recipe:
        recipe = from_flat(with_params(self.settings, params) | {"output": output})
        if self.evaluations:
            trained = replace(recipe, data=replace(recipe.data, test=None))
            recipe.train.eval_every = self.schedule.eval_every(trained, self.evaluations)
        return recipe

    def job(self, name: str, params: Mapping[str, Any], folder: Path) -> Job:
        job = Job.of(name, self.recipe_of({**params, "data.test": None}, folder))
        self.inputs.expect(job, self._without_test(), self.digests)
        return job

    def largest_recipes(self) -> list[Recipe]:
        return [from_flat(with_params(self.settings, params)) for params in self.space.extremes()]

    def _review_earlier_trials(self) -> None:
        """The first release let a trial finish on a file that had been edited."""
        for trial in self.trials():
            folder = records.trial_folder(self.folder, trial.number)
            if records.score(trial) is None or not trial.state.is_finished() or not (record := read_record(folder)):
                continue
            keys = [] if any(key.startswith("data.") for key in trial.params) else ["data.train", "data.dev"]
            if other := [key for key in keys if record.digests.get(key) != self.digests[key]]:
                log.warning("Trial %d read another %s, so its score cannot be compared", trial.number, other[0])
            else:
                self.inputs.remember(record)
                self.inputs.remember_head(folder)

    def _failed_entirely(self, trials: list[FrozenTrial], changed: bool) -> bool:
        """Whether the search gave up, or has only failures and is over or was changed, and no worker is still at it."""
        failed = {trial.state for trial in trials} == {TrialState.FAIL}
        if not (failed and (changed or len(trials) >= self.total)) and not _common_failure(trials):
            return False
        unfinished = [self._lock(trial.number) for trial in trials if not trial.state.is_finished()]
        free = [name for name in unfinished if self.locks.take(name)]
        for name in free:
            self.locks.release(name)
        return free == unfinished

    def _lock(self, number: int) -> str:
        return f"{self.study_lock}-{number}"

    def trials(self) -> list[FrozenTrial]:
        return self.study.get_trials(deepcopy=False)

    def progress(self) -> tuple[int, int]:
        trials = self.trials()
        if cause := _common_failure(trials):
            raise UserError(f"every trial so far has failed in the same way, so the search stops: {cause}")
        return sum(trial.state.is_finished() for trial in trials), max(self.total, len(trials))

    def take(self) -> Job | None:
        with self.locks.holding(self.study_lock):
            trials = self.trials()
            running = (trial for trial in trials if trial.state == TrialState.RUNNING)
            if orphan := next((trial for trial in running if self._adopt(trial.number)), None):
                log.info("Taking up trial %d again", orphan.number)
                self.study.sampler = self._sampler(orphan.number)
                self.study.sampler.before_trial(self.study, orphan)  # its worker may have died before this
                trial = optuna.Trial(self.study, orphan._trial_id)
            elif len(trials) < self.total and self.locks.take(self._lock(len(trials))):
                self.study.sampler = self._sampler(len(trials))
                trial = self.study.ask()
            else:
                return None
            self.space.suggest(trial)
        folder = records.trial_folder(self.folder, trial.number)
        trial.set_user_attr("folder", str(folder))
        job = self.job(f"trial {trial.number}", trial.params, folder)
        self.inputs.prepare(job)
        self.running[job] = trial
        return job

    def _adopt(self, number: int) -> bool:
        """Not while its run is still saving, as it is when only its worker's connection has been lost."""
        if not self.locks.take(self._lock(number)):
            return False
        if busy := is_in_use(records.trial_folder(self.folder, number)):
            self.locks.release(self._lock(number))
        return not busy

    def _sampler(self, number: int) -> BaseSampler:
        """Seeded for each trial, so that workers, and a resumed search, never repeat each other's draws."""
        seed = (self.options.seed * 1_000_003 + number) % 2**32
        if self.space.sampler == "tpe":
            return TPESampler(seed=seed, n_startup_trials=5, constant_liar=True)
        return self.grid or RandomSampler(seed)

    def watch(self, job: Job) -> bool:
        if time.monotonic() - self._checked > CHECK_SECONDS:
            self.locks.check()
            self._checked = time.monotonic()
        trial = self.running[job]
        evaluations = [line for line in read_metrics(job.folder) if "dev_accuracy" in line]
        if self.inputs.changed(job):  # only now, since a run has its record before its first evaluation
            return False
        # Evaluations are compared by their number, since the steps in an epoch depend on the batch size.
        for number, line in enumerate(evaluations, 1):
            if job not in self.pruned and number > trial.user_attrs.get("evaluations", 0):
                with warnings.catch_warnings(action="ignore"):  # a dead worker may have reported it
                    trial.report(line["dev_accuracy"], number)
                if line["progress"] < 1 and trial.should_prune():
                    self.pruned.add(job)
                else:
                    trial.set_user_attr("evaluations", number)
        return job not in self.pruned

    def finish(self, job: Job, failure: Failure | None) -> None:
        self.inputs.check(job, failure)
        goes_on, trial = self.watch(job), self.running.pop(job)
        with self.locks.holding(self.study_lock):
            if not goes_on:
                told = self.study.tell(trial, state=TrialState.PRUNED)
            elif failure:
                trial.set_user_attr("failure", failure._asdict())
                told = self.study.tell(trial, state=TrialState.FAIL)
            else:
                told = self.study.tell(trial, read_json(job.folder / SUMMARY)["dev_accuracy"])
            self.locks.release(self._lock(trial.number))
            records.update(self.folder, self.study, self.recipe_of)
        outcome = f"failed ({failure.message})" if failure and goes_on else f"{records.score(told):.1%}"
        settings = show(settings_of(trial.params))
        log.info("Trial %d: %s%s: %s", told.number, "" if goes_on else "pruned at ", outcome, settings)

    def conclude(self) -> dict[str, Any]:
        """Write all records, and return the result."""
        from mcreason.training.experiments.search import plots

        with self.locks.holding(self.study_lock):
            records.update(self.folder, self.study, self.recipe_of)
            if not records.ranked(self.trials()):
                raise UserError(f"no trial finished. {self.folder / records.TRIALS} says how each ended.")
            records.remove_unused_evidence(self.folder, records.chosen(self.folder, self.study)[1])
            outcome = result.summarize(self.folder, self.study)
            write_json(self.folder / SEARCH_RESULT, outcome)
            plots.write_plots(self.folder, self.study, outcome["majority_accuracy"])
        return outcome


def _common_failure(trials: list[FrozenTrial]) -> str | None:
    """Return the cause, if so many trials have failed in the same way that the search should give up."""
    ended = [trial for trial in trials if trial.state.is_finished()]
    failures = [Failure(**trial.user_attrs["failure"]) for trial in ended if trial.state == TrialState.FAIL]
    if not failures or len(failures) < max(len(ended), GIVE_UP_AFTER[failures[0].kind]):
        return None
    if any(trial.intermediate_values for trial in trials if not trial.state.is_finished()):
        return None
    ways = {re.sub(r"\d+", "", message) if kind in ("refused", "crashed") else kind for kind, message in failures}
    return failures[-1].message if len(ways) == 1 else None
