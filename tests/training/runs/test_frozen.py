"""Weights that are not trained are left out of checkpoints, and are whole in the saved model."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from stopping import stop_at

from mcreason.common.errors import UserError
from mcreason.common.files import read_json, write_json
from mcreason.inference import saved
from mcreason.training.runs import checkpoints
from support import command, final_state

LORA, FROZEN = {"model.lora.rank": 2}, {"model.frozen_layers": 1}
EMBEDDINGS = "embeddings.word_embeddings.weight"


@pytest.mark.parametrize("settings", [LORA, FROZEN], ids=["lora", "frozen_layers"])
def test_checkpoints_leave_them_out_and_the_model_has_them_exactly(job, backbone, settings):
    job |= settings | {"model.dropout": 0.1, "train.precision": "bf16"}
    (unbroken := job.at("unbroken")).train()
    stop_at(job, 2)
    summary = job.train()
    assert final_state(job.folder) == final_state(unbroken.folder)
    stored = {name: value for name, _, value in checkpoints.tensors(max(job.folder.glob("checkpoints/*")))}
    assert sum(value.numel() for value in stored.values()) == summary["trained_parameters"]
    assert not any("word_embeddings" in name or "layer.0.output.LayerNorm" in name for name in stored)
    ours, theirs = (load_file(each / "model.safetensors") for each in (job.folder / "model", backbone()))
    assert ours.keys() - {"classifier.weight"} == theirs.keys() and torch.equal(ours[EMBEDDINGS], theirs[EMBEDDINGS])


def test_a_run_resumes_once_the_model_it_started_from_has_moved_or_gone(job, trained, tmp_path):
    start = shutil.copytree(trained() / "model", tmp_path / "start")
    job |= LORA | {"train.init_from": start, "model.backbone": start, "train.max_steps": 4}
    (unbroken := job.at("unbroken")).train()
    stop_at(job, 1)
    moved = job | {"train.init_from": start.rename(tmp_path / "moved")}
    stop_at(job, 2)
    with pytest.raises(UserError, match=r"train.init_from \(.*unbroken\) is not the model that it was"):
        (job | {"train.init_from": unbroken.folder}).train()
    stop_at(moved, 3)
    shutil.rmtree(tmp_path / "moved")
    command("train", job.folder)
    assert final_state(job.folder) == final_state(unbroken.folder) and not (job.folder / "init_from").exists()


def test_an_earlier_releases_run_takes_a_new_path_to_its_start_if_the_frozen_weights_agree(job, trained, tmp_path):
    start = shutil.copytree(trained() / "model", tmp_path / "start")
    job |= LORA | {"train.init_from": start, "train.max_steps": 2}
    stop_at(job, 1)
    shutil.rmtree(job.folder / "init_from")
    record = read_json(job.folder / "run.json")
    del record["data"]["train.init_from"]
    write_json(job.folder / "run.json", record)
    other = shutil.copytree(start, tmp_path / "other")
    weights = {name: weight.clone() for name, weight in load_file(other / "model.safetensors").items()}
    save_file(weights | {EMBEDDINGS: weights[EMBEDDINGS] + 1}, other / "model.safetensors")
    (other / "checksums.json").unlink()
    with pytest.raises(UserError, match="step-00000001 was trained on other frozen weights"):
        (job | {"train.init_from": other}).train()
    assert (job | {"train.init_from": start.rename(tmp_path / "moved")}).train()["steps"] == 2


def test_a_new_run_starts_from_a_checkpoint_without_them(job):
    job |= LORA | {"train.eval_every": 6}
    job.train()
    again = job.at("again") | {"train.init_from": job.folder / "checkpoints/step-00000006", "train.lr": 1e-12}
    stop_at(again, 1)
    again.train()
    torch.testing.assert_close(*(saved.read_weights(each.folder / "model") for each in (job, again)))
    with pytest.raises(UserError, match="holds only the weights that were trained"):
        (again.at("random") | {"model.pretrained": False, "train.seed": 1}).train()
    for other in {"model.lora.rank": 1}, {"model.lora.scale": 5.0}:
        with pytest.raises(UserError, match="holds adapters"):
            (again.at("other") | other).train()


def test_a_resumed_run_saves_the_pooler_that_it_started_with(job, backbone):
    job |= {"model.backbone": backbone("roberta")}
    job.train()
    again = job.at("again") | {"train.init_from": job.folder}
    (unbroken := again.at("unbroken")).train()
    stop_at(again, 1)
    again.train()
    assert "pooler.dense.weight" in load_file(again.folder / "model/model.safetensors")
    assert final_state(again.folder) == final_state(unbroken.folder)
