"""The generators and the triple scorer, as tasks for the training loop."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor

from mcreason.common.process_group import Group
from mcreason.data.relations import Triple
from mcreason.inference import scoring
from mcreason.modeling.evidence.generation.generator import Generator
from mcreason.modeling.evidence.generation.sequences import Example, GeneratorBatch, TokenizedExample, pack_examples
from mcreason.modeling.inputs.bucketing import bucket_by_size
from mcreason.training.distributed.memory import ModelSize
from mcreason.training.evidence.scorer import BilinearAvg, TripleBatch
from mcreason.training.loop.task import Evaluation

CHARACTERS_PER_TOKEN = 4
"""Sizes only steer the batching, so they are estimated, which spares tokenizing a million sentences up front."""


def _size(generator: Generator, example: Example) -> int:
    def tokens(text: str, limit: int) -> int:
        return min(len(text) // CHARACTERS_PER_TOKEN + 2, limit)

    config = generator.config
    continuations = sum(tokens(text, config.max_length) for text in (example.target, *example.options))
    return tokens(" ".join(example.prompt), config.max_prompt_length) + continuations


def perplexity(generator: Generator, examples: Sequence[Example], group: Group, budget: int = 2048) -> float:
    """Return the perplexity of the targets, given their prompts."""
    encoded = [generator.vocabulary.example(Example(example.prompt, example.target)) for example in examples]
    return token_perplexity(generator, encoded, group, budget)


@torch.no_grad()
def token_perplexity(
    generator: Generator, examples: Sequence[TokenizedExample], group: Group, budget: int = 2048
) -> float:
    from mcreason.training.metrics import Perplexity

    def score(indices: list[int]) -> list[tuple[float, int]]:
        batch = pack_examples([examples[index] for index in indices], generator.vocabulary.mask)
        nll, counts = generator.target_nll(batch.to(generator.device))
        return list(zip(nll.tolist(), counts.tolist(), strict=True))

    generator.eval()
    batches = bucket_by_size(range(len(examples)), [len(each.prompt) + len(each.target) for each in examples], budget)
    nll, counts = zip(*group.map(batches, score, "Evaluating"), strict=True)
    return Perplexity().compute(nll=nll, tokens=counts)["perplexity"]


class GeneratorTask:
    chance_loss: float | None = None

    def __init__(
        self,
        name: str,
        model: Generator,
        train: Sequence[Example],
        dev: Sequence[Example],
        finish: Callable[[Path], None],
    ) -> None:
        """`finish` adds to a saved generator's folder what makes it a source of evidence."""
        self.name, self.model, self.train, self.dev, self.finish = name, model, train, dev, finish
        self.sizes = [_size(model, example) for example in train]
        architecture = model.model.config
        self.model_size = ModelSize.of(model, architecture, max(self.sizes), head_values=3 * architecture.vocab_size)

    def batch(self, indices: list[int], epoch: int) -> GeneratorBatch:
        return self.model.collate([self.train[index] for index in indices])

    def identify(self, indices: list[int]) -> list[str]:
        return [repr(self.train[index].target[:40]) for index in indices]

    def checkpoint_layers(self) -> None:
        self.model.gradient_checkpointing = True

    def evaluate(self, group: Group, budget: int) -> Evaluation | None:
        if not self.dev:
            return None
        value = perplexity(self.model, self.dev, group, budget)
        return Evaluation(-value, {"dev_perplexity": value})

    def save(self, folder: Path, weights: dict[str, Tensor]) -> None:
        self.model.save(folder, weights)
        self.finish(folder)


def scorer_accuracy(scorer: BilinearAvg, labelled: Sequence[tuple[Triple, bool]]) -> float:
    rows = [[1 - probability, probability] for probability in scorer.probabilities([triple for triple, _ in labelled])]
    return float(scoring.scores(rows, [int(true) for _, true in labelled])["accuracy"])


class ScorerTask:
    name = "Stage factual-scorer"
    chance_loss: float | None = None
    WEIGHTS = "scorer.safetensors"

    def __init__(self, model: BilinearAvg, train: Sequence[Triple], dev: Sequence[tuple[Triple, bool]]) -> None:
        self.model, self.train, self.dev = model, train, dev
        self.sizes = [1] * len(train)
        width = model.layer.out_features
        self.model_size = ModelSize(sum(p.numel() for p in model.parameters()), 1, width, width * width, 1, 1)

    def batch(self, indices: list[int], epoch: int) -> TripleBatch:
        return self.model.collate([self.train[index] for index in indices], epoch)

    def identify(self, indices: list[int]) -> list[str]:
        return [f"triple {index + 1}" for index in indices]

    def checkpoint_layers(self) -> None:
        """It has no layers to recompute."""

    def evaluate(self, group: Group, budget: int) -> Evaluation:
        accuracy = scorer_accuracy(self.model, self.dev)
        return Evaluation(accuracy, {"dev_accuracy": accuracy})

    def save(self, folder: Path, weights: dict[str, Tensor]) -> None:
        save_file(weights, folder / self.WEIGHTS)
