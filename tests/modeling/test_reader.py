import random
from dataclasses import replace

import pytest
import torch

from mcreason.common.question import Question
from mcreason.data.datasets import everyday, logic
from mcreason.modeling.backbones.backbone import Backbone
from mcreason.modeling.config import CEGIConfig, DaGATNConfig, ModelConfig
from mcreason.modeling.inputs.batch import collate
from mcreason.modeling.reader import Reader
from readers import losses_and_gradients
from tiny import ENCODERS

HEADS = {
    "plain": {"head": "plain"},
    "dagatn": {"head": "dagatn"},
    "wider dagatn": {"head": "dagatn", "dagatn": DaGATNConfig(normalize_units=True, option_edges=True)},
    "capsule": {"head": "cegi"},
    "max-pooling": {"head": "cegi", "cegi": CEGIConfig(capsule=False)},
}
QUESTIONS = [
    *logic.generate("dev", 2),
    Question("bare", "", "What is wet", ("rain", "sand"), 0),
    Question("five", "It is hot.", "Why?", ("sun", "a stove, and", "no", "if so then", "x"), 4, ("The sun is hot.",)),
    Question("no unit", ".", "and", ("or", ","), 1),
]


def build(folder, **settings):
    config = ModelConfig(str(folder), **settings)
    backbone = Backbone.open(config)
    torch.manual_seed(settings.get("max_length", 0))
    reader = Reader(config, backbone, pretrained=True).eval()
    return reader, backbone.featurizer(config)


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("kind", ENCODERS)
def test_scores_depend_on_nothing_but_the_question(backbone, kind, head):
    reader, featurize = build(backbone(kind), **HEADS[head])
    features = list(map(featurize, QUESTIONS))
    together = reader.probabilities(features)
    padded = reader.scores(collate(features, 0, pad_to=199, option_edges=True)).softmax(1).tolist()
    reader.encoder.fast = False
    stock = reader.probabilities(features)
    for question, row, wide, other in zip(QUESTIONS, together, padded, stock, strict=True):
        turned = replace(question, options=question.options[::-1], label=None)
        assert reader.probabilities([featurize(turned)])[0][::-1] == pytest.approx(row, abs=1e-5)
        assert wide[: len(row)] == pytest.approx(row, abs=1e-5)
        assert other == pytest.approx(row, abs=1e-5)
        assert sum(row) == pytest.approx(1) and max(row) > min(row)


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("kind", ENCODERS)
def test_every_parameter_gets_a_finite_gradient_from_any_question(backbone, kind, head):
    reader, featurize = build(backbone(kind), **HEADS[head])
    for question in QUESTIONS:
        reader.zero_grad()
        reader.train()(reader.collate([featurize(question)])).sum().backward()
        assert [name for name, p in reader.named_parameters() if p.grad is None or not p.grad.isfinite().all()] == []


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("encoder", ["fast", "stock"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_deberta_1_in_16_bits(backbone, dtype, encoder, head):
    reader, featurize = build(backbone("deberta"), encoder=encoder, **HEADS[head])
    batch = reader.collate(list(map(featurize, QUESTIONS)))
    exact = reader(batch)
    with torch.autocast("cpu", dtype):
        mixed = reader(batch)
    mixed.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in reader.parameters())
    torch.testing.assert_close(mixed, exact, atol=0.05, rtol=0)
    torch.testing.assert_close(reader.to(dtype)(batch), exact, atol=0.05, rtol=0)


@pytest.mark.parametrize("encoder", ["fast", "stock"])
@pytest.mark.parametrize("kind", ENCODERS)
def test_one_setting_is_every_dropout(backbone, kind, encoder):
    for dropout in 0.0, 0.3:
        reader, featurize = build(backbone(kind), dropout=dropout, encoder=encoder)
        assert {module.p for module in reader.modules() if isinstance(module, torch.nn.Dropout)} == {dropout}
        batch = reader.train().collate([featurize(QUESTIONS[0])])
        assert torch.equal(reader(batch), reader(batch)) == (dropout == 0)


def test_a_checkpoint_saved_in_fp16_loads_as_fp32(backbone, tmp_path):
    reader, _ = build(backbone())
    reader.encoder.model.half().save_pretrained(tmp_path)
    reader.backbone.tokenizer.save_pretrained(tmp_path)
    assert {parameter.dtype for parameter in build(tmp_path)[0].parameters()} == {torch.float32}


def test_an_untrained_capsule_reader_lets_options_of_every_length_win(backbone):
    rng, words = random.Random(0), " ".join(question.context for question in logic.generate("train", 20)).split()
    winners = []
    for seed in range(20):
        reader, featurize = build(backbone("roberta"), head="cegi", max_length=200 + seed)
        questions = [
            replace(question, options=tuple(" ".join(rng.choices(words, k=size)) for size in (3, 7, 14, 28)))
            for question in everyday.generate("train", 20)
        ]
        winners += [row.index(max(row)) for row in reader.probabilities(list(map(featurize, questions)))]
    # The shortest wins 37% and the longest 15%: a slot that averages fewer random phrases is longer.
    assert all(0.1 < winners.count(option) / len(winners) < 0.45 for option in range(4))


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("layout", ["separate", "shared"])
@pytest.mark.parametrize("kind", ENCODERS)
def test_a_last_layer_for_the_pooled_tokens_alone_trains_as_the_whole_layer(backbone, kind, layout, checkpointing):
    reader, _ = build(backbone(kind), head="plain", layout=layout, dropout=0.2)
    reader.encoder.checkpointing = checkpointing
    rows, found = [], []
    last = reader.encoder.model.encoder.layer[-1].output.dense
    last.register_forward_hook(lambda module, inputs, output: rows.append(len(output)))
    for reader.head.reads_pooled_only in True, False:
        torch.manual_seed(0)
        found.append(losses_and_gradients(reader, QUESTIONS))
    torch.testing.assert_close(*found, atol=1e-5, rtol=1e-4)
    assert rows[0] == sum(len(question.options) for question in QUESTIONS) < rows[-1]
