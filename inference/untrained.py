"""Answers with no training: by an NLI classifier's entailment, or by a causal language model's likelihoods."""

from collections.abc import Sequence

import torch

from mcreason.common.errors import UserError
from mcreason.common.process_group import Group
from mcreason.common.question import Question
from mcreason.inference.answering import BaseAnswerer, ReaderAnswerer
from mcreason.inference.log_likelihoods import LanguageModel
from mcreason.inference.prompts import BY_ENTAILMENT, Prompted, Prompter, Prompting
from mcreason.modeling.backbones.backbone import Backbone
from mcreason.modeling.backbones.families import family_of
from mcreason.modeling.backbones.pretrained import BUILDING, load_config, load_tokenizer
from mcreason.modeling.backbones.skeleton import for_answering
from mcreason.modeling.config import ModelConfig
from mcreason.modeling.evidence.evidence_sources import given
from mcreason.modeling.reader import Reader

NLI_LENGTH = 512


class EntailmentAnswerer(ReaderAnswerer):
    """An NLI classifier as it is: the model that training with `model.entailment=true` starts from."""

    scoring = BY_ENTAILMENT

    def __init__(self, name: str, group: Group, precision: str) -> None:
        architecture = load_config(name)
        length = min(NLI_LENGTH, family_of(architecture).max_length(architecture) or NLI_LENGTH)
        config = ModelConfig(name, head="plain", entailment=True, evidence_position="first", max_length=length)
        backbone = Backbone.open(config)
        backbone = for_answering(backbone, config) if group.device.type == "cpu" else backbone
        with BUILDING:
            reader = Reader(config, backbone, pretrained=True)
        super().__init__(reader, group, precision)
        self.sources = {"given": given}


class LikelihoodAnswerer(BaseAnswerer):
    def __init__(self, name: str, group: Group, precision: str, prompting: Prompting) -> None:
        tokenizer = load_tokenizer(name)
        if prompting.chat and not tokenizer.chat_template:
            raise UserError(f"{name} has no chat template: ask it without --chat")
        self.group, self.sources, self.scoring = group, {"given": given}, prompting.describe()
        self.model = LanguageModel(name, group, precision)
        if len(tokenizer) > (embedded := self.model.model.get_input_embeddings().num_embeddings):
            raise UserError(f"the tokenizer of {name} has {len(tokenizer)} tokens, and its embeddings only {embedded}")
        self.max_length = self.model.max_length
        self.prompter = Prompter(tokenizer, prompting, self.max_length)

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
