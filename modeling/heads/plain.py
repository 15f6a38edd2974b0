"""The baseline of both papers: a score from one token."""

from torch import Tensor

from mcreason.modeling.config import ModelConfig
from mcreason.modeling.heads.base import Head, mlp
from mcreason.modeling.heads.entailment import Entailment
from mcreason.modeling.inputs.batch import Batch


class PlainHead(Head):
    title = "A plain multiple-choice head"
    activation_widths = 0
    reads_pooled_only = True

    def __init__(self, width: int, config: ModelConfig) -> None:
        super().__init__(width, config)
        self.score = mlp(width, width, config.dropout)

    def forward(self, tokens: Tensor, batch: Batch) -> Tensor:
        return batch.by_question(self.score(batch.pooled(tokens))[:, 0])


class EntailmentHead(Head):
    """The plain head under `model.entailment`: the backbone's own classifier, with nothing new to learn."""

    title = "The entailment logit"
    activation_widths = 0
    reads_pooled_only = True

    def __init__(self, width: int, config: ModelConfig, entailment: Entailment) -> None:
        super().__init__(width, config)
        self.entailment = entailment

    def forward(self, tokens: Tensor, batch: Batch) -> Tensor:
        return self.entailment(tokens, batch)
