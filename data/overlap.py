"""Which questions two sets share, exactly or in nearly the same words."""

import hashlib
import json
import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import pairwise

from mcreason.common.question import Question
from mcreason.data.sources import Source

NEAR, NEAR_IF_SHORT = 0.5, 0.9
"""The Jaccard similarity from which two texts are nearly the same. In a short one, a single word changes the answer."""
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

    def __len__(self) -> int:
        return len(self._texts)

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


def warn_of_overlap(sources: Mapping[str, Source]) -> dict[str, int]:
    """Count the dev and the test questions that are in train, and warn of any."""
    indexes = {split: QuestionIndex(source) for split, source in sources.items() if split != "train"}
    found: dict[str, set[int]] = {split: set() for split in indexes}
    for question in sources["train"] if indexes else ():
        for split, index in indexes.items():
            found[split] |= index.matches(question)
    for split, positions in found.items():
        if positions:
            log.warning(
                f"{len(positions):,} of the {len(indexes[split]):,} {split} questions are also in train, in the same "
                f"or nearly the same words, which flatters the {split} score. data.remove_overlap=true leaves them out "
                "of train."
            )
    return {split: len(positions) for split, positions in found.items()}
