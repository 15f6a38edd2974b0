"""Tests of whether accuracies differ, over the choice of questions and over seeds.

A run's answers are its *credits*: for each question 1 if right, 0 if wrong, and 1/k for a tie among k options.
Questions on one passage are not independent, so `passages` gives each question's passage as a number from 0.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betainc, stdtr, stdtrit

SIGNIFICANCE_LEVEL = 0.05
MAX_SEEDS = 100
MAX_GROWTH = 100
"""Advice on more data goes up to `MAX_SEEDS` seeds, and this many times the questions."""


def mcnemar(only_first: float, only_second: float) -> float:
    """Return the two-sided p-value, from the counts of questions that only one of two runs got right.

    The incomplete beta function is the binomial's tail, and also takes the fractions that ties give.
    """
    fewer, more = sorted((only_first, only_second))
    return min(1.0, 2 * float(betainc(more, fewer + 1, 0.5))) if more else 1.0


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values for their number, by Holm's method."""
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[index] = highest = min(1.0, max(highest, (len(p_values) - rank) * p_values[index]))
    return adjusted


def passage_sums(credits: np.ndarray, passages: np.ndarray) -> np.ndarray:
    """Sum [runs, questions] to [runs, passages]."""
    return np.stack([np.bincount(passages, row) for row in credits])


def _variance_of_mean(credits: np.ndarray, passages: np.ndarray) -> np.ndarray:
    """Return the cluster-robust variance of each row's mean."""
    sums = passage_sums(credits - credits.mean(1, keepdims=True), passages)
    return (sums**2).sum(1) * sums.shape[1] / max(sums.shape[1] - 1, 1) / len(passages) ** 2


@dataclass(frozen=True)
class Difference:
    """The second mean less the first, with the variance components of a crossed design of seeds and passages."""

    mean: float
    seed_variances: tuple[float, float]
    """For each side, the variance of one run's accuracy that more questions would not reduce."""
    noise_variances: tuple[float, float]
    """For each side, the variance of one run's accuracy from the questions that it happens to get right."""
    question_variance: float
    """The variance of the difference that more seeds would not reduce."""
    seeds: tuple[int, int]
    questions: int
    passages: int

    @classmethod
    def between(cls, first: np.ndarray, second: np.ndarray, passages: np.ndarray) -> "Difference":
        """Each side is [runs, questions]. A side with one run is taken to vary by seed as the other does."""
        seed, noise = [], []
        for side in first, second:
            runs = side if len(side) > 1 else max(first, second, key=len)
            spare = max(len(runs) - 1, 1)
            noise.append(float(_variance_of_mean(runs - runs.mean(0), passages).sum() / spare))
            seed.append(max(float(runs.mean(1).var() * len(runs) / spare) - noise[-1], 0))
        gaps, seeds = second.mean(0) - first.mean(0), (len(first), len(second))
        question = float(_variance_of_mean(gaps[None], passages)[0]) - noise[0] / seeds[0] - noise[1] / seeds[1]
        # As in Bonett and Price's interval, one question won by each side keeps a small sample from looking exact.
        question = max(question, 0) + 2 / len(gaps) ** 2
        count = int(passages.max()) + 1
        return cls(float(gaps.mean()), (seed[0], seed[1]), (noise[0], noise[1]), question, seeds, len(gaps), count)

    @classmethod
    def over_seeds(cls, first: Sequence[float], second: Sequence[float]) -> "Difference":
        """Welch's test, for a figure that is not kept question by question. Each side has two runs or more."""
        variances = float(np.var(first, ddof=1)), float(np.var(second, ddof=1))
        return cls(float(np.mean(second) - np.mean(first)), variances, (0, 0), 0, (len(first), len(second)), 0, 0)

    def _error(self, seeds: tuple[int, int], growth: float = 1) -> tuple[float, float]:
        """Return the standard error and Satterthwaite's degrees of freedom, with `growth` times the questions."""
        question = self.question_variance / growth
        sides = [
            (seed + noise / growth) / count
            for seed, noise, count in zip(self.seed_variances, self.noise_variances, seeds, strict=True)
        ]
        spread = question**2 / max(self.passages * growth - 1, 1)
        if min(seeds) > 1:
            spread += sum(side**2 / (count - 1) for side, count in zip(sides, seeds, strict=True))
        else:  # both sides' variances come from the same runs
            spread += sum(sides) ** 2 / max(max(seeds) - 1, 1)
        variance = sum(sides) + question
        return max(math.sqrt(variance), 1e-12), variance**2 / spread if spread else 1

    def p_value(self, seeds: int | None = None, growth: float = 1) -> float:
        """Two-sided. With arguments, it is what the same difference would give on more seeds or questions."""
        error, freedom = self._error((seeds, seeds) if seeds else self.seeds, growth)
        return float(2 * stdtr(freedom, -abs(self.mean) / error))

    def interval(self) -> list[float]:
        error, freedom = self._error(self.seeds)
        margin = float(stdtrit(freedom, 1 - SIGNIFICANCE_LEVEL / 2)) * error
        return [self.mean - margin, self.mean + margin]

    def needs(self, level: float) -> list[dict[str, int]]:
        """Return the sizes at which this difference would reach `level`: more seeds, more questions, or else both."""
        now, growths = min(self.seeds), np.geomspace(1.1, MAX_GROWTH, 40)
        options: list[list[tuple[int, float]]] = [
            [(seeds, 1) for seeds in range(now + 1, MAX_SEEDS + 1)],
            [(now, growth) for growth in growths if self.questions and now > 1],
        ]
        both = [(math.ceil(now * growth), growth) for growth in growths if now * growth <= MAX_SEEDS]
        for ways in options, [both]:
            if found := [size for way in ways if (size := next((s for s in way if self.p_value(*s) < level), None))]:
                return [{"seeds": seeds, "questions": self._grown(growth)} for seeds, growth in found]
        return []

    def _grown(self, growth: float) -> int:
        return self.questions if growth == 1 else int(float(f"{self.questions * growth:.2g}"))


def judge(differences: Sequence[Difference], comparisons: int | None = None) -> list[dict[str, Any]]:
    """Test a family of differences. `comparisons` is its size, if these were picked out of a larger one."""
    comparisons = comparisons or len(differences)
    p_values = [each.p_value() for each in differences]
    return [
        {
            "difference": each.mean,
            "interval": each.interval(),
            "p_value": adjusted,
            "needs": [] if adjusted < SIGNIFICANCE_LEVEL else each.needs(SIGNIFICANCE_LEVEL / comparisons),
        }
        for each, adjusted in zip(differences, holm(p_values + [1] * (comparisons - len(p_values))), strict=False)
    ]


def verdict(name: str, other: str, test: dict[str, Any], scale: float = 100, unit: str = " points") -> str:
    """Say in words how `name` compares with `other`, from one of `judge`'s results. `scale` turns it into `unit`."""
    difference, (low, high) = scale * test["difference"], (scale * end for end in test["interval"])
    figures = f"{difference:+.1f}{unit} (95% interval {low:+.1f} to {high:+.1f}, p = {test['p_value']:.2g})"
    if test["p_value"] < SIGNIFICANCE_LEVEL:
        return f"{name} scores {'higher' if difference > 0 else 'lower'} than {other}: {figures}."
    ways = " or ".join(
        f"{way['seeds']} seeds" + f" on {way['questions']:,} questions" * bool(way["questions"])
        for way in test["needs"]
    )
    advice = f"If it is real, about {ways} would show it" if ways else "It is too small for any feasible test to show"
    return f"{name} cannot be told from {other}: {figures}. {advice}."
