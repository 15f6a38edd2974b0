"""A reader: a backbone with a head."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mcreason.common.errors import Diverged, UserError
from mcreason.common.process_group import Group
from mcreason.modeling.backbones import adapters
from mcreason.modeling.backbones.backbone import Backbone
from mcreason.modeling.backbones.encoder import Encoder
from mcreason.modeling.config import MANIFEST, ModelConfig
from mcreason.modeling.heads.base import Head
from mcreason.modeling.heads.entailment import Entailment, Gate
from mcreason.modeling.heads.plain import EntailmentHead, PlainHead
from mcreason.modeling.heads.registry import head_class
from mcreason.modeling.inputs.batch import Batch, collate
from mcreason.modeling.inputs.features import Features, Featurizer
from mcreason.modeling.kernels.selection import Verdict, choose_attention

log = logging.getLogger(__name__)


class Reader(nn.Module):
    num_correct: Tensor
    """The right answers in the last batch that was trained on. The count stays on the device."""

    def __init__(
        self,
        config: ModelConfig,
        backbone: Backbone,
        pretrained: bool,
        *,
        head: type[Head] | None = None,
        with_adapters: bool = True,
    ) -> None:
        """`head` replaces the class that `config` names. A saved model's adapters are merged, so it has none."""
        super().__init__()
        self.config, self.backbone = config, backbone
        model, self.pooler_weights, classifier = backbone.build(
            config.backbone if pretrained else None, config.entailment
        )
        self.encoder = Encoder(model, backbone.family, config.encoder == "fast")
        width, kind = backbone.architecture.hidden_size, head or head_class(config)

        self.head: Head
        self.entailment: Entailment | None = None
        if not config.entailment:
            self.head = kind(width, config)
        else:
            assert backbone.family.classifier
            entailment = Entailment(width, backbone.family.classifier[1], config.dropout)
            if classifier:
                entailment.load_state_dict(classifier)
            if kind is PlainHead:
                self.head = EntailmentHead(width, config, entailment)
            else:
                self.head, self.entailment = kind(width, config), entailment
                self.head.entailment_gate = Gate()  # within the head, so that it learns at `train.head_lr`
        if unsaved := self.head.state_dict().keys() - dict(self.head.named_parameters(remove_duplicate=False)).keys():
            raise UserError(
                f"the head {config.head} has the buffer {min(unsaved)}, and only parameters are saved. Register a "
                "constant with persistent=False, and use LayerNorm in place of BatchNorm."
            )
        self.attention: Verdict | None = None
        self.may_hold_merged_lora = bool(config.lora.rank) and Path(config.backbone, MANIFEST).is_file()

        if config.lora.rank and with_adapters:
            adapters.add_lora(model, config.lora, config.frozen_layers or 0)
        elif config.frozen_layers is not None:
            adapters.freeze_below(model, config.frozen_layers)

    def restart_adapters(self) -> None:
        """Call this once the backbone has a saved model's weights, in which any earlier adapters are merged."""
        adapters.zero_lora_b(self)
        self.may_hold_merged_lora = bool(self.config.lora.rank)

    def keep_merged_lora(self, dtype: torch.dtype) -> None:
        """Prepare the fp32 weights for matrix products in `dtype`, so that rounding erases no merged update."""
        if self.may_hold_merged_lora and dtype == torch.bfloat16:
            adapters.keep_bf16_remainders(self.encoder.model)

    def choose_attention(self, device: torch.device, dtype: torch.dtype, group: Group | None = None) -> Verdict:
        """Follow `model.attention`, for matrix products in `dtype`. Every rank of `group` must call this."""
        architecture = self.backbone.architecture
        if not self.encoder.fast:
            if self.config.attention == "triton":
                raise UserError("model.attention=triton needs the fast encoder, and this model runs the stock one")
            self.attention = Verdict("stock", "transformers runs the backbone")
            return self.attention
        head_size = architecture.hidden_size // architecture.num_attention_heads
        head_size = getattr(architecture, "attention_head_size", head_size)
        relative = bool(getattr(architecture, "relative_attention", False))
        self.attention = choose_attention(self.config.attention, device, dtype, head_size, relative, group)
        if self.attention.backend != "cpu":
            self.encoder.attention = self.attention.backend
            log.info("Attention: %s", self.attention)
        return self.attention

    def featurizer(self) -> Featurizer:
        return self.backbone.featurizer(self.config, self.head)

    def collate(self, questions: Sequence[Features]) -> Batch:
        pad_id = self.backbone.tokenizer.pad_token_id or 0
        if pad_id >= self.backbone.architecture.vocab_size:  # a decoder's tokenizer may add one that has no embedding
            pad_id = 0
        return collate(questions, pad_id, causal=self.encoder.family.causal, option_edges=self.head.reads_option_edges)

    def scores(self, batch: Batch) -> Tensor:
        """[Q, most options], -inf for the options that a question lacks."""
        tokens = self.encoder(batch, self.head.reads_pooled_only)
        scores = self.head(tokens, batch)
        if self.entailment:
            scores = self.head.get_submodule("entailment_gate")(self.entailment(tokens, batch), scores, batch)
        return scores

    def forward(self, batch: Batch) -> Tensor:
        """Each question's loss, [Q]."""
        scores = self.scores(batch)
        shares = scores.detach().float().softmax(1)
        best = shares == shares.amax(1, keepdim=True)  # a tie among k options counts 1/k
        self.num_correct = (best / best.sum(1, keepdim=True).clamp(min=1)).gather(1, batch.labels[:, None]).sum()
        if self.entailment:  # the sum is a logit, whatever the head's own scores are
            return F.cross_entropy(scores, batch.labels, reduction="none")
        return self.head.loss(scores, batch)

    def chance_loss(self, options: int) -> float:
        return math.log(options) if self.entailment else self.head.chance_loss(options)

    @torch.no_grad()
    def probabilities(self, questions: Sequence[Features]) -> list[list[float]]:
        """Each question's probabilities, from one batch. The caller sets `eval()` and any autocast."""
        shares = self.scores(self.collate(questions).to(next(self.parameters()).device)).softmax(1).cpu()
        if not shares.isfinite().all():
            raise Diverged("the model's scores are not finite. Train it with a lower train.lr, or in bf16 or fp32.")
        rows = shares.tolist()
        return [row[: len(question["input_ids"])] for row, question in zip(rows, questions, strict=True)]

    def describe(self) -> dict[str, Any]:
        """Return what a run's summary says of the reader."""
        return {
            "encoder": "fast" if self.encoder.fast else "stock",
            "layout": self.config.layout,
            "attention": self.attention._asdict() if self.attention else None,
            "trained_parameters": sum(each.numel() for each in self.parameters() if each.requires_grad),
            "graph_kernels": None,
            **self.head.describe(next(self.parameters()).device),
        }
