import shutil

import pytest

from mcreason.common.files import write_json
from mcreason.data.sources import Source
from mcreason.training.config.loading import load_recipe
from mcreason.training.runs.credits import CREDITS, record_credits
from mcreason.training.runs.model_card import write_card

TERMS = "non-commercial research only"


@pytest.fixture
def model_of(tmp_path, monkeypatch):
    """Makes a model's card and manifest, with no weights and no download."""
    monkeypatch.setattr(Source, "data_set", lambda _: None)

    def make(name, settings):
        recipe = load_recipe("quickstart", {"output": tmp_path / name, "data.dev": None} | settings)
        write_json((model := tmp_path / name / "model") / "mcreason.json", {"model": {}, "temperature": 1.0})
        write_card(model, recipe, {})
        return model

    return make


@pytest.mark.parametrize("key", ["train.init_from", "model.backbone"])
@pytest.mark.parametrize("has_file", [True, False], ids=["now", "before credits.json"])
def test_terms_pass_down_the_generations(model_of, tmp_path, key, has_file):
    model = model_of("first", {"data.train": ["reclor:train", str(tmp_path / "a|b.csv")]})
    if not has_file:
        (model / CREDITS).unlink()
    for name in "second", "third":
        model = model_of(name, {key: model})
    card = (model / "README.md").read_text()
    assert card.count(TERMS) == 1 and r"a\|b.csv" in card and f"{key}: data.train" in card
    assert str(tmp_path) not in card


def test_a_run_keeps_the_terms_of_a_model_that_has_gone(model_of, tmp_path):
    first = model_of("first", {"data.train": "reclor:train"})
    recipe = load_recipe("quickstart", {"output": tmp_path / "second", "train.init_from": first})
    record_credits(tmp_path / "second", recipe)
    shutil.rmtree(first.parent)
    write_json(tmp_path / "second/model/mcreason.json", {"temperature": 1.0})
    write_card(tmp_path / "second/model", recipe, {})
    assert TERMS in (tmp_path / "second/model/README.md").read_text()


def test_a_trained_generator_brings_the_terms_of_its_triples(model_of):
    first = model_of("first", {"evidence.sources": ["factual"], "data.train": "reclor:train"})
    second = model_of(
        "second", {"evidence.sources": ["factual"], "evidence.factual.trained": first / "evidence/factual"}
    )
    card = (second / "README.md").read_text()
    assert "ConceptNet-100K" in card and TERMS not in card and "Open Mind" not in card
