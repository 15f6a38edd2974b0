"""The parts and options of `mcreason bench`. This module loads no torch, so that `--help` can use it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

PARTS = {
    "train": "speed:train",
    "predict": "speed:predict",
    "scaling": "speed:scaling",
    "memory": "speed:memory",
    "operations": "operations:operations",
    "graph": "graph_layer:graph",
    "generation": "generation:generation",
    "search": "search:search",
    "serve": "serving:serve",
}
"""Each part's `module:function` in this package. The function takes a `Bench`, and yields (figures for `bench.json`,
text for `bench.md`) whenever it has more of them, or nothing if it does not apply to the recipe."""


@dataclass
class BenchOptions:
    """The command's flags."""

    parts: Sequence[str]
    output: Path
    questions: str | None = None
    tokenizer: str | None = None
    steps: int | None = None
    rounds: int = 5
    requests: int = 10_000
    trials: int = 8
    layers: int | None = None
    max_processes: int | None = None
    backends: Sequence[str] = ("ddp", "zero2", "zero2-offload")
    memory: int | None = None
    also_memory: int | None = None
    also_threads: int | None = None
    profile: bool = False
    baselines: bool = True
    compile: bool = True
    tuned_micro_batch: int | None = None
    layouts: Sequence[str] | None = None
    attention: Sequence[str] | None = None
