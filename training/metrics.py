"""The measures, as `evaluate` metrics that need no network and write no file. Rates are fractions from 0 to 1."""

from collections import Counter
from typing import Any

import evaluate
from datasets import Features, Value


class _Metric(evaluate.Metric):
    """A subclass gives its `inputs` and `_compute`; its docstring is the metric's description."""

    inputs: dict[str, Any]

    def __init__(self) -> None:
        super().__init__(keep_in_memory=True, seed=0)

    def _info(self) -> evaluate.MetricInfo:
        return evaluate.MetricInfo(description=self.__doc__, citation="", features=Features(self.inputs))

    def _build_data_dir(self) -> str:
        # The base class makes a cache folder even when it keeps everything in memory.
        return ""


class Accuracy(_Metric):
    """The share of right answers, beside that of always giving the commonest answer."""

    inputs = {"predictions": Value("int64"), "references": Value("int64")}

    def _compute(self, predictions: list[int], references: list[int]) -> dict[str, float]:
        count = len(references)
        right = sum(p == r for p, r in zip(predictions, references, strict=True))
        majority = max(Counter(references).values(), default=0)
        return {"accuracy": _share(right, count), "majority_accuracy": _share(majority, count), "count": count}


def _share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
