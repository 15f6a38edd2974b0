"""The Triton kernels in Triton's interpreter. `twins.upcast_bf16` mends its bf16."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import pytest
import torch

pytest.importorskip("triton")

import twins
from support import assert_same_steps, steps

pytestmark = pytest.mark.slow
LAYOUTS = {"separate": [21, 1, 9], "shared": [(9, 4, 5), (0, 3, 2)]}


@pytest.fixture(scope="module")
def interpreted():
    """Runs a check of `twins` in another process, as Triton chooses its interpreter when it is imported."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with mock.patch.dict(os.environ, TRITON_INTERPRET="1"):
            pool.submit(twins.upcast_bf16).result()
        yield lambda check, *arguments: pool.submit(check, "cpu", *arguments).result()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("seed", "dtype", "relative", "p", "size"),
    [
        (0, torch.float32, True, 0.25, 8),
        (1, torch.bfloat16, True, 0.0, 24),
        (2, torch.float32, False, 0.0, 16),
        (3, torch.float16, False, 0.25, 64),
    ],
)
def test_attention_agrees_with_its_twin_over_random_lengths(interpreted, layout, seed, dtype, relative, p, size):
    questions = twins.random_questions(seed, layout == "shared", 2, 100)
    interpreted(twins.check_attention, questions, dtype, relative, p, 2, size)


def test_options_that_pass_over_whole_blocks_of_other_options_agree(interpreted):
    interpreted(twins.check_attention, [(20, 120, 70, 3)], torch.float16, True, 0.25, 1, 16)


@pytest.mark.parametrize(
    ("dtype", "p"), [(torch.float32, 0.25), (torch.float32, 0.0), (torch.float16, 0.25), (torch.bfloat16, 0.25)]
)
def test_the_fused_norm_agrees_with_its_twin(interpreted, dtype, p):
    interpreted(twins.check_norm, 11, 40, dtype, p)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_layer_in_16_bits_agrees_with_sdpa(interpreted, dtype):
    interpreted(twins.check_layer, LAYOUTS["shared"], dtype, True, 2, 16)


def test_a_layers_backward_pass_has_the_dropout_masks_of_its_forward_pass(interpreted):
    interpreted(twins.check_gradient_with_dropout, [12], 2, 8)


@pytest.mark.parametrize(
    ("kind", "trained", "layout", "dtype"),
    [
        ("v1", "all", "separate", torch.float32),
        ("v1", "lora", "shared", torch.float32),
        ("v1", "cast", "separate", torch.bfloat16),
        ("v3", "all", "shared", torch.float32),
        ("v3", "top", "separate", torch.float32),
        ("v3", "top-lora", "separate", torch.float16),
        ("v2-convolution", "all", "separate", torch.float32),
        ("roberta", "all", "shared", torch.float16),
        ("bert-relu", "all", "separate", torch.float32),
    ],
)
def test_a_model_agrees_with_sdpa(interpreted, kind, trained, layout, dtype):
    interpreted(twins.check_model, kind, LAYOUTS[layout], dtype, trained, 2, 8)


def test_the_last_layer_for_a_few_tokens_agrees_with_sdpa(interpreted):
    interpreted(twins.check_rows, [9, 4], 1, 16)


def test_the_seed_fixes_dropout_with_and_without_checkpointing(interpreted):
    interpreted(twins.check_dropout_repeats, [9], torch.float32, 1, 16)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_whole_run_through_the_kernels_is_the_run_without_them(job, layout):
    job |= {"model.layout": layout, "model.max_length": 16, "data.train_limit": 3, "data.dev_limit": 1}
    job |= {"train.global_batch_size": 1, "train.epochs": 1}
    job.train()
    fused = job.at("fused") | {"model.attention": "triton"}
    log = fused.launch(TRITON_INTERPRET="1").stderr
    assert "Attention: triton" in log and fused.summary()["attention"]["backend"] == "triton"
    assert_same_steps(fused.folder, job.folder)
    norms = [[line["grad_norm"] for line in steps(run.folder)] for run in (fused, job)]
    assert len(norms[0]) == 3 and norms[0] != norms[1]  # other kernels round otherwise
