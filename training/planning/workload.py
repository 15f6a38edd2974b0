"""From a recipe to what it asks of the hardware, with no download of weights or of a public data set."""

import math
import random
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import torch

from mcreason.common.errors import UserError
from mcreason.common.question import Question
from mcreason.data import splits
from mcreason.modeling.backbones.backbone import Backbone
from mcreason.modeling.backbones.pretrained import load_tokenizer
from mcreason.modeling.inputs.features import Featurizer, batch_tokens
from mcreason.modeling.reader import Reader
from mcreason.training.checks import empty_reader
from mcreason.training.config.recipe import Recipe
from mcreason.training.distributed.memory import ModelSize
from mcreason.training.feature_cache import FeatureSet
from mcreason.training.loop.schedule import Schedule
from mcreason.training.planning import memory_plan, synthetic
from mcreason.training.planning.step_time import mean_length

SAMPLE = 256
"""Questions of each split whose tokens are counted."""

Sampled = tuple[int, list[Question]]
"""A split's number of questions, and some of them."""


class SplitStats(NamedTuple):
    questions: int
    tokens: Sequence[int]
    """The `batch_tokens` of a sample of them."""


@dataclass(frozen=True)
class Workload:
    """What a recipe asks of any hardware."""

    recipe: Recipe
    footprint: memory_plan.Footprint
    train: SplitStats
    dev: SplitStats | None
    length: float
    """As `StepWork.length`."""

    @property
    def runs(self) -> int:
        """The job's time in trainings. Cross-validation trains k times on (k - 1) / k of the data, then on all."""
        return 1 if self.recipe.data.fold else self.recipe.data.folds or 1

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.recipe.train, self.train.questions)

    @property
    def checkpoint_bytes(self) -> int:
        """Each trained weight and its two moments, in fp32."""
        return 12 * self.footprint.model.trained_parameters

    @property
    def model_bytes(self) -> int:
        """Adapters are merged into the weights."""
        return 4 * (self.footprint.model.parameters - self.footprint.model.adapter_parameters)

    @property
    def disk_bytes(self) -> int:
        """The most that the run holds at once. A new checkpoint or model is whole before the old one goes."""
        return (self.recipe.train.keep_checkpoints + 1) * self.checkpoint_bytes + 2 * self.model_bytes


def open_backbone(recipe: Recipe) -> Backbone:
    """Open and check the backbone as `train` does. A shipped one without its tokenizer counts words and marks."""
    name = recipe.model.backbone
    if not synthetic.is_shipped(name):
        return Backbone.open(recipe.model)
    backbone = Backbone(synthetic.architecture(name), synthetic.word_tokenizer())
    backbone.check(recipe.model, name)
    with suppress(UserError):
        backbone.tokenizer = load_tokenizer(name, local_files_only=True)
    return backbone


def open_reader(recipe: Recipe) -> Reader:
    """The recipe's reader, without weights."""
    reader = empty_reader(recipe.model, open_backbone(recipe))
    if not reader.encoder.fast:  # it refuses Triton's kernels, on any device
        reader.choose_attention(torch.device("cpu"), torch.float32)
    return reader


def footprint_of(recipe: Recipe, reader: Reader, options: int | None = None) -> memory_plan.Footprint:
    """The footprint at full length, for this many options or the usual number."""
    return memory_plan.Footprint.of(reader, _by_words(reader)(synthetic.longest_question(recipe, options)))


def _by_words(reader: Reader) -> Featurizer:
    """A featurizer for synthetic questions, whose every word is one token."""
    return Backbone(reader.backbone.architecture, synthetic.word_tokenizer()).featurizer(reader.config, reader.head)


def of_recipe(recipe: Recipe, reader: Reader) -> Workload:
    """The workload by a sample of the recipe's files, or by the known counts and lengths of public data."""
    splits.check_exists(recipe.data)
    sampled = _public(recipe)
    featurize = _by_words(reader) if sampled else reader.featurizer()
    sampled = sampled or _read(recipe, reader.backbone)
    features = {split: list(map(featurize, questions)) for split, (_, questions) in sampled.items()}
    sized = {split: SplitStats(sampled[split][0], list(map(batch_tokens, rows))) for split, rows in features.items()}
    footprint = footprint_of(recipe, reader, max(len(question.options) for question in sampled["train"][1]))
    length = mean_length(features["train"])
    return Workload(recipe, footprint, sized["train"], sized.get("dev"), length)


def of_features(recipe: Recipe, reader: Reader, train: FeatureSet, dev: FeatureSet | None) -> Workload:
    """The workload by a run's real features."""

    def sample(features: FeatureSet) -> list[int]:
        return np.linspace(0, len(features) - 1, min(len(features), SAMPLE)).astype(int).tolist()

    def stats(features: FeatureSet) -> SplitStats:
        return SplitStats(len(features), [features.sizes[index] for index in sample(features)])

    largest = max(train.sizes)
    footprint = memory_plan.Footprint(ModelSize.of_reader(reader, int(train.column("length").max()), largest), largest)
    length = mean_length(train.take(sample(train)))
    return Workload(recipe, footprint, stats(train), stats(dev) if dev else None, length)


def _public(recipe: Recipe) -> dict[str, Sampled] | None:
    """If all the data are public sets, their known counts, and generated questions of their usual lengths."""
    data, names = recipe.data, {"train": recipe.data.train_names}
    if data.dev and not data.fold:
        names["dev"] = [data.dev]
    known = {name: synthetic.known_count(name) or 0 for name in chain(*names.values())}
    if not all(known.values()):
        return None
    counts = {split: sum(known[name] for name in each) for split, each in names.items()}
    if "dev" not in names and (share := 1 / (data.folds or 1) if data.fold else data.dev_fraction):
        names["dev"], counts["dev"] = names["train"], max(1, round(share * counts["train"]))
        counts["train"] -= counts["dev"]
    sampled = {}
    for split, each in names.items():
        questions: list[Question] = []
        for name in each:
            count = math.ceil(SAMPLE * known[name] / sum(known[other] for other in each))
            lengths = synthetic.lengths_of(name) or synthetic.lengths_for(recipe)
            questions += synthetic.questions(lengths, bool(recipe.evidence.sources), count)
        limit = data.train_limit if split == "train" else data.dev_limit
        sampled[split] = min(counts[split], limit or counts[split]), questions
    return sampled


def _read(recipe: Recipe, backbone: Backbone) -> dict[str, Sampled]:
    """Every question is read, as `train` reads it, so a bad row is refused here too."""
    sampled = {}
    for split, source in splits.sources_of(recipe.data).items():
        if split != "test":
            given = replace(source, evidence="given" in recipe.evidence.sources)
            count, questions = _reservoir(given.labelled())
            if set(recipe.evidence.sources) - {"given"}:
                questions = synthetic.with_stand_in_evidence(questions, backbone.tokenizer)
            sampled[split] = count, questions
    return sampled


def _reservoir(questions: Iterable[Question]) -> Sampled:
    rng, rest = random.Random(0), iter(questions)
    sample = list(islice(rest, SAMPLE))
    count = len(sample)
    for question in rest:
        count += 1
        if (place := rng.randrange(count)) < SAMPLE:
            sample[place] = question
    return count, sample
