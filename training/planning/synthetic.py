"""Synthetic backbones and questions, with real architectures and lengths, for planning and benchmarks offline."""

import random
import string
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, GPT2Tokenizer, PreTrainedTokenizerFast

from mcreason.common.errors import UserError
from mcreason.common.question import Question
from mcreason.modeling.backbones.pretrained import load_config, load_tokenizer
from mcreason.training.config.loading import CONFIGS, read_yaml
from mcreason.training.config.recipe import Recipe

_WORDS = [f"w{number}" for number in range(500)]
_DELIMITERS = [".", ",", "and", "because", "if", "but"]
_DELIMITER_SHARE = 0.14


class Lengths(NamedTuple):
    """The mean tokens of a question's parts, each of which varies by about a third."""

    passage: int
    question: int
    option: int
    options: int = 4


_DATA_SETS = read_yaml(CONFIGS / "shapes" / "data-sets.yaml")
LENGTHS = {name: Lengths(*known["lengths"]) for name, known in _DATA_SETS.items()}
EVIDENCE_LENGTH = 45
"""The tokens that are counted for evidence that has still to be made."""


def known_count(source: str) -> int | None:
    """The questions in a public data set's `NAME:SPLIT`, known without downloading it."""
    name, _, split = source.lower().partition(":")
    split = "dev" if split in ("val", "valid", "validation") else split
    return None if Path(source).exists() else _DATA_SETS.get(name, {}).get("questions", {}).get(split)


def lengths_of(source: str) -> Lengths | None:
    return LENGTHS.get(source.lower().partition(":")[0])


def lengths_for(recipe: Recipe) -> Lengths:
    default = LENGTHS["cosmosqa" if recipe.model.head == "cegi" else "reclor"]
    return next(filter(None, map(lengths_of, recipe.data.train_names)), default)


def architecture(backbone: str) -> Any:
    known = read_yaml(CONFIGS / "shapes" / "backbones.yaml")
    if backbone in known:
        return AutoConfig.for_model(**known[backbone])
    return load_config(backbone)


def is_shipped(backbone: str) -> bool:
    return backbone in read_yaml(CONFIGS / "shapes" / "backbones.yaml")


def cut_layers(config: Any, layers: int) -> None:
    config.num_hidden_layers = layers
    if kinds := getattr(config, "layer_types", None):
        config.layer_types = list(islice(cycle(kinds), layers))


def real_tokenizer(name: str, config: Any) -> Any:
    remedy = "Name a like one with --tokenizer, such as FacebookAI/roberta-large for DeBERTa 1."
    try:
        tokenizer = load_tokenizer(name)
    except UserError as error:
        raise UserError(f"cannot load the tokenizer of {name} ({str(error).splitlines()[0]}). {remedy}") from error
    if tokenizer.vocab_size > config.vocab_size:
        sizes = f"{tokenizer.vocab_size:,} tokens, but the backbone has embeddings for {config.vocab_size:,}"
        raise UserError(f"the tokenizer of {name} has {sizes}")
    return tokenizer


def word_tokenizer() -> Any:
    """One token for each word of the generated questions. In real text it counts words and marks."""
    special = {"unk_token": "[UNK]", "pad_token": "[PAD]", "cls_token": "[CLS]", "sep_token": "[SEP]"}
    vocabulary = {word: index for index, word in enumerate([*special.values(), *_DELIMITERS, *_WORDS])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="[CLS]", eos_token="[SEP]", **special)


def letter_tokenizer() -> Any:
    """For a GPT-2 with random weights: one token for each byte."""
    tokens = ["<|endoftext|>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    return GPT2Tokenizer(vocab={token: index for index, token in enumerate(tokens)}, merges=[])


def letter_prompts(count: int) -> list[tuple[str, ...]]:
    """As many letters as a CosmosQA prompt has tokens."""
    rng, lengths = random.Random(0), LENGTHS["cosmosqa"]
    sizes = [(_vary(rng, lengths.passage), _vary(rng, lengths.question)) for _ in range(count)]
    return [tuple("".join(rng.choices(string.ascii_lowercase, k=size)) for size in pair) for pair in sizes]


def save_backbone(folder: Path, config: Any, tokenizer: Any) -> Path:
    """Write a backbone without weights, for `model.pretrained=false`."""
    config.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def questions(lengths: Lengths, evidence: bool, count: int) -> Iterator[Question]:
    rng = random.Random(0)

    def text(mean: float) -> str:
        kinds = [_DELIMITERS if rng.random() < _DELIMITER_SHARE else _WORDS for _ in range(_vary(rng, mean))]
        return " ".join(map(rng.choice, kinds))

    for number in range(count):
        option = _vary(rng, lengths.option)  # one question's options are alike in length
        options = tuple(text(option) for _ in range(lengths.options))
        known = (text(EVIDENCE_LENGTH),) if evidence else ()
        yield Question(str(number), text(lengths.passage), text(lengths.question), options, number % 2, known)


def longest_question(recipe: Recipe, options: int | None = None) -> Question:
    """A usual question, with a passage so long that every option's sequence has the full length."""
    lengths, length = lengths_for(recipe), recipe.model.max_length
    option = " ".join(islice(cycle(_WORDS), lengths.option))
    passage = next(questions(lengths._replace(passage=8 * length), False, 1))
    return replace(passage, options=(option,) * (options or lengths.options))


def with_stand_in_evidence(found: Sequence[Question], tokenizer: Any) -> list[Question]:
    """Evidence costs the reader the same whatever it says, so each question gets words of those after it."""
    rng, informed = random.Random(0), []
    for number, question in enumerate(found):
        others = (found[(number + step) % len(found)] for step in range(1, 9))
        text = " ".join(part for other in others for part in (other.context, other.question, *other.options))[:2000]
        offsets = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
        end = offsets[: _vary(rng, EVIDENCE_LENGTH)][-1][1]
        informed.append(replace(question, evidence=(*question.evidence, text[:end])))
    return informed


def _vary(rng: random.Random, mean: float) -> int:
    return max(1, round(rng.gammavariate(10, mean / 10))) if mean else 0
