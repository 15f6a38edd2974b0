"""The settings of the training loop."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from mcreason.common.settings import BelowOne, Count, Fraction, NonNegative, Positive


@dataclass
class LoopConfig:
    """The settings of one pass through the training loop, for a reader or a generator."""

    global_batch_size: Count = 8
    """Examples in an optimizer step, over all processes. Micro-batches and accumulation follow from it."""
    epochs: Count = 3
    """Passes over the training data."""
    max_steps: Count | None = None
    """Optimizer steps to take, in place of `epochs`."""
    lr: Positive = 5e-5
    """AdamW's peak learning rate. It rises linearly during warm-up and then falls linearly."""
    head_lr: Positive | None = None
    """The peak learning rate of a reader's head; `lr` by default."""
    warmup_ratio: Fraction = 0.1
    """The share of all steps that is warm-up."""
    weight_decay: NonNegative = 0.01
    """AdamW's weight decay, on all but biases and normalisation."""
    betas: tuple[BelowOne, BelowOne] = (0.9, 0.999)
    """AdamW's betas."""
    eps: Positive = 1e-6
    """AdamW's epsilon."""
    max_grad_norm: NonNegative = 1.0
    """Clip the gradient to this norm; 0 for no clipping."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 42
    """Decides the new weights, the order of the data and the dropout."""
    eval_every: Count | None = None
    """Steps between evaluations on dev; an epoch by default. The last step is always evaluated."""
    patience: Count | None = None
    """Stop after this many evaluations in a row without a new best."""
    micro_batch_size: Count | None = None
    """Examples in a forward pass. By default, as many as fit a token budget that follows from the memory."""
    gradient_checkpointing: bool | Literal["auto"] = "auto"
    """Recompute activations in the backward pass; `auto` does so only if one example would not fit otherwise."""
    log_every: Count = 10
    """Steps between lines of `metrics.jsonl`. The last step is always logged."""
    save_every: Count | None = None
    """Steps between checkpoints."""
    save_minutes: Positive = 30.0
    """Minutes between checkpoints, at most."""
    keep_checkpoints: Count = 2
    """How many of the newest checkpoints stay."""
    layer_lr_decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Each backbone layer's peak learning rate is this times that of the layer above. The top one has `lr`."""


@dataclass
class TrainConfig(LoopConfig):
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """For every stage. `auto` is bf16 on a GPU that has it, fp16 on an older one, and fp32 on a CPU."""
    init_from: str | None = None
    """Start from the weights of this saved model or checkpoint, with a new optimizer and schedule. Its
    `model.*` settings and its evidence apply, but for those that you give."""
    timeout_seconds: Annotated[float, Field(gt=0, le=1e6)] = 1800.0
    """How long a process waits for the others before it takes one of them to hang, and ends."""
    evidence_dropout: Fraction = 0.0
    """The chance that a training question is read without its evidence, drawn anew in each epoch."""
    cutting: Literal["balanced", "tail"] = "balanced"
    """`tail`, for the runs of earlier releases, cuts a question's end and lets one option take all the room."""
    eval_on_start: bool = False
    """Score dev before the first step too, and report that as the untrained score."""
    report_to: list[Literal["mlflow", "wandb"]] = field(default_factory=list)
    """Trackers that also get the reader's metrics. A resumed run goes on in the same tracked run."""
    profile: bool = False
    """Time a few steps by phase and rank, and trace a few more, into `profile/`. `--profile` sets it."""
    save_last: bool = True
    """Write a checkpoint at the last step too. A finished run needs it only to mend a damaged model."""
