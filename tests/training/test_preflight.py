"""What `auto` becomes, and that no evidence is dropped in silence."""

import json
import shutil
from dataclasses import replace

import pytest

from mcreason.common.errors import UserError
from mcreason.data.datasets import everyday, logic
from mcreason.training import run
from mcreason.training.config.loading import flatten, shipped, to_tree
from mcreason.training.finetune.choice import GB, Hardware
from mcreason.training.preflight import recipe_to_train
from mcreason.training.runs import migrations
from support import Job, command, json_lines, losses, stop_after, write_questions


def flat(*arguments):
    return flatten(to_tree(recipe_to_train(*arguments)))


@pytest.mark.parametrize(("gpu_memory", "layout"), [(24 * GB, "separate"), (None, "shared")])
def test_an_edited_copy_of_finetune_chooses_as_the_name_does(gpu_memory, layout, monkeypatch, tmp_path):
    monkeypatch.setattr(Hardware, "detect", lambda: Hardware(bool(gpu_memory), gpu_memory or 8 * GB, 2))
    copy = tmp_path / "mine.yaml"
    copy.write_text(shipped("recipes")["finetune"].read_text().replace("keep_checkpoints: 1", "keep_checkpoints: 3"))
    given = {"data.train": write_questions(tmp_path / "q.jsonl", logic.generate("train", 30)), "output": tmp_path / "r"}
    settings = flat(str(copy), given)
    assert settings == flat("finetune", given) | {"train.keep_checkpoints": 3}
    assert (settings["model.layout"], settings["data.folds"], settings["train.epochs"]) == (layout, 5, 3)


def test_any_recipe_takes_auto_and_its_run_records_the_value(job):
    settings = job.settings | {"train.global_batch_size": "auto", "model.max_length": "auto", "train.max_steps": 1}
    run.train(recipe_to_train(job.recipe, settings))
    stored = json.loads((job.folder / "run.json").read_text())["settings"]
    assert (stored["train.global_batch_size"], stored["model.max_length"]) == (8, 512)
    with pytest.raises(UserError, match="train.seed cannot be 'auto'"):
        recipe_to_train(job.recipe, {"train.seed": "auto"})


@pytest.fixture
def with_column(tmp_path):
    questions = [replace(each, evidence=("The lamp is dark.",)) for each in logic.generate("train", 17)]
    return write_questions(tmp_path / "informed.jsonl", questions)


def test_an_evidence_column_and_a_corpus_switch_their_sources_on(with_column, tmp_path, caplog):
    corpus, column = {"evidence.retrieved.corpus": "everyday:triples"}, {"data.train": with_column}
    (mine := tmp_path / "mine.yaml").write_text("data: {train: logic:train}\nevidence: {sources: []}")
    for recipe, given, sources in [
        ("quickstart", {}, []),
        ("quickstart", column, ["given"]),
        ("quickstart", column | {"data.columns.evidence": "-"}, []),
        ("quickstart", corpus, ["retrieved"]),
        ("quickstart", {"evidence.factual.data.graph": "everyday:triples"}, ["factual"]),
        ("quickstart-cegi", corpus | column, ["given", "textual", "factual", "retrieved"]),
        (str(mine), corpus | column | {"evidence.sources": ["auto"]}, ["given", "retrieved"]),
        ("quickstart", corpus | column | {"evidence.sources": []}, []),
    ]:
        assert recipe_to_train(recipe, given | {"output": tmp_path / "run"}).evidence.sources == sources
    with pytest.raises(UserError, match="evidence.retrieved.corpus would be ignored.*evidence.sources"):
        recipe_to_train(str(mine), corpus)


def test_a_run_that_began_without_its_evidence_column_resumes_without(job, with_column):
    job |= {"data.train": with_column}
    stop_after(1, job | {"evidence.sources": []})
    assert recipe_to_train(job.recipe, job.settings).evidence.sources == []


def test_a_model_that_reads_no_given_evidence_says_so(trained, with_column, caplog):
    command("predict", trained("plain"), with_column)
    assert "The questions have evidence, which this model does not read" in caplog.text


@pytest.mark.slow
def test_init_from_keeps_the_earlier_models_evidence(cegi_job, backbone, job, tmp_path):
    more = {"evidence.sources": ["textual", "factual", "retrieved"], "evidence.retrieved.corpus": "everyday:triples"}
    more |= {"evidence.min_relevance": 0.1, "evidence.retrieved.top_k": 2, "evidence.factual.filters.max_facts": 1}
    more |= {"evidence.retrieved.method": "hybrid", "evidence.retrieved.encoder": backbone("bert")}
    (cegi_job | more).train()
    earlier = shutil.copytree(cegi_job.folder / "model", tmp_path / "earlier")
    data = {"data.train": "everyday:train", "data.dev": "everyday:dev", "data.train_limit": 17, "data.dev_limit": 7}
    later = Job("quickstart", data | {"train.init_from": earlier, "output": tmp_path / "later", "train.max_steps": 2})
    stop_after(1, later)
    shutil.rmtree(earlier)
    later.train()
    file = write_questions(tmp_path / "questions.jsonl", everyday.generate("test", 5))
    assert json_lines(command("evidence", later.folder, file)) == json_lines(command("evidence", cegi_job.folder, file))


def test_a_run_of_an_earlier_release_goes_on_with_its_cutting(job, tmp_path):
    questions = [replace(each, question=each.context * 9 + each.question) for each in logic.generate("train", 17)]
    job |= {"data.train": write_questions(tmp_path / "long.jsonl", questions), "train.max_steps": 2}
    old = {key: value for key, value in migrations.OLD_DEFAULTS.items() if key not in job.settings}
    (whole := job.at("whole") | old).train()
    (new := job.at("new") | old | {"train.cutting": "balanced"}).train()
    stop_after(1, job | old)
    record = json.loads((job.folder / "run.json").read_text())
    del record["settings"]["train.cutting"], record["defaults_version"]
    (job.folder / "run.json").write_text(json.dumps(record))
    job.train()
    assert losses(job.folder) == losses(whole.folder) != losses(new.folder)


def test_a_search_and_a_study_choose_too(in_process, backbone, with_column, tmp_path):
    words = f"data.train={with_column}", f"model.backbone={backbone('roberta')}", "train.max_steps=1"
    (study := tmp_path / "study.yaml").write_text("title: One\nrecipe: finetune\nvariants: {plain: {}}")
    command("search", "finetune", *words, f"output={tmp_path / 'search'}", "--trials=1")
    command("study", study, *words, f"output={tmp_path / 'study'}", "--seeds=1")
    for name in "search", "study":
        (record,) = (tmp_path / name).rglob("run.json")
        settings = json.loads(record.read_text())["settings"]
        chosen = [settings[key] for key in ("evidence.sources", "model.max_length", "data.dev_fraction", "data.folds")]
        assert chosen == [["given"], 384, 0.2, None]
