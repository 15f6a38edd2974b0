"""Compiles the Triton kernels for a GPU that need not be there, with the arguments of a large model's layer."""

import json
import re
import subprocess
import sys
import tempfile
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from mcreason.modeling.kernels.fused import self_attention
from mcreason.modeling.kernels.sequences import PackedSequences
from mcreason.modeling.kernels.trial import TrialLayer

TYPES = {
    torch.float32: "fp32",
    torch.float16: "fp16",
    torch.bfloat16: "bf16",
    torch.int32: "i32",
    torch.int64: "i64",
}


def launches(capability, dtype, relative, shared, size=64):
    """Each kernel's arguments and options in a forward and backward pass on the meta device."""
    found = {}

    def note(kernel, *arguments, grid, warmup, **named):
        options = {name: named.pop(name) for name in ("num_warps", "num_stages") if name in named}
        found[kernel.__name__] = kernel, dict(zip(kernel.arg_names, arguments, strict=False)) | named, options

    packing = PackedSequences([100], torch.device("meta"), torch.arange(100) if shared else None)
    layer = TrialLayer(packing, dtype, 16, size, relative)
    with (
        patch.object(triton.JITFunction, "run", note),
        patch.object(self_attention, "is_hopper", return_value=capability // 10 == 9),
    ):
        layer.results(layer.triton, 0.1)
    return found


def resources(kernel, arguments, options, capability):
    """Registers for each thread, bytes that spill from them, and bytes of shared memory."""
    signature, constants, aligned = {}, {}, {}
    for index, parameter in enumerate(kernel.params):
        name, value = parameter.name, arguments[parameter.name]
        if parameter.is_constexpr or value is None:
            signature[name], constants[name] = "constexpr", value
        elif isinstance(value, torch.Tensor):
            signature[name], aligned[index,] = f"*{TYPES[value.dtype]}", [["tt.divisibility", 16]]
        else:
            signature[name] = "fp32" if isinstance(value, float) else "i32"
            if isinstance(value, int) and value % 16 == 0 and not parameter.do_not_specialize:
                aligned[index,] = [["tt.divisibility", 16]]
    source = ASTSource(kernel, signature, constants, aligned)
    compiled = triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    registers, stack = re.search(r"REG:(\d+) STACK:(\d+)", usage).groups()
    return int(registers), int(stack), compiled.metadata.shared


def report(cases):
    """For each case (capability, dtype, relative, shared, head size), each kernel's `resources`."""
    reports = []
    for capability, dtype, *rest in cases:
        found = launches(capability, getattr(torch, dtype), *rest)
        reports.append({name: resources(*launch, capability) for name, launch in found.items()})
    return reports


if __name__ == "__main__":
    print(json.dumps(report(json.loads(sys.argv[1]))))
