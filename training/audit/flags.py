"""From the models' held-out probabilities to each question's flags."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mcreason.common.question import Question
from mcreason.data.bank_summary import SIGNIFICANCE_LEVEL, Duplicate, against_chance
from mcreason.inference.calibration import fit_temperature, tempered
from mcreason.inference.ties import credit

WHOLE, NO_PASSAGE, OPTIONS_ONLY = "whole question", "no passage", "options only"
VIEWS: dict[str, list[Any]] = {WHOLE: [], NO_PASSAGE: ["passage"], OPTIONS_ONLY: ["passage", "question"]}
"""What a model reads, and the `model.omit` that gives it."""
FLAGS = ("wrong key", "ambiguous", OPTIONS_ONLY, "passage not needed", "duplicate")

FOLDS_SIGNIFICANCE_LEVEL = SIGNIFICANCE_LEVEL / 10
"""Stricter, since folds train on each other's keys, which makes their accuracy vary more than the test assumes."""
MIN_SAME_OPTIONS = 10
"""If this many questions have the same options, such as true and false, a guess is their commonest key."""
WRONG_KEY_RATIO = 5
"""How many times as likely as the key another option must be."""
AMBIGUOUS_RATIO, AMBIGUOUS_MASS = 1.5, 0.8
"""How close the two likeliest options must be, and how much of the probability they must hold."""
GIVEAWAY_ODDS = 8
"""How many times the odds of a guess the key's must be. At 10, a quarter of planted giveaways were missed."""

Probabilities = list[list[float]]


def guessing_chances(questions: Sequence[Question], duplicates: Mapping[int, Duplicate]) -> dict[int, float]:
    """Return the chance that a guess is right, by position. Of twins, only the first counts."""
    keys: dict[frozenset[str], Counter[str]] = defaultdict(Counter)
    counted = {
        index: each for index, each in enumerate(questions) if index not in duplicates or duplicates[index].is_first
    }
    for question in counted.values():
        keys[frozenset(question.options)][question.options[question.label or 0]] += 1
    usual = {
        options: max(each.values()) / each.total() for options, each in keys.items() if each.total() >= MIN_SAME_OPTIONS
    }
    return {index: usual.get(frozenset(each.options), 1 / len(each.options)) for index, each in counted.items()}


class Opinion:
    """One view's answers to the bank, from each of its seeds, and whether they beat `guessing_chances`."""

    def __init__(self, seeds: Sequence[Probabilities], labels: Sequence[int], chances: Mapping[int, float]) -> None:
        temperatures = [fit_temperature(rows, labels) for rows in seeds]
        self.rows = [np.array(list(map(tempered, rows, temperatures))) for rows in zip(*seeds, strict=True)]
        """For each question, calibrated probabilities as [seeds, options]."""
        means = [rows.mean(0).tolist() for rows in self.rows]
        self.test = against_chance([(credit(means[index], labels[index]), chance) for index, chance in chances.items()])
        level = FOLDS_SIGNIFICANCE_LEVEL if len(seeds) > 1 else SIGNIFICANCE_LEVEL  # an untrained model has no seeds
        self.test["beats_chance"] = self.test["p_value"] < level


def flags_of(question: Question, position: int, opinions: Mapping[str, Opinion]) -> list[str]:
    """Return the flags that need a model. One that is no better than chance gives none."""
    rules = {
        "wrong key": (WHOLE, is_wrong),
        "ambiguous": (WHOLE, is_ambiguous),
        OPTIONS_ONLY: (OPTIONS_ONLY, is_given_away),
    }
    if question.context.strip():
        rules["passage not needed"] = NO_PASSAGE, is_given_away
    assert question.label is not None
    return [
        flag
        for flag, (view, applies) in rules.items()
        if opinions[view].test["beats_chance"] and applies(opinions[view].rows[position], question.label)
    ]


def is_wrong(rows: np.ndarray, key: int) -> bool:
    """Every seed picks the same other option, and on average it is far more likely than the key."""
    mean = rows.mean(0)
    return _all_pick(rows, int(mean.argmax())) and mean.max() >= WRONG_KEY_RATIO * mean[key]


def is_ambiguous(rows: np.ndarray, key: int) -> bool:
    """In every seed, the key and the same other option are about as likely, and leave little to the rest."""
    rival = next(option for option in np.argsort(-rows.mean(0)) if option != key)
    pairs = rows[:, [key, rival]]
    return bool(((pairs.max(1) <= AMBIGUOUS_RATIO * pairs.min(1)) & (pairs.sum(1) >= AMBIGUOUS_MASS)).all())


def is_given_away(rows: np.ndarray, key: int) -> bool:
    """Every seed picks the key, and on average with confidence: 89% among two options, and 73% among four."""
    return _all_pick(rows, key) and rows[:, key].mean() >= GIVEAWAY_ODDS / (GIVEAWAY_ODDS + rows.shape[1] - 1)


def _all_pick(rows: np.ndarray, option: int) -> bool:
    return bool((rows[:, option] == rows.max(1)).all())
