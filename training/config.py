"""A recipe: every setting of a run."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from mcreason.modeling.config import ModelConfig
from mcreason.modeling.settings import Count
from mcreason.training.data.layout import Layout
from mcreason.training.evidence.config import EvidenceConfig
from mcreason.training.loop_config import LoopConfig


@dataclass
class DataConfig(Layout):
    train: str | None = None
    """Training questions: a file, or `NAME:SPLIT` such as `reclor:train`."""
    dev: str | None = None
    """Questions that choose the best model. Without them the last model is kept."""
    test: str | None = None
    """Scored once, by the model that dev chose, or turned into a submission if they have no labels."""
    train_limit: Count | None = None
    """Use only the first N training questions."""
    dev_limit: Count | None = None
    """Use only the first N dev questions."""
    mend: bool = True
    """Repair a data set's known damage, such as ReClor's `Ttherefore`."""


@dataclass
class TrainConfig(LoopConfig):
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """For every stage. `auto` is bf16 on a GPU that has it, fp16 on an older one, and fp32 on a CPU."""
    init_from: str | None = None
    """Start from the weights of this saved model or checkpoint, with a new optimizer and schedule."""
    timeout_seconds: Annotated[float, Field(gt=0, le=1e6)] = 1800.0
    """How long a process waits for the others before it takes one of them to hang, and ends."""


@dataclass
class Recipe:
    output: str = ""
    """The run's folder, `runs/RECIPE` by default. The same command on the same folder resumes."""
    model: ModelConfig = field(default_factory=ModelConfig)
    data: DataConfig = field(default_factory=DataConfig)
    evidence: EvidenceConfig = field(default_factory=EvidenceConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
