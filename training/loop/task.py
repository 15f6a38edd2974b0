"""What the training loop needs to know of a reader, a generator or a scorer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from torch import Tensor, nn

from mcreason.common.process_group import Group
from mcreason.training.distributed.memory import ModelSize


class Evaluation(NamedTuple):
    score: float
    """Higher is better."""
    metrics: dict[str, float]
    credits: Sequence[float] = ()
    """For a reader, each question's share of the accuracy."""


class Examples(Protocol):
    """All that it takes to make a step."""

    @property
    def model(self) -> nn.Module:
        """From a batch to each example's loss. Every parameter gets a gradient from every batch."""

    @property
    def sizes(self) -> Sequence[int]:
        """The tokens of each training example."""

    @property
    def model_size(self) -> ModelSize: ...

    def batch(self, indices: list[int], epoch: int) -> Any: ...

    def checkpoint_layers(self) -> None: ...


class Task(Examples, Protocol):
    name: str
    chance_loss: float | None
    """The loss of a model that has learnt nothing, where that is known."""

    def identify(self, indices: list[int]) -> list[str]:
        """What the user knows these examples by."""

    def evaluate(self, group: Group, budget: int) -> Evaluation | None:
        """Called on every process, for batches of up to `budget` tokens. None if there are no held-out examples."""

    def save(self, folder: Path, weights: dict[str, Tensor]) -> None:
        """Called on the main process, straight after `evaluate`, to fill an empty folder."""
