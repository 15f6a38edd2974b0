import random

import numpy as np
import pytest
from scipy.stats import norm, ttest_ind
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

from mcreason.training.experiments import significance
from mcreason.training.experiments.significance import Difference, holm, judge, verdict


@pytest.mark.parametrize(("wins", "losses"), [(0, 0), (0, 6), (1, 9), (5, 5), (59, 6), (121, 59), (4000, 4200)])
def test_the_paired_test_agrees_with_statsmodels(wins, losses):
    assert significance.mcnemar(wins, losses) == pytest.approx(mcnemar([[7, wins], [losses, 3]], exact=True).pvalue)


def test_holm_agrees_with_statsmodels():
    rng = random.Random(0)
    for count in range(1, 8):
        p_values = [rng.random() ** 3 for _ in range(count)]
        assert holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])


def test_over_seeds_alone_it_is_welchs_test():
    first, second = [20.1, 22.0, 21.4], [23.0, 25.5, 22.9, 27.0]
    ours, theirs = Difference.over_seeds(first, second), ttest_ind(second, first, equal_var=False)
    assert [ours.p_value(), *ours.interval()] == pytest.approx([theirs.pvalue, *theirs.confidence_interval()])


def study(rng, accuracies, seeds=3, seed_spread=0.0, taste=0.0, per_passage=1, questions=500):
    """Each variant's difference from the first. `taste` is the share of luck that all seeds of a variant share."""
    count = questions // per_passage
    difficulty, variants = rng.randn(count), []
    for accuracy in accuracies:
        luck = 0.5**0.5 * difficulty + taste**0.5 * rng.randn(count) + (0.5 - taste) ** 0.5 * rng.randn(seeds, count)
        right = luck < norm.ppf(accuracy + seed_spread * rng.randn(seeds, 1))
        variants.append(np.repeat(right, per_passage, axis=1).astype(float))
    passages = np.repeat(np.arange(count), per_passage)
    return [Difference.between(variants[0], variant, passages) for variant in variants[1:]]


def share_called(accuracies, simulations=1000, **world):
    rng = np.random.RandomState(0)
    studies = (study(rng, accuracies, **world) for _ in range(simulations))
    return np.mean([min(holm([each.p_value() for each in found])) < 0.05 for found in studies])


@pytest.mark.parametrize(
    ("variants", "world"),
    [
        (2, {"seed_spread": 0.04}),
        (2, {"seed_spread": 0.04, "seeds": 2}),
        (2, {"taste": 0.45, "per_passage": 5}),
        (2, {"seed_spread": 0.02, "taste": 0.4}),
        (5, {"seed_spread": 0.01, "taste": 0.2}),
    ],
    ids=str,
)
def test_equal_variants_are_seldom_called_different(variants, world):
    assert share_called([0.6] * variants, **world) <= 0.07


def test_a_real_difference_is_found():
    assert share_called([0.6, 0.7], 200, seed_spread=0.01, taste=0.2) > 0.8


def test_the_advised_size_gives_a_verdict_about_half_of_the_time():
    """That is the power of a test whose true difference lies just at the threshold."""
    gap = Difference(0.03, (0.03**2, 0.03**2), (0.0002, 0.0002), 0.00005, (3, 3), 500, 500)
    (test,) = judge([gap])
    (way,) = test["needs"]
    assert way["questions"] == 500 and gap.p_value(way["seeds"]) < 0.05 <= gap.p_value(way["seeds"] - 1)
    assert f"about {way['seeds']} seeds on 500 questions would show it" in verdict("b", "a", test)
    assert 0.35 < share_called([0.6, 0.63], 200, seeds=way["seeds"], seed_spread=0.03, taste=0.05) < 0.65


def test_more_seeds_are_not_advised_where_the_questions_are_too_few():
    (test,) = judge([Difference(0.02, (0, 0), (0, 0), 0.02**2, (3, 3), 500, 500)])
    assert test["needs"] == [{"seeds": 3, "questions": pytest.approx(2000, rel=0.1)}]


def test_the_same_answers_are_no_difference_and_no_certainty():
    (test,) = judge([Difference.between(np.ones((3, 10)), np.ones((3, 10)), np.arange(10))])
    assert test["p_value"] == 1 and test["interval"][1] > 0.2 and "too small" in verdict("b", "a", test)
