"""The kernels compile for each kind of card, with heads of 64 as in all the recipes' backbones."""

import json
import sys
from itertools import product
from pathlib import Path

import pytest

from support import shell

SHARED_MEMORY = {80: 163 * 1024, 86: 99 * 1024, 90: 227 * 1024}
"""The most that one block may use."""
KERNELS = {"attention_forward", "attention_backward", "norm_forward", "norm_backward"}


@pytest.mark.slow
@pytest.mark.parametrize("capability", SHARED_MEMORY)
def test_the_kernels_fit_shared_memory_and_spill_no_register(capability, tmp_path):
    pytest.importorskip("triton")
    # The variants with position terms need the most registers, and stand for the others.
    cases = [(capability, dtype, True, shared) for dtype, shared in product(("bfloat16", "float32"), (True, False))]
    if capability == 86:  # it has the least shared memory
        cases += [(capability, "bfloat16", False, True), (capability, "bfloat16", False, False)]
        cases += [(capability, "float16", True, True)]
    script = Path(__file__).with_name("compiling.py")
    output = shell(sys.executable, script, json.dumps(cases), TRITON_INTERPRET="0", TRITON_CACHE_DIR=str(tmp_path))
    for case, kernels in zip(cases, json.loads(output.stdout), strict=True):
        assert kernels.keys() == KERNELS | ({"positions_forward", "positions_backward"} if case[2] else set())
        for name, (_, spilled, shared) in kernels.items():
            assert spilled == 0 and shared <= SHARED_MEMORY[capability], (case, name, spilled, shared)
