"""The values of `auto` settings, chosen for the machine and the amount of data. See docs/finetuning.md."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import psutil

from mcreason.common.errors import UserError
from mcreason.data import splits
from mcreason.modeling.config import ModelConfig
from mcreason.training.config.loading import AUTO
from mcreason.training.config.recipe import Recipe
from mcreason.training.distributed.machine import cores
from mcreason.training.runs.run_settings import as_typed
from mcreason.training.runs.seen_record import seen_before

log = logging.getLogger(__name__)

FOLDS, FOLDS_BELOW = 5, 150
"""A fifth of fewer questions than this says too little, so all of them are scored, by cross-validation."""
MAX_DEV = 1000
CHARACTERS_PER_TOKEN = 4
GB = 2**30


class Candidate(NamedTuple):
    name: str
    width: int
    least_memory: int
    frozen_on_cpu: int
    """The embeddings are most of the parameters. Freezing half the layers too saves a third of the time."""
    tokens_per_core: int
    """The most that it is given to train on with a CPU: about ten minutes' work. Timing the machine instead would make
    the choice depend on what else it is doing."""


CANDIDATES = (
    Candidate("MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli", 1024, 14 * GB, 12, 17_000),
    Candidate("cross-encoder/nli-deberta-v3-base", 768, 5 * GB, 6, 62_000),
    Candidate("cross-encoder/nli-deberta-v3-xsmall", 384, 0, 0, 165_000),
)


@dataclass(frozen=True)
class Hardware:
    has_gpu: bool
    memory: int
    """Of the smallest GPU, or else of the host."""
    cores: int

    @classmethod
    def detect(cls) -> "Hardware":
        import torch

        if not torch.cuda.is_available():
            return cls(False, psutil.virtual_memory().total, cores())
        gpus = range(torch.cuda.device_count())
        return cls(True, min(torch.cuda.get_device_properties(index).total_memory for index in gpus), cores())

    def __str__(self) -> str:
        return f"a {self.memory / GB:.0f} GB GPU" if self.has_gpu else f"{self.cores} CPU core(s)"


@dataclass(frozen=True)
class DatasetStats:
    """Of training data, before any is held out."""

    questions: int
    passages: int
    """Or lone questions with their twins. Those that the starting model has seen do not count."""
    tokens: int
    """Roughly, in the shared layout."""

    @classmethod
    def of(cls, recipe: Recipe) -> "DatasetStats":
        source = splits.sources_of(replace(recipe.data, dev_fraction=None, fold=None))["train"]
        questions = tokens = 0
        for question in source.labelled():
            questions += 1
            shared = min(
                (len(question.context) + len(question.question)) // CHARACTERS_PER_TOKEN, recipe.model.max_length
            )
            tokens += shared + sum(len(option) // CHARACTERS_PER_TOKEN + 2 for option in question.options)
        return cls(questions, len(splits.split_groups(source, recipe.data, seen_before(recipe)).groups), tokens)


def choose(recipe: Recipe, auto: Collection[str]) -> dict[str, Any]:
    """Return and log the values of the keys in `auto`."""
    stats, hardware = DatasetStats.of(recipe), Hardware.detect()
    values = AUTO | settings_for(recipe, auto, stats, hardware)
    chosen = {key: value for key, value in values.items() if key in auto}
    words = "\n  ".join(f"{key}={as_typed(value)}" for key, value in chosen.items() if value is not None)
    log.info(
        "Chosen for %s questions on %s (give any of these to change it):\n  %s", f"{stats.questions:,}", hardware, words
    )
    return chosen


def settings_for(recipe: Recipe, auto: Collection[str], stats: DatasetStats, hardware: Hardware) -> dict[str, Any]:
    settings = _held_out(recipe, auto, stats)
    folds = settings["data.folds"]
    # The folds together read the data k - 1 times, and the model itself once more.
    tokens = stats.tokens * (folds or 1 - (settings["data.dev_fraction"] or 0))
    if "train.epochs" not in auto:
        epoch_counts = [recipe.train.epochs]
    else:
        epoch_counts = [3, 2] if stats.questions < (2000 if hardware.has_gpu else 200) else [2]
    if "model.backbone" not in auto:
        model, width = supported_settings(recipe.model, auto)
        settings |= model | {"train.epochs": epoch_counts[0]}
    else:
        candidate, epochs = _largest_that_suits(hardware, tokens, epoch_counts)
        width = candidate.width
        settings |= {"model.backbone": candidate.name, "train.epochs": epochs}
        settings["model.frozen_layers"] = None if hardware.has_gpu else candidate.frozen_on_cpu
    if hardware.has_gpu:  # the shared layout has not been shown to be as accurate, and there time matters less
        settings["model.layout"] = "separate"
    settings["train.lr"] = 1e-5 if width >= 1024 else 3e-5 if width >= 768 else 5e-5
    if recipe.model.lora.rank:
        settings["train.lr"] = 2e-4
    settings["train.global_batch_size"] = 16 if stats.questions >= 2000 else 8
    return settings


def _held_out(recipe: Recipe, auto: Collection[str], stats: DatasetStats) -> dict[str, Any]:
    data = recipe.data
    if data.dev or data.folds:
        return {"data.dev_fraction": None, "data.folds": data.folds}
    if "data.dev_fraction" not in auto:
        return {"data.dev_fraction": data.dev_fraction, "data.folds": None}
    if stats.passages < 2:
        raise UserError(
            "finetune scores the model on passages that it has not seen, and data.train has only one passage or "
            "question that is new to the starting model, or none. Give data.dev=FILE, or "
            "data.dev_fraction=null to train without a score."
        )
    if stats.questions < FOLDS_BELOW and "data.folds" in auto:
        return {"data.dev_fraction": None, "data.folds": min(FOLDS, stats.passages)}
    return {"data.dev_fraction": float(f"{min(0.2, MAX_DEV / stats.questions):.2g}"), "data.folds": None}


def _largest_that_suits(hardware: Hardware, tokens: float, epoch_counts: list[int]) -> tuple[Candidate, int]:
    """Return a backbone and its epochs, from `epoch_counts`. Where even the smallest is slow, it gets one."""
    for candidate, epochs in product(CANDIDATES, epoch_counts):
        in_time = hardware.has_gpu or epochs * tokens <= candidate.tokens_per_core * hardware.cores
        if in_time and hardware.memory >= candidate.least_memory:
            return candidate, epochs
    return CANDIDATES[-1], 1


def supported_settings(model: ModelConfig, auto: Collection[str]) -> tuple[dict[str, Any], int]:
    """Return the best settings that the user's own backbone takes, and its width."""
    from mcreason.modeling.backbones.backbone import Backbone
    from mcreason.training.runs.init_from import local_model, model_settings

    plain = replace(model, entailment=False, layout="separate", max_length=16)
    backbone = Backbone.open(plain)

    def takes(**changes: Any) -> bool:
        try:
            backbone.check(replace(plain, **changes), model.backbone)
        except UserError:
            return False
        return True

    length = model.max_length
    if "model.max_length" in auto:
        length = next((each for each in (length, 384, 256, 128, 64) if takes(max_length=each)), length)
    has_classifier = not local_model(model.backbone) or model_settings(model.backbone)["model"].get("entailment", False)
    settings = {
        "model.max_length": length,
        "model.entailment": has_classifier and takes(entailment=True),
        "model.layout": "shared" if takes(layout="shared", max_length=length) else "separate",
    }
    return settings, backbone.architecture.hidden_size
