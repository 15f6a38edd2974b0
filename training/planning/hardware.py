"""What the estimate of time knows of a device: a named card's nominal figures, or this machine's measured ones."""

from dataclasses import dataclass

import psutil
import torch

from mcreason.common.devices import best_precision
from mcreason.common.errors import UserError
from mcreason.training.config.loading import CONFIGS, read_yaml
from mcreason.training.distributed.machine import cores, describe_machine
from mcreason.training.planning import peaks

DEFAULT_CARD = "rtx3090"
DEFAULT_LINK = "pcie4"
ATTAINED = 0.8
"""The share of a card's nominal rates that one large operation reaches."""
LOOPBACK = 1.5e9
"""Bytes a second between processes on a CPU."""


@dataclass(frozen=True)
class Hardware:
    name: str
    device: str
    """`cpu` or `cuda`."""
    precision: str
    flops: float
    """Of a large matrix product in that precision."""
    bandwidth: float
    """Bytes a second, as `link` is."""
    link: float
    memory: int
    """Of each GPU, or of the whole machine for a CPU."""
    threads: int = 1
    """Those that one process alone has on a CPU, and that `flops` and `bandwidth` were measured with."""
    cores: int = 1

    def memory_each(self, processes: int) -> int:
        return self.memory if self.device == "cuda" else self.memory // processes


def link_speed(name: str) -> float:
    links = read_yaml(CONFIGS / "shapes" / "cards.yaml")["links"]
    if name.lower() not in links:
        raise UserError(f"--link is {name}, but the known links are {', '.join(links)}")
    return float(links[name.lower()] * 1e9)


def card(name: str, link: str | None, precision: str, attention: str = "auto") -> Hardware:
    cards = read_yaml(CONFIGS / "shapes" / "cards.yaml")["cards"]
    if name.lower() not in cards:
        raise UserError(f"--card is {name}, but the known cards are {', '.join(cards)}. For another, use --bench.")
    known = cards[name.lower()]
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
        known["memory"] * 2**30,
    )


def capacity(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    return psutil.virtual_memory().total


def measure(device: torch.device, precision: str) -> Hardware:
    """It takes about a second. The link is not measured: between GPUs it is that of a known card of this name."""
    gpu, name = device.type == "cuda", describe_machine(device)["device"]
    if precision == "auto":
        precision = best_precision() if gpu else "fp32"
    cards = read_yaml(CONFIGS / "shapes" / "cards.yaml")["cards"]
    plain = name.lower().replace(" ", "")
    link = next((known["link"] for key, known in cards.items() if key in plain and "pcie" not in plain), DEFAULT_LINK)
    return Hardware(
        name,
        device.type,
        precision,
        peaks.peak_flops(device, precision),
        peaks.peak_bandwidth(device),
        link_speed(link) if gpu else LOOPBACK,
        capacity(device),
        torch.get_num_threads(),
        cores(),
    )
