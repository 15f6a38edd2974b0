import logging
import os
import tempfile
from pathlib import Path

import pytest
import torch

from mcreason.common import devices
from mcreason.common.errors import UserError
from mcreason.common.process_group import Group
from mcreason.training.config.loop_config import TrainConfig
from mcreason.training.distributed.cluster import Cluster

GIB = 2**30


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    def install(output, code=0):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{output}'\nexit {code}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return install


@pytest.mark.parametrize(
    ("cuda", "output", "code", "message"),
    [
        ("13.0", "NVIDIA A100, 535.104", 0, r"A100, driver 535.104\).*needs a driver for CUDA 13.0"),
        (None, "NVIDIA A100, 580.1", 0, "a build without CUDA"),
        ("13.0", "Failed to initialize NVML: Driver/library version mismatch", 18, "restart the machine"),
    ],
)
def test_a_gpu_that_torch_cannot_use_stops_training(nvidia_smi, monkeypatch, caplog, cuda, output, code, message):
    nvidia_smi(output, code)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    with pytest.raises(UserError, match=f"{message}.*CUDA_VISIBLE_DEVICES"):
        Cluster(TrainConfig())
    with caplog.at_level(logging.WARNING):
        assert Group().device.type == "cpu"  # answering goes on
    assert "cannot use it" in caplog.text

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert Cluster(TrainConfig()).device.type == "cpu"


def test_a_driver_without_a_gpu_is_no_problem(nvidia_smi):
    nvidia_smi("No devices were found", 6)
    assert devices.gpu_problem() is None


def test_the_device_has_an_index_and_cudnn_attention_is_off(gpu):
    for make in Group, lambda: Cluster(TrainConfig()):
        torch.backends.cuda.enable_cudnn_sdp(True)
        with gpu():
            assert make().device == torch.device("cuda", 0)
        assert not torch.backends.cuda.cudnn_sdp_enabled()


def test_an_old_card_gets_fp16_or_a_refusal(stand_in):
    stand_in.major, stand_in.minor = 7, 5
    assert Cluster(TrainConfig()).precision == "fp16"
    with pytest.raises(UserError, match="has no bf16"):
        Cluster(TrainConfig(precision="bf16"))
    stand_in.minor = 0
    with pytest.raises(UserError, match="is sm_70, but torch .* only from sm_75"):
        Cluster(TrainConfig())


def test_a_run_plans_by_the_free_memory_of_a_shared_card(stand_in):
    cluster = Cluster(TrainConfig())
    stand_in.free_memory, stand_in.reserved_memory = 10 * GIB, 2 * GIB  # what torch has cached is free to it
    assert cluster.memory() == 12 * GIB
    torch.cuda.set_per_process_memory_fraction(0.1, 0)
    assert cluster.memory() == 8 * GIB


def test_tritons_cache_is_a_private_folder_on_the_node(gpu, tmp_path, monkeypatch):
    knobs = pytest.importorskip("triton").knobs

    def cache(**variables):
        with gpu():
            monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
            for name in "TRITON_CACHE_DIR", "TRITON_HOME":
                os.environ.pop(name, None)
            os.environ.update(variables)
            devices.default_device()
            return Path(knobs.cache.dir)

    own = cache()
    assert own.parent == tmp_path and own.stat().st_mode & 0o777 == 0o700 and cache() == own
    assert cache(TRITON_CACHE_DIR="/chosen") == Path("/chosen")
    own.chmod(0o777)
    assert cache() != own and cache().stat().st_mode & 0o777 == 0o700
