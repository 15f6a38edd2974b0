"""From a recipe's `evidence.*` to trained generators, and to files of questions with their evidence."""

import json
import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from mcreason.modeling.errors import UserError
from mcreason.modeling.evidence import sources
from mcreason.modeling.files import link_tree, recover, written_aside
from mcreason.modeling.question import Question
from mcreason.modeling.saved import EVIDENCE
from mcreason.training.cluster import Cluster
from mcreason.training.data.sources import Source
from mcreason.training.evidence.config import EvidenceConfig
from mcreason.training.evidence.factual import FactualTraining
from mcreason.training.evidence.stages import Report, Stages
from mcreason.training.evidence.textual import TextualTraining

log = logging.getLogger(__name__)

RECITING = 0.1
"""Warn if evidence favours the right option by this much more on train than on dev."""


def write_evidenced(questions: Iterable[sources.Evidenced], file: TextIO | None) -> None:
    """JSON Lines that `evidence.sources=[given]` reads back. Every process draws the questions, and one has a file."""
    for question, origins in questions:
        if file:
            row = {**question.to_json(), "evidence": list(question.evidence), "evidence_sources": origins}
            print(json.dumps(row), file=file)


class EvidencePipeline:
    def __init__(self, config: EvidenceConfig, data: Mapping[str, Source], run: Path, cluster: Cluster) -> None:
        """Reads and checks all input, and loads no weights."""
        self.config, self.data, self.cluster = config, data, cluster
        self.stages = Stages(run / EVIDENCE, cluster)
        self.trainings: dict[str, TextualTraining | FactualTraining] = {}
        for source in data.values() if "given" in config.sources else ():
            if not any(question.evidence for question in source):
                raise UserError(f"evidence.sources has `given`, but no question in {source.name} has `evidence`")
        if "textual" in config.sources:
            self.trainings["textual"] = TextualTraining(config.textual, data["train"], data.get("dev", ()))
        if "factual" in config.sources:
            self.trainings["factual"] = FactualTraining(config.factual)
        self.digests = {key: value for each in self.trainings.values() for key, value in each.digests.items()}
        self.generators: dict[str, Path] = {}

    def train_generators(self) -> None:
        self.cluster.on_main(lambda: recover(self.stages.root))
        self.generators = {name: training.run(self.stages) for name, training in self.trainings.items()}

    def questions(self, split: str) -> Iterable[Question]:
        """The split's questions with the recipe's evidence, to be read any number of times."""
        if not self.generators:
            return replace(self.data[split], evidence="given" in self.config.sources)
        path, cluster = self.stages.root / f"{split}.jsonl", self.cluster
        if not cluster.on_main(path.exists):
            log.info("Making evidence for %s", split)
            evidenced = sources.add_evidence(self.data[split], self._sources(split))
            if cluster.is_main:
                with written_aside(path) as aside, aside.open("w", encoding="utf-8") as file:
                    write_evidenced(evidenced, file)
            else:
                write_evidenced(evidenced, None)
            cluster.wait()
        return Source(str(path))

    def _sources(self, split: str) -> dict[str, sources.EvidenceSource]:
        found: dict[str, sources.EvidenceSource] = {
            name: sources.given if name == "given" else sources.open_source(self.generators[name], self.cluster)
            for name in self.config.sources
        }
        textual = self.trainings.get("textual")
        if split == "train" and isinstance(textual, TextualTraining) and textual.config.folds > 1:
            found["textual"] = textual.out_of_fold(self.stages)
        return found

    def overlap(self, questions: Mapping[str, Iterable[Question]]) -> Report:
        """How much of the right and of the wrong options the evidence contains, on train and on dev."""
        from mcreason.training.metrics import GoldOverlap

        report = {}
        for split in [split for split in ("train", "dev") if split in self.data]:
            rows = ((each.evidence, each.options, each.label) for each in questions[split])
            evidence, options, labels = zip(*rows, strict=True)
            report[split] = GoldOverlap().compute(evidence=evidence, options=options, labels=labels)
            shares = (100 * report[split][key] for key in ("gold_overlap", "wrong_overlap"))
            log.info("Evidence on %s has %.0f%% of the right option's words, and %.0f%% of the others'", split, *shares)
        lead = {split: shares["gold_overlap"] - shares["wrong_overlap"] for split, shares in report.items()}
        if "textual" in self.trainings and lead["train"] - lead.get("dev", 1) > RECITING:
            log.warning("The textual generator recites training answers. Consider evidence.textual.folds=5.")
        return report

    def copy_generators(self, model: Path) -> None:
        for name, folder in self.generators.items():
            link_tree(folder, model / EVIDENCE / name)
