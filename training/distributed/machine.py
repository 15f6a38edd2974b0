"""The hardware and the versions that a result came from."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mcreason import __version__

if TYPE_CHECKING:
    import torch

BACKENDS = ("ddp", "zero2", "zero2-offload")
LIBRARIES = ("torch", "transformers", "accelerate", "deepspeed", "datasets", "evaluate", "torch-scatter")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe_machine(device: "torch.device") -> dict[str, Any]:
    import torch

    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    else:
        listing = Path("/proc/cpuinfo")
        model = re.search(r"model name\s*: (.*)", listing.read_text() if listing.exists() else "")
        name = f"{model[1] if model else platform.machine()}, {torch.get_num_threads()} thread(s)"
    versions = {key: next((found.version for found in metadata.distributions(name=key)), None) for key in LIBRARIES}
    return {"device": name, "versions": {"mcreason": __version__, "python": platform.python_version(), **versions}}
