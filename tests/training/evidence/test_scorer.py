import random

import pytest
import torch
from torch.nn import functional as F

from mcreason.data.documents.triples import read_labelled_triples, read_triples
from mcreason.data.relations import Triple
from mcreason.training.evidence.scorer import BilinearAvg, WordIndex

TRIPLES = [
    Triple(f"{size} {kind}{i}", relation, f"{relation.lower()} of{kind}")
    for kind in "abcd"
    for i, size in enumerate(["big", "small", "very small"])
    for relation in ("IsA", "HasA", "UsedFor")
]


def scorer(triples=TRIPLES, width=16, **settings):
    torch.manual_seed(0)
    return BilinearAvg(WordIndex(triples), width, **settings)


def train(model, triples, steps, batch_size):
    optimizer = torch.optim.AdamW(model.parameters(), 2e-2)
    rng = random.Random(0)
    for step in range(steps):
        model(model.collate(rng.sample(triples, batch_size), step)).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return model


def test_loss_and_probabilities_agree_with_plain_loops():
    model = train(scorer(), TRIPLES, 20, 16)

    def logit(subject, relation, object_):
        left, right = (torch.tanh(model.layer(model.words(ids[ids > 0]).mean(0))) for ids in (subject, object_))
        return left @ model.matrices(relation).view(16, 16) @ right

    batch = model.collate(TRIPLES)
    losses, probabilities = [], []
    for (s, *subjects), (r, relation), (o, *objects) in zip(*batch, strict=True):
        false = [logit(other, r, o) for other in subjects if not other.equal(s)]
        false += [logit(s, r, other) for other in objects if not other.equal(o)]
        false += [logit(s, relation, o)] if relation != r else []
        losses.append(-F.logsigmoid(logit(s, r, o)) - F.logsigmoid(-torch.stack(false)).mean())
        probabilities.append(logit(s, r, o).sigmoid().item())
    torch.testing.assert_close(model(batch), torch.stack(losses))
    assert model.probabilities(TRIPLES) == pytest.approx(probabilities, abs=1e-5)


def test_loss_does_not_depend_on_the_batch():
    model = train(scorer(), TRIPLES, 20, 16)
    alone = torch.cat([model(model.collate([triple])) for triple in TRIPLES])
    torch.testing.assert_close(model(model.collate(TRIPLES[::-1])).flip(0), alone)


def test_corruptions_follow_seed_and_epoch():
    drawn = scorer().collate(TRIPLES).objects
    assert scorer(TRIPLES[::-1]).collate(TRIPLES).objects.equal(drawn)
    assert not scorer(seed=1).collate(TRIPLES).objects.equal(drawn)
    assert not scorer().collate(TRIPLES, epoch=1).objects.equal(drawn)


@pytest.mark.parametrize("precision", ["fp32", "autocast", "bf16", "fp16"])
def test_every_parameter_gets_a_dense_gradient(precision):
    model = scorer().to({"bf16": torch.bfloat16, "fp16": torch.float16}.get(precision, torch.float32))
    with torch.autocast("cpu", torch.bfloat16, enabled=precision == "autocast"):
        loss = model(model.collate(TRIPLES[:1]))
        assert 0 < model.probabilities(TRIPLES[:1])[0] < 1
    loss.sum().backward()
    assert loss.dtype == torch.float32
    assert all(not p.grad.is_sparse and p.grad.isfinite().all() and p.grad.any() for p in model.parameters())


def test_what_cannot_be_judged_is_not_true():
    unknown = [Triple("big a0", "IsA", ""), Triple("zorb", "IsA", "isa ofa"), Triple("big a0", "PartOf", "isa ofa")]
    assert scorer().probabilities(unknown) == [0, 0, 0]
    assert scorer().probabilities([]) == []


def test_it_learns_to_tell_true_from_false():
    model = train(scorer(), TRIPLES, 200, 32)
    false = [t._replace(object=TRIPLES[(i + 9) % len(TRIPLES)].object) for i, t in enumerate(TRIPLES)]
    assert min(model.probabilities(TRIPLES)) > 0.5 > max(model.probabilities(false))


@pytest.mark.slow
def test_it_learns_conceptnet(public_data):
    triples = list(read_triples(public_data / "conceptnet100k" / "train100k.txt.gz"))
    model = train(scorer(triples, width=32), triples, 400, 512)
    test, labels = zip(*read_labelled_triples(public_data / "conceptnet100k" / "test.txt"), strict=True)
    right = sum((p > 0.5) == label for p, label in zip(model.probabilities(test), labels, strict=True))
    assert right / len(labels) > 0.75
