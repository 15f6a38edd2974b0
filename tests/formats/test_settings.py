"""The command that began a run in an earlier release gives that run's settings, whatever has changed since.

`settings-N.json` has release N's defaults, and its shipped recipes as it resolved them. Never edit those files to make
this pass: add a row to a table of training/runs/migrations.py.
"""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from mcreason.common.errors import UserError
from mcreason.common.files import write_json
from mcreason.training.config import loading
from mcreason.training.config.loading import flatten, to_tree
from mcreason.training.preflight import recipe_to_train
from mcreason.training.runs import migrations
from mcreason.training.runs.resolve import resolve_recipe
from mcreason.training.runs.run_folder import RunFolder, changes_between, identity

RELEASES = {n: json.loads(Path(__file__).with_name(f"settings-{n}.json").read_text()) for n in (1, 2)}
RECIPES = [(n, name) for n, release in RELEASES.items() for name in release["recipes"]]
OLD, NEW = "model.cegi.token_limit", "model.cegi.activation_clamp"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def store_run(release, name, changes=None):
    settings = RELEASES[release]["defaults"] | RELEASES[release]["recipes"][name] | (changes or {})
    write_json(
        (folder := Path(settings["output"])) / "run.json", {"format_version": 1, "settings": settings, "data": {}}
    )
    (folder / "config.yaml").write_text(yaml.safe_dump(settings))
    (folder / "summary.json").touch()
    return settings


def flat(recipe):
    return flatten(to_tree(recipe))


@pytest.mark.parametrize(("release", "name"), RECIPES)
def test_a_run_gets_its_settings_by_its_recipe_or_its_folder(release, name):
    chosen = {"train.lr": 3e-5, "data.dev_fraction": None, "data.folds": 5} if name == "finetune" else {}
    stored = store_run(release, name, chosen)
    for given in name, f"runs/{name}", f"runs/{name}/config.yaml":
        assert changes_between(stored, {}, flat(recipe_to_train(given, {})), {}) == []


@pytest.mark.parametrize(("release", "name"), RECIPES)
def test_a_search_or_a_study_names_its_runs_as_it_did(release, name):
    write_json(Path("study/study.json"), {"format_version": 1})
    settings = flat(resolve_recipe(name, {}, Path("study")))
    assert changes_between(RELEASES[release]["defaults"] | RELEASES[release]["recipes"][name], {}, settings, {}) == []
    assert identity(settings) == RELEASES[release]["identities"][name]


def test_a_copy_of_the_earlier_finetune_recipe_keeps_what_was_chosen_for_its_run():
    Path("finetune.yaml").write_text(
        "model: {backbone: cross-encoder/nli-deberta-v3-xsmall, head: plain, entailment: true, layout: shared,\n"
        "  max_length: 512}\ndata: {dev_fraction: 0.2}\n"
        "train: {global_batch_size: 8, epochs: 2, lr: 5e-5, eval_on_start: true, keep_checkpoints: 1}"
    )
    stored = store_run(2, "finetune", {"train.epochs": 3})
    assert changes_between(stored, {}, flat(recipe_to_train("finetune.yaml", {})), {}) == []


def test_a_renamed_key_is_migrated_where_it_is_stored_and_refused_where_it_is_typed():
    stored = store_run(1, "quickstart-cegi", {OLD: 4.0})
    for recipe in resolve_recipe("runs/quickstart-cegi"), resolve_recipe("quickstart-cegi", {NEW: 4}):
        assert changes_between(stored, {}, flat(recipe), {}) == []
        assert identity(flat(recipe)) == RELEASES[1]["identities"]["clamp"]
    assert changes_between(stored, {}, flat(resolve_recipe("quickstart-cegi")), {}) == [f"{NEW} was 4.0 and is now 8.0"]
    write_json(Path("search/search.json"), {"format_version": 1})
    best = shutil.copy("runs/quickstart-cegi/config.yaml", "search/best.yaml")
    assert resolve_recipe(best).model.cegi.activation_clamp == 4
    for name, overrides in ("quickstart", {OLD: 4}), (shutil.copy(best, "mine.yaml"), {}):
        with pytest.raises(UserError, match=f"unknown key {OLD} .*{NEW}"):
            resolve_recipe(name, overrides)


def test_only_runs_from_before_a_change_keep_the_old_default_and_recipe(monkeypatch):
    store_run(1, "quickstart")
    monkeypatch.setitem(loading.DEFAULTS, "model.dropout", 0.3)
    monkeypatch.setitem(migrations.OLD_DEFAULTS, "model.dropout", 0.1)
    monkeypatch.setitem(migrations.OLD_RECIPES, "quickstart", {"train.epochs": 7})
    store_run(1, "quickstart", {"train.epochs": 7})
    for output, expected in ("runs/quickstart", (0.1, 7)), ("runs/new", (0.3, 1)):
        for _ in "as it was stored", "once today's release has written its record":
            recipe = resolve_recipe("quickstart", {"output": output})
            assert (recipe.model.dropout, recipe.train.epochs) == expected
            (folder := RunFolder(recipe)).claim()
            folder.release()
            (folder.path / "metrics.jsonl").touch()
    with pytest.raises(UserError, match="model.dropout was 0.1 and is now 0.3"):
        RunFolder(resolve_recipe("quickstart", {"model.dropout": 0.3})).check()
