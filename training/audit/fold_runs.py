"""The audit's training runs: one for each view, seed and fold. Of a finished run only its answers are kept."""

import logging
import math
import shutil
from dataclasses import replace
from itertools import product
from pathlib import Path

import torch

from mcreason.common.devices import default_device
from mcreason.common.errors import UserError
from mcreason.common.files import read_json
from mcreason.inference.calibration import tempered
from mcreason.training.audit.flags import NO_PASSAGE, OPTIONS_ONLY, VIEWS, WHOLE, Probabilities
from mcreason.training.config.loading import flatten, to_tree
from mcreason.training.config.recipe import Recipe
from mcreason.training.experiments.inputs import Inputs
from mcreason.training.experiments.jobs import Failure, Job, Runner, claim_folder, data_digests
from mcreason.training.experiments.locks import FileLocks
from mcreason.training.experiments.run_set import RunSet
from mcreason.training.finetune.folds import fold_recipe, keep_answers
from mcreason.training.inputs import backbone_digests, start_digest
from mcreason.training.planning import hardware, workload
from mcreason.training.planning.forecast import forecast
from mcreason.training.planning.report import duration
from mcreason.training.runs.names import AUDIT
from mcreason.training.runs.run_folder import identity, lock
from mcreason.training.runs.seen_record import run_sources

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
OPTIONS_ONLY_STEPS = 80
"""The fewest steps of an options-only run, which must be enough to learn a telltale word."""


def view_recipe(recipe: Recipe, view: str, count: int, keep_epochs: bool) -> Recipe:
    """`count` is the size of the bank. Evidence would tell a model of the parts that it must not read."""
    train, epochs = recipe.train, recipe.train.epochs
    if view == NO_PASSAGE and not keep_epochs:
        epochs = math.ceil(epochs / 2)
    if view == OPTIONS_ONLY and not keep_epochs:
        steps = math.ceil(count * (1 - 1 / (recipe.data.folds or 1)) / train.global_batch_size)
        epochs = max(epochs, round(OPTIONS_ONLY_STEPS / steps))
    return replace(
        recipe,
        model=replace(recipe.model, omit=VIEWS[view]),
        evidence=recipe.evidence if view == WHOLE else replace(recipe.evidence, sources=[]),
        train=replace(train, epochs=epochs, eval_on_start=False),
    )


def _reseeded(recipe: Recipe, offset: int) -> Recipe:
    """Each seed has folds of its own, or seeds that start from the same weights would differ too little."""
    data = replace(recipe.data, split_seed=recipe.data.split_seed + offset)
    return replace(recipe, data=data, train=replace(recipe.train, seed=recipe.train.seed + offset))


class FoldRuns(RunSet):
    def __init__(self, folder: Path, recipes: dict[str, Recipe], seeds: int) -> None:
        """`recipes` has one for each view. A run is named by all that decides its answers, so none is ever stale."""
        weights = backbone_digests(recipes[WHOLE], None) | start_digest(recipes[WHOLE])
        inputs, self.folder, self.seeds = Inputs(folder, "audit"), folder, seeds
        self.places: dict[Job, tuple[str, int, list[int]]] = {}
        """Each job's view, its seed's number, and the positions of the questions that it judges."""
        for seed, fold in product(range(seeds), range(1, (recipes[WHOLE].data.folds or 0) + 1)):
            whole = fold_recipe(_reseeded(recipes[WHOLE], seed), fold, folder)
            digests, held = data_digests(whole), run_sources(whole)["dev"].subset
            assert held
            for view, recipe in recipes.items():
                own = fold_recipe(_reseeded(recipe, seed), fold, folder)
                name = identity(flatten(to_tree(own)) | digests, weights, own.train.precision)
                own.output = str(folder / "runs" / name)
                job = Job.of(f"{view}, seed {seed + 1}, fold {fold}", own)
                inputs.expect(job, whole, digests)
                self.places[job] = view, seed, sorted(held.positions)
        claim_folder(folder, AUDIT, FORMAT_VERSION)
        super().__init__(list(self.places), inputs, FileLocks(folder))

    def _summary_path(self, job: Job) -> Path:
        return job.folder.with_suffix(".json")

    def finish(self, job: Job, failure: Failure | None) -> None:
        self.inputs.check(job, failure)
        if failure:
            raise UserError(f"the audit's run ({job.name}) failed: {failure.message}")
        keep_answers(job.folder, {})
        super().finish(job, None)
        shutil.rmtree(job.folder)

    def answers(self, train: Runner) -> dict[str, list[Probabilities]]:
        """Train what is left, and return each view's uncalibrated probabilities for the whole bank, seed by seed."""
        held = lock(self.folder)
        try:
            if left := [job for job in self.jobs if not self._is_finished(job)]:
                time = duration(self._seconds(left) / min(max(torch.cuda.device_count(), 1), len(left)))
                log.info("Training %d models, which will take about %s. The same command resumes.", len(left), time)
            train(self, "run")
            for leftover in self.folder.glob("runs/*/"):  # of a killed audit, perhaps with other settings
                shutil.rmtree(leftover)
        finally:
            self.locks.close()
            held.release()
        found: dict[str, list[dict[int, list[float]]]] = {}
        for job, (view, seed, positions) in self.places.items():
            # A fold's temperature is undone, as it was fitted to the few keys that the fold is to judge.
            kept = read_json(self._summary_path(job))["answers"]
            rows = [tempered(each["probabilities"], 1 / each["temperature"]) for each in kept]
            found.setdefault(view, [{} for _ in range(self.seeds)])[seed].update(zip(positions, rows, strict=True))
        return {view: [[rows[index] for index in sorted(rows)] for rows in seeds] for view, seeds in found.items()}

    def _seconds(self, jobs: list[Job]) -> float:
        """Estimate their time on one device. The runs of a view are alike."""
        machine = hardware.measure(default_device(), self.jobs[0].recipe.train.precision)
        seconds = {}
        for view, recipe in {self.places[job][0]: job.recipe for job in jobs}.items():
            work = workload.of_recipe(recipe, workload.open_reader(recipe))
            seconds[view] = forecast(work, machine, "single", 1, None).seconds
        return sum(seconds[self.places[job][0]] for job in jobs)
