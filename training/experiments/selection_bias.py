"""What the best of many noisy scores is worth, by bootstrap bias correction (Tsamardinos et al. 2018)."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from mcreason.inference.scoring import interval
from mcreason.training.experiments.significance import SIGNIFICANCE_LEVEL, Difference, passage_sums

RESAMPLES = 1000


class Expected(NamedTuple):
    accuracy: float
    interval: list[float]


def expected_accuracy(credits: np.ndarray, passages: np.ndarray, scored: np.ndarray | None = None) -> Expected:
    """Estimate the accuracy on new questions of the best row of `credits`, which is [candidates, questions].

    Each resample of the passages picks its own best candidate, and scores it on the passages that it left out.
    The interval is that of those scores. A resample holds 63% of the passages, so it picks worse than the search did,
    and the scores' mean is too low. The estimate therefore comes from resamples of twice the size, which hold 86%.

    `scored` marks the questions that the estimate is for. All of them take part in the picking.
    """
    scored = np.ones(len(passages), bool) if scored is None else scored
    sums, sizes = passage_sums(credits, passages), np.bincount(passages, scored)
    scored_sums, observed = passage_sums(credits * scored, passages), credits[sums.sum(1).argmax(), scored].mean()

    def out_of_bag(draws: np.ndarray) -> np.ndarray:
        left_out = np.ones((len(draws), len(sizes)))
        np.put_along_axis(left_out, draws, 0, axis=1)  # a passage that is drawn twice counts once
        left_out = left_out[left_out @ sizes > 0]
        picks = ((1 - left_out) @ sums.T).argmax(1)
        return (scored_sums[picks] * left_out).sum(1) / (left_out @ sizes)

    if len(sizes) == 1:  # nothing can be left out
        return Expected(float(credits[:, scored].mean()), [0.0, 1.0])
    draws = np.random.RandomState(0).randint(len(sizes), size=(RESAMPLES, 2 * len(sizes)))
    accuracy = float(min(out_of_bag(draws).mean(), observed))
    low, high = np.quantile(out_of_bag(draws[:, : len(sizes)]), [SIGNIFICANCE_LEVEL / 2, 1 - SIGNIFICANCE_LEVEL / 2])
    # Resampling finds no spread where nearly all answers are right, so the interval is at least Wilson's.
    wilson = interval(accuracy * int(scored.sum()), int(scored.sum()))
    return Expected(accuracy, [min(float(low), wilson[0]), max(float(high), wilson[1])])


def tied_with(best: int, trials: Mapping[int, np.ndarray], passages: np.ndarray) -> list[int]:
    """Return the trials whose credits are not significantly below the best's, with Bonferroni's correction."""
    level = SIGNIFICANCE_LEVEL / max(len(trials) - 1, 1)
    gaps = {number: Difference.between(row[None], trials[best][None], passages) for number, row in trials.items()}
    return [number for number, gap in gaps.items() if number != best and (gap.mean <= 0 or gap.p_value() >= level)]
