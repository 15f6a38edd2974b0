"""From a recipe to what it asks of the hardware, with no download of weights or of a public data set."""

import math
import random
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice

import torch
from transformers import AutoTokenizer

from mcreason.common.question import Question
from mcreason.data import splits
from mcreason.modeling.backbones.backbone import Backbone
from mcreason.modeling.inputs.features import Featurizer, batch_tokens
from mcreason.modeling.reader import Reader
from mcreason.training.config.recipe import Recipe
from mcreason.training.planning import fit, workload
from mcreason.training.planning.cost import mean_length
from mcreason.training.planning.forecast import Demand, Split

SAMPLE = 256
"""Questions of each split whose tokens are counted."""

Sampled = tuple[int, list[Question]]
"""A split's number of questions, and some of them."""


def open_backbone(recipe: Recipe) -> Backbone:
    """It refuses what `train` would. A shipped shape whose tokenizer is not at hand counts words and marks instead."""
    name = recipe.model.backbone
    if not workload.is_shipped(name):
        return Backbone.open(recipe.model)
    backbone = Backbone(workload.architecture(name), workload.word_tokenizer())
    backbone.check(recipe.model, name)
    with suppress(OSError, ValueError):
        backbone.tokenizer = AutoTokenizer.from_pretrained(name, local_files_only=True, trust_remote_code=False)
    return backbone


def open_reader(recipe: Recipe) -> Reader:
    """Without weights."""
    reader = fit.empty_reader(recipe.model, open_backbone(recipe))
    if not reader.encoder.fast:  # it refuses Triton's kernels, on any device
        reader.choose_attention(torch.device("cpu"), torch.float32)
    return reader


def footprint_of(recipe: Recipe, reader: Reader, options: int | None = None) -> fit.Footprint:
    """For questions with this many options, or the usual number."""
    return fit.Footprint.of(reader, _by_words(reader)(workload.longest_question(recipe, options)))


def _by_words(reader: Reader) -> Featurizer:
    """For generated questions, whose every word is one token."""
    return Backbone(reader.backbone.architecture, workload.word_tokenizer()).featurizer(reader.config, reader.head)


def demand_of(recipe: Recipe, reader: Reader) -> Demand:
    splits.check_exists(recipe.data)
    sampled = _public(recipe)
    featurize = _by_words(reader) if sampled else reader.featurizer()
    sampled = sampled or _read(recipe, reader.backbone)
    features = {split: list(map(featurize, questions)) for split, (_, questions) in sampled.items()}
    sized = {split: Split(sampled[split][0], list(map(batch_tokens, rows))) for split, rows in features.items()}
    footprint = footprint_of(recipe, reader, max(len(question.options) for question in sampled["train"][1]))
    # Cross-validation first trains k times on (k - 1) / k of the data.
    runs = 1 if recipe.data.fold else recipe.data.folds or 1
    return Demand(recipe.train, footprint, sized["train"], sized.get("dev"), mean_length(features["train"]), runs)


def _public(recipe: Recipe) -> dict[str, Sampled] | None:
    """If all the data are public sets, their known counts, and generated questions of their usual lengths."""
    data, names = recipe.data, {"train": recipe.data.train_names}
    if data.dev and not data.fold:
        names["dev"] = [data.dev]
    known = {name: workload.known_count(name) or 0 for name in chain(*names.values())}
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
            lengths = workload.lengths_of(name) or workload.lengths_for(recipe)
            questions += workload.questions(lengths, bool(recipe.evidence.sources), count)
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
                questions = workload.with_stand_in_evidence(questions, backbone.tokenizer)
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
