from dataclasses import replace

import numpy as np
import pytest

from mcreason.common.question import Question
from mcreason.data.bank_summary import find_duplicates
from mcreason.training.audit.flags import Opinion, guessing_chances, is_ambiguous, is_given_away, is_wrong


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([[0.05, 0.9, 0.05], [0.1, 0.8, 0.1]], is_wrong),
        ([[0.01, 0.98, 0.01], [0.01, 0.4, 0.59]], None),  # the seeds disagree
        ([[0.2, 0.7, 0.1]] * 2, None),
        ([[0.45, 0.5, 0.05], [0.5, 0.4, 0.1]], is_ambiguous),
        ([[0.45, 0.5, 0.05], [0.5, 0.1, 0.4]], None),
        ([[0.34, 0.33, 0.33]] * 2, None),  # it has no idea
        ([[0.85, 0.05, 0.05, 0.05]] * 2, is_given_away),
        ([[0.85, 0.15]] * 2, None),  # among two options that is less of a feat
        ([[0.9, 0.1, 0, 0], [0.7, 0.1, 0.1, 0.1]], is_given_away),
        ([[0.9, 0.1, 0, 0], [0.4, 0.2, 0.2, 0.2]], None),  # only one seed is confident
        ([[1, 0, 0, 0], [0.49, 0.51, 0, 0]], None),  # the seeds disagree
    ],
)
def test_the_rules(rows, expected):
    found = [rule for rule in (is_wrong, is_ambiguous, is_given_away) if rule(np.array(rows), 0)]
    assert found == [expected] * bool(expected)


def beats_chance(questions):
    """For a model that is always sure of the first option."""
    rows, chances = [[0.99, 0.01]] * len(questions), guessing_chances(questions, find_duplicates(questions))
    return Opinion([rows, rows], [each.label for each in questions], chances).test["beats_chance"]


def test_neither_copies_of_a_lucky_guess_nor_the_commonest_key_beat_chance():
    questions = [Question("", "", f"Q{n}", (f"a{n}", f"b{n}"), key) for n, key in enumerate([1, 0] * 5 + [0] * 50)]
    assert beats_chance(questions)
    assert not beats_chance(questions[:10] + questions[-1:] * 50)
    assert not beats_chance([replace(each, options=("true", "false")) for each in questions])
