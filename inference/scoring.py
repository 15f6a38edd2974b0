"""A model's scores on labelled questions: accuracy with its interval, the majority baseline and calibration."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.stats import binomtest

if TYPE_CHECKING:
    from mcreason.inference.answering import Answer

BINS = 10
NO_VALUE = "(none)"


class Graded(NamedTuple):
    prediction: int
    label: int
    confidence: float


def interval(right: int, count: int) -> list[float]:
    """Wilson's, at 95%."""
    return [float(end) for end in binomtest(right, count).proportion_ci(method="wilson")]


def scores(probabilities: Iterable[Sequence[float]], labels: Iterable[int]) -> dict[str, Any]:
    rows = zip(probabilities, labels, strict=True)
    return _scores([Graded(int(np.argmax(row)), label, max(row)) for row, label in rows])


def report(answers: Iterable["Answer"], fields: Sequence[str], seen: Sequence[bool] | None = None) -> dict[str, Any]:
    """With scores for each value of each field, commonest first. A question counts under all of its values.

    `seen` marks the questions that overlap the training data. The others are also scored alone, if there are any.
    """
    outcomes = []
    groups: dict[str, dict[str, list[Graded]]] = {field: {} for field in fields}
    for answer in answers:
        assert answer.question.label is not None
        outcomes.append(Graded(answer.prediction, answer.question.label, max(answer.probabilities)))
        for field, members in groups.items():
            for value in dict.fromkeys(answer.question.fields.get(field) or [NO_VALUE]):
                members.setdefault(value, []).append(outcomes[-1])
    by = {
        field: {value: _scores(members[value]) for value in sorted(members, key=lambda each: -len(members[each]))}
        for field, members in groups.items()
    }
    result = _scores(outcomes) | ({"by": by} if by else {})
    if seen is not None:
        unseen = [outcome for outcome, overlaps in zip(outcomes, seen, strict=True) if not overlaps]
        result |= {"seen_count": sum(seen), "unseen": _scores(unseen) if unseen else None}
    return result


def _scores(outcomes: Sequence[Graded]) -> dict[str, Any]:
    predictions, labels, confidences = map(np.array, zip(*outcomes, strict=True))
    right, count = predictions == labels, len(outcomes)
    gaps = np.bincount(np.minimum(confidences * BINS, BINS - 1).astype(int), weights=confidences - right)
    return {
        "accuracy": float(right.mean()),
        "interval": interval(int(right.sum()), count),
        "majority_accuracy": float(np.bincount(labels).max() / count),
        "calibration_error": float(np.abs(gaps).sum() / count),
        "count": count,
    }


def table_rows(heading: str, named: dict[str, dict[str, Any]]) -> list[list[object]]:
    rows: list[list[object]] = [[heading, "questions", "accuracy", "95% interval", "majority", "calibration error"]]
    for name, each in named.items():
        rates = [f"{each[key]:.1%}" for key in ("accuracy", "majority_accuracy", "calibration_error")]
        rows.append([name, each["count"], rates[0], span(each["interval"]), *rates[1:]])
    return rows


def span(ends: Sequence[float]) -> str:
    return f"{ends[0]:.1%} to {ends[1]:.1%}"


def accuracy_line(accuracy: float, majority: float, count: int) -> str:
    return f"accuracy {accuracy:.1%} (majority baseline {majority:.1%}, {count} questions)"
