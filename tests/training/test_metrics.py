import math
import random

import evaluate
import pytest
from nltk.translate.bleu_score import SmoothingFunction, corpus_bleu, sentence_bleu

from mcreason.data.relations import Triple
from mcreason.modeling.evidence.knowledge.graph_index import Graph, build_graph
from mcreason.training.metrics import (
    BilinearScore,
    Bleu,
    GoldOverlap,
    Novelty,
    Perplexity,
    SelfBleu,
)


def random_texts(seed, longest=12, count=40):
    rng = random.Random(seed)
    return [" ".join(rng.choices("abcdef", k=rng.randint(0, longest))) for _ in range(count)]


def test_a_metric_over_batches_leaves_no_files(tmp_path, monkeypatch):
    monkeypatch.setattr(evaluate.config, "HF_METRICS_CACHE", tmp_path / "metrics")
    monkeypatch.chdir(tmp_path)
    metric = Perplexity()
    metric.add_batch(nll=[1.0, 2.0], tokens=[1, 2])
    metric.add_batch(nll=[5.0], tokens=[1])
    assert isinstance(metric, evaluate.Metric)
    assert metric.compute() == {"perplexity": pytest.approx(math.exp(2))}
    assert metric.compute(nll=[0.0], tokens=[1])["perplexity"] == 1
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("longest", [8, 20])
def test_bleu_agrees_with_nltk(longest):
    predictions, references = random_texts(0, longest, 200), random_texts(1, 12, 200)
    result = Bleu().compute(predictions=predictions, references=references)
    for n in (2, 3):
        expected = corpus_bleu([[r.split()] for r in references], [p.split() for p in predictions], [1 / n] * n)
        assert result[f"bleu_{n}"] == pytest.approx(expected)
        assert expected > 0.01


def test_bleu_ignores_case_and_pretokenisation():
    assert Bleu().compute(predictions=["It isn't wet."], references=["it is n't wet ."]) == {"bleu_2": 1, "bleu_3": 1}
    assert Bleu().compute(predictions=[""], references=["it is wet"]) == {"bleu_2": 0, "bleu_3": 0}


@pytest.mark.parametrize("count", [2, 6, 40])
def test_self_bleu_agrees_with_nltk_on_every_pair(count):
    predictions = random_texts(count, count=count) + ["z z z"]
    texts = [text.split() for text in predictions]
    result = SelfBleu().compute(predictions=predictions)
    for n in (2, 3):
        scores = [
            sentence_bleu(texts[:i] + texts[i + 1 :], text, [1 / n] * n, SmoothingFunction().method1)
            for i, text in enumerate(texts)
        ]
        assert result[f"self_bleu_{n}"] == pytest.approx(sum(scores) / len(scores))


def test_self_bleu_at_its_ends():
    assert SelfBleu().compute(predictions=["a b c"] * 2) == {"self_bleu_2": 1, "self_bleu_3": 1}
    assert SelfBleu().compute(predictions=["a b c"]) == {"self_bleu_2": 0, "self_bleu_3": 0}


def test_perplexity_weighs_tokens_and_not_examples():
    assert Perplexity().compute(nll=[math.log(16), 3 * math.log(1)], tokens=[1, 3])["perplexity"] == pytest.approx(2)
    assert Perplexity().compute(nll=[1e4], tokens=[1])["perplexity"] == math.inf
    with pytest.raises(ValueError, match="at least one token"):
        Perplexity().compute(nll=[0.0], tokens=[0])


def test_novelty(tmp_path):
    build_graph([Triple("yawl", "IsA", "boat"), Triple("yawl", "HasA", "keel")], tmp_path / "graph")
    result = Novelty(Graph(tmp_path / "graph")).compute(
        subjects=["yawl"] * 4, relations=["IsA"] * 4, objects=[" Boat.", "keel", "vessel", ""]
    )
    assert result == {"novel_triples": 0.5, "novel_objects": 0.25}


def test_bilinear_score_counts_those_above_a_half():
    known = {"boat": 0.9, "keel": 0.5, "fig": 0.1}
    metric = BilinearScore(lambda triples: [known[triple.object] for triple in triples])
    result = metric.compute(subjects=["yawl"] * 3, relations=["IsA"] * 3, objects=list(known))
    assert result == {"bilinear_score": pytest.approx(1 / 3)}


def test_gold_overlap():
    result = GoldOverlap().compute(
        evidence=[["", "A cat."], ["Otters eat clams. Rivers are cold."] * 3, ["A choice of dogs."] * 2],
        options=[
            ["a cat", "a dog"],
            ["the hot desert", "It was eating a clam.", "a warm river"],
            ["None of the above choices .", "the dog"],
        ],
        labels=[0, 1, 0],
    )
    assert result == pytest.approx({"gold_overlap": (0 + 1) / 2, "wrong_overlap": (0 + 0.25 + 1) / 3})
