"""Data or a backbone that changes while a search or a study runs."""

import json
import shutil

import pytest

from mcreason.common.errors import UserError
from mcreason.data.datasets import logic
from mcreason.launch import workers
from mcreason.training import run
from mcreason.training.evidence.pipeline import EvidencePipeline
from support import command, json_lines, write_questions

pytestmark = [pytest.mark.usefixtures("in_process"), pytest.mark.slow]

QUESTIONS = list(logic.generate("dev", 8))


@pytest.fixture
def job(job, tmp_path):
    files = {f"data.{split}": write_questions(tmp_path / f"{split}.jsonl", QUESTIONS) for split in ("train", "dev")}
    return job | files | {"data.dev_limit": 8, "train.max_steps": 1, "model.head": "plain"}


def work(kind, job, space="train.lr: {low: 1e-4, high: 1e-2}", count=2):
    """Runs it, and returns the folders of the runs that count."""
    words = [word for word in job.words() if word.partition("=")[0] + ":" not in space]
    path = job.folder.with_name("design.yaml")
    if kind == "search":
        path.write_text(space)
        command("search", *words, "--space", path, "--trials", count)
        trials = json_lines((job.folder / "trials.jsonl").read_text())
        assert {trial["state"] for trial in trials} == {"complete"}
        return [job.folder / trial["folder"] for trial in trials]
    path.write_text("recipe: quickstart\nvariants: {plain: {}}")
    result = json.loads(command("study", path, *words[1:], "--seeds", count, "--json"))
    return [job.folder / each["folder"] for each in result["runs"]]


def dev_counts(folders):
    return [json.loads((folder / "summary.json").read_text())["dev_count"] for folder in folders]


def after_first_run(monkeypatch, change):
    train, changes = run.train, [change]

    def train_and_change(*arguments, **options):
        summary = train(*arguments, **options)
        if changes:
            changes.pop()()
        return summary

    monkeypatch.setattr(run, "train", train_and_change)


@pytest.mark.parametrize("kind", ["search", "study"])
@pytest.mark.parametrize("edit", ["cut", "broken"])
def test_an_edited_file_stops_it_and_restoring_the_file_mends_it(job, kind, edit, monkeypatch):
    dev = job.settings["data.dev"]
    edits = {"cut": lambda: write_questions(dev, QUESTIONS[:1]), "broken": lambda: dev.write_text("{")}
    after_first_run(monkeypatch, edits[edit])
    with pytest.raises(UserError, match=r"dev\.jsonl.*[Rr]estore"):
        work(kind, job)
    if kind == "study":
        assert len(json.loads((job.folder / "design.table.json").read_text())["cells"][0]["values"]) == 1
    write_questions(dev, QUESTIONS)
    assert dev_counts(work(kind, job)) == [8, 8]


def test_trials_may_differ_in_their_data_but_its_file_may_not_change(job, monkeypatch):
    train, space = job.settings["data.train"], "sampler: grid\ndata.train_limit: [4, 6]"
    after_first_run(monkeypatch, lambda: write_questions(train, QUESTIONS[::-1]))
    with pytest.raises(UserError, match=r"data.train \(.*train.jsonl\) changed"):
        work("search", job, space)
    write_questions(train, QUESTIONS)
    assert len(work("search", job, space)) == 2


@pytest.mark.parametrize("kind", ["search", "study"])
def test_a_later_run_may_not_have_another_backbone(job, kind, tmp_path):
    config = shutil.copytree(job.settings["model.backbone"], tmp_path / "backbone") / "config.json"
    job, original = job | {"model.backbone": config.parent}, config.read_text()
    work(kind, job, count=1)
    config.write_text(json.dumps(json.loads(original) | {"hidden_act": "relu"}))
    with pytest.raises(UserError, match="model.backbone .* changed after"):
        work(kind, job)
    config.write_text(original)
    assert len(work(kind, job)) == 2


@pytest.mark.parametrize("kind", ["search", "study"])
def test_a_run_on_other_data_that_its_killed_worker_left_is_set_aside(job, kind, monkeypatch):
    dev = job.settings["data.dev"]

    def killed(work, *_):
        write_questions(dev, QUESTIONS[:1])
        run.train(work.take().recipe)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(workers, "run", killed)
        work(kind, job, count=1)
    write_questions(dev, QUESTIONS)
    assert dev_counts(work(kind, job, count=1)) == [8]
    assert dev_counts(job.folder.glob("set-aside/*")) == [1]


def test_a_file_edited_after_the_run_has_recorded_it_is_not_trained_on(job, monkeypatch):
    """Hours may pass there, as generators train."""
    dev, edits = job.settings["data.dev"], [QUESTIONS[:1], QUESTIONS]
    monkeypatch.setattr(EvidencePipeline, "train_generators", lambda _: write_questions(dev, edits.pop(0)))
    with pytest.raises(UserError, match=r"dev\.jsonl.*Restore"):
        work("search", job, count=1)
    write_questions(dev, QUESTIONS)
    assert dev_counts(work("search", job, count=1)) == [8]  # saving the same content again is no change


@pytest.mark.parametrize("kind", ["search", "study"])
def test_a_head_whose_code_changes_is_noticed(job, kind, tmp_path, monkeypatch, caplog):
    code = f"import {kind}_sizes\nfrom mcreason.modeling.heads.plain import PlainHead\nclass Mine(PlainHead): pass\n"
    (head := tmp_path / f"{kind}_head.py").write_text(code)
    (helper := tmp_path / f"{kind}_sizes.py").write_text("WIDTH = 1")
    monkeypatch.syspath_prepend(tmp_path)
    job |= {"model.head": f"{kind}_head:Mine"}
    after_first_run(monkeypatch, lambda: helper.write_text("WIDTH = 2"))
    for _ in "in the middle", "at the next start":
        with pytest.raises(UserError, match=f"the code of {kind}_head:Mine changed after"):
            work(kind, job)
    assert "results are the earlier code's" in caplog.text
    helper.write_text("WIDTH = 1")
    head.write_text(f"# A comment changes nothing.\n{code}")
    assert len(work(kind, job)) == 2


def test_a_split_that_depends_on_the_starting_model_is_no_change(job, tmp_path):
    (first := job.at("first") | {"data.train_limit": 4}).train()
    job |= {"data.dev": "null", "data.dev_fraction": 0.5}
    assert dev_counts(work("search", job.at("one") | {"train.init_from": first.folder}, count=1)) == [2]
    space = f"model.backbone: [{first.folder / 'model'}]"
    assert dev_counts(work("search", job.at("varied"), space, count=1)) == [2]
