"""What a run's folder accepts as the same run."""

import json
import os
import shutil
import sys
import threading
import time

import pytest
from safetensors.torch import load_file, save_file
from stopping import stop_at

from mcreason.common import locks
from mcreason.common.errors import UserError
from mcreason.data.datasets import logic
from mcreason.training.runs.run_folder import is_in_use, lock
from support import command, final_state, held_by_another_host, shell, steps, write_questions


@pytest.fixture
def own_backbone(job, backbone, tmp_path):
    return job | {"model.backbone": shutil.copytree(backbone(), tmp_path / "backbone")}


def swap_two_tokens(folder):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def change_a_weight(folder):
    weights = {name: weight.clone() for name, weight in load_file(folder / "model.safetensors").items()}
    weights[min(weights)] += 1
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


@pytest.mark.parametrize("change", [swap_two_tokens, change_a_weight])
def test_a_backbone_that_has_changed_is_refused(own_backbone, tmp_path, change):
    stop_at(own_backbone, 2)
    change(tmp_path / "backbone")
    with pytest.raises(UserError, match="model.backbone .* is not the backbone that it was"):
        own_backbone.train()


def test_a_generators_backbone_that_has_changed_is_refused(cegi_job, backbone, tmp_path):
    copy = shutil.copytree(backbone("gpt2"), tmp_path / "gpt2")
    job = cegi_job | {"evidence.sources": ["textual"], "evidence.textual.model.backbone": copy}
    job.train(only="textual")
    swap_two_tokens(copy)
    with pytest.raises(UserError, match="evidence.textual.model.backbone .* is not the backbone that it was"):
        job.train()


def test_a_run_and_its_backbone_may_move(own_backbone, tmp_path):
    unbroken, moved = own_backbone.at("unbroken"), own_backbone.at("moved")
    unbroken.train()
    stop_at(own_backbone, 2)
    own_backbone.folder.rename(moved.folder)
    (tmp_path / "backbone").rename(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/README.md").write_text("no part of the model")
    (moved | {"model.backbone": tmp_path / "elsewhere"}).train()
    assert final_state(moved.folder) == final_state(unbroken.folder)


def test_a_finished_run_gives_its_result_without_its_inputs_but_not_for_others(own_backbone, tmp_path):
    file = write_questions(tmp_path / "train.jsonl", logic.generate("train", 17))
    job = own_backbone | {"data.train": file}
    summary = job.train()
    shutil.rmtree(tmp_path / "backbone")
    assert job.train() == summary
    with pytest.raises(UserError, match="train.lr was"):
        (job | {"train.lr": 0.5}).train()
    write_questions(file, logic.generate("test", 17))
    with pytest.raises(UserError, match="does not hold the data that it did"):
        job.train()
    file.unlink()
    assert json.loads(command("train", job.folder, "--json")) == summary


@pytest.mark.slow
def test_a_finished_run_prints_its_result_from_a_read_only_folder(job):
    printed = command("train", *job.words())
    shell("chmod", "-R", "a-w", job.folder)
    as_anyone = ["setpriv", "--bounding-set=-dac_override"] if job.folder.owner() == "root" else []
    shell(*as_anyone, sys.executable, "-c", f"open({str(job.folder / 'probe')!r}, 'w')", code=1)
    assert shell(*as_anyone, *job.argv()).stdout == printed


def test_a_job_on_another_host_keeps_its_folder_while_it_lives_and_loses_it_when_dead(job, monkeypatch):
    record = held_by_another_host(job.folder / ".lock")
    assert is_in_use(job.folder)
    (beat := threading.Timer(0.3, os.utime, [record, (0, time.time() + 1)])).start()
    with pytest.raises(UserError, match="another job is using"):
        lock(job.folder)
    beat.join()
    monkeypatch.setattr(locks, "STALE_SECONDS", 0.3)
    os.utime(record)
    lock(job.folder).release()
    assert not is_in_use(job.folder)


@pytest.mark.parametrize("name", ["", "config.yaml"], ids=["its folder", "its config.yaml"])
def test_a_copy_of_a_run_resumes_itself_and_leaves_the_original_alone(job, tmp_path, name):
    stop_at(job, 2)
    copy = shutil.copytree(job.folder, tmp_path / "elsewhere/copy")
    assert f"model: {copy / 'model'}" in command("train", copy / name)
    assert len(steps(job.folder)) == 2
    moved = job.folder.rename(tmp_path / "moved")
    command("train", moved / name)
    assert final_state(moved) == final_state(copy) and len(steps(moved)) == 6 and not job.folder.exists()
