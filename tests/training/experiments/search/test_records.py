"""A search's best recipe, result and pictures."""

import json

import optuna
import pytest
import yaml
from matplotlib import pyplot
from optuna.distributions import CategoricalDistribution, FloatDistribution

from mcreason.common.files import write_json
from mcreason.training.config.loading import flatten, from_flat, load_recipe, to_tree
from mcreason.training.experiments.search import plots, records, result
from mcreason.training.experiments.search.best_recipe import write_best
from mcreason.training.runs.credits import used_settings

BACKBONES = ["$a_b_c$", "plain"]
DISTRIBUTIONS = {
    "train.lr": FloatDistribution(1e-5, 1e-3, log=True),
    "model.backbone": CategoricalDistribution(BACKBONES),
}


def settings(recipe):
    return flatten(to_tree(recipe))


def best_yaml(folder, name, overrides, **params):
    recipe = from_flat(settings(load_recipe(name, overrides)) | params | {"output": folder / "best"})
    write_best(folder / "best.yaml", recipe)
    loaded = load_recipe(str(folder / "best.yaml"))
    assert used_settings(settings(loaded)) == used_settings(settings(recipe))
    return flatten(yaml.safe_load((folder / "best.yaml").read_text())), settings(recipe)


def test_the_best_recipe_has_only_what_differs_from_the_defaults(tmp_path):
    written, _ = best_yaml(tmp_path, "quickstart", {"train.max_steps": 5}, **{"train.seed": 1})
    assert written == {
        **{"output": str(tmp_path / "best"), "model.backbone": "cross-encoder/nli-deberta-v3-xsmall"},
        **{"data.train": "logic:train", "data.dev": "logic:dev", "data.train_limit": 1000},
        **{"train.epochs": 1, "train.max_steps": 5, "train.betas": [0.9, 0.99], "train.seed": 1},
    }


def test_it_keeps_a_default_that_another_setting_would_change(tmp_path):
    written, _ = best_yaml(tmp_path, "cegi-cosmosqa", {}, **{"train.seed": 1, "train.max_steps": 7})
    assert (written["evidence.factual.train.seed"], written["evidence.factual.train.max_steps"]) == (42, 100_000)


def test_a_run_of_the_whole_recipe_can_go_on_with_the_short_one(tmp_path):
    _, whole = best_yaml(tmp_path, "quickstart", {}, **{"train.seed": 1})
    write_json(tmp_path / "best/run.json", {"defaults_version": 2, "settings": whole})
    best_yaml(tmp_path, "quickstart", {}, **{"train.seed": 1})
    assert settings(load_recipe(str(tmp_path / "best.yaml"))) == whole


def study_of(count, folder):
    """Only the learning rate matters, and the last trial is the best."""
    study = optuna.create_study(direction="maximize")
    for number in range(count):
        params = {"train.lr": 1e-5 * 100 ** (number / count), "model.backbone": BACKBONES[number % 2]}
        value = 0.3 + number / 100
        study.add_trial(
            optuna.create_trial(params=params, distributions=DISTRIBUTIONS, value=value, intermediate_values={1: value})
        )
    (run := records.trial_folder(folder, 0)).mkdir(parents=True)
    line = {"step": 1, "dev_accuracy": 0.3, "majority_accuracy": 0.28, "dev_count": 100}
    (run / "metrics.jsonl").write_text(json.dumps(line) + "\n")
    return study


@pytest.mark.parametrize("count", [6, 20])
def test_the_baseline_is_shown_and_settings_are_ranked_only_from_enough_trials(count, tmp_path, monkeypatch):
    study, figures = study_of(count, tmp_path), []
    monkeypatch.setattr(pyplot, "close", lambda *_: figures.append(pyplot.gcf()))
    plots.write_plots(tmp_path, study, 0.28)
    progress, importance = figures[-2:]
    assert [0.28, 0.28] in [list(line.get_ydata()) for line in progress.axes[0].lines]
    if count == 6:
        assert {axes.get_xlabel() for axes in importance.axes} >= set(DISTRIBUTIONS)
    else:
        assert [label.get_text() for label in importance.axes[0].get_yticklabels()] == ["model.backbone", "train.lr"]

    printed = result.render(result.summarize(tmp_path, study))
    assert f"best: trial {count - 1}," in printed and "cannot be corrected" in printed
    assert ("not ranked" in printed) == (count == 6)
