"""What the page draws the eye to: the strongest evidence, the heaviest units and the most confident mistakes."""

from collections.abc import Sequence
from typing import TypeVar, get_args

from mcreason.inference.explain.explanation import Explanation, Piece, Pool, Unit

Item = TypeVar("Item")

DIGITS = 3
"""The page gives changes to a tenth of a point. Shares that round alike single nothing out."""


def strongest_pieces(explanation: Explanation) -> list[Piece]:
    """The evidence whose removal moves the answer's probability most, up or down."""
    answer, probability = explanation.prediction, max(explanation.probabilities)
    moves = [(piece, abs(piece.without[answer] - probability)) for piece in explanation.evidence if piece.without]
    return _leaders(moves)


def heaviest_units(units: Sequence[Unit]) -> list[int]:
    """The places of the units with the most pooled weight. Each pool has its own, as it shares out its own 100%."""
    pools = ([(place, unit.pooled) for place, unit in enumerate(units) if unit.pool == pool] for pool in get_args(Pool))
    return [place for weights in pools for place in _leaders(weights)]


def moved_to_top(explanations: Sequence[Explanation]) -> list[Explanation]:
    """What must move to the top, and in which order, for the most confident mistakes to come first."""
    order = sorted(explanations, key=lambda each: -max(each.probabilities) if each.wrong else 0)
    stays = len(order) - 1  # from here on, the order is the input's
    while stays > 0 and order[stays - 1].number < order[stays].number:
        stays -= 1
    return order[:stays]


def _leaders(scores: Sequence[tuple[Item, float]]) -> list[Item]:
    """The items with the top score; none if the others are all as good as equal to it."""
    values = [score for _, score in scores]
    if len({round(value, DIGITS) for value in values}) < 2:
        return []
    top = max(values)
    return [item for item, score in scores if score == top]
