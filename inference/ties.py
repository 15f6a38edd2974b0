"""Exact ties between options, which must not count as right answers."""

from collections.abc import Sequence


def credit(probabilities: Sequence[float], label: int) -> float:
    """What one answer adds to the accuracy: 1 or 0, or 1/k if the label is among k options that tie exactly."""
    top = max(probabilities)
    return float(probabilities[label] == top) / list(probabilities).count(top)


def is_tie(probabilities: Sequence[float]) -> bool:
    return list(probabilities).count(max(probabilities)) > 1
