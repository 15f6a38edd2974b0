"""Whole runs on one process."""

import json
import logging
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mcreason
from mcreason.common.errors import UserError
from mcreason.data.datasets import logic
from mcreason.modeling.backbones.backbone import Backbone
from mcreason.modeling.inputs.batch import collate
from mcreason.modeling.inputs.features import Featurizer
from mcreason.modeling.kernels import scatter
from mcreason.modeling.reader import Reader
from mcreason.training.config.loading import load_recipe
from mcreason.training.loop.schedule import Schedule
from mcreason.training.runs.metrics_log import read_metrics
from support import assert_same_steps, command, final_state, json_lines, steps, write_questions


def test_the_loop_takes_the_steps_of_a_textbook_loop(job):
    job = job | {"train.micro_batch_size": 3, "model.encoder": "stock", "train.max_grad_norm": 0.5}
    job.train()
    recipe = job.load()
    backbone = Backbone.open(recipe.model)
    features = list(map(backbone.featurizer(recipe.model), logic.generate("train", 17)))
    torch.manual_seed(recipe.train.seed)
    reader = Reader(recipe.model, backbone, pretrained=True)
    groups = [
        {"params": [p for p in reader.parameters() if (p.dim() > 1) == bool(decay)], "weight_decay": decay}
        for decay in (0.01, 0)
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), eps=1e-6)
    for line, rate in zip(steps(job.folder), [1, 1, 0.8, 0.6, 0.4, 0.2], strict=True):
        batch = collate([features[index] for index in Schedule(recipe.train, 17).indices(line["step"])], 0)
        loss = torch.nn.functional.cross_entropy(reader.scores(batch), batch.labels)
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(reader.parameters(), 0.5)
        expected = [loss.item(), norm.item(), 1e-3 * rate]
        assert [line["loss"], line["grad_norm"], line["lr"]] == pytest.approx(expected, rel=1e-4)
        for group in optimizer.param_groups:
            group["lr"] = 1e-3 * rate
        optimizer.step()
        optimizer.zero_grad()


@pytest.mark.parametrize("encoder", ["fast", "stock"])
def test_speed_settings_change_no_step(job, encoder):
    job.train()
    other = job.at("other") | {"train.micro_batch_size": 1, "train.gradient_checkpointing": True}
    assert (other | {"model.encoder": encoder}).train()["gradient_checkpointing"]
    assert_same_steps(other.folder, job.folder)


def test_the_folder_holds_the_best_model_and_it_works_elsewhere(job, tmp_path):
    summary = (job | {"data.test": "logic:test", "train.eval_every": 1, "train.lr": 0.01, "data.dev_limit": 40}).train()
    scores = [line["dev_accuracy"] for line in read_metrics(job.folder) if "loss" not in line]
    assert len(set(scores)) > 1
    assert (summary["dev_accuracy"], summary["best_step"]) == (max(scores), scores.index(max(scores)) + 1)
    board = EventAccumulator(str(job.folder / "tensorboard")).Reload()
    assert [event.value for event in board.Scalars("dev/accuracy")] == pytest.approx(scores)
    assert load_recipe(str(job.folder / "config.yaml")).train.lr == 0.01

    model = shutil.move(job.folder / "model", tmp_path / "moved")
    assert {path.suffix for path in model.iterdir()} == {".json", ".md", ".safetensors"}
    dev = write_questions(tmp_path / "dev.jsonl", logic.generate("dev", 40))
    scored = json.loads(command("evaluate", model, dev, "--json"))
    assert (scored["accuracy"], scored["majority_accuracy"]) == (max(scores), summary["majority_accuracy"])
    assert json.loads(command("evaluate", model, "logic:test", "--json"))["accuracy"] == summary["test_accuracy"]
    during = json_lines((job.folder / "dev_predictions.jsonl").read_text())
    for after, before in zip(json_lines(command("predict", model, dev)), during, strict=True):
        assert (after["id"], after["prediction"]) == (before["id"], before["prediction"])
        assert after["probabilities"] == pytest.approx(before["probabilities"], abs=1e-5)


def test_unlabelled_test_questions_become_a_submission_and_dev_is_optional(job, tmp_path):
    test = write_questions(tmp_path / "test.jsonl", (replace(q, label=None) for q in logic.generate("test", 3)))
    summary = (job | {"data.test": test, "data.dev": None}).train()
    assert summary["best_step"] == 6
    answers = [f"{row['id']},{row['prediction']}" for row in json_lines(command("predict", job.folder, test))]
    assert (job.folder / summary["submission"]).read_text().split() == ["id,label", *answers]


def test_a_part_of_reclors_test_split_makes_no_submission(job, tmp_path):
    rows = [{"context": "", "question": "?", "answers": list("abcd"), "id_string": f"test_{n}"} for n in range(40)]
    (test := tmp_path / "test.json").write_text(json.dumps(rows))
    printed = command("train", *(job | {"data.test": test, "train.max_steps": 1}).words())
    assert "no submission: reclor's leaderboard takes answers to the 1,000 questions" in printed
    assert not list(job.folder.glob("submission.*")) and "submission" not in job.summary()
    assert len(json_lines((job.folder / "test_predictions.jsonl").read_text())) == 40


def test_a_pipe_is_answered_but_not_trained_on(job):
    job.train()
    read, write = os.pipe()
    with open(write, "w") as pipe:
        pipe.write('{"question": "What is wet?", "options": ["rain", "sand"]}')
    with open(read):
        with pytest.raises(UserError, match="is a pipe"):
            (job.at("other") | {"data.train": f"/dev/fd/{read}"}).train()
        assert len(json_lines(command("predict", job.folder, f"/dev/fd/{read}"))) == 1


@pytest.mark.parametrize(("precision", "encoder"), [("bf16", "fast"), ("bf16", "stock"), ("fp16", "fast")])
def test_deberta_1_learns_in_16_bits(job, backbone, precision, encoder):
    job |= {"model.backbone": backbone("deberta"), "model.encoder": encoder, "train.precision": precision}
    (job | {"data.train_limit": 4, "train.max_steps": 30, "train.eval_every": 30, "train.lr": 5e-3}).train()
    assert steps(job.folder)[-1]["loss"] < 0.5 * steps(job.folder)[0]["loss"]
    assert {weight.dtype for weight in load_file(job.folder / "model/model.safetensors").values()} == {torch.float32}


def test_a_loss_at_chance_level_gets_a_warning_and_patience_ends_the_run(job, caplog):
    with caplog.at_level(logging.WARNING):
        summary = (job | {"train.lr": 1e-9, "train.max_steps": 40, "train.eval_every": 10, "train.patience": 2}).train()
    assert caplog.text.count("chance level") == 1
    assert (summary["best_step"], summary["steps"]) == (10, 30)


def test_features_are_made_once(job, monkeypatch):
    job.train()
    monkeypatch.setattr(Featurizer, "__call__", lambda *_: pytest.fail("made again"))
    assert job.at("again").train()["steps"] == 6
    with pytest.raises(pytest.fail.Exception):
        (job.at("shorter") | {"model.max_length": 31}).train()


def test_the_graph_kernels_get_one_calm_line_in_training_only(job, caplog):
    def notices():
        return [record.levelname for record in caplog.records if "scatter" in record.getMessage()]

    job |= {"train.max_steps": 1}
    with caplog.at_level(logging.INFO):
        job.train()
        assert notices() == ["INFO"]
        caplog.clear()
        scatter.kernels_for.cache_clear()
        assert command("predict", job.folder, "logic:test")
        assert not notices()


def test_cuts_are_counted(job):
    assert (job | {"model.max_length": 20}).train()["cut_questions"]["train"]["passage"] == 17


@pytest.mark.parametrize(
    ("key", "content", "message"),
    [
        ("data.train", '{"question": "q", "options": ["a", "b"], "label": 3}', "bad.jsonl.*line 1.*out of range"),
        ("data.dev", '{"question": "q", "options": ["a", "b"]}', "bad.jsonl, line 1: .* no label"),
        ("data.test", '{"question": "q", "options": ["a", "b"]}\n{"que', "bad.jsonl.*line 2"),
        ("data.dev", None, "bad.jsonl does not exist"),
        ("model.backbone", None, "cannot load the backbone .*bad.jsonl"),
        ("train.init_from", None, "no model at .*bad.jsonl"),
    ],
)
def test_bad_input_is_refused_before_weights_load(job, tmp_path, monkeypatch, key, content, message):
    monkeypatch.setattr(Backbone, "build", lambda *_: pytest.fail("weights loaded"))
    if content:
        (tmp_path / "bad.jsonl").write_text(content)
    with pytest.raises(UserError, match=message):
        (job | {key: tmp_path / "bad.jsonl"}).train()
    assert not job.folder.exists()


def test_a_backbone_that_cannot_serve_is_refused(job, backbone, tmp_path):
    copy = shutil.copytree(backbone(), tmp_path / "copy")
    (copy / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(UserError, match="cannot load the backbone"):
        (job | {"model.backbone": copy}).train()
    (copy / "model.safetensors").unlink()
    with pytest.raises(UserError, match="has no weights"):
        (job | {"model.backbone": copy}).train()
    with pytest.raises(UserError, match="at most 96 tokens"):
        (job | {"model.backbone": backbone("gpt2")}).train()
    with pytest.raises(UserError, match="at most 511 tokens"):
        (job | {"model.backbone": backbone("roberta"), "model.max_length": 512}).train()


def test_calls_from_several_threads_give_the_weights_that_they_give_alone(job, trained):
    job |= {"model.dropout": 0.1}
    model, jobs = trained(), [job.at("one"), job.at("other")]
    job.train()
    with ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(each.train) for each in jobs]
        while not all(call.done() for call in calls):
            mcreason.load(model)
    assert [call.result()["steps"] for call in calls] == [6, 6]
    assert [final_state(each.folder) for each in jobs] == [final_state(job.folder)] * 2


def test_an_unwritable_cache_is_named_before_anything_is_trained(job, tmp_path, monkeypatch):
    (tmp_path / "cache").touch()
    monkeypatch.setenv("MCREASON_CACHE", str(tmp_path / "cache"))
    with pytest.raises(UserError, match="MCREASON_CACHE"):
        job.train()
    assert not job.folder.exists()
