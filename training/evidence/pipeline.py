"""From a recipe's `evidence.*` to trained generators, and to files of questions with their evidence."""

import json
import logging
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mcreason.common.checksums import checksummed_write, is_intact
from mcreason.common.errors import UserError
from mcreason.common.files import link_tree, recover
from mcreason.common.locks import HostLock
from mcreason.common.question import Question
from mcreason.data.sources import Source
from mcreason.inference.saved import EVIDENCE
from mcreason.modeling.evidence import evidence_sources
from mcreason.modeling.evidence.relevance import EvidenceSource
from mcreason.modeling.evidence.words import words_of_run
from mcreason.training.config.evidence_config import EvidenceConfig
from mcreason.training.config.loading import flatten, to_tree
from mcreason.training.config.recipe import Recipe
from mcreason.training.distributed.cluster import Cluster
from mcreason.training.evidence.factual import FactualTraining
from mcreason.training.evidence.retrieved import RetrievedTraining
from mcreason.training.evidence.stages import Report, Stages, check_finished
from mcreason.training.evidence.textual import TextualTraining
from mcreason.training.runs.migrations import defaults_version
from mcreason.training.runs.names import LOCK
from mcreason.training.runs.run_folder import identity

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
"""Of a run's evidence files."""
RECITING = 0.1
"""Warn if evidence favours the right option by this much more on train than on dev."""

Training = TextualTraining | FactualTraining | RetrievedTraining


def _check_given(data: Mapping[str, Source]) -> None:
    """Each named file must have some evidence. The part that a split or a limit takes of it need not."""
    for source in data.values():
        if not any(question.all_evidence for question in replace(source, subset=None, limit=None)):
            raise UserError(
                f"evidence.sources has `given`, but no question in {source.name} has `evidence`. Add that column, or "
                "set evidence.sources without `given`, as in 'evidence.sources=[]'."
            )


def trainings_of(
    config: EvidenceConfig, data: Mapping[str, Source], only: str | None, run: Path | None = None
) -> dict[str, Training]:
    """Each source's training, with its input read and checked."""
    names = [name for name in config.sources if only in (None, name)]
    trainings: dict[str, Training] = {}
    if "textual" in names:
        trainings["textual"] = TextualTraining(config.textual, data["train"], data.get("dev", ()))
    if "factual" in names:
        trainings["factual"] = FactualTraining(config.factual)
    if "retrieved" in names:
        trainings["retrieved"] = RetrievedTraining(config.retrieved, run)
    return trainings


class EvidencePipeline:
    def __init__(
        self, recipe: Recipe, data: Mapping[str, Source], digests: Mapping[str, str], cluster: Cluster, only: str | None
    ) -> None:
        """Reads and checks all input, and loads no weights. `only` names a generator to train alone."""
        config = recipe.evidence
        if only:
            config = replace(config, sources=[name for name in config.sources if name == only], shared=None)
        self.recipe, self.config, self.data, self.cluster = recipe, config, data, cluster
        if "given" in config.sources:
            _check_given(data)
        self.trainings = trainings_of(config, data, only, Path(recipe.output).expanduser())
        self.digests = {
            **digests,
            **{key: value for each in self.trainings.values() for key, value in each.digests.items()},
        }
        self.stages = {name: Stages(self._folder(name, self._inputs(name)), cluster) for name in self.trainings}
        self.generators: dict[str, Path] = {}
        """The folder of each source but `given`, once it is ready."""
        self.folders: set[Path] = set()
        """The folders that this run has used."""

    def _inputs(self, generator: str) -> dict[str, Any]:
        """All that the generator depends on, with each file as its digest."""
        keys = f"evidence.{generator}.", *(("data.train", "data.dev") if generator == "textual" else ())
        settings = flatten(to_tree(self.recipe)) | self.digests
        return {key: value for key, value in settings.items() if key.startswith(keys)}

    def _folder(self, name: str, inputs: Mapping[str, Any]) -> Path:
        if self.config.shared:
            return Path(self.config.shared).expanduser() / f"{name}-{identity(inputs)}"
        return Path(self.recipe.output).expanduser() / EVIDENCE

    @contextmanager
    def _locked(self, folder: Path) -> Iterator[None]:
        """Lock the folder against other runs. All processes poll, so that none mistakes the wait for a hang."""
        lock = HostLock(folder / LOCK)

        def take() -> bool:
            folder.mkdir(parents=True, exist_ok=True)
            if taken := lock.acquire(timeout=1):
                recover(folder)
            return taken

        self.folders.add(folder)
        try:
            while not self.cluster.on_main(take):
                log.warning("Waiting for another run, which is making %s", folder)
            yield
        finally:
            lock.release()

    def train_generators(self) -> None:
        for name, training in self.trainings.items():
            with self._locked(self.stages[name].root):
                self.generators[name] = training.run(self.stages[name])
                self.cluster.on_main(partial(check_finished, self.generators[name]))

    def reports(self) -> dict[str, Report]:
        return {name: report for stages in self.stages.values() for name, report in stages.reports.items()}

    def questions(self, split: str) -> Iterable[Question]:
        """The split's questions with the recipe's evidence, to be read any number of times."""
        if not (self.generators or (self.config.sources and self.config.min_relevance)):
            return replace(self.data[split], evidence="given" in self.config.sources)
        inputs = {key: value for name in self.generators for key, value in self._inputs(name).items()}
        inputs |= {"evidence.sources": self.config.sources, f"data.{split}": self.digests[f"data.{split}"]}
        inputs["evidence.min_relevance"] = self.config.min_relevance
        path, cluster = self._folder(split, inputs) / f"{split}.jsonl", self.cluster
        with self._locked(path.parent):
            if not cluster.on_main(partial(is_intact, path, FORMAT_VERSION)):
                log.info("Making evidence for %s", split)
                evidenced = evidence_sources.add_evidence(self.data[split], self._sources(split))
                if cluster.is_main:
                    with checksummed_write(path, FORMAT_VERSION) as aside, aside.open("w", encoding="utf-8") as file:
                        file.writelines(f"{json.dumps(each.to_json())}\n" for each in evidenced)
                else:
                    deque(evidenced, maxlen=0)  # every process helps to make the evidence
            cluster.wait_for(path)
        return Source(str(path), strict=True)

    def _sources(self, split: str) -> dict[str, EvidenceSource]:
        found: dict[str, EvidenceSource] = {
            name: evidence_sources.given
            if name == "given"
            else evidence_sources.open_source(self.generators[name], self.cluster)
            for name in self.config.sources
        }
        textual = self.trainings.get("textual")
        if split == "train" and isinstance(textual, TextualTraining) and textual.config.folds > 1:
            found["textual"] = textual.out_of_fold(self.stages["textual"])
        return evidence_sources.with_threshold(found, self.config.min_relevance, self._words_version())

    def _words_version(self) -> int:
        return words_of_run(defaults_version(Path(self.recipe.output).expanduser()))

    def overlap(self, questions: Mapping[str, Iterable[Question]]) -> Report:
        """How much of the right and of the wrong options the evidence contains, on train and on dev."""
        from mcreason.training.metrics import GoldOverlap

        report = {}
        for split in [split for split in ("train", "dev") if split in self.data]:
            rows = ((_read_with_each_option(each), each.options, each.label) for each in questions[split])
            evidence, options, labels = zip(*rows, strict=True)
            report[split] = GoldOverlap().compute(evidence=evidence, options=options, labels=labels)
            shares = (100 * report[split][key] for key in ("gold_overlap", "wrong_overlap"))
            log.info("Evidence on %s has %.0f%% of the right option's words, and %.0f%% of the others'", split, *shares)
        lead = {split: shares["gold_overlap"] - shares["wrong_overlap"] for split, shares in report.items()}
        if "textual" in self.trainings and lead["train"] - lead.get("dev", 1) > RECITING:
            log.warning("The textual generator recites training answers. Consider evidence.textual.folds=5.")
        return report

    def copy_generators(self, model: Path) -> None:
        """Give a saved model all that it needs to make its own evidence, but for a corpus."""
        for name, folder in self.generators.items():
            training = self.trainings[name]
            copy = training.save if isinstance(training, RetrievedTraining) else link_tree
            copy(folder, model / EVIDENCE / name)
        if self.config.sources:
            evidence_sources.save_threshold(model / EVIDENCE, self.config.min_relevance, self._words_version())


def _read_with_each_option(question: Question) -> list[str]:
    by_option = question.option_evidence or [()] * len(question.options)
    return [" ".join((*question.evidence, *own)) for own in by_option]
