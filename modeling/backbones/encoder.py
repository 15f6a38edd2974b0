"""Running a backbone on a batch, in either layout, by the fast path or by transformers."""

import logging
from typing import Any

import torch
from torch import Tensor, nn

from mcreason.common.errors import UserError
from mcreason.modeling.backbones import packed
from mcreason.modeling.backbones.family import Family, PackedFamily
from mcreason.modeling.inputs.batch import Batch
from mcreason.modeling.inputs.features import Segment
from mcreason.modeling.inputs.sharing import Packing
from mcreason.modeling.kernels.sequences import PackedSequences, Padding

log = logging.getLogger(__name__)

MAX_STOCK_SHARED_TOKENS = 4096
"""A stock encoder's attention grows with the square of all the options together."""


class Encoder(nn.Module):
    """A batch to token vectors [S, L, H]."""

    def __init__(self, model: Any, family: Family, fast: bool) -> None:
        super().__init__()
        self.model, self.family = model, family
        self.checkpointing = False
        self.attention: str | None = None
        """The fast path's attention backend. Without one, it is the device's plain one."""
        obstacle = family.unsupported(model.config) if isinstance(family, PackedFamily) else None
        if fast and obstacle:
            log.info("Using the stock encoder, as the fast one does not cover this backbone: %s", obstacle)
        self.fast = fast and isinstance(family, PackedFamily) and not obstacle

    def checkpoint_layers(self) -> None:
        """Recompute each layer in the backward pass instead of keeping its activations."""
        self.checkpointing = True
        if not self.fast:
            self.family.checkpoint_layers(self.model)

    def forward(self, batch: Batch, pooled_only: bool = False) -> Tensor:
        """With `pooled_only`, all vectors but those of `batch.pooled` may be left as zeros."""
        packing, device = batch.packing, batch.input_ids.device
        inputs = {"input_ids": batch.input_ids}
        if getattr(self.model.config, "type_vocab_size", 0) > 1:
            inputs["token_type_ids"] = _token_types(batch.segments)
        if not self.fast and packing.owners is None:
            mask = torch.arange(batch.input_ids.shape[1]) < torch.tensor(batch.lengths)[:, None]
            return self.family.run(self.model, inputs, mask.to(device, non_blocking=True))

        sources = packing.sources.to(device, non_blocking=True)
        inputs = {name: ids.flatten().index_select(0, sources) for name, ids in inputs.items()}
        if pooled_only and self.fast:
            first = torch.tensor([0, *batch.lengths[:-1]]).cumsum(0)  # the fast encoder's models pool the first token
            rows = first if packing.copies is None else packing.copies[first]
            hidden, real = self._fast(inputs, packing, rows.to(device, non_blocking=True)), batch.pooled_tokens
        else:
            hidden = self._fast(inputs, packing) if self.fast else self._stock_shared(inputs, packing)  # [T, H]
            real = sources
            if packing.copies is not None:
                hidden = hidden.index_select(0, packing.copies.to(device, non_blocking=True))
                real = packing.real.to(device, non_blocking=True)
        padded = hidden.new_zeros(batch.input_ids.numel(), hidden.shape[1]).index_copy_(0, real, hidden)
        return padded.unflatten(0, batch.input_ids.shape)

    def _fast(self, inputs: dict[str, Tensor], packing: Packing, rows: Tensor | None = None) -> Tensor:
        assert isinstance(self.family, PackedFamily)
        ids = inputs["input_ids"]
        return packed.encode(
            self.model,
            self.family,
            ids,
            inputs.get("token_type_ids"),
            PackedSequences(packing.lengths, ids.device, packing.positions, packing.owners),
            attention=self.attention or ("cpu" if ids.device.type == "cpu" else "sdpa"),
            checkpointing=self.checkpointing,
            rows=rows,
        )

    def check_shared_length(self, tokens: int) -> None:
        if tokens > MAX_STOCK_SHARED_TOKENS and not (self.fast or self.family.causal):
            raise UserError(
                f"a question has {tokens:,} tokens with all its options, and the stock encoder takes at most "
                f"{MAX_STOCK_SHARED_TOKENS:,} in the shared layout. Use model.layout=separate."
            )

    def _stock_shared(self, inputs: dict[str, Tensor], packing: Packing) -> Tensor:
        assert packing.positions is not None and packing.owners is not None
        lengths, device = packing.lengths, inputs["input_ids"].device
        self.check_shared_length(max(lengths))
        padding = Padding(lengths, max(lengths), device)
        positions = padding.pad(packing.positions.to(device, non_blocking=True))
        owners = padding.pad(packing.owners.to(device, non_blocking=True) + 1) - 1
        seeing, seen = owners[:, :, None], owners[:, None]
        # Padding has the owner -1, and sees padding alone.
        visible = (seeing == seen) | (torch.minimum(seeing, seen) == 0)
        padded = {name: padding.pad(ids) for name, ids in inputs.items()}
        return padding.pack(self.family.run_shared(self.model, padded, positions, visible))


def _token_types(segments: Tensor) -> Tensor:
    """0 up to and including the first separator, and 1 after it."""
    special = segments == Segment.NONE
    return (special.cumsum(1) - special.long() >= 2).long()
