"""A device's peak rates, measured in a second or so."""

import time
from collections.abc import Callable
from functools import partial

import torch

from mcreason.training.distributed.cluster import DTYPES

PRODUCT_SIZES = {"cuda": (256, 1024, 4096, 8192), "cpu": (256, 768, 1536)}
PRODUCT_SECONDS = 0.03
"""No larger product is tried after one that takes this long, as where a CPU only emulates 16 bits."""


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
