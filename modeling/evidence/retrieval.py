"""Sentences for each option, found by BM25 in an index that is built once."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mcreason.common.errors import DamagedFile, UserError
from mcreason.common.files import read_versioned, write_json
from mcreason.common.process_group import Group, chunks
from mcreason.common.question import Question
from mcreason.modeling.evidence.generator_config import RetrievalConfig
from mcreason.modeling.evidence.knowledge.entities import is_no_answer
from mcreason.modeling.evidence.relevance import Sentences
from mcreason.modeling.evidence.words import WORDS_VERSION, terms

FORMAT_VERSION = 2
"""Version 2 added `words_version`. An index must be searched with the words that it was built with."""
DESCRIPTION = "index.json"
SENTENCES = "sentences.txt"

PASSAGE_TERMS = 8
"""A passage weighs no more in a query than this many terms, or it would drown the question and the option."""


def _bm25() -> Any:
    import bm25s

    logging.getLogger("bm25s").setLevel(logging.WARNING)  # Importing it turns its debug messages on.
    return bm25s.BM25


def build_index(sentences: Iterable[str], folder: Path, name: str) -> None:
    """Fill `folder`, with each distinct sentence once. `name` is what messages call the corpus."""
    vocabulary: dict[str, int] = {}
    documents = {
        sentence: [vocabulary.setdefault(term, len(vocabulary)) for term in terms(sentence)]
        for sentence in (" ".join(text.split()) for text in sentences)
    }
    documents = {sentence: ids for sentence, ids in documents.items() if ids}
    if not documents:
        raise UserError(f"{name} has no sentence with a word to search for")
    bm25 = _bm25()(k1=1.5, b=0.75, method="lucene")
    bm25.index((list(documents.values()), vocabulary), create_empty_token=False, show_progress=False)
    bm25.save(folder, show_progress=False)
    (folder / SENTENCES).write_bytes("".join(f"{sentence}\n" for sentence in documents).encode())
    description = {"sentences": len(documents), "words_version": WORDS_VERSION}
    write_json(folder / DESCRIPTION, {"format_version": FORMAT_VERSION, **description})


class SentenceIndex:
    """What `build_index` wrote. It is only read, so threads may share it."""

    def __init__(self, folder: Path) -> None:
        description = read_versioned(folder / DESCRIPTION, FORMAT_VERSION)
        count, self.words_version = description.get("sentences"), description.get("words_version", 1)
        try:
            self._bm25 = _bm25().load(folder)
            self._text = (folder / SENTENCES).read_bytes()
        except (OSError, ValueError, EOFError, TypeError) as error:
            raise DamagedFile(f"the retrieval index {folder} is missing or damaged: {error}") from error
        self._starts = np.append(0, np.flatnonzero(np.frombuffer(self._text, np.uint8) == ord("\n")) + 1)
        if len(self) != count:
            raise DamagedFile(f"{folder / SENTENCES} is damaged: it has {len(self)} sentences of {count}")

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, number: int) -> str:
        return self._text[self._starts[number] : self._starts[number + 1] - 1].decode()

    def terms(self, text: str) -> set[str]:
        """A text's distinct terms, found as those of the index's own sentences were."""
        return set(terms(text, self.words_version))

    def scores(self, query: Iterable[str]) -> np.ndarray:
        """Every sentence's BM25 score. The terms are added in a fixed order, so that rounding is the same each time."""
        return self._bm25.get_scores_from_ids(self._bm25.get_tokens_ids(sorted(query)))


class RetrievalSource:
    """An option's query is the distinct terms of the option, the question and the passage."""

    def __init__(self, folder: Path, config: RetrievalConfig, group: Group) -> None:
        self.index, self.config, self.group = SentenceIndex(folder), config, group

    def __call__(self, questions: Sequence[Question]) -> list[Sentences]:
        batches = list(chunks(range(len(questions)), 64))
        return self.group.map(batches, lambda batch: [self._search(questions[i]) for i in batch], "Retrieving")

    def _search(self, question: Question) -> Sentences:
        asked = self.index.terms(question.question)
        passage = self.index.terms(question.context) - asked
        shared = self.index.scores(asked)
        if passage:
            shared += min(1, PASSAGE_TERMS / len(passage)) * self.index.scores(passage)
        queries = [set() if is_no_answer(option) else self.index.terms(option) - asked for option in question.options]
        hits = [_top(shared + self.index.scores(query), self.config.top_k) for query in queries]
        if not self.config.pooled:
            return Sentences(by_option=[[self.index[number] for _, number in own] for own in hits])
        ranked = dict.fromkeys(number for _, number in sorted(hit for own in hits for hit in own))
        return Sentences([self.index[number] for number in ranked])


def _top(scores: np.ndarray, count: int) -> list[tuple[float, int]]:
    """(-score, sentence number) of the best matches. A tie goes to the earlier sentence."""
    numbers = np.flatnonzero(scores > 0)
    if len(numbers) > count:
        numbers = numbers[scores[numbers] >= np.partition(scores[numbers], -count)[-count]]
    best = numbers[np.argsort(-scores[numbers], kind="stable")[:count]]
    return list(zip((-scores[best]).tolist(), best.tolist(), strict=True))
