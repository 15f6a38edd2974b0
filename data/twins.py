"""Twins: the same question with other letter case, punctuation, option order or distractors.

Two questions are twins if they have the same stem (passage and question), and the same options or the same right
answer. Under a generic stem such as "Which is true?", a stock answer such as "None of these" makes no twins.
All comparisons are lookups of 64-bit digests, so time and memory are linear in the number of questions.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import xxhash

from mcreason.common.question import Question

MAX_ANSWERS = 3
"""A stem with more different right answers than this is generic."""
MAX_VARIANTS = 8
"""Under a generic stem, an answer is a stock one if more different questions than this have it, or it is ever wrong."""

_ARITHMETIC = re.compile(r"[-*/](?<![^\W\d].)(?= ?\d)")
_SYMBOLS = {"-": "\N{MINUS SIGN}", "*": "\N{MULTIPLICATION SIGN}", "/": "\N{DIVISION SIGN}"}


class _DropPunctuation(dict[int, int | None]):
    """A table for `str.translate` that drops punctuation, spaces, stray accents and invisible characters."""

    def __missing__(self, code: int) -> int | None:
        category = unicodedata.category(chr(code))
        dropped = category[0] in "PZ" or category in ("Cc", "Cf") or chr(code) == "`"
        return self.setdefault(code, None if dropped else code)


_DROP_PUNCTUATION = _DropPunctuation()


def normalize(text: str) -> str:
    """The text without case, spacing or punctuation. `6-3` and `6/3` stay apart, and `?` alone stays as it is."""
    text = unicodedata.normalize("NFKC", text.replace("\N{ACUTE ACCENT}", "'")).casefold()
    return _ARITHMETIC.sub(lambda sign: _SYMBOLS[sign[0]], text).translate(_DROP_PUNCTUATION) or text.strip()


def _digest(*parts: str) -> int:
    return xxhash.xxh3_64_intdigest("\0".join(parts).encode())


class Fingerprint(NamedTuple):
    """A question's digests. Saved models store them, so a change to how they are made is a new format version."""

    passage: int | None
    stem: int
    whole: int
    """Of the stem with all options, in any order."""
    options: tuple[int, ...]
    """Of the stem with each option."""
    answer: int | None
    """The one of `options` that is right."""

    @classmethod
    def of(cls, question: Question) -> "Fingerprint":
        passage = normalize(question.context)
        stem = _digest("stem", passage + normalize(question.question))
        texts = list(map(normalize, question.options))
        options = tuple(_digest("option", str(stem), text) for text in texts)
        whole = _digest("whole", str(stem), *sorted(texts))
        answer = None if question.label is None else options[question.label]
        return cls(_digest("passage", passage) if passage else None, stem, whole, options, answer)

    def lookups(self) -> tuple[int, ...]:
        """The keys under which a twin would be indexed. Without a label, any option may be the answer."""
        return (self.whole, *(self.options if self.answer is None else [self.answer]))


class TwinIndex:
    """A set of questions, in which to look up the twins of others. It holds digests, and no text."""

    def __init__(self, questions: Iterable[Question]) -> None:
        self.fingerprints = list(map(Fingerprint.of, questions))
        stock = _stock_answers(self.fingerprints)
        self.keys = [
            (each.whole,) if each.answer is None or each.answer in stock else (each.whole, each.answer)
            for each in self.fingerprints
        ]
        """For each question, the keys that it shares with its twins."""
        self._first: dict[int, int] = {}
        for position, keys in enumerate(self.keys):
            for key in keys:
                self._first.setdefault(key, position)

    def find(self, question: Question) -> int | None:
        """The position of the question's first twin in the index, counted from 0, or None."""
        return min((self._first[key] for key in Fingerprint.of(question).lookups() if key in self._first), default=None)

    def find_all(self, questions: Iterable[Question]) -> set[int]:
        """The positions in the index that hold a twin of any of these questions."""
        wanted = {key for question in questions for key in Fingerprint.of(question).lookups()}
        return {position for position, keys in enumerate(self.keys) if not wanted.isdisjoint(keys)}


def twin_groups(questions: Iterable[Question]) -> list[list[int]]:
    """The questions' positions, with twins in one group. A question without a twin is a group of one."""
    return linked_groups(TwinIndex(questions).keys)


def linked_groups(keys: Iterable[Iterable[Hashable]]) -> list[list[int]]:
    """Group the positions that share a key, directly or through others (union-find). All is in order of position."""
    parents: list[int] = []
    first: dict[Hashable, int] = {}

    def root(position: int) -> int:
        while parents[position] != position:
            parents[position] = parents[parents[position]]
            position = parents[position]
        return position

    for position, own in enumerate(keys):
        parents.append(position)
        for key in own:
            earlier, later = sorted((root(first.setdefault(key, position)), root(position)))
            parents[later] = earlier
    groups: dict[int, list[int]] = defaultdict(list)
    for position in range(len(parents)):
        groups[root(position)].append(position)
    return list(groups.values())


def _stock_answers(fingerprints: list[Fingerprint]) -> set[int]:
    distinct = {(each.whole, each.answer): each for each in fingerprints if each.answer is not None}.values()
    answers = Counter(stem for stem, _ in {(each.stem, each.answer) for each in distinct})
    generic = [each for each in distinct if answers[each.stem] > MAX_ANSWERS]
    uses = Counter(each.answer for each in generic)
    wrong = {option for each in generic for option in each.options if option != each.answer}
    return wrong | {answer for answer, count in uses.items() if answer is not None and count > MAX_VARIANTS}
