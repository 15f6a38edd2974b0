"""How often a search's trials evaluate. A trial can be pruned only at an evaluation before its last."""

import math
from contextlib import suppress

from mcreason.common.errors import UserError
from mcreason.training.config.recipe import Recipe
from mcreason.training.runs.seen_record import run_sources

MIN_EVALUATIONS = 4


class EvaluationSchedule:
    def __init__(self) -> None:
        self._counts: dict[tuple[str, str], int] = {}

    def _count(self, recipe: Recipe, split: str) -> int:
        if (key := (repr(recipe.data), split)) not in self._counts:
            self._counts[key] = sum(1 for _ in run_sources(recipe)[split])
        return self._counts[key]

    def _steps(self, recipe: Recipe) -> tuple[int, int]:
        """Return (steps in an epoch, steps in all)."""
        epoch = math.ceil(self._count(recipe, "train") / recipe.train.global_batch_size)
        return epoch, recipe.train.max_steps or recipe.train.epochs * epoch

    def is_worthwhile(self, recipe: Recipe) -> bool:
        """Whether to add evaluations. With more dev questions than a run trains on, they cost what pruning saves."""
        train = recipe.train
        trained_on = self._steps(recipe)[1] * train.global_batch_size
        return not (train.eval_every or train.patience) and self._count(recipe, "dev") <= trained_on

    def eval_every(self, recipe: Recipe, evaluations: int) -> int | None:
        """Return the steps between that many evaluations, or None if one in each epoch is enough."""
        with suppress(UserError):  # the trial reports its own data's faults
            epoch, steps = self._steps(recipe)
            if (every := math.ceil(steps / evaluations)) < epoch:
                return every
        return None
