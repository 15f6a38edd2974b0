"""Which questions two sets share: as twins, or in nearly the same words."""

import hashlib
import json
import logging
import re
import unicodedata
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

from mcreason.common.errors import UserError
from mcreason.common.question import Question
from mcreason.data.config import FileConfig
from mcreason.data.seen import NOTHING, Seen
from mcreason.data.sources import Source
from mcreason.data.twins import Fingerprint, TwinIndex

NEAR, NEAR_IF_SHORT = 0.5, 0.9
"""The Jaccard similarity from which two texts are nearly the same. In a short one, a single word changes the answer.

Two questions must reach it both in their options' words and in the word pairs of passage and question.
"""
SHORT = 40
"""Pairs of adjacent words."""
_COMMON = 8
"""A pair of words that more questions than this have, such as "the following", finds no candidates."""
_CANDIDATES = 12
_TOKEN = re.compile(r"[\u2e80-\u9fff]|[^\W\u2e80-\u9fff]+|[-+*/=<>^]")

log = logging.getLogger(__name__)


def folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def short_digest(*texts: str) -> bytes:
    return hashlib.blake2b(json.dumps(texts).encode(), digest_size=12).digest()


def question_key(question: Question) -> bytes:
    """The same whatever the id, the label, the order of the options, the letter case and the spacing."""
    return short_digest(folded(question.context), folded(question.question), *sorted(map(folded, question.options)))


def passage_key(question: Question) -> bytes:
    """The same for one passage, however it is punctuated. A question without one shares it with its duplicates."""
    passage = "".join(_TOKEN.findall(folded(question.context)))
    return short_digest(passage) if passage else question_key(question)


class QuestionIndex:
    """Finds the questions whose passage with its question, and whose options, are each nearly another's."""

    def __init__(self, questions: Iterable[Question]) -> None:
        self._texts: list[tuple[frozenset[int], frozenset[int]]] = []
        self._exact: dict[bytes, list[int]] = defaultdict(list)
        having: dict[int, list[int]] = defaultdict(list)
        for position, question in enumerate(questions):
            self._exact[question_key(question)].append(position)
            self._texts.append((stem := _stem(question), _options(question)))
            for pair in stem:
                having[pair].append(position)
        self._having = {pair: positions for pair, positions in having.items() if len(positions) <= _COMMON}

    def matches(self, question: Question) -> set[int]:
        """Their positions, counted from 0."""
        stem, found = _stem(question), set(self._exact.get(question_key(question), ()))
        votes = Counter(position for pair in self._having.keys() & stem for position in self._having[pair])
        for position in sorted(votes, key=lambda position: (-votes[position], position))[:_CANDIDATES]:
            other_stem, other_options = self._texts[position]
            least = NEAR_IF_SHORT if len(stem) < SHORT else NEAR
            if _is_near(stem, other_stem, least) and _is_near(_options(question), other_options, NEAR):
                found.add(position)
        return found


def _stem(question: Question) -> frozenset[int]:
    return frozenset(map(hash, pairwise(_TOKEN.findall(f"{question.context} {question.question}".casefold()))))


def _options(question: Question) -> frozenset[int]:
    return frozenset(map(hash, _TOKEN.findall(" ".join(question.options).casefold())))


def _is_near(one: frozenset[int], other: frozenset[int], least: float) -> bool:
    shared = len(one & other)
    return shared >= least * (len(one) + len(other) - shared)


def to_compare_with(source: Source) -> Source:
    """For a second file that gets the first one's settings: drop labels, and then all settings, if they fail."""
    for config in source.config, replace(source.config, labels="ignore"):
        with suppress(UserError):
            deque(attempt := replace(source, config=config), maxlen=0)
            return attempt
    return replace(source, config=FileConfig(labels="ignore"))


def overlapping(questions: Iterable[Question], others: Iterable[Question], seen: Seen = NOTHING) -> list[bool]:
    """For each question, whether `others` have it in nearly the same words, or they or `seen` have a twin of it.

    Both are read twice, so neither can be an iterator.
    """
    index, twins = QuestionIndex(questions), TwinIndex(others)
    near = {position for other in others for position in index.matches(other)}
    return [
        position in near or twins.find(question) is not None or seen.has_twin(Fingerprint.of(question))
        for position, question in enumerate(questions)
    ]


def warn_of_overlap(sources: Mapping[str, Source], seen: Seen = NOTHING) -> dict[str, int]:
    """Count the dev and the test questions that are in train or that the starting model has `seen`, and warn of any."""
    found = {split: overlapping(sources[split], sources["train"], seen) for split in sources if split != "train"}
    before = " or were trained on by the starting model" if seen.digests else ""
    for split, flags in found.items():
        if any(flags):
            log.warning(
                f"{sum(flags):,} of the {len(flags):,} {split} questions are also in train{before}, as twins or in "
                f"nearly the same words, which flatters the {split} score. data.remove_overlap=true leaves them out "
                "of train."
            )
    if not seen.complete:
        log.warning(
            "It is unknown which questions the starting model was trained on, as it or an ancestor has no record of "
            "them. Any that are also in dev or test flatter those scores."
        )
    return {split: sum(flags) for split, flags in found.items()}
