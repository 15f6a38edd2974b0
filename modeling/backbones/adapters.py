"""Training a part of a backbone: frozen layers, and LoRA through peft."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from mcreason.modeling.config import LoRAConfig
from mcreason.modeling.kernels.linear import project

_ADAPTER = "default"


def layer_of(name: str) -> int | None:
    """The layer that a parameter or a module is in, by its dotted name."""
    match = re.search(r"(?:^|\.)(\d+)\.", name)
    return int(match[1]) if match else None


def freeze_below(model: nn.Module, layers: int) -> None:
    """Freeze the lowest `layers`, and all that is in no layer, such as the embeddings."""
    for name, parameter in model.named_parameters():
        layer = layer_of(name)
        if layer is None or layer < layers:
            parameter.requires_grad_(False)


def _linear_maps(model: nn.Module, lowest: int = 0) -> dict[str, Any]:
    """Return the linear modules of the layers from `lowest` up by name, without the adapters' own."""
    maps = {name: module for name, module in model.named_modules() if isinstance(module, nn.Linear | Conv1D)}
    return {name: maps[name] for name in maps if stock_name(name) and (n := layer_of(name)) is not None and n >= lowest}


def add_lora(model: nn.Module, config: LoRAConfig, lowest: int) -> None:
    """Freeze the model, and wrap each linear map of its layers from `lowest` up."""
    from peft import LoraConfig, inject_adapter_in_model

    assert config.rank
    linear = _linear_maps(model, lowest)
    model.requires_grad_(False)
    if linear:
        settings = LoraConfig(
            r=config.rank,
            lora_alpha=config.scale * config.rank,
            target_modules=list(linear),
            fan_in_fan_out=isinstance(next(iter(linear.values())), Conv1D),
        )
        inject_adapter_in_model(settings, model, _ADAPTER)
    for _, module in _wrappers(model):
        module.forward = partial(_adapted, module)


def _adapted(module: Any, inputs: Tensor) -> Tensor:
    """peft's forward pass, added up in place. Its own makes three more tensors of the output's size."""
    rows = inputs.flatten(0, -2)
    outputs = project(module.base_layer, rows)
    up = module.lora_B[_ADAPTER].weight.to(outputs.dtype)  # autocast leaves in-place operations alone
    outputs.addmm_(module.lora_A[_ADAPTER](rows), up.T, alpha=module.scaling[_ADAPTER])
    return outputs.unflatten(0, inputs.shape[:-1])


def stock_name(name: str) -> str | None:
    """A parameter's name in a model without adapters; None for an adapter's own."""
    return None if ".lora_" in name else name.replace(".base_layer.", ".")


def merged(model: nn.Module, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """`weights`, which are named as the parameters of `model`, with the adapters added into the maps that they wrap."""
    result = {stock: weight for name, weight in weights.items() if (stock := stock_name(name))}
    for name, module in _wrappers(model):
        down, up = (weights[f"{name}.lora_{side}.{_ADAPTER}.weight"] for side in "AB")
        change = module.scaling[_ADAPTER] * up @ down
        result[f"{name}.weight"] = result[f"{name}.weight"] + (change.T if module.fan_in_fan_out else change)
    return result


def keep_bf16_remainders(model: nn.Module) -> None:
    """Have each linear map of the layers add a second product, with what rounding its fp32 weight to bf16 leaves out.

    Most decoders' weights are exactly bf16, so a merged update of less than half a step would otherwise round away.
    """
    for module in _linear_maps(model).values():
        weight = module.weight.detach()
        remainder = (weight - weight.bfloat16()).bfloat16()
        if remainder.any() or hasattr(module, "remainder"):
            module.register_buffer("remainder", remainder if isinstance(module, Conv1D) else remainder.T, False)
            module.forward = partial(_with_remainder, module)


def _with_remainder(module: Any, inputs: Tensor) -> Tensor:
    rows = inputs.flatten(0, -2)
    outputs = type(module).forward(module, rows)
    return outputs.addmm(rows, module.remainder).unflatten(0, inputs.shape[:-1])


def zero_lora_b(model: nn.Module) -> None:
    """Have the adapters add nothing, as they do at the start."""
    for _, module in _wrappers(model):
        module.lora_B[_ADAPTER].weight.data.zero_()


def _wrappers(model: nn.Module) -> Iterator[tuple[str, Any]]:
    return ((name, module) for name, module in model.named_modules() if hasattr(module, "lora_A"))
