"""Abstaining: the confidence below which an answer is withheld, so that the others reach a target accuracy."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from mcreason.common.errors import UserError

CANDIDATES = 20
"""Thresholds that are tried: those that keep the most confident 5%, 10%, ... of the held-out answers."""
SIGNIFICANCE_LEVEL = 0.01
"""Of each candidate's lower bound. It is small because the loosest of several is picked, and new questions vary too."""


class HeldOut(NamedTuple):
    """A model's answers to labelled questions that it was not trained on."""

    confidences: Sequence[float]
    """The highest probability of each."""
    correct: Sequence[float]
    """1 or 0, or 1/k for a tie among k options."""


class Threshold(NamedTuple):
    target_accuracy: float
    confidence: float
    held_out_count: int
    held_out_coverage: float
    """The share of the held-out answers that reach `confidence`."""
    held_out_accuracy: float
    """Their accuracy, which is above the target by the margin."""

    def abstains(self, probabilities: Sequence[float]) -> bool:
        return max(probabilities) < self.confidence

    def describe(self) -> str:
        return (
            f"For {self.target_accuracy:.1%} accuracy, an answer needs a probability of {self.confidence:.3f}. "
            f"Of {self.held_out_count} held-out questions {self.held_out_coverage:.0%} reached it, "
            f"and {self.held_out_accuracy:.1%} of those were right."
        )


def check_target(target: float) -> None:
    if not isinstance(target, int | float) or not 0 < target < 1:
        raise UserError(f"the target accuracy is {target!r}, and must lie between 0 and 1, such as 0.9")


def find_threshold(held_out: HeldOut, target: float) -> Threshold:
    """Return the lowest candidate whose held-out accuracy has a Clopper-Pearson lower bound of at least `target`."""
    import numpy as np
    from scipy.special import betaincinv

    confidences, correct = np.array(held_out.confidences), np.array(held_out.correct, float)
    count = len(correct)
    ranked = np.sort(confidences)[::-1]
    candidates = [0.0, *(ranked[math.ceil(count * part / CANDIDATES) - 1] for part in range(CANDIDATES - 1, 0, -1))]
    best = 0.0, 1.0
    for candidate in candidates:
        kept = correct[confidences >= candidate]
        right, coverage = float(kept.sum()), len(kept) / count
        bound = float(betaincinv(right, len(kept) - right + 1, SIGNIFICANCE_LEVEL)) if right else 0.0
        if bound >= target:
            return Threshold(target, float(candidate), count, coverage, right / len(kept))
        best = max(best, (bound, coverage))
    reachable = math.floor(1000 * best[0]) / 1000
    highest = f"The most that they support is {reachable:g}, with about {best[1]:.0%} of questions answered"
    raise UserError(
        f"a target accuracy of {target:g} cannot be reached, going by {count} held-out answers. "
        f"{highest if reachable else 'They support no target'}. More held-out questions would narrow the margin."
    )
