from itertools import product
from types import SimpleNamespace

import pytest

from mcreason.common.question import Question
from mcreason.inference.explain.explanation import Outcome, Piece
from mcreason.inference.explain.highlights import heaviest_units, moved_to_top, strongest_pieces


@pytest.mark.parametrize(
    "without, wanted",
    [
        ([0.5, 0.1, 0.7], [1]),
        ([0.5, 0.9, None], [1]),  # against the answer; the third was not read
        ([0.3, 0.6, 0.3], [0, 2]),
        ([0.6001, 0.6003], []),
        ([0.6003, 0.6006], [1]),  # shown as +0.0 and +0.1 points
        ([0.1], []),
        ([], []),
    ],
)
def test_the_strongest_evidence_moves_the_answer_most_and_visibly_more_than_some_other(without, wanted):
    evidence = [Piece(str(place), [], share and [1 - share, share], None) for place, share in enumerate(without)]
    found = SimpleNamespace(prediction=1, probabilities=[0.4, 0.6], evidence=evidence)
    assert strongest_pieces(found) == [evidence[place] for place in wanted]


def test_each_pool_has_its_heaviest_unit_unless_all_weigh_the_same():
    def heaviest(*weights):
        pools = "context", "asked", "asked", "context"
        return heaviest_units([SimpleNamespace(pool=a, pooled=b) for a, b in zip(pools, weights, strict=False)])

    assert heaviest(0.2, 0.6, 0.4, 0.3) == [3, 1]
    assert heaviest(0.2, 0.5, 0.5, 0.1) == [0]
    assert heaviest(1.0) == heaviest() == []


def test_only_mistakes_move_and_then_the_most_confident_come_first():
    question = Question("q", "", "Which?", ("a", "b"), label=0)
    for shares in product([0.9, 0.5, 0.3, 0.1], repeat=4):  # right, tied, and two mistakes
        outcomes = [Outcome(number, question, [share, 1 - share]) for number, share in enumerate(shares, 1)]
        wanted, moved = sorted(outcomes, key=lambda each: each.probabilities[0]), moved_to_top(outcomes)
        assert moved + [each for each in outcomes if each not in moved] == wanted
        assert all(each.wrong for each in moved) and bool(moved) == (wanted != outcomes)
    assert moved_to_top([]) == []
