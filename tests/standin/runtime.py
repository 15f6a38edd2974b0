"""The stand-in's driver. It replaces what torch's CUDA build has in C++, so torch's Python and its checks still run."""

import ctypes
import hashlib
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
from filelock import FileLock

from standin import tensors

SITE = Path(__file__).with_name("site")
GIB = 2**30


@dataclass
class Card:
    """A test may change these while the stand-in is on."""

    name: str = "stand-in GPU"
    major: int = 9
    minor: int = 0
    multi_processor_count: int = 132
    total_memory: int = 80 * GIB
    free_memory: int = 79 * GIB
    reserved_memory: int = 0
    memory_fraction: float = 1.0


class Event:
    def __init__(self, enable_timing=False, **options):
        self.time = None

    def record(self, stream=None):
        self.time = time.perf_counter()

    def elapsed_time(self, end):
        return 1000 * (end.time - self.time)

    def query(self):
        return True

    def synchronize(self):
        pass


@cache
def _shim():
    source, home = Path(__file__).with_name("shim.cpp"), Path(torch.__file__).parent
    key = hashlib.sha256(source.read_bytes() + f"{home} {torch.__version__} {os.getuid()}".encode()).hexdigest()[:16]
    built = Path(tempfile.gettempdir(), f"mcreason-standin-{key}.so")
    with FileLock(built.with_suffix(".lock")):
        if not built.exists():
            links = [f"-L{home}/lib", "-lc10", "-ltorch_cpu", f"-Wl,-rpath,{home}/lib"]
            partial = built.with_suffix(".partial")
            compiler = ["g++", "-std=c++20", "-shared", "-fPIC", f"-I{home}/include"]
            subprocess.run([*compiler, source, *links, "-o", partial], check=True)
            partial.rename(built)
    return ctypes.CDLL(str(built))


def _driver(card):
    """By name in `torch._C`."""

    def stats(index):
        sizes = {"current": 0, "peak": 0}
        reserved = dict.fromkeys(sizes, card.reserved_memory)
        return {"allocated_bytes": {"all": sizes}, "reserved_bytes": {"all": reserved}}

    def nothing(*arguments):
        return None

    return {
        "_cuda_getDeviceCount": lambda: 1,
        "_cuda_getDevice": lambda: 0,
        "_cuda_getArchFlags": lambda: "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120 compute_120",
        "_cuda_getCurrentRawStream": lambda index: 0,
        "_cuda_getMemoryFraction": lambda index: card.memory_fraction,
        "_cuda_setMemoryFraction": lambda fraction, index: setattr(card, "memory_fraction", fraction),
        "_cuda_memoryStats": stats,
        **{f"_cuda_{name}": nothing for name in ("setDevice", "synchronize", "emptyCache", "resetPeakMemoryStats")},
    }


def _bindings(card):
    """By name in `torch.cuda`, which takes them from C++ while it is imported or initialised."""
    return {
        "_initialized": True,
        "_cached_device_count": 1,
        "_get_device_properties": lambda index: card,
        "_exchange_device": lambda index: 0,
        "_maybe_exchange_device": lambda index: 0,
        "_cudart": SimpleNamespace(cudaMemGetInfo=lambda index: (card.free_memory, card.total_memory)),
        "default_generators": (torch.default_generator,),
        "is_current_stream_capturing": lambda: False,
        "Event": Event,
    }


class _GeneratorType(type):
    host = torch.Generator

    def __call__(cls, device="cpu"):
        return tensors.DeviceGenerator() if torch.device(device).type == "cuda" else cls.host(device)

    def __instancecheck__(cls, instance):
        return isinstance(instance, cls.host)


def _forget_probes():
    """Libraries remember whether there was a GPU."""
    for name in "transformers.utils.import_utils", "accelerate.utils.imports":
        for value in list(vars(sys.modules[name]).values()) if name in sys.modules else ():
            if hasattr(value, "cache_clear") and any(word in value.__name__ for word in ("cuda", "gpu", "accel")):
                value.cache_clear()


@contextmanager
def plugged_in():
    """One GPU, for this thread and for every Python process started meanwhile. Yields its `Card`."""
    card, shim = Card(), _shim()
    path = os.pathsep.join(filter(None, [str(SITE), os.environ.get("PYTHONPATH")]))
    with ExitStack() as stack:
        # DeepSpeed needs real streams and pointers, so it stays on the CPU.
        stack.enter_context(mock.patch.dict(os.environ, PYTHONPATH=path, DS_ACCELERATOR="cpu"))
        shim.plug_in()
        stack.callback(shim.unplug)
        stack.enter_context(mock.patch.multiple(torch._C, create=True, **_driver(card)))
        stack.enter_context(mock.patch.multiple(torch.cuda, create=True, **_bindings(card)))
        stack.enter_context(mock.patch.object(torch, "Generator", _GeneratorType("Generator", (), {})))
        _forget_probes()
        stack.callback(_forget_probes)
        # The modes below belong to this thread, so the backward pass must stay in it.
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        # torch's CUDA build would compile TorchScript functions for the device.
        stack.callback(torch._C._jit_set_texpr_fuser_enabled, torch._C._jit_texpr_fuser_enabled())
        torch._C._jit_set_texpr_fuser_enabled(False)
        future = torch.__future__
        stack.callback(future.set_swap_module_params_on_conversion, future.get_swap_module_params_on_conversion())
        future.set_swap_module_params_on_conversion(True)
        stack.callback(torch._C._set_only_lift_cpu_tensors, torch._C._only_lift_cpu_tensors())
        torch._C._set_only_lift_cpu_tensors(True)
        stack.enter_context(tensors.Constructors())
        stack.enter_context(tensors.Operators())
        yield card
