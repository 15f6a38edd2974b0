"""How many runs fit on one GPU, or on the CPU, at a time, by the estimate that `mcreason plan` makes."""

import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
import torch

from mcreason.common.devices import best_precision
from mcreason.modeling.backbones.backbone import Backbone
from mcreason.modeling.config import HEADS
from mcreason.training.checks import empty_reader
from mcreason.training.config.recipe import Recipe
from mcreason.training.distributed.machine import cores
from mcreason.training.distributed.memory import Setup
from mcreason.training.planning import hardware
from mcreason.training.planning.memory_plan import Footprint, make_plan
from mcreason.training.planning.workload import footprint_of
from mcreason.training.runs.seen_record import run_sources

MAX_BY_DEFAULT = 4
CONTEXT_BYTES = 700 * 2**20
"""What CUDA itself takes of the GPU in each process."""
HOST_BYTES = 4 * 2**30
"""A run's host memory, besides 8 bytes a parameter for loading and saving."""
CPU_SPARE_BYTES = 2 * 2**30
"""Left free for each run on the CPU, beside its plan: its worker, its data, and the error of the estimate."""
CGROUP_MEMORY = Path("/sys/fs/cgroup/memory.max")


def runs_per_gpu(recipes: Sequence[Recipe], wanted: int, insist: bool) -> int:
    """Return how many of the largest of these runs, up to `wanted`, can share each GPU.

    Unless the user insists on a number, each run must keep the micro-batch that it would have alone, and have a core
    and its host memory.
    """
    if _is_exclusive() or not (footprints := _known_footprints(recipes)):
        return 1
    gpus = torch.cuda.device_count()
    capacity = min(hardware.capacity(torch.device("cuda", index)) for index in range(gpus))
    if not insist:
        host = HOST_BYTES + 8 * max(footprint.model.parameters for _, footprint in footprints)
        wanted = min(wanted, MAX_BY_DEFAULT, cores() // gpus, _host_memory() // (host * gpus))

    def fits(recipe: Recipe, footprint: Footprint, runs: int) -> bool:
        precision = best_precision() if recipe.train.precision == "auto" else recipe.train.precision
        alone, shared = (
            make_plan(footprint, recipe.train, Setup("cuda", precision, "single", 1), room)
            for room in (capacity, capacity // runs - CONTEXT_BYTES)
        )
        return shared.fits if insist else shared == alone and shared.fits

    return next((runs for runs in range(wanted, 1, -1) if all(fits(*each, runs) for each in footprints)), 1)


def runs_on_cpu(recipes: Sequence[Recipe], wanted: int) -> int:
    """Return how many of the largest of these runs, up to `wanted`, should share the cores.

    Runs side by side use the cores better than one run's threads do, and one computes while another loads or saves.
    """
    # An outside head is built only in its own run, so that a crash there ends nothing else.
    recipes = [each if each.model.head in HEADS else _with_plain_head(each) for each in recipes]
    if (wanted := min(wanted, MAX_BY_DEFAULT, cores())) < 2 or not (footprints := _known_footprints(recipes)):
        return 1
    setup, capacity = Setup("cpu", "fp32", "single", 1), hardware.capacity(torch.device("cpu"))
    largest = max(make_plan(footprint, recipe.train, setup, capacity).total for recipe, footprint in footprints)
    return max(1, min(wanted, _host_memory() // (largest + CPU_SPARE_BYTES)))


def _with_plain_head(recipe: Recipe) -> Recipe:
    return replace(recipe, model=replace(recipe.model, head="plain"))


def _known_footprints(recipes: Sequence[Recipe]) -> list[tuple[Recipe, Footprint]]:
    """Empty if there is no estimate, as for generators, or if a recipe has a fault, which its own run reports."""
    if not any({"textual", "factual"} & set(recipe.evidence.sources) for recipe in recipes):
        with suppress(Exception):
            return _footprints(recipes)
    return []


def _footprints(recipes: Sequence[Recipe]) -> list[tuple[Recipe, Footprint]]:
    backbones: dict[str, Backbone] = {}
    options: dict[str, int] = {}
    found: dict[str, Footprint] = {}
    pairs = []
    for recipe in recipes:
        name, data = recipe.model.backbone, repr(recipe.data)
        if name not in backbones:
            backbones[name] = Backbone.open(recipe.model)
        if data not in options:
            sources = run_sources(replace(recipe, data=replace(recipe.data, test=None)))
            options[data] = max(len(question.options) for question in sources["train"])
        if (key := repr((recipe.model, recipe.evidence.sources, options[data]))) not in found:
            found[key] = footprint_of(recipe, empty_reader(recipe.model, backbones[name]), options[data])
        pairs.append((recipe, found[key]))
    return pairs


def _host_memory() -> int:
    """The bytes that are free, within what Slurm or a container allows."""
    limits = [psutil.virtual_memory().available, int(os.environ.get("SLURM_MEM_PER_NODE") or 0) * 2**20]
    with suppress(OSError, ValueError):  # "max" is no limit
        limits.append(int(CGROUP_MEMORY.read_text()))
    return int(min(filter(None, limits)))  # Slurm's 0 is the whole node


def _is_exclusive() -> bool:
    """Whether the driver admits only one process to a GPU, as many clusters have it."""
    with suppress(OSError, subprocess.TimeoutExpired):
        query = ["nvidia-smi", "--query-gpu=compute_mode", "--format=csv,noheader"]
        return "Exclusive" in subprocess.run(query, capture_output=True, text=True, timeout=20).stdout
    return False
