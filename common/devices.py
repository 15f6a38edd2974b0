"""The device that a process computes on: choosing it, checking that it works, and its free memory."""

import os
import socket
import stat
import subprocess
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
import torch

from mcreason.common.errors import UserError

_HIDDEN = ("", "-1", "NoDevFiles")
"""Values of CUDA_VISIBLE_DEVICES that hide every GPU. The last is Slurm's."""
_INSTALL = "see docs/gpu.md for the build of torch that suits it"


def default_device() -> torch.device:
    """This process's GPU, with its index, or else the CPU."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    # On an H100, masked 16-bit attention prefers cuDNN, which plans every new shape slowly, and has given NaN
    # gradients (pytorch issue 196678). The switch is the process's, so it also covers transformers' own attention.
    torch.backends.cuda.enable_cudnn_sdp(False)
    _keep_triton_cache_on_node()
    return torch.device("cuda", torch.cuda.current_device())


def _keep_triton_cache_on_node() -> None:
    """Triton's cache takes no lock, and its default, ~/.triton, is often on NFS, where nodes trip over each other."""
    if "TRITON_CACHE_DIR" in os.environ or "TRITON_HOME" in os.environ:
        return
    folder = Path(tempfile.gettempdir(), f"mcreason-triton-{os.getuid()}-{socket.gethostname()}")
    with suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    found = folder.lstat()  # Triton runs the code that it finds there, so nobody else may have written it
    is_private = stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o077
    os.environ["TRITON_CACHE_DIR"] = str(folder) if is_private else tempfile.mkdtemp(prefix="mcreason-triton-")


def best_precision() -> str:
    if not torch.cuda.is_available():
        return "fp32"
    return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"


def free_memory(device: torch.device) -> int:
    """The bytes that this process can still allocate, beside whatever else uses the device."""
    if device.type != "cuda":
        return psutil.virtual_memory().available
    free, total = torch.cuda.mem_get_info(device)
    cap = int(total * torch.cuda.get_per_process_memory_fraction(device))
    return max(0, min(free + torch.cuda.memory_reserved(device), cap) - torch.cuda.memory_allocated(device))


def gpu_problem() -> str | None:
    """Why torch cannot use the GPU that this machine has. None if it can, if there is none, or if the user hid it."""
    if torch.cuda.is_available():
        return _too_old()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible in _HIDDEN or not (found := _driver_report(os.environ.get("PATH"))):
        return None
    if "mismatch" in found:
        cause = "restart the machine, as the driver was updated while it ran"
    elif torch.version.cuda is None:
        cause = f"it is a build without CUDA; {_INSTALL}"
    else:
        cause = f"it needs a driver for CUDA {torch.version.cuda}; {_INSTALL}"
        if visible:
            cause += f", and check that CUDA_VISIBLE_DEVICES={visible} names a GPU"
    return f"this machine has a GPU ({found}), but torch {torch.__version__} cannot use it: {cause}"


def refuse_unusable_gpu() -> None:
    """Before training, which would otherwise take days on the CPU."""
    if problem := gpu_problem():
        raise UserError(f"{problem}. To use the CPU, set CUDA_VISIBLE_DEVICES to the empty string.")


def _too_old() -> str | None:
    built_for = [int(name[3:].rstrip("af")) for name in torch.cuda.get_arch_list() if name.startswith("sm_")]
    major, minor = torch.cuda.get_device_capability()
    if not built_for or 10 * major + minor >= min(built_for):
        return None
    return (
        f"the GPU ({torch.cuda.get_device_name()}) is sm_{major}{minor}, "
        f"but torch {torch.__version__} has kernels only from sm_{min(built_for)}: {_INSTALL}"
    )


@cache
def _driver_report(path: str | None) -> str | None:
    """The first GPU and its driver, by the `nvidia-smi` on `path`, or its complaint of a half-updated driver."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        done = subprocess.run(query, capture_output=True, text=True, timeout=20, stdin=subprocess.DEVNULL)
    except (OSError, subprocess.TimeoutExpired):
        return None
    line = (done.stdout + done.stderr).strip().partition("\n")[0]
    if done.returncode == 0:
        return line.replace(", ", ", driver ")
    return line if "mismatch" in line else None
