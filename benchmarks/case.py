"""One timed case: a contender, its task and its settings."""

from dataclasses import dataclass
from typing import Any

from mcreason.modeling.inputs.features import Features

OUT_OF_MEMORY = "out of memory"

Row = dict[str, Any]
Steps = list[list[Features]]


@dataclass(frozen=True)
class Case:
    contender: str
    """`paper`, `tuned` or `ours`."""
    task: str = "train"
    micro_batch: int | None = None
    precision: str | None = None
    """None is the recipe's, as for `attention`."""
    backend: str | None = None
    processes: int = 1
    threads: int | None = None
    checkpointing: bool = False
    layout: str = "separate"
    attention: str | None = None
    memory_cap: int | None = None
    """A GPU's cap for this case alone."""
    compiled: bool = False

    @property
    def label(self) -> str:
        name = f"{self.backend} on {self.processes}" if self.backend else self.contender
        details = [f"micro-batch {self.micro_batch}"] if self.micro_batch else []
        details += [flag for flag in ("checkpointing", "compiled") if getattr(self, flag)]
        if self.memory_cap:
            details.append(f"within {self.memory_cap / 2**30:g} GB")
        if self.threads and not self.backend:
            details.append(f"{self.threads} thread(s)")
        return f"{name} ({', '.join(details)})" if details else name
