"""A model's scores on labelled questions: accuracy with its interval, the majority baseline and calibration."""

import math
from collections.abc import Iterable, Sequence
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mcreason.inference.ties import credit, is_tie

if TYPE_CHECKING:
    from mcreason.inference.answering import Answer

BINS = 10
NO_VALUE = "(none)"
FLAG_SEPARATOR = "; "
"""Between the flags in one cell of an audit's sheet."""


class Graded(NamedTuple):
    credit: float
    label: int
    confidence: float
    tied: bool


def grade(probabilities: Sequence[float], label: int) -> Graded:
    return Graded(credit(probabilities, label), label, max(probabilities), is_tie(probabilities))


def interval(right: float, count: int) -> list[float]:
    """Wilson's 95% interval. Ties make `right` a fraction, which scipy's would refuse."""
    z = NormalDist().inv_cdf(0.975)
    margin = z * math.sqrt(max(0, right * (count - right)) / count + z**2 / 4)
    low, high = ((right + z**2 / 2 + sign * margin) / (count + z**2) for sign in (-1, 1))
    return [low if right > 0 else 0.0, high if right < count else 1.0]


def scores(probabilities: Iterable[Sequence[float]], labels: Iterable[int]) -> dict[str, Any]:
    return _scores([grade(row, label) for row, label in zip(probabilities, labels, strict=True)])


def report(answers: Iterable["Answer"], fields: Sequence[str], seen: Sequence[bool] | None = None) -> dict[str, Any]:
    """With scores for each value of each field, commonest first. A question counts under all of its values.

    `seen` marks the questions that overlap the training data. The others are also scored alone, if there are any.
    """
    outcomes, cut_count = [], 0
    groups: dict[str, dict[str, list[Graded]]] = {field: {} for field in fields}
    for answer in answers:
        assert answer.question.label is not None
        outcomes.append(grade(answer.probabilities, answer.question.label))
        cut_count += bool(answer.cut)
        for field, members in groups.items():
            values: Sequence[str] = answer.question.fields.get(field) or [NO_VALUE]
            if field.partition(" (run ")[0] == "flags":
                values = [flag for value in values for flag in value.split(FLAG_SEPARATOR)]
            for value in dict.fromkeys(values):
                members.setdefault(value, []).append(outcomes[-1])
    by = {
        field: {value: _scores(members[value]) for value in sorted(members, key=lambda each: -len(members[each]))}
        for field, members in groups.items()
    }
    result = _scores(outcomes) | {"cut_count": cut_count} | ({"by": by} if by else {})
    if seen is not None:
        unseen = [outcome for outcome, overlaps in zip(outcomes, seen, strict=True) if not overlaps]
        result |= {"seen_count": sum(seen), "unseen": _scores(unseen) if unseen else None}
    return result


def _scores(outcomes: Sequence[Graded]) -> dict[str, Any]:
    right, labels, confidences, tied = map(np.array, zip(*outcomes, strict=True))
    count = len(outcomes)
    gaps = np.bincount(np.minimum(confidences * BINS, BINS - 1).astype(int), weights=confidences - right)
    return {
        "accuracy": float(right.mean()),
        "interval": interval(float(right.sum()), count),
        "majority_accuracy": float(np.bincount(labels).max() / count),
        "calibration_error": float(np.abs(gaps).sum() / count),
        "count": count,
        "tie_count": int(tied.sum()),
    }


def table_rows(heading: str, named: dict[str, dict[str, Any]]) -> list[list[object]]:
    rows: list[list[object]] = [[heading, "questions", "accuracy", "95% interval", "majority", "calibration error"]]
    for name, each in named.items():
        keys = "accuracy", "majority_accuracy", "calibration_error"
        rates = [f"{each[key]:.1%}" if key in each else "not measured" for key in keys]
        rows.append([name, each["count"], rates[0], span(each["interval"]), *rates[1:]])
    return rows


def span(ends: Sequence[float]) -> str:
    return f"{ends[0]:.1%} to {ends[1]:.1%}"


def accuracy_line(accuracy: float, majority: float, count: int, tie_count: int = 0) -> str:
    line = f"accuracy {accuracy:.1%} (majority baseline {majority:.1%}, {count} questions)"
    return f"{line}; {tie_note(tie_count)}" if tie_count else line


def tie_note(count: int) -> str:
    return f"{count} tied exactly, and a tie among k options scores 1/k"
