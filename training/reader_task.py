"""Training and evaluating a reader."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch import Tensor

from mcreason.common.files import atomic_write
from mcreason.common.json_text import json_line
from mcreason.common.process_group import Group
from mcreason.common.question import Question
from mcreason.inference import scoring
from mcreason.modeling.inputs.batch import Batch
from mcreason.modeling.inputs.bucketing import bucket_by_size
from mcreason.modeling.reader import Reader
from mcreason.training.config.loop_config import TrainConfig
from mcreason.training.distributed.memory import ModelSize
from mcreason.training.feature_cache import FeatureSet
from mcreason.training.loop.task import Evaluation

Finish = Callable[[Path, dict[str, Tensor], list[list[float]] | None], None]


@dataclass(frozen=True)
class WithoutEvidence:
    """A view that can be read again and again, as a `FeatureSet` needs."""

    questions: Iterable[Question]

    def __iter__(self) -> Iterator[Question]:
        return (question.without_evidence() for question in self.questions)


class EvidenceDropout:
    """Which training questions are read without their evidence. Only the seed, the epoch and the question decide."""

    def __init__(self, settings: TrainConfig, bare: FeatureSet) -> None:
        self.settings, self.bare = settings, bare
        self._epoch, self._dropped = -1, np.zeros(0, bool)

    def dropped(self, epoch: int) -> np.ndarray:
        """A flag for each question."""
        if epoch != self._epoch:
            # The third number keeps this stream apart from that of the epoch's order.
            draws = np.random.RandomState([self.settings.seed, epoch, 1]).random_sample(len(self.bare))
            self._epoch, self._dropped = epoch, draws < self.settings.evidence_dropout
        return self._dropped


class ReaderTask:
    name = "Training"

    def __init__(
        self,
        model: Reader,
        train: FeatureSet,
        dev: FeatureSet | None,
        finish: Finish,
        evidence_dropout: EvidenceDropout | None = None,
    ) -> None:
        """`finish` fills a model's folder from the weights and the probabilities on dev."""
        self.model, self.train, self.dev, self.finish = model, train, dev, finish
        self.evidence_dropout = evidence_dropout
        self.sizes = train.sizes
        self.model_size = ModelSize.of_reader(model, int(train.column("length").max()), max(train.sizes))
        options, counts = np.unique(train.column("options"), return_counts=True)
        self.chance_loss: float | None = float(np.average([model.chance_loss(n) for n in options], weights=counts))
        self.dev_probabilities: list[list[float]] | None = None

    def batch(self, indices: list[int], epoch: int) -> Batch:
        if self.evidence_dropout is None:
            return self.model.collate(self.train.take(indices))
        dropped, bare = self.evidence_dropout.dropped(epoch), self.evidence_dropout.bare
        return self.model.collate([(bare if dropped[index] else self.train).take([index])[0] for index in indices])

    def identify(self, indices: list[int]) -> list[str]:
        return [f"question {self.train.rows[index]['id']}" for index in indices]

    def checkpoint_layers(self) -> None:
        self.model.encoder.checkpoint_layers()

    def evaluate(self, group: Group, budget: int) -> Evaluation | None:
        if self.dev is None:
            return None
        self.dev_probabilities = predict(self.model, self.dev, group, budget)
        labels = self.dev.column("label").tolist()
        scores = scoring.scores(self.dev_probabilities, labels)
        metrics = {"dev_accuracy": scores["accuracy"], "majority_accuracy": scores["majority_accuracy"]}
        metrics["dev_loss"] = cross_entropy(self.dev_probabilities, labels)
        if scores["tie_count"]:
            metrics["dev_tie_count"] = scores["tie_count"]
        credits = list(map(scoring.credit, self.dev_probabilities, labels))
        return Evaluation(scores["accuracy"], {**metrics, "dev_count": scores["count"]}, credits)

    def save(self, folder: Path, weights: dict[str, Tensor]) -> None:
        self.finish(folder, weights, self.dev_probabilities)


def predict(reader: Reader, features: FeatureSet, group: Group, budget: int) -> list[list[float]]:
    batches = bucket_by_size(range(len(features)), features.sizes, budget)
    return group.map(batches, lambda indices: reader.probabilities(features.take(indices)), "Evaluating")


def cross_entropy(probabilities: Iterable[Sequence[float]], labels: Sequence[int]) -> float:
    right = np.array([row[label] for row, label in zip(probabilities, labels, strict=True)])
    return float(-np.log(right.clip(min=np.finfo(np.float32).tiny)).mean())


def write_predictions(path: Path, features: FeatureSet, probabilities: list[list[float]]) -> None:
    labels = features.rows["label"]
    with atomic_write(path) as aside, aside.open("w", encoding="utf-8") as file:
        for id_, label, row in zip(features.column("id"), labels, probabilities, strict=True):
            line = {"id": id_, "prediction": int(np.argmax(row)), "probabilities": row, "label": label}
            print(json_line(line), file=file)
