"""A whole run, from a recipe to a saved model and its summary."""

import logging
import shutil
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mcreason.common.errors import UserError
from mcreason.common.files import clean_cache
from mcreason.common.question import Question
from mcreason.data import splits
from mcreason.data.datasets.submissions import why_not_accepted, write_submission
from mcreason.data.overlap import overlapping, warn_of_overlap
from mcreason.data.seen import DEV_SEEN, SEEN, Seen
from mcreason.inference import saved, scoring
from mcreason.inference.calibration import fit_temperature, tempered
from mcreason.inference.held_out import save_held_out
from mcreason.modeling.backbones.backbone import Backbone
from mcreason.modeling.backbones.pretrained import BUILDING, pinned
from mcreason.modeling.inputs.features import encoded_tokens
from mcreason.modeling.kernels import scatter
from mcreason.modeling.reader import Reader
from mcreason.training import inputs
from mcreason.training.checks import check_cache, checked_reader
from mcreason.training.config.recipe import Recipe
from mcreason.training.distributed.cluster import DTYPES, Cluster
from mcreason.training.distributed.machine import describe_machine
from mcreason.training.evidence.effect import evidence_effect
from mcreason.training.evidence.pipeline import EvidencePipeline
from mcreason.training.feature_cache import FeatureSet
from mcreason.training.finetune.folds import check_folds, cross_validate
from mcreason.training.finetune.untrained import score_untrained
from mcreason.training.loop.trainer import Trainer
from mcreason.training.reader_task import EvidenceDropout, ReaderTask, WithoutEvidence, predict, write_predictions
from mcreason.training.runs import best_model, checkpoints
from mcreason.training.runs.credits import record_credits
from mcreason.training.runs.model_card import write_card
from mcreason.training.runs.names import CHECKPOINTS, DEV_PREDICTIONS, MODEL, START, SUMMARY, TEST_PREDICTIONS
from mcreason.training.runs.run_folder import RunFolder, has_progress
from mcreason.training.runs.seen_record import record_seen, seen_before
from mcreason.training.runs.starting_point import StartingPoint
from mcreason.training.runs.trackers import check_installed

log = logging.getLogger(__name__)

_TRAINING = threading.RLock()
"""Calls from several threads take turns, since a process has one stream of random numbers and one Accelerate state."""


def train(recipe: Recipe, backend: str | None = None, only: str | None = None) -> dict[str, Any]:
    """Train, or go on training, in `recipe.output`. Every process calls this, and gets the summary.

    `only` names a generator to train alone.
    """
    with _TRAINING:
        cluster = Cluster(recipe.train, backend)
        summary = _train(recipe, cluster, only)
        cluster.close()
    return summary


def _train(recipe: Recipe, cluster: Cluster, only: str | None = None) -> dict[str, Any]:
    if summary := cluster.on_main(partial(_result, recipe)):
        log.info("The run in %s has already finished. To train again, set output=NEW_FOLDER.", recipe.output)
        return summary
    cluster.on_main(clean_cache)
    with checked_run(recipe, cluster, only) as run:
        try:
            cluster.on_main(run.folder.claim)
            if not only:
                return run.execute()
            run.evidence.train_generators()
            return {"stages": run.evidence.reports()}
        finally:
            run.folder.release()


@contextmanager
def checked_run(recipe: Recipe, cluster: Cluster, only: str | None = None) -> Iterator["TrainingRun"]:
    """Yield the run with all its input checked. This is all that `--dry-run` does of it, besides `prepare`."""
    check_cache()
    commits = cluster.on_main(partial(inputs.backbone_commits, recipe, only))
    with pinned(commits):
        run = TrainingRun(recipe, cluster, only)
        run.folder.commits = commits
        yield run


def _result(recipe: Recipe) -> dict[str, Any] | None:
    folder = RunFolder(recipe)
    if not (folder.path / SUMMARY).exists():
        return None
    folder.digests = inputs.remaining_digests(recipe)
    return folder.result()


class TrainingRun:
    def __init__(self, recipe: Recipe, cluster: Cluster, only: str | None) -> None:
        """Reads and checks all input, loads no weights, and writes nothing in the run's folder."""
        self.recipe, self.cluster, self.folder = recipe, cluster, RunFolder(recipe)
        if only and only not in recipe.evidence.sources:
            raise UserError(f"--only {only} needs {only} in evidence.sources")
        self.seen_before = cluster.on_main(partial(seen_before, recipe))
        # The factual generator learns from triples alone.
        self.sources = {} if only == "factual" else splits.sources_of(recipe.data, self.seen_before)
        digests = splits.digests(self.sources)
        if not only:
            check_installed(recipe.train.report_to)
            origin = recipe.train.init_from
            is_new = origin and not cluster.on_main(partial(has_progress, self.folder.path))
            self.start = StartingPoint.of_run(self.folder.path, origin) if origin and is_new else None
            self.backbone = Backbone.open(recipe.model, inputs.backbone_location(recipe))
            self.empty_reader = checked_reader(recipe, self.backbone, self.start, cluster)
            self.featurizer = self.empty_reader.featurizer()
            self.featurizer.cutting = recipe.train.cutting
            check_folds(recipe)
        self.evidence = EvidencePipeline(recipe, self.sources, digests, cluster, only)
        self.folder.digests = self.evidence.digests | cluster.on_main(partial(inputs.backbone_digests, recipe, only))
        if not only:
            self.folder.digests |= cluster.on_main(partial(inputs.start_digest, recipe))
        self.features: dict[str, FeatureSet] = {}
        self.dev_in_train: set[int] = set()

    def execute(self) -> dict[str, Any]:
        recipe, cluster = self.recipe, self.cluster
        log.info(
            "%d process(es) on %s, %s, %s", cluster.world_size, cluster.device.type, cluster.backend, cluster.precision
        )
        report: dict[str, Any] = {"data": {split: source.title for split, source in self.sources.items()}}
        if recipe.data.bad_rows == "skip":  # A held-out dev has no file of its own, so its rows count under train.
            own = [split for split in self.sources if split != "dev" or not recipe.data.holds_out]
            report["bad_rows"] = cluster.on_main(lambda: {split: self.sources[split].bad_rows() for split in own})
        report["overlap"] = cluster.on_main(partial(warn_of_overlap, self.sources, self.seen_before))
        if report["overlap"].get("dev"):
            flags = cluster.on_main(partial(overlapping, self.sources["dev"], self.sources["train"], self.seen_before))
            self.dev_in_train = {place for place, flag in enumerate(flags) if flag}
        report |= cross_validate(recipe, cluster, partial(_train, cluster=cluster))
        self.evidence.train_generators()
        questions = {split: self.evidence.questions(split) for split in self.sources}
        overlap = cluster.on_main(partial(self.evidence.overlap, questions)) if recipe.evidence.sources else None

        for split in questions:
            self._log_features(split, self.prepare(split, questions[split]))
        reader = self._reader()
        if self.start:
            cluster.on_main(partial(self.start.keep, self.folder.path))
        summary = self._fit(reader, questions)
        summary |= self._assess(reader, questions, summary)
        summary |= {
            **report,
            "cut_questions": {split: features.cuts() for split, features in self.features.items()},
            "stages": self.evidence.reports(),
            "shared_evidence": sorted(map(str, self.evidence.folders)) if recipe.evidence.shared else [],
            "evidence_overlap": overlap,
            "commits": self.folder.commits,
            "processes": cluster.world_size,
            "backend": cluster.backend,
            "precision": cluster.precision,
            **reader.describe(),
            **describe_machine(cluster.device),
        }
        cluster.on_main(partial(self.folder.finish, summary))
        return summary

    def _reader(self) -> Reader:
        """With the weights that the run starts from."""
        recipe, cluster = self.recipe, self.cluster
        start = self.start or self._start_again()
        with BUILDING:  # a model built in another thread would draw from the same random numbers
            torch.manual_seed(recipe.train.seed)
            from_backbone = not recipe.train.init_from or bool(start and start.frozen)
            reader = Reader(recipe.model, self.backbone, recipe.model.pretrained and from_backbone)
        if start:
            start.fill(reader)
        elif recipe.train.init_from and reader.pooler_weights:
            self._restore_pooler(reader)
        reader.keep_merged_lora(DTYPES[cluster.precision])
        reader.choose_attention(cluster.device, DTYPES[cluster.precision], cluster)
        if reader.head.describe(cluster.device).get("graph_kernels"):
            log.info("%s", scatter.notice(cluster.device.type))
        return reader

    def _start_again(self) -> StartingPoint | None:
        """A run with a whole checkpoint of its own needs the weights that it started from only if some are frozen."""
        if not self.recipe.train.init_from:
            return None
        own = self.cluster.on_main(partial(checkpoints.newest, self.folder.path / CHECKPOINTS))
        if own and not self.cluster.on_main(partial(checkpoints.leaves_out_weights, own)):
            return None
        return StartingPoint.of_run(self.folder.path, self.recipe.train.init_from)

    def _restore_pooler(self, reader: Reader) -> None:
        """It is never trained, so no checkpoint has it, but the saved model passes it on to transformers."""
        for model in self.folder.path / MODEL, self.folder.path / START, self.recipe.train.init_from:
            with suppress(UserError):
                return StartingPoint(str(model)).fill(reader)

    def prepare(self, split: str, questions: Iterable[Question], folder: Path | None = None) -> FeatureSet:
        """Make and check a split's features. `folder` takes the cache's place."""
        self.features[split] = features = FeatureSet(questions, self.featurizer, folder)
        if self.recipe.model.layout == "shared":
            encoder, largest = self.empty_reader.encoder, np.argsort(features.sizes)[-1:].tolist()
            encoder.check_shared_length(encoded_tokens(features.take(largest)[0]))
        return features

    def _log_features(self, split: str, features: FeatureSet) -> None:
        cuts = ", ".join(f"the {part} of {count}" for part, count in features.cuts().items() if count)
        note = f"; model.max_length={self.recipe.model.max_length} cuts {cuts}" if cuts else ""
        log.info("%s: %d questions from %s%s", split, len(features), self.sources[split].title, note)

    def _fit(self, reader: Reader, questions: dict[str, Iterable[Question]]) -> dict[str, Any]:
        settings, cluster, folder = self.recipe.train, self.cluster, self.folder.path
        dropout = None
        if settings.evidence_dropout and self.recipe.evidence.sources:
            dropout = EvidenceDropout(settings, FeatureSet(WithoutEvidence(questions["train"]), self.featurizer))
        finish = partial(self._save, reader)
        task = ReaderTask(reader, self.features["train"], self.features.get("dev"), finish, dropout)
        trainer = Trainer(task, replace(settings, micro_batch_size=cluster.micro_batch_size), cluster)
        cluster.on_main(partial(record_credits, folder, self.recipe))
        cluster.on_main(partial(record_seen, folder, self.seen_before, self.sources["train"]))
        untrained = {}
        if settings.eval_on_start and "dev" in questions:
            untrained = score_untrained(trainer, reader, questions["dev"], self.recipe)
        summary = trainer.run(folder, best_model.READER_FILES)
        summary["questions_per_second"] = summary.pop("examples_per_second")
        return summary | untrained

    def _save(self, reader: Reader, folder: Path, weights: dict[str, Tensor], dev: list[list[float]] | None) -> None:
        details = {"mend": self.recipe.data.mend, "evidence": self.recipe.evidence.sources, "temperature": 1.0}
        scores = {}
        if dev:
            labels = self.features["dev"].column("label").tolist()
            details["temperature"] = temperature = fit_temperature(dev, labels)
            dev = [tempered(row, temperature) for row in dev]
            scores = {"dev": scoring.scores(dev, labels)}
            write_predictions(self.folder.path / DEV_PREDICTIONS, self.features["dev"], dev)
        saved.save_reader(folder, reader, weights, {**details, "scores": scores})
        shutil.copyfile(self.folder.path / SEEN, folder / SEEN)
        Seen.of(self.sources.get("dev", ())).write(folder / DEV_SEEN)
        save_held_out(folder, self.folder.path, saved.read_manifest(folder)["temperature"], self.dev_in_train)
        self.evidence.copy_generators(folder)
        write_card(folder, self.recipe, scores)

    def _assess(
        self, reader: Reader, questions: dict[str, Iterable[Question]], summary: dict[str, Any]
    ) -> dict[str, Any]:
        """What is measured once, on the saved model."""
        model, budget = self.folder.path / MODEL, summary["micro_batch_tokens"]
        weighs_evidence = (
            self.recipe.evidence.sources and "dev" in questions and 0 < self.recipe.train.evidence_dropout < 1
        )
        if weighs_evidence or "test" in questions:
            self.cluster.wait_for(model)
            saved.fill(reader.eval().float(), saved.read_weights(model), model)  # ZeRO-2 leaves it in 16 bits
            reader.keep_merged_lora(DTYPES[self.cluster.precision])
        figures = self._test(reader, budget) if "test" in questions else {}
        if self.recipe.evidence.sources:
            figures["evidence_effect"] = None
        if weighs_evidence:
            bare = FeatureSet(WithoutEvidence(questions["dev"]), self.featurizer)
            with self.cluster.autocast():
                effect = evidence_effect(reader, bare, summary["dev_accuracy"], self.cluster, budget)
            figures["evidence_effect"] = effect
        return figures

    def _test(self, reader: Reader, budget: int) -> dict[str, Any]:
        folder, features = self.folder.path, self.features["test"]
        manifest = saved.read_manifest(folder / MODEL)
        with self.cluster.autocast():
            probabilities = predict(reader, features, self.cluster, budget)
        probabilities = [tempered(row, manifest["temperature"]) for row in probabilities]
        self.cluster.on_main(lambda: write_predictions(folder / TEST_PREDICTIONS, features, probabilities))
        labels = list(features.rows["label"])
        if None not in labels:
            scores = manifest.get("scores", {}) | {"test": scoring.scores(probabilities, labels)}
            self.cluster.on_main(partial(write_card, folder / MODEL, self.recipe, scores))
            return {f"test_{key}": value for key, value in scores["test"].items()}
        test = self.sources["test"]
        if reason := self.cluster.on_main(lambda: why_not_accepted(test.data_set(), test)):
            return {"no_submission": reason}
        answers = [int(np.argmax(row)) for row in probabilities]
        submit = partial(write_submission, test.data_set(), features.column("id"), answers, folder)
        return {"submission": self.cluster.on_main(submit).name}
