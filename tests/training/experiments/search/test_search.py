"""What a search draws, records and refuses. tests/launch/test_workers.py has it on real processes."""

import json
import sqlite3
from contextlib import closing

import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

from mcreason.common.errors import UserError
from mcreason.launch import workers
from mcreason.training.config.loading import load_recipe
from mcreason.training.runs.run_folder import lock
from support import command, json_lines

pytestmark = pytest.mark.usefixtures("in_process")


def search(job, space, *flags):
    (path := job.folder.with_name("space.yaml")).write_text(space)
    settings = {key: value for key, value in job.settings.items() if key not in space}
    command("search", job.recipe, *(f"{key}={value}" for key, value in settings.items()), "--space", path, *flags)
    return json_lines((job.folder / "trials.jsonl").read_text())


def test_it_leaves_its_records_and_only_the_best_weights(job):
    job |= {"data.test": "nowhere.json", "train.epochs": 1}
    space = "train.lr: {low: 1e-4, high: 1e-2, log: true}\nmodel.head: [plain, dagatn]"
    first = search(job, space, "--trials", 2, "--pruner", "none")
    trials = search(job, space, "--trials", 6, "--pruner", "none")
    assert trials[:2] == first and [trial["state"] for trial in trials] == ["complete"] * 6
    assert len({trial["params"]["train.lr"] for trial in trials}) == 6

    best = max(trials, key=lambda trial: trial["score"])
    assert {str(path.parent.parent) for path in job.folder.glob("trials/**/*.safetensors")} == {best["folder"]}
    recipe = load_recipe(str(job.folder / "best.yaml"))
    assert (recipe.train.lr, recipe.data.test) == (best["params"]["train.lr"], "nowhere.json")
    command("train", job.folder / "best.yaml", "data.test=null")
    assert json.loads((job.folder / "best/summary.json").read_text())["dev_accuracy"] == best["score"]

    events = EventAccumulator(str(job.folder / "tensorboard/0003")).Reload()
    start = events.PluginTagToContent("hparams")["_hparams_/session_start_info"]
    assert (
        parse_session_start_info_plugin_data(start).hparams["train.lr"].number_value == trials[3]["params"]["train.lr"]
    )
    assert all((job.folder / name).read_bytes()[1:4] == b"PNG" for name in ("progress.png", "importance.png"))

    with pytest.raises(UserError, match="train.epochs was 1 and is now 2"):
        search(job | {"train.epochs": 2}, space)
    with pytest.raises(UserError, match="the space of model.head differs"):
        search(job, space.replace("plain, ", ""))


def test_a_grid_visits_each_point_once_and_goes_on_past_divergence(job):
    trials = search(job, "sampler: grid\ntrain.lr: [1e-3, 1e30]\ntrain.seed: [1, 2]", "--trials", 9)
    assert sorted((*trial["params"].values(), trial["state"], trial["cause"]) for trial in trials) == [
        *[(1e-3, seed, "complete", None) for seed in (1, 2)],
        *[(1e30, seed, "failed", "diverged") for seed in (1, 2)],
    ]


def test_it_gives_up_when_all_fail_alike_and_starts_afresh_once_put_right(job):
    with pytest.raises(UserError, match="failed in the same way.*cannot load the backbone"):
        search(job | {"model.backbone": job.folder.parent}, "train.lr: [1e-3, 1e-4]", "--trials", 8)
    assert len((job.folder / "trials.jsonl").read_text().splitlines()) == 3
    assert [trial["state"] for trial in search(job, "train.lr: [1e-3, 1e-4]", "--trials", 1)] == ["complete"]


def test_a_runs_folder_is_left_alone(job):
    job.train()
    with pytest.raises(UserError, match="holds other files"):
        search(job, "train.lr: [1e-3]")


def test_trials_share_generators_and_evidence(cegi_job, caplog):
    space = "sampler: grid\ntrain.seed: [1, 2]\nevidence.sources: [[textual], [textual, factual]]"
    with caplog.at_level("INFO", "mcreason"):
        trials = search(cegi_job, space, "--pruner", "none")
        command("train", cegi_job.folder / "best.yaml")
    assert [trial["state"] for trial in trials] == ["complete"] * 4
    assert caplog.text.count("Stage textual: ") == caplog.text.count("Stage factual: ") == 1
    assert caplog.text.count("Making evidence for train") == 2
    assert len(list(cegi_job.folder.glob("evidence/train-*"))) == 1  # the losers' has gone
    assert command("predict", cegi_job.folder / "best", "everyday:test")


def test_another_study_leaves_the_folder_alone(job):
    before = search(job, "train.lr: [1e-3]", "--trials", 1)
    with pytest.raises(UserError, match="another --name or --storage"):
        search(job, "train.lr: [1e-2]", "--name", "other")
    assert search(job, "train.lr: [1e-3]", "--trials", 1) == before and (job.folder / "trials/0000/model").exists()


def test_scores_that_are_not_finite_are_a_divergence(job):
    trials = search(job | {"train.max_steps": 1}, "sampler: grid\ntrain.lr: [1e-3, 1e30]")
    assert {trial["params"]["train.lr"]: trial["cause"] for trial in trials} == {1e-3: None, 1e30: "diverged"}


def test_a_generators_epochs_count_and_its_data_may_not_change(cegi_job, tmp_path):
    (sentences := tmp_path / "sentences.txt").write_text("".join(f"There are {n} owls here.\n" for n in range(40)))
    cegi_job |= {"evidence.sources": "[textual]", "evidence.textual.data.sentences": sentences}
    space = "evidence.textual.train.epochs: [2]"
    search(cegi_job, space, "--trials", 1)
    summary = json.loads((cegi_job.folder / "trials/0000/summary.json").read_text())
    assert summary["stages"]["textual"]["steps"] == 6
    sentences.write_text(sentences.read_text().replace("owls", "larks"))
    with pytest.raises(UserError, match="sentences.txt.* does not hold the data"):
        search(cegi_job, space, "--trials", 2)


def test_a_trial_is_not_taken_up_while_its_run_is_still_saving(job, monkeypatch):
    searches = []
    monkeypatch.setattr(workers, "run", lambda work, *_: searches.append(work) or work.take())
    with pytest.raises(UserError, match="no trial finished"):
        search(job, "train.lr: [1e-3]", "--trials", 1)
    held = lock(job.folder / "trials/0000")
    assert searches[0].take() is None
    held.release()
    assert searches[0].take().name == "trial 0"


@pytest.mark.slow
def test_a_moved_search_gives_its_present_paths_and_a_lost_database_is_named(job):
    job |= {"train.max_steps": 1}
    search(job, "train.lr: [1e-3]", "--trials", 1)
    moved = job.at("moved")
    job.folder.rename(moved.folder)
    words = "search", *(word for word in moved.words() if "train.lr" not in word)
    printed = command(*words, "--space", job.folder.with_name("space.yaml"), "--trials", 1)
    assert printed.splitlines()[-1] == f"model: {moved.folder / 'trials/0000/model'}"
    assert search(moved, "train.lr: [1e-3]", "--trials", 1)[0]["folder"] == str(moved.folder / "trials/0000")
    assert load_recipe(str(moved.folder / "best.yaml")).output == str(moved.folder / "best")

    kept = (moved.folder / "study.db").rename(job.folder)
    with pytest.raises(UserError, match="moved/study.db is missing"):
        search(moved, "train.lr: [1e-3]")
    assert not (moved.folder / "study.db").exists()
    kept.rename(moved.folder / "study.db")
    assert len(search(moved, "train.lr: [1e-3]", "--trials", 2)) == 2


def test_a_grid_begun_with_a_settings_old_name_goes_on_and_tries_each_point_once(job):
    """The first release had this key's old name, which sorts after `slots`, and so drew the points in another order."""
    job |= {"model.head": "cegi", "train.max_steps": 1}
    space = "sampler: grid\nmodel.cegi.activation_clamp: [1, 2]\nmodel.cegi.slots: [2, 4]"
    *_, last = search(job.at("whole"), space)
    search(job, space, "--trials", 1)
    with closing(sqlite3.connect(job.folder / "study.db")) as database, database:
        database.execute("UPDATE trial_params SET param_name = replace(param_name, 'activation_clamp', 'token_limit')")
        for key, choices in ("model.cegi.token_limit", [1, 2]), ("model.cegi.slots", [2, 4]):
            index = choices.index(last["params"][key.replace("token_limit", "activation_clamp")])
            database.execute("UPDATE trial_params SET param_value = ? WHERE param_name = ?", (index, key))
        old = "replace(replace(value_json, 'activation_clamp', 'token_limit'), 'version\": 2', 'version\": 1')"
        database.execute(f"UPDATE study_user_attributes SET value_json = {old}")
    trials = search(job, space)
    assert trials[0]["params"] == last["params"]
    points = [(trial["params"]["model.cegi.activation_clamp"], trial["params"]["model.cegi.slots"]) for trial in trials]
    assert sorted(points) == [(1, 2), (1, 4), (2, 2), (2, 4)]


@pytest.mark.slow
def test_an_outside_head_is_searched_in_a_default_space_on_held_out_questions(job, tmp_path, monkeypatch):
    code = "from mcreason.modeling.heads.plain import PlainHead\nclass Mine(PlainHead): pass"
    (tmp_path / "searched_head.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    job |= {"model.head": "searched_head:Mine", "train.max_steps": 1, "data.dev_fraction": 0.2}
    printed = command("search", *(word for word in job.words() if "train.lr" not in word), "--trials", 2)
    assert "2 complete" in printed and "train.lr=" in printed and "majority baseline" in printed
    assert load_recipe(str(job.folder / "best.yaml")).model.head == "searched_head:Mine"
    assert command("predict", job.folder, "everyday:dev", "--head", "searched_head:Mine")
