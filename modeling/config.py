"""The `model.*` settings. They are stored with a saved model."""

import re
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from mcreason.common.settings import BelowOne, Count, Natural, Positive, Scalar, infer_type

MANIFEST = "mcreason.json"
"""The file of a saved model that holds these settings."""
HEADS = {
    "plain": "mcreason.modeling.heads.plain:PlainHead",
    "dagatn": "mcreason.modeling.heads.dagatn:DaGATNHead",
    "cegi": "mcreason.modeling.heads.cegi:CEGIHead",
}
"""These are names and not classes, so that settings are checked without loading torch."""


def _check_head(name: str) -> str:
    if name not in HEADS and not re.fullmatch(r"\w+(\.\w+)*:\w+", name):
        raise ValueError(f"it must be {', '.join(HEADS)}, or package.module:Class")
    return name


@dataclass
class DaGATNConfig:
    graph: Literal["attention", "convolution"] = "attention"
    """How neighbours are aggregated: graph attention, or their mean (DGCN in the paper's Table 5)."""
    position: bool = True
    """Add each unit's position encoding (Eq. 2)."""
    steps: Count = 1
    """Graph layers, the paper's reasoning iteration steps."""
    heads: Count = 5
    """Attention heads in each graph layer."""
    normalize_units: bool = False
    """Layer-normalise each unit, so that its length does not drown its position. Not in the paper."""
    option_edges: bool = False
    """Add a third graph, which joins each unit of the option to each of the passage and evidence. Not in the paper."""


@dataclass
class CEGIConfig:
    capsule: bool = True
    """Score with capsules and the margin loss; otherwise by max-pooling and cross-entropy (Table 5)."""
    routing_iterations: Count = 3
    """Rounds of routing by agreement."""
    capsule_size: Count = 16
    """Dimensions of an option's capsule."""
    slots: Count = 4
    """Columns to which the phrases of passage, question and option are each pooled, for each convolution."""
    activation_clamp: Positive | None = 8.0
    """Clamp the encoder's values to this size before co-matching. RoBERTa-large has one near 30 in every token, which
    Eq. 6 squares, and its capsules would start saturated."""


@dataclass
class LoRAConfig:
    rank: Count | None = None
    """Freeze the backbone, and train adapters of this rank on the linear maps of its layers."""
    scale: Positive = 2.0
    """An adapter's weight, which is LoRA's alpha over its rank."""


@dataclass
class ModelConfig:
    backbone: str = "microsoft/deberta-xlarge-mnli"
    """An encoder or a decoder: a Hub name, `NAME@REVISION`, or a folder, such as a saved model's."""
    pretrained: bool = True
    """Load the backbone's weights; otherwise take only its architecture and tokenizer, with random weights."""
    encoder: Literal["fast", "stock"] = "fast"
    """Run the backbone's weights through mcreason's own forward pass, or through that of transformers."""
    head: Annotated[str, AfterValidator(_check_head)] = "dagatn"
    """What scores the backbone's output: `plain` (the baseline), `dagatn`, `cegi` or `package.module:Class`."""
    dropout: BelowOne = 0.1
    """Every dropout, the encoder's too."""
    max_length: Annotated[int, Field(ge=16, le=8192)] = 200
    """Tokens in one option's sequence. A long option is cut first, then evidence, passage and the question's start."""
    dagatn: DaGATNConfig = field(default_factory=DaGATNConfig)
    cegi: CEGIConfig = field(default_factory=CEGIConfig)
    head_settings: dict[
        Annotated[str, Field(pattern=r"^\w+$")], Annotated[Scalar | list[Scalar], BeforeValidator(infer_type)]
    ] = field(default_factory=dict)
    """An outside head's own settings, each set as `model.head_settings.KEY`: numbers, truth values, text or lists."""
    layout: Literal["separate", "shared"] = "separate"
    """Encode passage and question again for each option, as the papers do, or once for all options."""
    entailment: bool = False
    """Score by an NLI backbone's entailment logit. Any head but `plain` adds to it, through a gate that starts shut."""
    evidence_position: Literal["last", "first"] = "last"
    """Where evidence stands: after the option, or in the first segment with the passage."""
    omit: list[Literal["passage", "question"]] = field(default_factory=list)
    """Parts that the model never reads, in training or in answering. `[passage,question]` leaves only the options."""
    frozen_layers: Natural | None = None
    """Leave the embeddings and the lowest N layers as they are; 0 freezes the embeddings alone."""
    lora: LoRAConfig = field(default_factory=LoRAConfig)
    attention: Literal["auto", "sdpa", "triton"] = "auto"
    """The fast encoder's attention on a GPU. `auto` takes Triton's kernels if they agree with SDPA and are faster."""
