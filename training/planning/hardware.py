"""What the estimate of time knows of a device: a named card's nominal figures, or this machine's measured ones."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import psutil
import torch

from mcreason.common.devices import best_precision
from mcreason.common.errors import UserError
from mcreason.training.config.loading import CONFIGS, read_yaml
from mcreason.training.distributed.cluster import DTYPES
from mcreason.training.distributed.machine import cores, describe_machine

DEFAULT_CARD = "rtx3090"
DEFAULT_LINK = "pcie4"
ATTAINED = 0.8
"""The share of a card's nominal rates that one large operation reaches."""
CONTEXT_BYTES = 2**29
"""What CUDA's context takes of a GPU. Training plans by the memory that is free after it."""
LOOPBACK = 1.5e9
"""Bytes a second between processes on a CPU."""
PRODUCT_SIZES = {"cuda": (256, 1024, 4096, 8192), "cpu": (256, 768, 1536)}
PRODUCT_SECONDS = 0.03
"""No larger product is tried after one that takes this long, as where a CPU only emulates 16 bits."""
_KNOWN = read_yaml(CONFIGS / "shapes" / "cards.yaml")
CARDS, LINKS = _KNOWN["cards"], _KNOWN["links"]


@dataclass(frozen=True)
class Hardware:
    name: str
    device: str
    """`cpu` or `cuda`."""
    precision: str
    flops: float
    """The rate of a large matrix product in that precision."""
    bandwidth: float
    """Bytes a second, as `link` is."""
    link: float
    memory: int
    """The bytes that torch sees of each GPU, or of the whole machine for a CPU."""
    threads: int = 1
    """The threads that one process alone has on a CPU, and that `flops` and `bandwidth` were measured with."""
    cores: int = 1

    def memory_each(self, processes: int) -> int:
        """The bytes that each process can use."""
        return max(0, self.memory - CONTEXT_BYTES) if self.device == "cuda" else self.memory // processes


def link_speed(name: str) -> float:
    if name.lower() not in LINKS:
        raise UserError(f"--link is {name}, but the known links are {', '.join(LINKS)}")
    return float(LINKS[name.lower()] * 1e9)


def card(name: str, link: str | None, precision: str, attention: str = "auto") -> Hardware:
    if name.lower() not in CARDS:
        raise UserError(f"--card is {name}, but the known cards are {', '.join(CARDS)}. For another, use --bench.")
    known = CARDS[name.lower()]
    if (precision, known["precision"]) == ("bf16", "fp16"):
        raise UserError(f"train.precision is bf16, which a {name} does not have: set it to auto or fp16")
    if (attention, known["precision"]) == ("triton", "fp16"):  # both bf16 and the kernels came with sm_80
        raise UserError(f"model.attention is triton, whose kernels do not run on a {name}: set it to auto or sdpa")
    link = link or known["link"]
    return Hardware(
        f"{name} over {link}",
        "cuda",
        known["precision"] if precision == "auto" else precision,
        ATTAINED * 1e12 * known["tflops"][1 if precision == "fp32" else 0],
        ATTAINED * 1e9 * known["bandwidth"],
        link_speed(link),
        int(known["memory"] * 2**30),
    )


def capacity(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    return psutil.virtual_memory().total


def best_seconds(work: Callable[[], object], device: torch.device, repeats: int = 5) -> float:
    times = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return min(times[1:])


def peak_flops(device: torch.device, precision: str) -> float:
    """The best rate of a few large matrix products."""
    rates = []
    for size in PRODUCT_SIZES[device.type]:
        matrix = torch.randn(size, size, device=device, dtype=DTYPES[precision])
        seconds = best_seconds(partial(torch.matmul, matrix, matrix), device)
        rates.append(2 * size**3 / seconds)
        if seconds > PRODUCT_SECONDS:
            break
    return max(rates)


def peak_bandwidth(device: torch.device) -> float:
    """Bytes read and written in a second, measured on one large addition."""
    values = torch.ones(2**27 if device.type == "cuda" else 2**22, device=device)
    return 2 * values.nbytes / best_seconds(lambda: values.add_(1), device)


def measure(device: torch.device, precision: str) -> Hardware:
    """Measure this device's peak rates, in about a second. The link is taken from the known card of its name."""
    gpu, name = device.type == "cuda", describe_machine(device)["device"]
    if precision == "auto":
        precision = best_precision() if gpu else "fp32"
    plain = name.lower().replace(" ", "")
    link = next((known["link"] for key, known in CARDS.items() if key in plain and "pcie" not in plain), DEFAULT_LINK)
    return Hardware(
        name,
        device.type,
        precision,
        peak_flops(device, precision),
        peak_bandwidth(device),
        link_speed(link) if gpu else LOOPBACK,
        capacity(device),
        torch.get_num_threads(),
        cores(),
    )
