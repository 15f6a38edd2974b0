import json
import os

import pytest
import torch

from mcreason.common.errors import UserError
from mcreason.training.config.loop_config import TrainConfig
from mcreason.training.distributed.cluster import Cluster
from mcreason.training.distributed.launcher_settings import deepspeed_config, reconcile


@pytest.fixture
def own_file(tmp_path, monkeypatch):
    def use(content):
        (tmp_path / "mine.json").write_text(json.dumps(content))
        monkeypatch.setenv("ACCELERATE_USE_DEEPSPEED", "true")
        monkeypatch.setenv("ACCELERATE_DEEPSPEED_CONFIG_FILE", str(tmp_path / "mine.json"))

    return use


@pytest.mark.parametrize(
    ("content", "backend", "message"),
    [
        ({"gradient_clipping": 0.5}, None, "gradient_clipping is 0.5 in .*mine.json, but train.max_grad_norm is 1.0"),
        ({"train_batch_size": 32}, None, "train_batch_size is 32 .* train.global_batch_size is 8"),
        ({"gradient_accumulation_steps": 8}, None, "gradient_accumulation_steps is 8 .* train.global_batch_size is 8"),
        ({"fp16": {"enabled": True}}, None, "fp16.enabled is True .* train.precision is bf16"),
        ({"bf16": {"enabled": False}}, None, "bf16.enabled is False .* train.precision is bf16"),
        ({"optimizer": {"params": {"lr": 0.1}}}, None, "optimizer.params.lr is 0.1 .* train.lr is 5e-05"),
        ({"scheduler": {"type": "OneCycle"}}, None, "scheduler.type is OneCycle"),
        ({"zero_optimization": {"stage": 3}}, None, "stage is 3 .* stage 2"),
        ({"zero_optimization": {"offload_optimizer": {"device": "cpu"}}}, "zero2", "is cpu .* --backend is zero2"),
        ({}, "ddp", "ask for DeepSpeed, but --backend is ddp"),
    ],
)
def test_a_contradiction_names_both_sides(own_file, content, backend, message):
    own_file(content)
    with pytest.raises(UserError, match=message):
        reconcile(TrainConfig(precision="bf16"), backend, 2)


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("ACCELERATE_MIXED_PRECISION", "fp16", "mixed_precision is fp16 .* train.precision is fp32"),
        ("ACCELERATE_GRADIENT_CLIPPING", "5.0", "gradient_clipping is 5.0 .* train.max_grad_norm is 1.0"),
    ],
)
def test_so_does_one_in_accelerates_settings(monkeypatch, variable, value, message):
    monkeypatch.setitem(os.environ, variable, value)
    with pytest.raises(UserError, match=message):
        reconcile(TrainConfig(precision="fp32"), None, 2)


def test_a_file_fills_in_what_the_recipe_leaves_open(own_file):
    zero = {"stage": 2, "reduce_bucket_size": 1000, "allgather_bucket_size": "auto"}
    own_file(
        {
            "bf16": {"enabled": True},
            "gradient_accumulation_steps": 2,
            "gradient_clipping": 1,
            "optimizer": {"type": "AdamW", "params": {"lr": "auto", "betas": [0.9, 0.999]}},
            "zero_optimization": zero,
        }
    )
    launch = reconcile(TrainConfig(), None, 2)
    assert (launch.backend, launch.precision, launch.micro_batch_size) == ("zero2", "bf16", 2)
    config = deepspeed_config(launch, "bf16", 2)
    assert config["zero_optimization"] == {"stage": 2, "reduce_bucket_size": 1000}
    assert config["data_types"] == {"grad_accum_dtype": "fp32"} and "optimizer" not in config


def test_more_processes_than_gpus_are_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "3")
    with pytest.raises(UserError, match="3 processes .* 2 GPU"):
        Cluster(TrainConfig())
