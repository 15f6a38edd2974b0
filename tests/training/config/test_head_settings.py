"""`model.head_settings`, whose keys only an outside head knows."""

import pytest

from mcreason.common.errors import UserError
from mcreason.training.config.loading import DEFAULTS, load_recipe, parse_overrides


def test_values_get_their_types_and_replace_the_files_one_by_one(tmp_path):
    (path := tmp_path / "mine.yaml").write_text("model: {head: 'a:B', head_settings: {rate: 1e-3, inner: 8, kept: x}}")
    words = ("inner=16", "gated=true", "sizes=[1,2.5,top]", "seed=null")
    recipe = load_recipe(str(path), parse_overrides(f"model.head_settings.{word}" for word in words))
    expected = {"rate": 0.001, "inner": 16, "kept": "x", "gated": True, "sizes": [1, 2.5, "top"], "seed": None}
    assert repr(recipe.model.head_settings) == repr(expected) and DEFAULTS["model.head_settings"] == {}


@pytest.mark.parametrize(
    "given", [{"model.head_settings": "8"}, {"model.head_settings.a.b": 1}, {"model.head_settings.a": {"b": 1}}]
)
def test_nesting_is_refused(given):
    with pytest.raises(UserError, match="model.head_settings"):
        load_recipe("quickstart", given)


def test_a_run_may_not_resume_with_others(job):
    job |= {"model.head": "plain", "train.max_steps": 1}
    (job | {"model.head_settings.precision": 1}).train()
    with pytest.raises(UserError, match="model.head_settings was"):
        job.train()
