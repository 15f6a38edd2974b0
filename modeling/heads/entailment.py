"""An NLI checkpoint's own classifier, kept as the first score of a model that `model.entailment` starts from it."""

import torch
from torch import Tensor, nn

from mcreason.modeling.inputs.batch import Batch

ACTIVATIONS = {"gelu": nn.GELU, "tanh": nn.Tanh}
GATE_SCALE = 10.0
"""AdamW moves a parameter by about the learning rate at each step, so a bare gate would stay shut for a whole run."""


class Entailment(nn.Module):
    """The checkpoint's pooler and its entailment logit, without the bias that a softmax over options would ignore."""

    def __init__(self, width: int, activation: str, dropout: float) -> None:
        super().__init__()
        self.dense = nn.Linear(width, width)
        self.activation = ACTIVATIONS[activation]()
        self.dropout = nn.Dropout(dropout)
        self.logit = nn.Linear(width, 1, bias=False)

    def forward(self, tokens: Tensor, batch: Batch) -> Tensor:
        pooled = self.dropout(self.activation(self.dense(batch.pooled(tokens))))
        # In 16 bits, logits of this size would tie.
        return batch.by_question((pooled.float() * self.logit.weight.float()).sum(1))


class Gate(nn.Module):
    """Adds a head's scores to the entailment logits, by a weight that starts at zero."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(1))

    def forward(self, first: Tensor, added: Tensor, batch: Batch) -> Tensor:
        return first + GATE_SCALE * self.weight.float() * added.masked_fill(~batch.option_mask, 0)
