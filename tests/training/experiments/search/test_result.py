"""What a search says of its winner, on real trials."""

import json
import random
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from mcreason.common.errors import UserError
from mcreason.common.files import read_json
from mcreason.data.datasets import everyday
from mcreason.inference.locate import find_model
from mcreason.training.config.loading import load_recipe
from mcreason.training.experiments.run_set import RunSet
from mcreason.training.runs.answers import read_evaluations
from support import command, write_questions

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture
def job(job):
    return job | {"model.head": "plain", "train.epochs": 1}


def search(job, *flags, space="sampler: random\ntrain.seed: {low: 1, high: 1000}"):
    (path := job.folder.with_name("space.yaml")).write_text(space)
    printed = command("search", *job.words(), "--space", path, *flags)
    return json.loads(printed) if "--json" in flags else printed


@pytest.mark.slow
def test_on_random_labels_it_expects_about_chance(job, tmp_path):
    rng = random.Random(0)
    for split, count in ("train", 100), ("dev", 100):
        questions = [
            replace(question, context=f"{split} {index}", label=rng.randrange(len(question.options)))
            for index, question in enumerate(everyday.generate(split, count))
        ]
        job |= {f"data.{split}": write_questions(tmp_path / f"{split}.jsonl", questions), f"data.{split}_limit": count}
    chance = np.mean([1 / len(question.options) for question in questions])
    result = search(job | {"train.global_batch_size": 25}, "--trials", 16, "--pruner", "median", "--json")
    print(chance, {key: result[key] for key in ("best_accuracy", "expected_accuracy", "interval")})
    low, high = result["interval"]
    assert result["best_accuracy"] > chance + 0.05 and abs(result["expected_accuracy"] - chance) < 0.05
    assert low < chance < high and len(result["tied_trials"]) >= 12


def test_a_short_trial_evaluates_often_and_keeps_each_evaluations_answers(job):
    job |= {"train.global_batch_size": 2}
    result = search(job, "--trials", 2, "--json")
    for trial in result["trials"]:
        assert len(trial["evaluations"]) == 3  # after 3, 6 and 9 steps
        assert np.mean(read_evaluations(Path(trial["folder"])), axis=1) == pytest.approx(trial["evaluations"])
    assert load_recipe(result["recipe"]).train.eval_every == 3
    assert result["expected_accuracy"] <= result["best_accuracy"] and result == read_json(job.folder / "result.json")
    (plain,) = search(job.at("unpruned"), "--trials", 1, "--pruner", "none", "--json")["trials"]
    assert len(plain["evaluations"]) == 1

    for folder in job.folder.glob("trials/*/evaluations"):  # as earlier releases left it
        shutil.rmtree(folder)
    assert "may still be too high: 2 trial(s)" in search(job, "--trials", 2)


def test_the_best_are_confirmed_on_new_seeds_and_that_resumes(job, monkeypatch):
    job |= {"train.max_steps": 1, "data.dev_limit": 30}
    flags, finish = ("--trials", 3, "--confirm", 2, "--seeds", 2, "--json"), RunSet.finish

    def finish_and_stop(*arguments):
        finish(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunSet, "finish", finish_and_stop)
        search(job, *flags)
    (done,) = job.folder.glob("confirm/*/summary.json")
    written = done.stat().st_mtime_ns
    result = search(job, *flags)
    assert done.stat().st_mtime_ns == written and len(list(job.folder.glob("confirm/*/model"))) == 2

    winner, second = result["confirmation"]["trials"]
    ranked = sorted(result["trials"], key=lambda trial: -trial["score"])
    assert {winner["number"], second["number"]} == {trial["number"] for trial in ranked[:2]}
    assert [read_json(job.folder / run / "run.json")["settings"]["train.seed"] for run in winner["runs"]] == [1, 2]
    assert winner["accuracies"] == [
        read_json(job.folder / run / "summary.json")["dev_accuracy"] for run in winner["runs"]
    ]
    assert result["chosen_trial"] == winner["number"] and winner["mean"] >= second["mean"]
    assert find_model(job.folder) == job.folder / winner["runs"][0] / "model"
    assert f"Trial {second['number']} cannot be told from trial {winner['number']}" in search(job, "--trials", 3)

    compared = command("compare", job.folder, job.folder / "trials/0000")
    assert f"{winner['mean']:.1%}" in compared and "flatters it here" in compared


def test_the_mean_overrules_the_best_single_score(job, monkeypatch):
    job |= {"train.max_steps": 1}
    space, summary = "sampler: grid\nmodel.max_length: [32, 64]", RunSet.summary
    loser = 1 - search(job, "--json", space=space)["best_trial"]

    def favour_the_loser(runs, run):
        return (found := summary(runs, run)) and found | {"dev_accuracy": float(f"trial {loser}," in run.name)}

    monkeypatch.setattr(RunSet, "summary", favour_the_loser)
    result = search(job, "--confirm", 5, "--seeds", 1, "--json", space=space)
    assert result["chosen_trial"] == loser and find_model(job.folder).parent.name == f"000{loser}-seed1"
    assert load_recipe(result["recipe"]).model.max_length == result["trials"][loser]["params"]["model.max_length"]


def test_seeds_need_confirm(job):
    with pytest.raises(UserError, match="--seeds is for --confirm"):
        search(job, "--seeds", 3)
