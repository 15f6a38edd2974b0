"""What a source finds for a question, and one measure of how relevant that is, whatever the source."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from mcreason.common.question import Question
from mcreason.modeling.evidence.knowledge.entities import is_no_answer
from mcreason.modeling.evidence.words import WORDS_VERSION, content_terms


class Sentences(NamedTuple):
    shared: Sequence[str] = ()
    """The sentences that belong to the whole question, best first."""
    by_option: Sequence[Sequence[str]] = ()
    """Empty, or each option's own."""


EvidenceSource = Callable[[Sequence[Question]], list[Sentences]]
"""A question's sentences never depend on its label, its options' order or the other questions."""


def relevance(sentence: str, topic: frozenset[str], words_version: int = WORDS_VERSION) -> float:
    """The share of a sentence's content terms that are in `topic`, not counting the first match.

    Every source finds a sentence through some word of the question, so one match proves nothing: "Feeling can be found
    in hat." scores 0 for a question that has feelings and no hat, and 1 for one that has both.
    """
    words = content_terms(sentence, words_version)
    matches = len(words & topic)
    return (matches - 1) / (len(words) - 1) if matches > 1 else 0.0


def drop_irrelevant(question: Question, found: Sentences, min_relevance: float, words_version: int) -> Sentences:
    """Drop the sentences below `min_relevance`. An option's own are not credited for other options' words."""

    def relevant(sentences: Sequence[str], topic: frozenset[str]) -> list[str]:
        return [sentence for sentence in sentences if relevance(sentence, topic, words_version) >= min_relevance]

    words = partial(content_terms, version=words_version)
    asked = words(question.context) | words(question.question)
    options = [frozenset() if is_no_answer(text) else words(text) for text in question.options]
    by_option = [relevant(own, asked | options[index]) for index, own in enumerate(found.by_option)]
    return Sentences(relevant(found.shared, asked.union(*options)), by_option)
