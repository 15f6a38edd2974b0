import hashlib
import json
from itertools import product

import pytest

from mcreason.modeling.inputs import discourse
from mcreason.modeling.inputs.features import Featurizer
from mcreason.training import feature_cache
from mcreason.training.feature_cache import FeatureSet
from readers import QUESTIONS
from tiny import tiny_bert

PINNED = {2: "8b013754f8a879bb", 3: "ede9f792b58bac67"}
"""If the features change, raise `feature_cache.VERSION` and add its digest here. Never edit an old one."""


@pytest.mark.parametrize(("cutting", "version"), [("balanced", feature_cache.VERSION), ("tail", 2)])
def test_other_features_need_another_version(cutting, version, monkeypatch):
    """`tail` is for the runs that began with version 2."""
    monkeypatch.setattr(Featurizer, "cutting", cutting)
    tokenizer, rows = tiny_bert()[1], []
    for length, separate, shared, first in product((24, 300), *[(False, True)] * 3):
        rows += map(Featurizer(tokenizer, length, separate, shared=shared, evidence_first=first), QUESTIONS)
    assert hashlib.sha256(json.dumps(rows).encode()).hexdigest()[:16] == PINNED[version]


def test_the_key_covers_the_connectives_and_every_choice(monkeypatch):
    tokenizer = tiny_bert()[1]
    choices = [{}, {"shared": True}, {"evidence_first": True}]
    paths = {FeatureSet(QUESTIONS, Featurizer(tokenizer, 64, False, **each)).path for each in choices}
    monkeypatch.setattr(discourse, "CONNECTIVES", discourse.CONNECTIVES[1:])
    paths.add(FeatureSet(QUESTIONS, Featurizer(tokenizer, 64, False)).path)
    monkeypatch.setattr(Featurizer, "cutting", "tail")
    assert len(paths | {FeatureSet(QUESTIONS, Featurizer(tokenizer, 64, False)).path}) == 5


def test_a_damaged_entry_is_made_again(caplog):
    featurizer = Featurizer(tiny_bert()[1], 65, False)
    path = FeatureSet(QUESTIONS, featurizer).path
    whole = path.read_bytes()
    middle = len(whole) // 3
    path.write_bytes(whole[:middle] + bytes(2048) + whole[middle + 2048 :])
    assert FeatureSet(QUESTIONS, featurizer).take([0])[0]["input_ids"] == featurizer(QUESTIONS[0])["input_ids"]
    assert path.read_bytes() == whole and "is damaged, so it is made again" in caplog.text
