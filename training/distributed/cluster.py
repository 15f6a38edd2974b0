"""The processes of one job: joining them through Accelerate, and the messages between them."""

import os
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from typing import Any, TypeVar

import psutil
import torch
import torch.distributed as dist
from accelerate import Accelerator, DeepSpeedPlugin, DistributedDataParallelKwargs, InitProcessGroupKwargs
from accelerate.state import AcceleratorState
from accelerate.utils import check_cuda_p2p_ib_support, parse_flag_from_env, patch_environment

from mcreason.common.devices import best_precision, default_device, free_memory, refuse_unusable_gpu
from mcreason.common.errors import UserError
from mcreason.common.process_group import Group
from mcreason.training.config.loop_config import TrainConfig
from mcreason.training.distributed.launcher_settings import Launch, deepspeed_config, reconcile

T = TypeVar("T")
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
MPI_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE")
"""Accelerate waits for this many processes, though a shell inside a Slurm or MPI job only inherits them."""


def check_gpus(processes: int) -> None:
    """Refuse too few GPUs, and one that torch cannot use."""
    refuse_unusable_gpu()
    gpus = torch.cuda.device_count()
    if 0 < gpus < processes:
        raise UserError(f"{processes} processes were asked for on this machine, but it has {gpus} GPU(s), one for each")


def settle(train: TrainConfig, backend: str | None, processes: int) -> Launch:
    """Return the backend and the precision, with `auto` resolved, or refuse those that this machine lacks."""
    launch = reconcile(train, backend, processes)
    automatic = best_precision() if _uses_gpu() else "fp32"
    if launch.precision == "auto":
        launch.precision = automatic
    if _uses_gpu() and launch.precision == "bf16" and automatic != "bf16":
        raise UserError(f"{torch.cuda.get_device_name()} has no bf16: set train.precision to fp16 or fp32")
    if launch.deepspeed is not None:
        _load_deepspeed(launch.precision)
    return launch


def _uses_gpu() -> bool:
    return not parse_flag_from_env("ACCELERATE_USE_CPU") and torch.cuda.is_available()  # `accelerate launch --cpu`


def _load_deepspeed(precision: str) -> None:
    try:
        import deepspeed
    except ImportError as error:
        raise UserError(f"ZeRO-2 needs deepspeed, which does not load: {error}") from error
    deepspeed.utils.logger.setLevel("ERROR")
    # On a CPU DeepSpeed would probe all its operators and compile this one, which only inference uses, under a
    # lock that a killed job leaves behind for every later one to wait on. Reading the attribute starts the probe.
    if not torch.cuda.is_available():
        deepspeed.ops.__compatible_ops__ = {"deepspeed_shm_comm": False}
    if precision == "fp16" and not deepspeed.get_accelerator().is_fp16_supported():
        raise UserError("DeepSpeed has no fp16 on this processor: set train.precision to bf16 or fp32")


class Cluster(Group):
    def __init__(self, train: TrainConfig, backend: str | None = None) -> None:
        self.world_size = int(os.environ.get("WORLD_SIZE", 1))
        self.local_world_size = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        gpu = _uses_gpu()
        if not parse_flag_from_env("ACCELERATE_USE_CPU"):
            check_gpus(self.local_world_size)
        launch = settle(train, backend, self.world_size)
        self.backend, self.precision, self.micro_batch_size = launch.backend, launch.precision, launch.micro_batch_size
        self.zero = launch.deepspeed is not None

        # These have been reconciled, and Accelerate would apply them a second time.
        for name in list(os.environ):
            if name.startswith(("ACCELERATE_GRADIENT_", "ACCELERATE_DEEPSPEED_", "ACCELERATE_CONFIG_DS")):
                del os.environ[name]
        if self.backend == "single":
            os.environ.pop("LOCAL_RANK", None)
        AcceleratorState._reset_state(reset_partial_state=True)
        timeout = timedelta(seconds=train.timeout_seconds)
        if gpu and not check_cuda_p2p_ib_support():  # RTX 40 cards on old drivers, as `accelerate launch` has it
            os.environ.update(NCCL_P2P_DISABLE="1", NCCL_IB_DISABLE="1")
        if self.zero and "RANK" not in os.environ:
            raise UserError("ZeRO-2 needs a launcher: use `mcreason train --backend zero2` or `accelerate launch`")
        plugin = DeepSpeedPlugin(deepspeed_config(launch, self.precision, self.world_size)) if self.zero else None
        if self.backend == "single":
            process_group = InitProcessGroupKwargs(backend=None)
        else:  # without a named backend, Accelerate takes DeepSpeed's processes on CPUs to be one
            process_group = InitProcessGroupKwargs(backend="nccl" if gpu else "gloo", timeout=timeout)
        with patch_environment(**dict.fromkeys(MPI_SIZES, self.world_size)):
            self.accelerator = Accelerator(
                cpu=not gpu and not self.zero,
                mixed_precision=self.precision if self.zero and self.precision != "fp32" else "no",
                deepspeed_plugin=plugin,
                kwargs_handlers=[
                    process_group,
                    DistributedDataParallelKwargs(gradient_as_bucket_view=True, broadcast_buffers=False),
                ],
            )
        if self.accelerator.num_processes != self.world_size:
            raise RuntimeError(f"{self.world_size} processes were started, but {self.accelerator.num_processes} joined")
        self.rank = self.accelerator.process_index
        if gpu and self.accelerator.device.index is not None:  # for one process it has no index, unless the user says
            torch.cuda.set_device(self.accelerator.device)
        self.device = default_device() if gpu else torch.device("cpu")
        # Small messages go over Gloo, so that they never wait for a GPU.
        self._cpu_group = dist.new_group(backend="gloo", timeout=timeout) if self.world_size > 1 else None
        if self.zero:
            from deepspeed.utils import groups

            groups._WORLD_GROUP = dist.new_group(timeout=timeout)  # the one that DeepSpeed makes has torch's timeout

    def close(self) -> None:
        if dist.is_initialized():
            self.wait()
            dist.destroy_process_group()

    def autocast(self) -> AbstractContextManager[Any]:
        if self.precision == "fp32":
            return nullcontext()
        return torch.autocast(self.device.type, DTYPES[self.precision])

    def memory(self) -> int:
        """The bytes that each process can count on: what is free of a GPU, which others may share."""
        if self.device.type == "cuda":
            return min(self.gather(free_memory(self.device)))
        return min(self.gather(psutil.virtual_memory().total // self.local_world_size))

    def gather(self, value: T) -> list[T]:
        if self.world_size == 1:
            return [value]
        values: list[Any] = [None] * self.world_size
        dist.all_gather_object(values, value, group=self._cpu_group)
        return values

    def any(self, *flags: bool) -> list[bool]:
        """For each flag, whether any process raised it."""
        raised = torch.tensor(flags, dtype=torch.int32)
        if self.world_size > 1:
            dist.all_reduce(raised, group=self._cpu_group)
        return raised.bool().tolist()
