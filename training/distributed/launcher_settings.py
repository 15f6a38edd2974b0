"""One source for clipping, accumulation and precision: the recipe.

A launcher's and DeepSpeed's files may leave these to it ("auto"), fill in what it leaves open, or agree with it.
"""

import json
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcreason.common.errors import UserError
from mcreason.training.config.loading import CONFIGS, flatten
from mcreason.training.config.loop_config import TrainConfig
from mcreason.training.distributed.machine import BACKENDS

# `accelerate launch` hands over its file and flags in the environment. Here they get DeepSpeed's names.
_FROM_ACCELERATE = {
    "ACCELERATE_GRADIENT_ACCUMULATION_STEPS": "gradient_accumulation_steps",
    "ACCELERATE_GRADIENT_CLIPPING": "gradient_clipping",
    "ACCELERATE_DEEPSPEED_ZERO_STAGE": "zero_optimization.stage",
    "ACCELERATE_DEEPSPEED_OFFLOAD_OPTIMIZER_DEVICE": "zero_optimization.offload_optimizer.device",
}
_OFFLOAD = "zero_optimization.offload_optimizer.device"


@dataclass
class Launch:
    """What the recipe and the launcher come to together."""

    backend: str
    precision: str
    micro_batch_size: int | None
    deepspeed: dict[str, Any] | None
    """DeepSpeed's configuration, less what `deepspeed_config` fills in."""


def reconcile(train: TrainConfig, backend: str | None, processes: int) -> Launch:
    """Raises if the user's accelerate or DeepSpeed settings contradict the recipe or `--backend`."""
    uses_deepspeed = os.environ.get("ACCELERATE_USE_DEEPSPEED", "").lower() == "true"
    if uses_deepspeed and backend == "ddp":
        raise UserError("the accelerate settings ask for DeepSpeed, but --backend is ddp")
    if os.environ.get("ACCELERATE_USE_FSDP", "").lower() == "true":
        raise UserError(f"the accelerate settings ask for FSDP, but mcreason trains with {', '.join(BACKENDS)}")
    path = os.environ.get("ACCELERATE_DEEPSPEED_CONFIG_FILE", "none") if uses_deepspeed else "none"
    own_file = {} if path == "none" else _read(Path(path))
    stated = [(key, value, path) for key, value in flatten(own_file).items()]
    stated += [
        (key, os.environ[name], "the accelerate settings")
        for name, key in _FROM_ACCELERATE.items()
        if name in os.environ
    ]
    stated = [entry for entry in stated if entry[1] != "auto"]

    precision = _precision(train, stated)
    micro_batch_size = _micro_batch_size(train, stated, processes)
    _check_optimizer(train, stated)
    if not uses_deepspeed and backend in (None, "ddp"):
        return Launch("ddp" if processes > 1 else "single", precision, micro_batch_size, None)

    chosen = backend or "zero2"
    for key, value, source in stated:
        if key == _OFFLOAD:
            if value not in ("none", "cpu"):
                raise UserError(f"{key} is {value} in {source}, but mcreason offloads only to the cpu")
            chosen = "zero2-offload" if value == "cpu" else "zero2"
            _agree(backend in (None, chosen), key, value, source, f"--backend is {backend}")
    config = _without_auto(own_file or _read(CONFIGS / "deepspeed" / f"{chosen}.json"))
    return Launch(chosen, precision, micro_batch_size, config)


def deepspeed_config(launch: Launch, precision: str, processes: int) -> dict[str, Any]:
    config = {key: value for key, value in (launch.deepspeed or {}).items() if key not in ("optimizer", "scheduler")}
    zero = {**config.get("zero_optimization", {}), "stage": 2}
    if launch.backend == "zero2-offload":
        zero["offload_optimizer"] = {**zero.get("offload_optimizer", {}), "device": "cpu"}
    return {
        "timers": {"throughput": {"enabled": False}},  # this timer waits for the device twice a micro-batch
        **config,
        "zero_optimization": zero,
        # The loop weighs each micro-batch and marks the step's end itself, so DeepSpeed must not count.
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": 1,
        "train_batch_size": processes,
        "data_types": {"grad_accum_dtype": "fp32"},
        # The overflow check takes several operations for each parameter, and a NaN shows in the norm anyway.
        "bf16": {"check_grad_overflow": False, **config.get("bf16", {}), "enabled": precision == "bf16"},
        "fp16": {**config.get("fp16", {}), "enabled": precision == "fp16", "auto_cast": False},
        # The same fused AdamW serves every backend, and needs no CUDA compiler.
        "zero_force_ds_cpu_optimizer": False,
    }


Stated = list[tuple[str, Any, str]]


def _precision(train: TrainConfig, stated: Stated) -> str:
    requests = [(key, value, source) for key, value, source in stated if key in ("bf16.enabled", "fp16.enabled")]
    # The launcher says "no" when it was told nothing, so treat it as unset.
    mixed = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
    precision, origin = str(train.precision), f"train.precision is {train.precision}"
    if mixed != "no":
        agreed = mixed in ("bf16", "fp16") and precision in ("auto", mixed)
        _agree(agreed, "mixed_precision", mixed, "the accelerate settings", origin)
        precision, origin = mixed, origin if precision == mixed else f"accelerate's mixed_precision is {mixed}"
    if precision == "auto" and requests:
        precision = next((key[:4] for key, value, _ in requests if value), "fp32")
        origin = f"the same file enables {precision}"
    for key, value, source in requests:
        _agree(bool(value) == (precision == key[:4]), key, value, source, origin)
    return precision


def _micro_batch_size(train: TrainConfig, stated: Stated, processes: int) -> int | None:
    size = train.micro_batch_size
    share = math.ceil(train.global_batch_size / processes)
    counts = [entry for entry in stated if entry[0] == "train_micro_batch_size_per_gpu"]
    counts += [entry for entry in stated if entry[0] == "gradient_accumulation_steps"]
    for key, value, source in counts:
        if not str(value).isdigit() or int(value) < 1:
            raise UserError(f'{key} is {value} in {source}, but it must be a whole number or "auto"')
        if key == "train_micro_batch_size_per_gpu":
            _agree(size in (None, int(value)), key, value, source, f"train.micro_batch_size is {size}")
            size = int(value)
        else:
            size = size or math.ceil(share / int(value))
            steps = math.ceil(share / size)
            ours = f"train.global_batch_size is {train.global_batch_size}, which on {processes} process(es)"
            _agree(steps == int(value), key, value, source, f"{ours} in micro-batches of {size} takes {steps}")
    return size


def _check_optimizer(train: TrainConfig, stated: Stated) -> None:
    same = {
        "train_batch_size": "global_batch_size",
        "gradient_clipping": "max_grad_norm",
        "optimizer.params.lr": "lr",
        "optimizer.params.betas": "betas",
        "optimizer.params.eps": "eps",
        "optimizer.params.weight_decay": "weight_decay",
        "scheduler.params.warmup_max_lr": "lr",
        "scheduler.params.total_num_steps": "max_steps",
    }
    fixed = {
        "zero_optimization.stage": (2, "mcreason trains with ZeRO stage 2"),
        "optimizer.type": ("AdamW", "mcreason trains with AdamW"),
        "scheduler.type": ("WarmupDecayLR", "mcreason's learning rate rises and falls linearly (WarmupDecayLR)"),
        "scheduler.params.warmup_type": ("linear", "mcreason's warm-up is linear"),
        "scheduler.params.warmup_min_lr": (0, "mcreason's warm-up starts from 0"),
        "scheduler.params.warmup_num_steps": ("auto", f"train.warmup_ratio, {train.warmup_ratio}, decides that"),
        "data_types.grad_accum_dtype": ("fp32", "mcreason accumulates in fp32"),
    }
    for key, name in same.items():
        fixed[key] = (getattr(train, name), f"train.{name} is {getattr(train, name)}")
    for key, value, source in stated:
        if key in fixed:
            _agree(_normal(value) == _normal(fixed[key][0]), key, value, source, fixed[key][1])


def _normal(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_normal(item) for item in value]
    try:
        return float(value)
    except (TypeError, ValueError):
        return str(value).lower()


def _agree(agreed: bool, key: str, value: Any, source: str, ours: str) -> None:
    if not agreed:
        raise UserError(f'{key} is {value} in {source}, but {ours}. Make them agree, or leave it out or "auto" there.')


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"cannot read the DeepSpeed file {path}: {error}") from error


def _without_auto(tree: dict[str, Any]) -> dict[str, Any]:
    return {k: _without_auto(v) if isinstance(v, dict) else v for k, v in tree.items() if v != "auto"}
