"""Choosing the attention backend. The Triton kernels must earn their place on each kind of GPU, in a child process."""

import hashlib
import json
import logging
import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, NamedTuple

import torch
from filelock import FileLock

from mcreason.common.errors import UserError
from mcreason.common.files import cache_folder, write_json
from mcreason.common.process_group import Group

log = logging.getLogger(__name__)

TRIAL = [sys.executable, "-m", "mcreason.modeling.kernels.trial"]
TIMEOUT_SECONDS = 300
MAX_HEAD_SIZE = 128


class Verdict(NamedTuple):
    backend: str
    reason: str
    seconds: dict[str, float] = {}
    """Each backend's time in the trial, if there was one."""

    def __str__(self) -> str:
        return f"{self.backend} ({self.reason})"


def choose_attention(
    setting: str,
    device: torch.device,
    dtype: torch.dtype,
    head_size: int = 64,
    relative: bool = True,
    group: Group | None = None,
) -> Verdict:
    """The backend for `model.attention`, where matrix products are taken in `dtype`.

    `relative` says that the model has DeBERTa's position terms. With a `group`, every rank must call this, and all get
    the same answer: Triton only if it has passed on every rank's GPU.
    """
    verdict = _choose(setting, device, dtype, head_size, relative)
    if group is None:
        return verdict
    verdicts = group.gather(verdict)
    return next((other for other in verdicts if other.backend != "triton"), verdicts[0])


def _choose(setting: str, device: torch.device, dtype: torch.dtype, head_size: int, relative: bool) -> Verdict:
    if setting == "triton" and os.environ.get("TRITON_INTERPRET") == "1":
        if dtype == torch.bfloat16:
            raise UserError("Triton's interpreter computes bf16 wrongly. Use fp32 or fp16, or unset TRITON_INTERPRET.")
        return Verdict("triton", "model.attention=triton, in Triton's interpreter")
    if device.type == "cpu":
        return Verdict("cpu", "there is no GPU")
    if setting == "sdpa":
        return Verdict("sdpa", "model.attention=sdpa")
    obstacle = _obstacle(device, head_size)
    if setting == "triton":
        if obstacle:
            raise UserError(f"model.attention is triton, but {obstacle}. Use auto or sdpa.")
        return Verdict("triton", "model.attention=triton")
    if obstacle:
        return Verdict("sdpa", obstacle)
    return _remembered_trial(device, dtype, head_size, relative)


def _obstacle(device: torch.device, head_size: int) -> str | None:
    if device.type != "cuda" or torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
        return "the Triton kernels need an NVIDIA GPU of compute capability 8.0 or more"
    if _triton_version() is None:
        return "Triton is not installed"
    if head_size > MAX_HEAD_SIZE:
        return f"the Triton kernels take attention heads of up to {MAX_HEAD_SIZE} dimensions, not {head_size}"
    return None


def _triton_version() -> str | None:
    try:
        return version("triton")
    except PackageNotFoundError:
        return None


@cache
def _remembered_trial(device: torch.device, dtype: torch.dtype, head_size: int, relative: bool) -> Verdict:
    case = {"dtype": str(dtype).removeprefix("torch."), "head_size": head_size, "relative": relative}
    versions = [torch.__version__, torch.version.cuda, _triton_version()]
    digest = hashlib.sha256(json.dumps([case, torch.cuda.get_device_name(device), versions]).encode())
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    path = cache_folder() / "attention" / f"{digest.hexdigest()[:24]}.json"
    index = torch.cuda.current_device() if device.index is None else device.index
    with ExitStack() as stack:
        with suppress(OSError):  # without a cache to write to, each process runs its own trial
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock")))  # the first to ask runs it, and the others read
        if verdict := _read(path):
            return verdict
        log.info("Comparing the Triton kernels with SDPA, once for this kind of GPU")
        verdict, lasting = run_trial(case | {"device": f"cuda:{index}"})
        if lasting:
            with suppress(OSError, UserError):
                write_json(path, verdict._asdict())
        return verdict


def _read(path: Path) -> Verdict | None:
    try:
        verdict = Verdict(**json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
    return verdict if verdict.backend in ("sdpa", "triton") else None


def run_trial(case: dict[str, Any]) -> tuple[Verdict, bool]:
    """The verdict, and whether to cache it. A crash or a hang may be due to a busy GPU or a missing C compiler."""
    try:
        child = subprocess.run(
            [*TRIAL, json.dumps(case)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return Verdict("sdpa", f"the Triton kernels' trial did not end in {TIMEOUT_SECONDS} s"), False
    except OSError as error:
        return Verdict("sdpa", f"the Triton kernels' trial did not start: {error}"), False
    try:
        report = json.loads(child.stdout.splitlines()[-1]) if child.returncode == 0 else None
    except (IndexError, ValueError):
        report = None
    if not isinstance(report, dict):
        cause = (child.stderr.strip().splitlines() or [f"exit status {child.returncode}"])[-1]
        return Verdict("sdpa", f"the Triton kernels' trial crashed: {cause[:200]}"), False
    if report["mismatch"]:
        return Verdict("sdpa", f"the Triton kernels disagree with SDPA in {report['mismatch']}"), True
    seconds = report["seconds"]
    speed = seconds["sdpa"] / seconds["triton"]
    reason = f"the Triton kernels agree with SDPA and are {speed:.2f} times as fast here"
    return Verdict("triton" if speed > 1 else "sdpa", reason, seconds), True
