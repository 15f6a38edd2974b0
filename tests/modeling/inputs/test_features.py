import random

import pytest
from transformers import AutoTokenizer

from mcreason.common.question import Question
from mcreason.modeling.inputs.batch import collate
from mcreason.modeling.inputs.features import Featurizer, Segment
from tiny import ENCODERS, encoder_tokenizer

REAL = ("cross-encoder/nli-deberta-v3-xsmall", "distilbert/distilroberta-base", "google-bert/bert-base-uncased")


@pytest.fixture(scope="module", params=[*ENCODERS, *(pytest.param(name, marks=pytest.mark.slow) for name in REAL)])
def tokenizer(request):
    return (
        encoder_tokenizer(request.param) if request.param in ENCODERS else AutoTokenizer.from_pretrained(request.param)
    )


def texts(tokenizer, features, key, values):
    pairs = list(zip(features["input_ids"][0], features[key][0], strict=True))
    decoded = [tokenizer.decode([token for token, of in pairs if of == value]) for value in values]
    return [text.replace(" ", "").replace(".", "").replace(",", "").lower() for text in decoded]


def test_units_form_one_chain_through_passage_question_and_option(tokenizer):
    question = Question("1", "If it rains, and so on. Roads shut", "What follows", ("Because we wait", "No"))
    features = Featurizer(tokenizer, 200, False)(question)
    assert texts(tokenizer, features, "units", range(5)) == ["itrains", "on", "roadsshut", "whatfollows", "wewait"]
    assert features["connectives"] == [[False, True, False, False, True], [False, True, False, False, False]]

    batch = collate([features], 0)
    joined = [
        {(a, b) for a, b in edges.T.tolist() if a < b} for edges in (batch.connective_edges, batch.punctuation_edges)
    ]
    assert joined == [{(0, 1), (3, 4), (5, 6)}, {(1, 2), (2, 3), (6, 7), (7, 8), (8, 9)}]
    for edges in batch.connective_edges, batch.punctuation_edges:
        pairs = {tuple(pair) for pair in edges.T.tolist()}
        assert pairs == {(b, a) for a, b in pairs} | {(unit, unit) for unit in range(10)}


@pytest.mark.parametrize(
    ("context", "evidence", "separate", "layout"),
    [
        ("p", (), False, "NPNQON"),
        ("p", ("e",), True, "NPNQNONEN"),
        ("", ("e",), False, "NQNONEN"),
        ("", (), True, "NQNON"),
    ],
)
def test_the_papers_layouts(context, evidence, separate, layout):
    question = Question("1", context, "q", ("a", "b"), evidence=evidence)
    features = Featurizer(encoder_tokenizer("bert"), 32, separate)(question)
    assert "".join(Segment(value).name[0] for value in features["segments"][0]) == layout


def test_text_that_spells_a_special_token_stays_text(tokenizer):
    typed = f"a {tokenizer.sep_token} b {tokenizer.cls_token}"
    ids = Featurizer(tokenizer, 200, False)(Question("1", typed, "q", (typed, "b")))["input_ids"][0]
    assert (ids.count(tokenizer.cls_token_id), ids.count(tokenizer.sep_token_id)) == (1, 2)


def random_cases(count=300):
    rng = random.Random(0)
    for _ in range(count):
        sizes = [rng.choice([0, 3, 8, 8, 20, 100]) for _ in range(3)] + [rng.choice([3, 5, 8, 100]) for _ in range(3)]
        p, q, e, *options = ("the " * size for size in sizes)
        choices = {"shared": rng.random() < 0.5, "evidence_first": rng.random() < 0.5}
        yield (
            sizes,
            Question("1", p, q, tuple(options), evidence=(e,)),
            rng.randint(16, 90),
            rng.random() < 0.5,
            choices,
        )


def test_cutting_goes_in_order_and_never_erases_the_question():
    tokenizer, uncut = encoder_tokenizer("bert"), 0
    for (passage, asked, evidence, *options), question, limit, separate, choices in random_cases():
        featurizer = Featurizer(tokenizer, limit, separate, **choices)
        features = featurizer(question)
        kept = [[row.count(segment) for segment in list(Segment)[1:]] for row in features["segments"]]
        assert max(map(len, features["input_ids"])) <= limit
        assert len({(row[0], row[1], row[3]) for row in kept}) == 1
        most = [max(column) for column in zip(*kept, strict=True)]
        assert features["cut"] == [a - b for a, b in zip([passage, asked, max(options), evidence], most, strict=True)]
        assert [row[2] for row in kept] == [min(option, most[2]) for option in options]
        assert most[1] >= min(asked, (limit - 2) // 2 - 1)
        assert not (features["cut"][1] and most[0]) and not (features["cut"][0] and most[3])
        featurizer.cutting = "tail"
        if any(featurizer(question)["cut"]):
            assert max(map(len, features["input_ids"])) >= limit - 1
        else:
            uncut += 1
            assert features == featurizer(question)
    assert uncut > 10


@pytest.mark.parametrize(
    ("passage", "options", "cut"),
    [
        (100, (5, 5, 5, 900), [0, 0, 813, 0]),  # a long option goes alone
        (900, (5, 5, 5, 900), [777, 0, 836, 0]),  # but keeps 64 tokens
        (900, (20, 30, 30, 60), [773, 0, 0, 0]),  # the passage goes before ordinary options
        (900, (120, 120, 120, 120), [833, 0, 0, 0]),
        (900, (900, 900), [862, 0, 751, 0]),
    ],
)
def test_what_gives_way_at_200_tokens(passage, options, cut):
    question = Question("1", "the " * passage, "the " * 10, tuple("the " * size for size in options))
    assert Featurizer(encoder_tokenizer("bert"), 200, False)(question)["cut"] == cut


def test_a_question_that_lost_its_start_keeps_its_units(tokenizer):
    question = Question("1", "", "It rains. " * 200 + "If roads shut, we wait", ("Yes", "No"))
    features = Featurizer(tokenizer, 48, False)(question)
    last = max(features["units"][0])
    assert texts(tokenizer, features, "units", range(last - 2, last + 1)) == ["roadsshut", "wewait", "yes"]
