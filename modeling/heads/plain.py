"""The baseline of both papers: a score from the first token."""

from torch import Tensor

from mcreason.modeling.batch import Batch
from mcreason.modeling.heads.base import Head, by_question, perceptron


class PlainHead(Head):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.score = perceptron(width, width, dropout)

    def forward(self, tokens: Tensor, batch: Batch) -> Tensor:
        return by_question(self.score(tokens[:, 0])[:, 0], batch)
