"""Bilinear AVG (Li et al. 2016), which judges whether a triple is true.

It is trained here, so its scores are not comparable with those of the authors' published model.
"""

import hashlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mcreason.data.relations import Triple

MAX_WORDS = 8
"""Words of a subject or object beyond these are ignored."""
_PADDING = 0
_SCORED_AT_ONCE = 1024


class WordIndex:
    """The training triples' words and relations, and the triples as ids, from which corruptions are drawn."""

    def __init__(self, triples: Iterable[Triple]) -> None:
        distinct = sorted({triple[:3] for triple in triples})
        words = sorted({word for subject, _, object_ in distinct for word in f"{subject} {object_}".split()})
        self.words = {word: index for index, word in enumerate(words, _PADDING + 1)}
        self.relations = {name: index for index, name in enumerate(sorted({triple[1] for triple in distinct}))}
        self.pool = self.encode([Triple(*triple) for triple in distinct])

    def encode(self, triples: Sequence[Triple]) -> tuple[Tensor, Tensor, Tensor]:
        """Subjects [triples, words], relations [triples] and objects [triples, words].

        Unknown words are left out, and an unknown relation is -1.
        """
        relations = torch.tensor([self.relations.get(triple.relation, -1) for triple in triples], dtype=torch.long)
        return self._terms([t.subject for t in triples]), relations, self._terms([t.object for t in triples])

    def _terms(self, texts: list[str]) -> Tensor:
        ids = np.full((len(texts), MAX_WORDS), _PADDING, dtype=np.int64)
        for row, text in enumerate(texts):
            known = [self.words[word] for word in text.split() if word in self.words][:MAX_WORDS]
            ids[row, : len(known)] = known
        return torch.from_numpy(ids)


class TripleBatch(NamedTuple):
    """Along the second axis the true part comes first, and then what corrupts it."""

    subjects: Tensor  # [examples, 1 + negatives, words]
    relations: Tensor  # [examples, 2]
    objects: Tensor  # [examples, 1 + negatives, words]


class BilinearAvg(nn.Module):
    """A triple's logit is u_s^T M_r u_o, where u is a tanh layer over the mean of a term's word embeddings.

    Each true triple is set against `negatives` other subjects, as many other objects, and one other relation.
    """

    def __init__(self, vocabulary: WordIndex, width: int = 32, negatives: int = 3, seed: int = 0) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.negatives = negatives
        self.seed = seed
        self.words = nn.Embedding(len(vocabulary.words) + 1, width, padding_idx=_PADDING)
        self.layer = nn.Linear(width, width)
        self.matrices = nn.Embedding(len(vocabulary.relations), width * width)
        with torch.no_grad():
            self.words.weight.mul_(0.1)
            self.matrices.weight.mul_(0.1)

    def collate(self, triples: Sequence[Triple], epoch: int = 0) -> TripleBatch:
        """A triple's corruptions follow from the seed, `epoch` and its own content, not from the rest of the batch."""
        subjects, relations, objects = self.vocabulary.encode(triples)
        draws = 2 * self.negatives + 1
        keys = (f"{self.seed}\t{epoch}\t{t.subject}\t{t.relation}\t{t.object}".encode() for t in triples)
        noise = b"".join(hashlib.shake_128(key).digest(4 * draws) for key in keys)
        other_subjects, other_relations, other_objects = self.vocabulary.pool
        rows = torch.from_numpy(np.frombuffer(noise, "<u4").astype(np.int64)).view(-1, draws) % len(other_relations)
        for_subjects, for_objects, for_relation = rows.split([self.negatives, self.negatives, 1], dim=1)
        return TripleBatch(
            torch.cat([subjects[:, None], other_subjects[for_subjects]], dim=1),
            torch.cat([relations[:, None], other_relations[for_relation]], dim=1),
            torch.cat([objects[:, None], other_objects[for_objects]], dim=1),
        )

    def forward(self, batch: TripleBatch) -> Tensor:
        """[examples]: cross-entropy, in which the corruptions together weigh as much as the true triple."""
        subjects, objects = self._terms(torch.stack([batch.subjects, batch.objects]))  # [examples, terms, width]
        matrices = self._matrices(batch.relations)  # [examples, 2, width, width]
        matrix, other_matrix = matrices.unbind(1)
        logits = (subjects @ matrix @ objects.mT).float()  # [examples, subjects, objects]
        relation_logit = (subjects[:, :1] @ other_matrix @ objects[:, :1].mT).float()[:, 0]  # [examples, 1]
        false = torch.cat([logits[:, 1:, 0], logits[:, 0, 1:], relation_logit], dim=1)
        # A draw that brings back the true part corrupts nothing.
        changed = [(part[:, 1:] != part[:, :1]).any(-1) for part in (batch.subjects, batch.objects)]
        counted = torch.cat([*changed, batch.relations[:, 1:] != batch.relations[:, :1]], dim=1)
        return F.softplus(-logits[:, 0, 0]) + (F.softplus(false) * counted).sum(1) / counted.sum(1).clamp(min=1)

    @torch.no_grad()
    def probabilities(self, triples: Sequence[Triple]) -> list[float]:
        """That each triple is true. It is 0 for an unknown relation, or a subject or object with no known word."""
        result: list[float] = []
        for start in range(0, len(triples), _SCORED_AT_ONCE):
            encoded = self.vocabulary.encode(triples[start : start + _SCORED_AT_ONCE])
            subjects, relations, objects = (part.to(self.layer.weight.device) for part in encoded)
            matrix = self._matrices(relations.clamp(min=0))
            logits = torch.einsum("ti,tij,tj->t", self._terms(subjects), matrix, self._terms(objects))
            known = (relations >= 0) & (subjects[:, 0] != _PADDING) & (objects[:, 0] != _PADDING)
            result += (logits.float().sigmoid() * known).tolist()
        return result

    def _terms(self, ids: Tensor) -> Tensor:
        """[..., words] -> [..., width]"""
        counts = (ids != _PADDING).sum(-1, keepdim=True).clamp(min=1)
        return torch.tanh(self.layer(self.words(ids).sum(-2) / counts))

    def _matrices(self, relations: Tensor) -> Tensor:
        width = self.layer.out_features
        return self.matrices(relations).unflatten(-1, (width, width))
