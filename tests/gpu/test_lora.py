"""A merged LoRA update that is smaller than bf16's steps still counts, wherever the saved weights are used."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import mcreason
import tiny
from mcreason.common.errors import Diverged
from mcreason.data.datasets import logic
from mcreason.modeling.backbones import adapters
from mcreason.modeling.reader import Reader
from support import json_lines, write_questions

QUESTIONS = list(logic.generate("dev", 4))


@pytest.mark.parametrize("transposed", [False, True], ids=["linear", "conv1d"])
def test_an_update_below_half_a_step_of_bf16_survives(transposed):
    torch.manual_seed(0)
    layer = adapters.Conv1D(64, 64) if transposed else torch.nn.Linear(64, 64, bias=False)
    model = torch.nn.Sequential(torch.nn.Sequential(layer))  # a linear map in layer 0
    layer.weight.data = torch.tensor([1.0, -1.0]).repeat(64, 32)  # these cancel on an input of ones
    layer.weight.data = (layer.weight.data.T.contiguous() if transposed else layer.weight.data) + 2**-10
    with torch.autocast("cpu", torch.bfloat16):
        assert not model(torch.ones(2, 64)).any()
        for _ in range(2):
            adapters.keep_bf16_remainders(model)
            assert model(torch.ones(2, 64)).unique().tolist() == [64 * 2**-10]


@pytest.fixture
def lora_job(job, tmp_path):
    """On a decoder whose weights are exactly bf16, as most are."""
    weights = tiny.save_encoder("llama", tmp_path / "llama") / "model.safetensors"
    save_file({name: each.bfloat16().float() for name, each in load_file(weights).items()}, weights, {"format": "pt"})
    file = write_questions(tmp_path / "questions.jsonl", QUESTIONS)
    settings = {"model.backbone": weights.parent, "model.head": "plain", "model.lora.rank": 2, "train.max_steps": 2}
    return job | settings | {"train.global_batch_size": 2, "data.dev_limit": 2, "data.test": file}


@pytest.fixture
def unrounded(monkeypatch):
    """For each batch that is scored: the share of a first layer's merged update that its products see."""
    shares, scores = [], Reader.scores

    def watched(reader, batch):
        module = reader.encoder.model.layers[0].mlp.up_proj
        module = getattr(module, "base_layer", module)
        exact = module.weight.detach().float().cpu()
        update = exact - exact.bfloat16().float()
        if update.any():
            # Each row of inputs cancels its output's rounded weights, so what comes out is the update alone.
            rounded, inputs = exact.bfloat16().float(), torch.zeros_like(exact)
            inputs[:, 0], inputs[:, 1] = rounded[:, 1], -rounded[:, 0]
            seen = module(inputs.to(module.weight)).diagonal().float().cpu()
            expected = (inputs * update).sum(1)
            shares.append(float(seen @ expected / (expected @ expected)))
        return scores(reader, batch)

    monkeypatch.setattr(Reader, "scores", watched)
    return shares


def test_the_test_split_answers_and_further_training_see_the_whole_update(gpu, lora_job, unrounded):
    def all_of_it():
        shares, unrounded[:] = list(unrounded), []
        return shares and shares == pytest.approx([1] * len(shares), abs=0.05)

    with gpu():
        (lora_job | {"train.precision": "bf16"}).train()
        assert all_of_it()
        mcreason.load(lora_job.folder, precision="bf16").predict(QUESTIONS)
        assert all_of_it()
        for start in "train.init_from", "model.backbone":
            (lora_job.at(start) | {start: lora_job.folder / "model", "train.precision": "bf16"}).train()
            assert all_of_it()


def test_answers_are_in_fp16_and_in_fp32_where_that_overflows(gpu, lora_job, monkeypatch):
    lora_job.train()
    exact = [row["probabilities"] for row in json_lines((lora_job.folder / "test_predictions.jsonl").read_text())]
    used, overflows, probabilities = [], [], Reader.probabilities

    def watched(reader, features):
        used.append(torch.get_autocast_dtype("cuda") if torch.is_autocast_enabled("cuda") else torch.float32)
        if used[-1] in overflows:
            raise Diverged("not finite")
        return probabilities(reader, features)

    monkeypatch.setattr(Reader, "probabilities", watched)
    with gpu():
        model = mcreason.load(lora_job.folder)
        np.testing.assert_allclose([each.probabilities for each in model.predict(QUESTIONS)], exact, atol=2e-3)
        overflows.append(torch.float16)
        np.testing.assert_allclose([each.probabilities for each in model.predict(QUESTIONS)], exact, atol=1e-4)
    assert used == [torch.float16, torch.float16, torch.float32]
