"""Each option's best sentences in a corpus: by BM25, by embeddings, or by both rankings fused."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from mcreason.common.process_group import Group, chunks
from mcreason.common.question import Question
from mcreason.modeling.evidence.generator_config import RetrievalConfig
from mcreason.modeling.evidence.knowledge.entities import is_no_answer
from mcreason.modeling.evidence.relevance import Sentences
from mcreason.modeling.evidence.retrieval.embeddings import embed_corpus, embeddings_folder
from mcreason.modeling.evidence.retrieval.encoder import SentenceEncoder
from mcreason.modeling.evidence.retrieval.encoder_files import EncoderFiles
from mcreason.modeling.evidence.retrieval.index import SentenceIndex
from mcreason.modeling.evidence.retrieval.nearest import Hits, best, open_search

PASSAGE_TERMS = 8
"""A passage weighs no more in a query than this many terms, or it would drown the question and the option."""
PASSAGE_WEIGHT, PASSAGE_TOKENS = 0.5, 128
"""The same for embeddings: the weight of the vector of the passage's last tokens."""
FUSED_RANKS, RANK_OFFSET = 50, 60
"""Reciprocal rank fusion: a sentence in the first ranks of either method scores 1 / (offset + rank) for it."""


def bm25_hits(index: SentenceIndex, question: Question, count: int) -> list[Hits]:
    """An option's query is the distinct terms of the option, the question and the passage.

    On OpenBookQA's training questions the right option then has the best match 30.3% of the time. It is 29.3% without
    stems, 28.3% with repeated terms, and 26.9% by the option alone (chance 25%, standard error 0.6).
    """
    asked = index.terms(question.question)
    passage = index.terms(question.context) - asked
    shared = index.scores(asked)
    if passage:
        shared += min(1, PASSAGE_TERMS / len(passage)) * index.scores(passage)
    matched = np.flatnonzero(shared > 0)
    leading = [number for _, number in best(shared[matched], matched, count)]
    found = []
    for option in question.options:
        own = index.scores(() if is_no_answer(option) else index.terms(option) - asked)
        may_lead = own > 0  # no other sentence can pass those that lead without the option
        may_lead[leading] = True
        numbers = np.flatnonzero(may_lead)
        found.append(best(shared[numbers] + own[numbers], numbers, count))
    return found


class DenseRetriever:
    """An option's query is the embedding of question and option together, drawn towards the passage's."""

    def __init__(self, index: SentenceIndex, encoder: str, device: torch.device) -> None:
        files = EncoderFiles(encoder)
        self.encoder, folder = SentenceEncoder(files, device), embeddings_folder(index, files.digest())
        self.search = open_search(embed_corpus(index, self.encoder, folder), folder.name)

    def hits(self, question: Question, count: int) -> list[Hits]:
        """A question is a batch by itself, in sorted order, so that not even rounding depends on anything else."""
        encoder, passage = self.encoder, " ".join(question.context.split())
        asked = encoder.last_tokens(" ".join(question.question.split()), encoder.max_length // 2)
        passage = encoder.last_tokens(passage, min(PASSAGE_TOKENS, encoder.max_length // 2))
        if not asked:
            asked, passage = passage, ""
        texts = [asked if is_no_answer(text) else " ".join([asked, *text.split()]) for text in question.options]
        distinct = sorted(set(texts))
        queries = encoder.queries(distinct)
        if passage:
            queries += PASSAGE_WEIGHT * encoder.queries([passage])
            queries /= np.linalg.norm(queries, axis=1, keepdims=True)
        found = dict(zip(distinct, self.search(queries, count), strict=True))
        return [found[text] for text in texts]


def fused(rankings: Sequence[Hits], count: int) -> Hits:
    scores: dict[int, float] = defaultdict(float)
    for hits in rankings:
        for rank, (_, number) in enumerate(hits, 1):
            scores[number] += 1 / (RANK_OFFSET + rank)
    return sorted(((score, number) for number, score in scores.items()), key=_best_first)[:count]


def _best_first(hit: tuple[float, int]) -> tuple[float, int]:
    return -hit[0], hit[1]


class RetrievalSource:
    def __init__(self, folder: Path, config: RetrievalConfig, group: Group) -> None:
        """`folder` has the index. This embeds the sentences if the method needs that and the cache lacks them."""
        assert config.method, "`with_method` fills it in"
        self.index, self.config, self.group = SentenceIndex(folder), config, group
        self.dense = None if config.method == "bm25" else DenseRetriever(self.index, config.encoder, group.device)

    def __call__(self, questions: Sequence[Question]) -> list[Sentences]:
        batches = list(chunks(range(len(questions)), 64))
        return self.group.map(batches, lambda batch: [self._search(questions[i]) for i in batch], "Retrieving")

    def _search(self, question: Question) -> Sentences:
        hits = self._hits(question)
        if not self.config.pooled:
            return Sentences(by_option=[[self.index[number] for _, number in own] for own in hits])
        ranked = dict.fromkeys(number for _, number in sorted((hit for own in hits for hit in own), key=_best_first))
        return Sentences([self.index[number] for number in ranked])

    def _hits(self, question: Question) -> list[Hits]:
        count = self.config.top_k
        if not self.dense:
            return bm25_hits(self.index, question, count)
        nearest = self.dense.hits(question, count if self.config.method == "dense" else FUSED_RANKS)
        # All options or none: one with sentences beside one without would be scored on another scale.
        if (least := self.config.min_similarity) and max(hits[0][0] for hits in nearest) < least:
            return [[] for _ in nearest]
        if self.config.method == "dense":
            return nearest
        return [fused(pair, count) for pair in zip(nearest, bm25_hits(self.index, question, FUSED_RANKS), strict=True)]
