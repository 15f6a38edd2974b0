import pytest

from mcreason.common.errors import UserError
from mcreason.training.config.loading import load_recipe, shipped
from mcreason.training.experiments.search.space import load_space, settings_of, space_for
from mcreason.training.experiments.search.storage import parse_url


def space(tmp_path, text):
    (tmp_path / "space.yaml").write_text(text)
    return load_space(str(tmp_path / "space.yaml"))


def test_each_recipe_has_a_default_space():
    for name in shipped("recipes"):
        assert load_space(load_recipe(name).model.head).distributions["train.lr"].low == 5e-6


def test_the_papers_grids():
    assert load_space("dagatn-paper").grid() == {
        "train.lr": [5e-7, 5e-6, 3e-5, 4e-5, 5e-5],
        "train.seed": [3407, 42, 123],
        "model.dagatn.steps": [1, 2],
    }
    assert [len(choices) for choices in load_space("cegi-paper").grid().values()] == [4, 3, 4]


def test_values_take_their_keys_types(tmp_path):
    text = """
    train: {lr: [1e-5, 0.00001, 2e-5], epochs: {low: 1, high: 5, step: 2}, head_lr: [null, 1e-3]}
    model.dropout: {low: 0, high: 0.3, step: 0.1}
    evidence.sources: [[], [textual, factual]]
    """
    grid = space(tmp_path, text).grid()
    assert [settings_of({"evidence.sources": each})["evidence.sources"] for each in grid.pop("evidence.sources")] == [
        [],
        ["textual", "factual"],
    ]
    assert list(grid.values()) == [[1e-5, 2e-5], [1, 3, 5], [None, 1e-3], [0, 0.1, 0.2, 0.3]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train.lrr: [1]", "nearest is train.lr"),
        ("train.lr: 1e-5", "needs a list"),
        ("train.lr: []", "needs a list"),
        ("train.lr: [-1]", "train.lr cannot be"),
        ("train.lr: {low: 1e-3, high: 1e-5}", "train.lr: .*low"),
        ("train.lr: {min: 1e-5, max: 1e-3}", "`low` and `high`"),
        ("model.dropout: {low: 0, high: 0.5, log: true}", "model.dropout: .*log"),
        ("model.head: {low: plain, high: cegi}", "two numbers"),
        ("data.test: [a, b]", "never reads it"),
        ("sampler: best", "one of tpe"),
        ("train.lr: {low: 1e-5, high: 1e-3}", "a grid needs"),
        ("train.seed: {low: 0, high: 4000000000}", "limit of 100,000"),
    ],
)
def test_a_bad_space_is_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        space(tmp_path, text).grid()


@pytest.mark.parametrize("address", ["secret", "mysql://me:secret@db/x", "postgresql://me:se@secret@db/x"])
def test_a_bad_url_is_not_repeated(address):
    with pytest.raises(UserError, match="PostgreSQL URL") as error:
        parse_url(address)
    assert "secret" not in str(error.value)


def test_adapters_are_searched_at_higher_rates():
    rates = space_for(load_recipe("finetune", {"model.lora.rank": 4}), None, {}).distributions["train.lr"]
    assert (rates.low, rates.high) == (5e-5, 5e-4)


@pytest.mark.parametrize("text", ["data.split_seed: [1, 2]", "data.train: [a.csv, b.csv]"])
def test_what_decides_the_held_out_questions_is_not_searched(tmp_path, text):
    (path := tmp_path / "space.yaml").write_text(text)
    assert space_for(load_recipe("quickstart"), str(path), {}).distributions
    with pytest.raises(UserError, match="same questions"):
        space_for(load_recipe("finetune"), str(path), {})


def test_an_outside_heads_settings_can_be_searched(tmp_path):
    (path := tmp_path / "space.yaml").write_text(
        "model: {head_settings: {share: {low: 0, high: 5e-1}, sizes: [[1, 2], [3]]}}"
    )
    share, sizes = load_space(str(path)).distributions.values()
    assert (share.low, share.high) == (0, 0.5)
    assert settings_of({"model.head_settings.sizes": sizes.choices[0]}) == {"model.head_settings.sizes": [1, 2]}
