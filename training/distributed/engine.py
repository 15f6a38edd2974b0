"""A model and its optimizer on one backend. Both engines hold the same state, and in fp32 take the same step.

Clipping, accumulation and precision come from the recipe alone, and AdamW runs on fp32 master weights.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils import clip_grads_with_norm_, get_total_norm

from mcreason.training.config.loop_config import LoopConfig
from mcreason.training.distributed.cluster import Cluster
from mcreason.training.distributed.optimizer import adamw

WEIGHT = "weight"
MOMENTS = ("exp_avg", "exp_avg_sq")


class MicroBatch(NamedTuple):
    batch: Any
    weight: float
    """One over the examples in the whole step, or zero for a filler."""
    last: bool
    trial: bool = False
    """DDP reduces after a trial too, which moves the gradients into its buckets before there are any to keep."""


@contextmanager
def _tf32(cluster: Cluster) -> Iterator[None]:
    """TF32 for what 16-bit training leaves in fp32. fp32 training stays exact, in cuDNN's convolutions too."""
    if cluster.device.type != "cuda":
        yield
        return
    before = torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32
    torch.backends.cudnn.allow_tf32 = cluster.precision != "fp32"
    if cluster.precision != "fp32":
        torch.set_float32_matmul_precision("high")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before[0])
        torch.backends.cudnn.allow_tf32 = before[1]


class Engine(ABC):
    wrapped: Any
    """The model as the backend runs it."""

    def __init__(self, model: nn.Module, settings: LoopConfig, cluster: Cluster) -> None:
        self.model, self.settings, self.cluster = model, settings, cluster
        self.parameters = {name: value for name, value in model.named_parameters() if value.requires_grad}
        """Those that train."""
        # These keep the fp32 values when ZeRO-2 rounds the model to 16 bits. Only the main process saves them.
        named = model.named_parameters() if cluster.is_main else ()
        self._frozen = {name: value.data for name, value in named if not value.requires_grad}
        self.optimizer = adamw(model, settings)

    def step(self, micro_batches: Iterable[MicroBatch], lr_scale: float) -> tuple[Tensor, Tensor]:
        """Take a step at `lr_scale` times the peak learning rate, without waiting for the device.

        Returns this process's share of the loss, and the whole gradient's norm before clipping.
        """
        for group in self.optimizer.param_groups:
            group["lr"] = lr_scale * group["peak_lr"]
        total = torch.zeros((), device=self.cluster.device)
        for batch, weight, last, trial in micro_batches:
            with self._accumulating(last or trial), _tf32(self.cluster):
                with self.autocast():
                    loss = self.wrapped(batch).float().sum() * weight
                self._backward(loss * self.cluster.world_size, last)  # the backends average over processes
            total += loss.detach()
        return total, self._update()

    def master_weights(self) -> dict[str, Tensor]:
        """Every parameter in fp32, frozen ones too, for the main process. Every process must call this."""
        weights = {name: value.cpu() for name, value in self._frozen.items()}
        for name in self.parameters:
            weight = self.read(name, WEIGHT)
            if self.cluster.is_main:
                weights[name] = weight.cpu()
        return weights

    def optimizer_steps(self) -> int:
        """The updates made, which are fewer than the steps if fp16 has skipped some."""
        return int(next((state["step"] for state in self.optimizer.state.values() if state), 0))

    def set_optimizer_steps(self, steps: int) -> None:
        """Also makes room for the moments, which AdamW would only do at its first update."""
        for group in self.optimizer.param_groups:
            for parameter in group["params"]:
                state = self.optimizer.state[parameter]
                state["step"] = torch.tensor(float(steps), device=parameter.device)
                state |= {kind: torch.zeros_like(parameter) for kind in MOMENTS if kind not in state}

    def close(self) -> None:
        self.model.zero_grad()
        self.optimizer.state.clear()
        self.cluster.accelerator.free_memory()

    def autocast(self) -> AbstractContextManager[Any]:
        """ZeRO-2 needs none, as its weights are in the chosen precision."""
        return nullcontext() if self.cluster.zero else self.cluster.autocast()

    @abstractmethod
    def _accumulating(self, last: bool) -> AbstractContextManager[Any]: ...

    @abstractmethod
    def _backward(self, loss: Tensor, last: bool) -> None: ...

    @abstractmethod
    def _update(self) -> Tensor: ...

    @abstractmethod
    def read(self, name: str, kind: str) -> Tensor:
        """A parameter's whole fp32 weight or moment. Every process must call this."""

    @abstractmethod
    def write(self, name: str, kind: str, value: Tensor) -> None: ...

    @abstractmethod
    def loss_scale(self) -> Mapping[str, float]:
        """fp16's `scale`, and the `good_steps` since it last changed."""

    @abstractmethod
    def set_loss_scale(self, scale: float, good_steps: float) -> None: ...


class ReplicatedEngine(Engine):
    """One process, or DDP: fp32 weights under autocast."""

    def __init__(self, model: nn.Module, settings: LoopConfig, cluster: Cluster) -> None:
        super().__init__(model.to(cluster.device), settings, cluster)
        self.wrapped = cluster.accelerator.prepare(model)
        self.set_optimizer_steps(0)
        # On a GPU, `set_to_none=True` skips one add per parameter. DDP's gradients are views of its buckets, and
        # new ones would be a second copy.
        alone = cluster.backend == "single"
        self._set_to_none = alone and cluster.device.type == "cuda"
        if self._set_to_none:
            for parameter in self.parameters.values():  # so that the trial micro-batch has to fit beside them
                parameter.grad = torch.zeros_like(parameter)
        elif alone:
            _add_embedding_gradients_in_place(model)
        # Accelerate's own scaler is off on a CPU, where this one can be tested.
        self.scaler = torch.amp.GradScaler(cluster.device.type, enabled=cluster.precision == "fp16")

    def _accumulating(self, last: bool) -> AbstractContextManager[Any]:
        return nullcontext() if last else self.cluster.accelerator.no_sync(self.wrapped)

    def _backward(self, loss: Tensor, last: bool) -> None:
        self.scaler.scale(loss).backward()

    def _update(self) -> Tensor:
        self.scaler.unscale_(self.optimizer)
        norm = gradient_norm(self.parameters.values())
        if self.settings.max_grad_norm:
            clip_grads_with_norm_(self.parameters.values(), self.settings.max_grad_norm, norm, foreach=True)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad(set_to_none=self._set_to_none)
        return norm

    def read(self, name: str, kind: str) -> Tensor:
        parameter = self.parameters[name]
        return parameter.detach() if kind == WEIGHT else self.optimizer.state[parameter][kind]

    def write(self, name: str, kind: str, value: Tensor) -> None:
        self.read(name, kind).copy_(value)

    def loss_scale(self) -> Mapping[str, float]:
        state = self.scaler.state_dict()
        return {"scale": state["scale"], "good_steps": state["_growth_tracker"]}

    def set_loss_scale(self, scale: float, good_steps: float) -> None:
        self.scaler.load_state_dict({**self.scaler.state_dict(), "scale": scale, "_growth_tracker": int(good_steps)})


def _add_embedding_gradients_in_place(model: nn.Module) -> None:
    """Otherwise each backward pass fills a table the size of the vocabulary with zeros, for a few rows."""
    for module in model.modules():
        if isinstance(module, nn.Embedding) and module.weight.requires_grad and module.weight.grad is None:
            module.sparse, module.weight.grad = True, torch.zeros_like(module.weight)


def gradient_norm(parameters: Iterable[Tensor]) -> Tensor:
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    if gradients[0].is_cuda:
        return get_total_norm(gradients, foreach=True)
    # A CPU's fp32 norm over millions of values loses its fourth digit, so go row by row.
    rows = [torch.linalg.vector_norm(gradient, dim=-1).flatten() for gradient in gradients]
    return torch.linalg.vector_norm(torch.cat(rows).double()).float()


class ZeroEngine(Engine):
    """DeepSpeed ZeRO-2: the model in the chosen precision, with shards of the fp32 weights and moments."""

    def __init__(self, model: nn.Module, settings: LoopConfig, cluster: Cluster) -> None:
        super().__init__(model, settings, cluster)
        accelerator = cluster.accelerator
        accelerator.deepspeed_plugin.deepspeed_config["gradient_clipping"] = settings.max_grad_norm
        # DeepSpeed rounds the model to 16 bits before it takes its master copy.
        exact = {name: value.data for name, value in self.parameters.items()} if cluster.precision != "fp32" else {}
        self.wrapped, _ = accelerator.prepare(model, self.optimizer)
        self.zero = self.wrapped.optimizer
        # Left to itself, DeepSpeed maps moments to parameters when only the first group has any.
        self.set_optimizer_steps(0)
        self.zero._lazy_init_hp_params_optimizer_state()
        for name, value in exact.items():
            self.write(name, WEIGHT, value)
        # A GPU splits a step only when memory is short, so it keeps just its share of each micro-batch's gradients.
        # A CPU splits it to suit its cache, and reducing would cost as much as the pass. 16 bits cannot hold the sum.
        self._reduces_once = (cluster.device.type, cluster.precision, cluster.backend) == ("cpu", "fp32", "zero2")

    @contextmanager
    def _accumulating(self, last: bool) -> Iterator[None]:
        """Like DDP's `no_sync`. DeepSpeed's `coalesce_grad_reduction` would reduce after an error too, and hang."""
        if self._reduces_once:
            _add_embedding_gradients_in_place(self.model)
            self.wrapped.inside_no_sync_ctxt = self.zero._coalesce_grad_reduction = not last
        yield

    def _backward(self, loss: Tensor, last: bool) -> None:
        self.wrapped.set_gradient_accumulation_boundary(last)
        self.wrapped.backward(loss)

    def _update(self) -> Tensor:
        self.wrapped.step()
        return torch.as_tensor(self.wrapped.get_global_grad_norm(), dtype=torch.float32, device=self.cluster.device)

    def read(self, name: str, kind: str) -> Tensor:
        from deepspeed.utils import safe_get_full_fp32_param, safe_get_full_optimizer_state

        parameter = self.parameters[name]
        if kind != WEIGHT:
            return safe_get_full_optimizer_state(parameter, kind)
        return parameter.detach() if parameter.dtype == torch.float32 else safe_get_full_fp32_param(parameter)

    def write(self, name: str, kind: str, value: Tensor) -> None:
        from deepspeed.utils import safe_set_full_fp32_param, safe_set_full_optimizer_state

        parameter = self.parameters[name]
        if kind == WEIGHT:
            parameter.data.copy_(value)
            safe_set_full_fp32_param(parameter, value)
        else:
            safe_set_full_optimizer_state(parameter, value, kind)

    def loss_scale(self) -> Mapping[str, float]:
        scaler = self.zero.loss_scaler
        good_steps = scaler.cur_iter - scaler.last_overflow_iter - 1 if scaler.dynamic else 0
        return {"scale": scaler.cur_scale, "good_steps": good_steps}

    def set_loss_scale(self, scale: float, good_steps: float) -> None:
        scaler = self.zero.loss_scaler
        scaler.cur_scale, scaler.cur_iter, scaler.last_overflow_iter = scale, int(good_steps), -1

    def close(self) -> None:
        self.wrapped.destroy()
        super().close()


def start_engine(model: nn.Module, settings: LoopConfig, cluster: Cluster) -> Engine:
    return (ZeroEngine if cluster.zero else ReplicatedEngine)(model, settings, cluster)
