"""What all heads have in common."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mcreason.modeling.config import ModelConfig
from mcreason.modeling.inputs.batch import Batch


class Head(nn.Module):
    """From the backbone's token vectors to a score for each option. See docs/models.md for a whole example.

    Every parameter must get a gradient from every batch, as DDP and ZeRO-2 wait for all of them.
    """

    title = "A custom head"
    """For the model card and the explanation page."""
    activation_widths = 4
    """What the head keeps for its backward pass, in backbone widths for each token. `plan` counts it."""
    separate_question = False
    """Put a separator between question and option."""

    page_view: str | None = None
    """The template of the explanation page that shows what this head's taps saw."""
    reads_option_edges = False
    """Have `Batch.option_edges` made."""
    reads_pooled_only = False
    """The head reads only `batch.pooled(tokens)`, so the encoder's last layer may skip the other tokens."""

    def __init__(self, width: int, config: ModelConfig) -> None:
        """`width` is that of the token vectors, and `config` holds the `model.*` settings."""
        super().__init__()

    def forward(self, tokens: Tensor, batch: Batch) -> Tensor:
        """Tokens [sequences, length, width], with a sequence for each option, to `batch.by_question(scores)`."""
        raise NotImplementedError

    def loss(self, scores: Tensor, batch: Batch) -> Tensor:
        """Each question's loss, [questions]."""
        return F.cross_entropy(scores, batch.labels, reduction="none")

    def chance_loss(self, options: int) -> float:
        """The least loss that a model can reach while it scores all options alike."""
        return math.log(options)

    @classmethod
    def variant(cls, config: ModelConfig) -> type["Head"]:
        """The class that these settings ask for."""
        return cls

    def describe(self, device: torch.device) -> dict[str, Any]:
        """Return what a run's summary says of the head."""
        return {}


class Tap(nn.Identity):
    """Passes a value on unchanged, where `explain` can read it with a forward hook."""


def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    """Softmax over the last dimension's unmasked entries, in fp32; all zeros where there are none."""
    return torch.where(mask, scores.float(), torch.finfo(torch.float32).min).softmax(-1) * mask


def mlp(inputs: int, width: int, dropout: float) -> nn.Sequential:
    """Two layers down to one score. The last has no bias, which a softmax over the options would ignore."""
    return nn.Sequential(nn.Linear(inputs, width), nn.GELU(), nn.Dropout(dropout), nn.Linear(width, 1, bias=False))
