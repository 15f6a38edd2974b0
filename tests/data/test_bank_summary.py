import random

import pytest
from scipy.stats import binomtest

from mcreason.common.question import Question
from mcreason.data.bank_summary import Duplicate, against_chance, find_duplicates, summarize, summary_lines


def bank(count, key, rng=None):
    """`key` picks from a question's options, of which there are two to five, of different lengths."""
    rng = rng or random.Random(0)
    options = [tuple("x" * n for n in rng.sample(range(1, 9), rng.randint(2, 5))) for _ in range(count)]
    return [Question(str(n), "", f"Q{n}?", each, each.index(key(each))) for n, each in enumerate(options)]


def test_the_tail_is_the_binomials():
    expected = binomtest(9, 20, 0.25, alternative="greater").pvalue
    assert against_chance([(1, 0.25)] * 9 + [(0, 0.25)] * 11)["p_value"] == pytest.approx(expected)


def test_each_bias_is_told_from_the_other():
    second = summary_lines(summarize(bank(60, lambda options: options[1])))
    assert second["position"].startswith("favoured: the key is option number 2 in 100.0% of 60")
    assert second["length"].startswith("no clear bias")
    longest = summary_lines(summarize(bank(60, lambda options: max(options))))
    assert longest["length"].startswith("favoured") and longest["position"].startswith("no clear bias")


def test_fair_banks_with_mixed_options_and_many_copies_seldom_show_a_bias():
    rng = random.Random(1)
    summaries = [summarize(bank(30, rng.choice, rng) * 3) for _ in range(200)]
    for test in "key_position", "longest_option":
        assert sum(each[test]["p_value"] < 0.05 for each in summaries) <= 14


def test_keys_are_compared_by_text():
    questions = [
        Question("1", "", "Who hunts?", ("owls", "larks"), 0),
        Question("2", "", "who hunts", ("larks", "Owls"), 1),
        Question("3", "", "Who sings?", ("owls", "larks"), 1),
    ]
    assert find_duplicates(questions) == {0: Duplicate(1, False, True), 1: Duplicate(0, False, False)}
    questions.append(Question("4", "", "Who hunts?", ("larks", "owls"), 0))
    assert [each[:2] for each in find_duplicates(questions).values()] == [(3, True), (3, True), (0, True)]
