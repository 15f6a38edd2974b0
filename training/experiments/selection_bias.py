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


def expected_accuracy(credits: np.ndarray, passages: np.ndarray) -> Expected:
    """Estimate the accuracy on new questions of the best row of `credits`, which is [candidates, questions].

    Each resample of the passages picks its own best candidate, and scores it on the passages that it left out.
    The interval is that of those scores. A resample holds 63% of the passages, so it picks worse than the search did,
    and the scores' mean is too low. The estimate therefore comes from resamples of twice the size, which hold 86%.
    """
    if not passages.any():  # nothing can be left out
        return Expected(float(credits.mean()), [0.0, 1.0])
    sums, sizes = passage_sums(credits, passages), np.bincount(passages)
    draws = np.random.RandomState(0).randint(len(sizes), size=(RESAMPLES, 2 * len(sizes)))
    accuracy = min(float(_out_of_bag(sums, sizes, draws).mean()), float(credits.mean(1).max()))
    scores = _out_of_bag(sums, sizes, draws[:, : len(sizes)])
    low, high = np.quantile(scores, [SIGNIFICANCE_LEVEL / 2, 1 - SIGNIFICANCE_LEVEL / 2])
    # Resampling finds no spread where nearly all answers are right, so the interval is at least Wilson's.
    wilson = interval(accuracy * len(passages), len(passages))
    return Expected(accuracy, [min(float(low), wilson[0]), max(float(high), wilson[1])])


def _out_of_bag(sums: np.ndarray, sizes: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Return each resample's score of its own pick. A passage that is drawn twice counts once."""
    left_out = np.ones((len(draws), len(sizes)))
    np.put_along_axis(left_out, draws, 0, axis=1)
    left_out = left_out[left_out.any(1)]
    outside = left_out @ sums.T
    picks = (sums.sum(1) - outside).argmax(1)
    return outside[np.arange(len(picks)), picks] / (left_out @ sizes)


def tied_with(best: int, trials: Mapping[int, np.ndarray], passages: np.ndarray) -> list[int]:
    """Return the trials whose credits are not significantly below the best's, with Bonferroni's correction."""
    level = SIGNIFICANCE_LEVEL / max(len(trials) - 1, 1)
    gaps = {number: Difference.between(row[None], trials[best][None], passages) for number, row in trials.items()}
    return [number for number, gap in gaps.items() if number != best and (gap.mean <= 0 or gap.p_value() >= level)]
