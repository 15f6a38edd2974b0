"""The real DeepSpeed engine, as one rank inside the test's process: on the CPU, or in `make test-gpu` over NCCL."""

import os
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from accelerate.state import AcceleratorState
from torch import nn

from mcreason.common.errors import Diverged
from mcreason.training.config.loop_config import TrainConfig
from mcreason.training.distributed import cluster as cluster_module
from mcreason.training.distributed.cluster import Cluster
from mcreason.training.distributed.engine import MicroBatch, ZeroEngine, start_engine
from support import assert_same_steps, checkpoint_state, free_port, losses, steps, stop_after

deepspeed = pytest.importorskip("deepspeed")
pytestmark = [pytest.mark.gpu, pytest.mark.slow]
BACKENDS = ["zero2", "zero2-offload"]


@contextmanager
def one_rank():
    """What a launcher provides. Afterwards nothing is left of the process group."""
    ranks = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    try:
        with (
            mock.patch.dict(os.environ, ranks),
            mock.patch("deepspeed.comm.comm.cdb", None),
            # DeepSpeed asks for fp16 instructions, without which a CPU is only slower.
            mock.patch.object(deepspeed.get_accelerator(), "is_fp16_supported", lambda: True),
        ):
            yield
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()
        AcceleratorState._reset_state(reset_partial_state=True)


@pytest.mark.parametrize("backend", BACKENDS)
def test_it_clips_at_the_recipes_norm_and_follows_each_learning_rate(job, backend):
    # With a large epsilon AdamW's update is proportional to the gradient, so the clipping shows in the losses.
    job |= {"train.precision": "fp32", "train.max_grad_norm": 0.05, "train.eps": 0.1, "train.lr": 0.3}
    job |= {"train.layer_lr_decay": 0.5, "train.head_lr": 0.5, "train.micro_batch_size": 4, "train.max_steps": 4}
    job.train()
    assert min(line["grad_norm"] for line in steps(job.folder)) > 0.05
    with one_rank():
        assert job.at("zero").train(backend=backend)["engine"] == "DeepSpeedEngine"
    assert_same_steps(job.at("zero").folder, job.folder)
    if backend == "zero2":
        (job.at("default") | {"train.max_grad_norm": 1.0}).train()
        assert losses(job.at("default").folder) != pytest.approx(losses(job.folder), rel=1e-3)


@pytest.mark.parametrize("backend", BACKENDS)
def test_fp16s_loss_scale_is_resumed(job, backend):
    job |= {"train.precision": "fp16", "train.max_steps": 10}
    # A growing scale, which must overflow and fall back: both numbers of its state then matter.
    scaling = {"fp16": {"initial_scale_power": 18, "loss_scale_window": 3, "hysteresis": 1}}
    with mock.patch("mcreason.training.distributed.launcher_settings._read", lambda path: scaling):
        with one_rank():
            job.train(backend=backend)
        with one_rank():
            stop_after(7, job.at("stopped"), backend=backend)
        at_stop = checkpoint_state(job.at("stopped").folder)
        with one_rank():
            job.at("stopped").train(backend=backend)
    assert at_stop["loss_scale"]["scale"] < 2**18 and 0 < at_stop["optimizer_steps"] < 7
    resumed, unbroken = checkpoint_state(job.at("stopped").folder), checkpoint_state(job.folder)
    assert (resumed["loss_scale"], resumed["optimizer_steps"]) == (unbroken["loss_scale"], unbroken["optimizer_steps"])
    assert losses(job.at("stopped").folder) == pytest.approx(losses(job.folder), rel=5e-3)


@pytest.mark.parametrize("each_micro_batch", [False, True], ids=["as a CPU does", "as a GPU does"])
def test_reducing_once_or_for_each_micro_batch_is_the_same_step(job, monkeypatch, each_micro_batch):
    job |= {"train.precision": "fp32", "train.micro_batch_size": 2, "train.max_steps": 2}
    job.train()
    start, reductions = ZeroEngine.__init__, []

    def watched(engine, *arguments):
        start(engine, *arguments)
        assert engine._reduces_once == (engine.cluster.device.type == "cpu")
        engine._reduces_once = not each_micro_batch
        average = engine.zero.average_tensor
        engine.zero.average_tensor = lambda *given: (reductions.append(None), average(*given))

    monkeypatch.setattr(ZeroEngine, "__init__", watched)
    with one_rank():
        job.at("zero").train(backend="zero2")
    assert_same_steps(job.at("zero").folder, job.folder)
    assert len(reductions) == 1 + 2 * (4 if each_micro_batch else 1)  # the first is the trial micro-batch's


@pytest.mark.parametrize(
    ("own_file", "dtype"), [({}, torch.bfloat16), ({"communication_data_type": "fp32"}, torch.float32)]
)
def test_bf16_gradients_are_reduced_in_bf16_unless_the_users_file_says_fp32(own_file, dtype):
    settings = TrainConfig(precision="bf16")
    with one_rank(), mock.patch("mcreason.training.distributed.launcher_settings._read", lambda path: own_file):
        engine = start_engine(nn.Linear(4, 4), settings, Cluster(settings, "zero2"))
        assert engine.zero.communication_data_type == dtype


@pytest.mark.parametrize(("ranks", "documented"), [(2, 0.0025), (64, 0.01)])
def test_the_simulated_error_of_a_ring_sum_in_bf16_is_what_the_docs_give(ranks, documented):
    gradients = torch.randn(ranks, 10_000, generator=torch.Generator().manual_seed(0))
    exact, rounded = gradients.mean(0), sum(gradients.bfloat16() / ranks)
    assert float((rounded - exact).norm() / exact.norm()) == pytest.approx(documented, rel=0.15)


def test_ddp_on_one_rank_takes_the_same_steps(job, monkeypatch):
    """So that DDP runs over NCCL on a machine with one GPU, where no command would start it."""
    job |= {"train.precision": "fp32", "train.micro_batch_size": 3, "train.max_steps": 3}
    job.train()
    reconcile = cluster_module.reconcile
    monkeypatch.setattr(cluster_module, "reconcile", lambda *given: replace(reconcile(*given), backend="ddp"))
    with one_rank():
        assert job.at("ddp").train()["engine"] == "DistributedDataParallel"
    assert_same_steps(job.at("ddp").folder, job.folder)


def test_without_the_overflow_check_a_nan_gradient_in_bf16_still_stops_the_run(job, monkeypatch):
    backward = ZeroEngine._backward

    def spoiled(engine, loss, last):
        assert not engine.zero.check_grad_overflow
        loss.register_hook(lambda gradient: gradient * torch.nan)
        backward(engine, loss, last)

    monkeypatch.setattr(ZeroEngine, "_backward", spoiled)
    with one_rank(), pytest.raises(Diverged, match="gradient is not finite at step 1"):
        (job | {"train.precision": "bf16"}).train(backend="zero2")


class PartlyFrozen(nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen, self.head = nn.Linear(8, 8).requires_grad_(False), nn.Linear(8, 1)
        self.register_buffer("frequencies", torch.rand(8))

    def forward(self, batch):
        return self.head(self.frozen((batch * self.frequencies).to(self.head.weight.dtype))).flatten()


@pytest.mark.parametrize("backend", BACKENDS)
def test_frozen_weights_and_buffers_stay_exact_in_bf16(backend):
    model, settings = PartlyFrozen(), TrainConfig(precision="bf16", lr=1e-4)
    before = {name: value.clone() for name, value in model.state_dict().items()}
    with one_rank():
        cluster = Cluster(settings, backend)
        engine = start_engine(model, settings, cluster)
        engine.step([MicroBatch(torch.ones(2, 8, device=cluster.device), 0.5, last=True)], 1.0)
        weights = engine.master_weights()
        engine.close()
    assert model.frozen.weight.dtype == torch.bfloat16
    assert torch.equal(weights["frozen.weight"], before["frozen.weight"])
    assert torch.equal(model.frequencies.cpu(), before["frequencies"])
    assert (weights["head.bias"] - before["head.bias"]).item() == pytest.approx(-1e-4, rel=0.01)


def test_deepspeeds_operators_are_never_probed(monkeypatch):
    monkeypatch.setattr(deepspeed.ops, "_probe_compatible_ops", lambda: pytest.fail("it runs compilers"))
    vars(deepspeed.ops).pop("__compatible_ops__", None)
    with one_rank():
        assert Cluster(TrainConfig(), "zero2").zero
