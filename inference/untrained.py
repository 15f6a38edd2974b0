"""Answers with no training: by an NLI classifier's entailment, or by a causal language model's likelihoods."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch

from mcreason.common.errors import UserError
from mcreason.common.process_group import Group
from mcreason.common.question import Question
from mcreason.inference.answering import BaseAnswerer, ReaderAnswerer
from mcreason.inference.chat_template import ChatTemplate
from mcreason.inference.classifier import Classifier
from mcreason.inference.log_likelihoods import LanguageModel
from mcreason.inference.peft_adapter import read_adapter
from mcreason.inference.premises import PairEncoder
from mcreason.inference.prompts import BY_ENTAILMENT, Prompted, Prompter, Prompting
from mcreason.inference.text_codec import TextCodec
from mcreason.inference.transformers_model import tokenizer_of
from mcreason.modeling.backbones.backbone import Backbone
from mcreason.modeling.backbones.families import family_of
from mcreason.modeling.backbones.pretrained import BUILDING, load_config
from mcreason.modeling.backbones.skeleton import for_answering
from mcreason.modeling.config import ModelConfig
from mcreason.modeling.evidence.evidence_sources import given
from mcreason.modeling.reader import Reader

NLI_LENGTH = 512


def open_classifier(name: str, group: Group, precision: str) -> BaseAnswerer:
    """Open an NLI classifier as a reader, which is faster, where that scores as transformers does."""
    if not read_adapter(name) and (family := family_of(architecture := load_config(name))).classifier:
        length = min(NLI_LENGTH, family.max_length(architecture) or NLI_LENGTH)
        config = ModelConfig(name, head="plain", entailment=True, evidence_position="first", max_length=length)
        backbone = None
        with suppress(UserError):  # what is unfit to be a backbone may still answer, or else says why not
            backbone = Backbone.open(config)
        if backbone and _reads_as_transformers(backbone):
            return EntailmentAnswerer(config, backbone, group, precision)
    return ClassifierAnswerer(name, group, precision)


def _reads_as_transformers(backbone: Backbone) -> bool:
    """Whether a reader has the classifier's pooling, and lays out a pair as its tokenizer does, if that has a way."""
    architecture, tokenizer = backbone.architecture, backbone.tokenizer
    if getattr(architecture, "pooler_hidden_act", "gelu") != "gelu":
        return False
    if not tokenizer.num_special_tokens_to_add(pair=True):
        return True
    template, pair = backbone.family.template(tokenizer, as_pair=True), tokenizer("a", "b")
    assert template
    premise, hypothesis = tokenizer(["a", "b"], add_special_tokens=False)["input_ids"]
    tokens = [*template.start, *premise, *template.after_premise, *hypothesis, *template.separator]
    first = len(template.start) + len(premise) + 1
    types = [0] * first + [1] * (len(tokens) - first)
    return pair["input_ids"] == tokens and (_omits_types(tokenizer) or pair["token_type_ids"] == types)


def _omits_types(tokenizer: Any) -> bool:
    """Whether it lays out a pair, and gives both texts the first token type."""
    return tokenizer.num_special_tokens_to_add(pair=True) > 0 and not any(tokenizer("a", "b").get("token_type_ids", ()))


class EntailmentAnswerer(ReaderAnswerer):
    """An NLI classifier as it is: the model that training with `model.entailment=true` starts from."""

    scoring = BY_ENTAILMENT

    def __init__(self, config: ModelConfig, backbone: Backbone, group: Group, precision: str) -> None:
        backbone = for_answering(backbone, config) if group.device.type == "cpu" else backbone
        with BUILDING:
            reader = Reader(config, backbone, pretrained=True)
        if getattr(backbone.architecture, "type_vocab_size", 0) > 1 and _omits_types(backbone.tokenizer):
            types = reader.encoder.model.embeddings.token_type_embeddings.weight
            types.data = types.data[:1].repeat(len(types), 1)  # a reader gives the hypothesis the second
        super().__init__(reader, group, precision)
        self.sources = {"given": given}


class ClassifierAnswerer(BaseAnswerer):
    """Any other NLI classifier, or an adapter on one, through transformers."""

    scoring = BY_ENTAILMENT

    def __init__(self, name: str, group: Group, precision: str) -> None:
        tokenizer = tokenizer_of(name)
        self.group, self.sources = group, {"given": given}
        self.model = Classifier(name, group, precision)
        self.max_length = int(min(NLI_LENGTH, tokenizer.model_max_length, *self.model.positions()))
        self.encode = PairEncoder(TextCodec(tokenizer, self.model.embedded), self.max_length)
        pairs, _ = self.encode(Question("trial", "It is wet.", "So?", ("It rains.", "No.")))
        with self.model.trial():
            self.model.run(pairs[:1])

    def score(self, questions: Sequence[Question]) -> tuple[list[list[float]], list[list[str]]]:
        encoded = list(map(self.encode, questions))
        logits = iter(self.model.entailment_logits([pair for pairs, _ in encoded for pair in pairs]))
        rows = [torch.tensor([next(logits) for _ in pairs], dtype=torch.float64) for pairs, _ in encoded]
        return [row.softmax(0).tolist() for row in rows], [cut for _, cut in encoded]

    def as_read(self, question: Question) -> Question:
        return self.encode.as_read(question)


class LikelihoodAnswerer(BaseAnswerer):
    def __init__(self, name: str, group: Group, precision: str, prompting: Prompting) -> None:
        tokenizer = tokenizer_of(name)
        if prompting.chat:
            ChatTemplate(tokenizer)  # one that is missing or fails is refused before the weights load
        self.group, self.sources, self.scoring = group, {"given": given}, prompting.describe()
        self.model = LanguageModel(name, group, precision)
        self.max_length = self.model.max_length
        self.prompter = Prompter(tokenizer, prompting, self.max_length, self.model.embedded)

    def log_likelihoods(self, questions: Sequence[Question]) -> tuple[list[list[float]], list[Prompted]]:
        """Return those of each question's options, and how each question was asked."""
        asked = [self.prompter.prompt(question) for question in questions]
        values = iter(self.model.log_likelihoods([request for each in asked for request in each.requests]))
        return [[next(values) for _ in each.requests] for each in asked], asked

    def score(self, questions: Sequence[Question]) -> tuple[list[list[float]], list[list[str]]]:
        rows, asked = self.log_likelihoods(questions)
        probabilities = []
        for each, row in zip(asked, rows, strict=True):
            scores = torch.tensor(row, dtype=torch.float64)
            if self.prompter.prompting.scoring == "length":
                lengths = torch.tensor([max(1, len(text.strip())) for text in each.options], dtype=torch.float64)
                scores *= lengths.mean() / lengths  # per character alone, all probabilities would be about equal
            probabilities.append(scores.softmax(0).tolist())
        return probabilities, [each.cut for each in asked]
