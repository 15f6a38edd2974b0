"""Seeded simulations of a search, in which each trial's true accuracy is known."""

import numpy as np
import pytest
from scipy.stats import norm

from mcreason.training.experiments.selection_bias import expected_accuracy, tied_with

TRIALS, QUESTIONS = 20, 500


def simulate(random, spread, shared=0.0, per_passage=1):
    """A share `shared` of an answer's luck is the question's difficulty. A passage's questions fare alike."""
    truth = 0.6 + spread * random.randn(TRIALS)
    count = QUESTIONS // per_passage
    luck = shared**0.5 * random.randn(count) + (1 - shared) ** 0.5 * random.randn(TRIALS, count)
    credits = np.repeat(luck < norm.ppf(truth)[:, None], per_passage, axis=1).astype(float)
    return truth, credits, np.repeat(np.arange(count), per_passage)


def outcomes(simulations, **world):
    """Return the estimate's bias, its interval's coverage, and the best score's bias."""
    random, rows = np.random.RandomState(0), []
    for _ in range(simulations):
        truth, credits, passages = simulate(random, **world)
        real, (accuracy, (low, high)) = truth[credits.mean(1).argmax()], expected_accuracy(credits, passages)
        rows.append((accuracy - real, low <= real <= high, credits.mean(1).max() - real))
    return np.mean(rows, axis=0)


@pytest.mark.slow
@pytest.mark.parametrize("world", [{"spread": 0}, {"spread": 0.03}, {"spread": 0.02, "shared": 0.6}], ids=str)
def test_the_estimate_is_unbiased_and_its_interval_covers_the_truth(world):
    bias, coverage, flattery = outcomes(500, **world)
    print(f"bias {bias:.4f}, coverage {coverage:.3f}, bias of the best score {flattery:.4f}")
    assert abs(bias) < 0.005 and coverage >= 0.9 and flattery > 0.015


def test_questions_on_one_passage_are_resampled_together():
    bias, coverage, flattery = outcomes(100, spread=0, per_passage=10)
    assert abs(bias) < 0.02 and coverage >= 0.9 and flattery > 0.1


def test_a_perfect_score_still_has_an_interval():
    assert expected_accuracy(np.ones((3, 20)), np.arange(20)) == (1, pytest.approx([0.839, 1], abs=1e-3))
    assert expected_accuracy(np.array([[1.0], [0.0]]), np.arange(1)) == (0.5, [0, 1])


def test_only_trials_that_are_clearly_worse_are_told_from_the_best():
    questions = np.arange(200)
    trials = {number: (questions < right).astype(float) for number, right in {3: 150, 4: 146, 7: 110, 9: 150}.items()}
    assert tied_with(3, trials, questions) == [4, 9]
