"""A recipe: every setting of a run."""

from dataclasses import dataclass, field

from mcreason.data.config import DataConfig
from mcreason.modeling.config import ModelConfig
from mcreason.training.config.evidence_config import EvidenceConfig
from mcreason.training.config.loop_config import TrainConfig


@dataclass
class Recipe:
    output: str = ""
    """The run's folder, `runs/RECIPE` by default. The same command on the same folder resumes."""
    model: ModelConfig = field(default_factory=ModelConfig)
    data: DataConfig = field(default_factory=DataConfig)
    evidence: EvidenceConfig = field(default_factory=EvidenceConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
