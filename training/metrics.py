"""The measures, as `evaluate` metrics that need no network and write no file. Rates are fractions from 0 to 1."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import evaluate
from datasets import Features, List, Value

from mcreason.data.relations import Triple, concept
from mcreason.modeling.evidence.knowledge.entities import is_no_answer, tokens
from mcreason.modeling.evidence.knowledge.graph_index import Graph
from mcreason.modeling.evidence.words import content_terms

_TEXT = Value("string")
_TRIPLE_INPUTS = {"subjects": _TEXT, "relations": _TEXT, "objects": _TEXT}
_ORDERS = (1, 2, 3)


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


class Bleu(_Metric):
    """Corpus BLEU-2 and BLEU-3 against one reference each, over lower-case words and marks, without smoothing."""

    inputs = {"predictions": _TEXT, "references": _TEXT}

    def _compute(self, predictions: list[str], references: list[str]) -> dict[str, float]:
        pairs = [(tokens(p), tokens(r)) for p, r in zip(predictions, references, strict=True)]
        precisions = []
        for n in _ORDERS:
            matches = sum((_ngrams(p, n) & _ngrams(r, n)).total() for p, r in pairs)
            precisions.append(_share(matches, sum(_ngram_count(p, n) for p, _ in pairs)))
        lengths = sum(len(p) for p, _ in pairs), sum(len(r) for _, r in pairs)
        return {f"bleu_{n}": _bleu(precisions[:n], *lengths) for n in (2, 3)}


class SelfBleu(_Metric):
    """The mean BLEU of each text with all the others as its references. Lower is more varied.

    An order with no match counts a tenth of one, as in nltk's first smoothing method.
    """

    inputs = {"predictions": _TEXT}

    def _compute(self, predictions: list[str]) -> dict[str, float]:
        texts = [tokens(text) for text in predictions]
        matches = [_matches_in_others(texts, n) for n in _ORDERS]
        lengths = Counter(map(len, texts))
        nearest = {length: _nearest_other(length, lengths) for length in lengths}
        totals = {2: 0.0, 3: 0.0}
        for text, found in zip(texts, zip(*matches, strict=True), strict=True):
            if found[0]:
                precisions = [(count or 0.1) / _ngram_count(text, n) for n, count in enumerate(found, 1)]
                for n in totals:
                    totals[n] += _bleu(precisions[:n], len(text), nearest[len(text)])
        return {f"self_bleu_{n}": _share(total, len(texts)) for n, total in totals.items()}


class Perplexity(_Metric):
    """Perplexity per token, from each example's summed negative log-likelihood (in nats) and number of tokens."""

    inputs = {"nll": Value("float64"), "tokens": Value("int64")}

    def _compute(self, nll: list[float], tokens: list[int]) -> dict[str, float]:
        if not sum(tokens):
            raise ValueError("perplexity needs at least one token")
        try:
            return {"perplexity": math.exp(math.fsum(nll) / sum(tokens))}
        except OverflowError:
            return {"perplexity": math.inf}


class Novelty(_Metric):
    """The shares of generated triples (N/T sro) and of their objects (N/T o) that the training triples lack."""

    inputs = _TRIPLE_INPUTS

    def __init__(self, training: Graph) -> None:
        super().__init__()
        self._training = training

    def _compute(self, **columns: list[str]) -> dict[str, float]:
        triples = _triples(**columns)
        # Writing nothing is not writing something new.
        written = [triple for triple in triples if triple.object]
        return {
            "novel_triples": _share(sum(triple not in self._training for triple in written), len(triples)),
            "novel_objects": _share(sum(not self._training.has_object(t.object) for t in written), len(triples)),
        }


class BilinearScore(_Metric):
    """The share of triples that a scorer, such as a trained `BilinearAvg.probabilities`, puts above 0.5."""

    inputs = _TRIPLE_INPUTS

    def __init__(self, probabilities: Callable[[Sequence[Triple]], Sequence[float]]) -> None:
        super().__init__()
        self._probabilities = probabilities

    def _compute(self, **columns: list[str]) -> dict[str, float]:
        triples = _triples(**columns)
        return {"bilinear_score": _share(sum(p > 0.5 for p in self._probabilities(triples)), len(triples))}


class GoldOverlap(_Metric):
    """The mean share of the right option's content words that its evidence contains, and the same for wrong options.

    `evidence` has all that is read with each option, as one text.
    A gap between the two that is wider on train than on dev means that the generator recites training answers.
    Options without content words, such as "None of the above", are not counted.
    """

    inputs = {"evidence": List(_TEXT), "options": List(_TEXT), "labels": Value("int64")}

    def _compute(self, evidence: list[list[str]], options: list[list[str]], labels: list[int]) -> dict[str, float]:
        gold, wrong = [], []
        for read, texts, label in zip(evidence, options, labels, strict=True):
            words = {index: content_terms(text) for index, text in enumerate(texts) if not is_no_answer(text)}
            shares = {index: len(own & content_terms(read[index])) / len(own) for index, own in words.items() if own}
            if label in shares:
                gold.append(shares.pop(label))
            if shares:
                wrong.append(sum(shares.values()) / len(shares))
        return {"gold_overlap": _share(sum(gold), len(gold)), "wrong_overlap": _share(sum(wrong), len(wrong))}


def _triples(subjects: list[str], relations: list[str], objects: list[str]) -> list[Triple]:
    rows = zip(subjects, relations, objects, strict=True)
    return [Triple(concept(subject), relation, concept(text).rstrip(" .")) for subject, relation, text in rows]


def _ngrams(words: list[str], n: int) -> Counter[tuple[str, ...]]:
    return Counter(tuple(words[start : start + n]) for start in range(len(words) - n + 1))


def _ngram_count(words: list[str], n: int) -> int:
    """At least 1, as in nltk, so that a text too short for an order counts as a miss."""
    return max(len(words) - n + 1, 1)


def _bleu(precisions: list[float], length: int, reference_length: int) -> float:
    if not all(precisions):
        return 0.0
    return math.exp(min(1 - reference_length / length, 0)) * math.prod(precisions) ** (1 / len(precisions))


def _matches_in_others(texts: list[list[str]], n: int) -> list[int]:
    """Each text's n-gram count, clipped by the highest in any other text.

    Clipping changes only the text with the highest count, and brings it down to the second highest.
    """
    counts = [_ngrams(text, n) for text in texts]
    highest: Counter[tuple[str, ...]] = Counter()
    second: Counter[tuple[str, ...]] = Counter()
    for ngrams in counts:
        for ngram, count in ngrams.items():
            _, second[ngram], highest[ngram] = sorted((count, second[ngram], highest[ngram]))
    return [sum(min(count, second[ngram]) for ngram, count in ngrams.items()) for ngrams in counts]


def _nearest_other(length: int, lengths: Counter[int]) -> int:
    others = (other for other, count in lengths.items() if other != length or count > 1)
    return min(others, key=lambda other: (abs(other - length), other), default=0)


def _share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
