"""DeBERTa 1, and what DeBERTa 2 and 3 have in common with it."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from mcreason.modeling.backbones.family import PackedFamily
from mcreason.modeling.kernels.linear import compute_dtype, is_bare, linear
from mcreason.modeling.kernels.relative import Distances


class Disentangled(PackedFamily):
    """An encoder whose attention scores have terms for relative positions."""

    classifier = ("pooler.dense", "gelu", "classifier")

    def unsupported(self, config: Any) -> str | None:
        if sorted(config.pos_att_type or []) != (["c2p", "p2c"] if config.relative_attention else []):
            return "its relative attention is not c2p with p2c"
        if getattr(config, "talking_head", False):
            return "it has talking heads"
        if getattr(config, "embedding_size", config.hidden_size) != config.hidden_size:
            return "its embeddings are not as wide as its layers"
        return None

    def max_length(self, config: Any) -> int | None:
        return super().max_length(config) if config.position_biased_input else None

    def buckets(self, model: Any) -> int:
        """How many logarithmic buckets the distances fall into; 0 or less if each has its own embedding."""
        return 0

    def distances(self, model: Any, width: int) -> Distances | None:
        encoder = model.encoder
        if not encoder.relative_attention:
            return None
        return Distances(encoder.get_rel_embedding(), width, self.buckets(model), encoder.max_relative_positions)

    def run_shared(self, model: Any, inputs: dict[str, Tensor], positions: Tensor, visible: Tensor) -> Tensor:
        """The stock model takes no relative positions, but its layers do."""
        encoder = model.encoder
        hidden = embedded = model.embeddings(**inputs, position_ids=positions)
        relative = self.stock_distances(model, positions[:, :, None] - positions[:, None])
        table = encoder.get_rel_embedding()
        for number, layer in enumerate(encoder.layer):
            hidden = layer(hidden, visible[:, None], relative_pos=relative, rel_embeddings=table)[0]
            if number == 0 and self.convolves(model):
                hidden = self.stock_convolve(model, embedded, hidden, positions, visible)
        return hidden

    def stock_distances(self, model: Any, distances: Tensor) -> Tensor:
        """[S, L, L] as the stock layer takes them."""
        return distances[:, None]

    def stock_convolve(
        self, model: Any, embedded: Tensor, hidden: Tensor, positions: Tensor, visible: Tensor
    ) -> Tensor:
        raise NotImplementedError


class Deberta(Disentangled):
    model_types = ("deberta",)

    def prepare(self, model: Any) -> None:
        for layer in model.encoder.layer:
            _mend_autocast(layer.attention.self)

    def projections(self, attention: Any) -> tuple[Any, ...]:
        """One matrix, whose rows are ordered by head."""
        return (attention.in_proj,)

    def projection_biases(self, attention: Any) -> list[Tensor]:
        """DeBERTa 1 keeps the biases outside `in_proj`, and its keys have none."""
        biases = attention.q_bias, torch.zeros_like(attention.q_bias), attention.v_bias
        return [torch.cat([bias.view(attention.num_attention_heads, -1) for bias in biases], dim=1).flatten()]

    def project(self, attention: Any, hidden: Tensor) -> tuple[Tensor, ...]:
        (bias,) = self.projection_biases(attention)
        if is_bare(attention.in_proj):
            projected = linear(hidden, attention.in_proj.weight, bias)
        else:
            projected = attention.in_proj(hidden)
            projected = projected + bias.to(projected.dtype)
        return projected.unflatten(1, (attention.num_attention_heads, 3, -1)).unbind(2)

    def position_projections(self, attention: Any) -> tuple[Any, Any]:
        return attention.pos_proj, attention.pos_q_proj

    def epsilon(self, norm: Any) -> float:
        return float(norm.variance_epsilon)

    def run_shared(self, model: Any, inputs: dict[str, Tensor], positions: Tensor, visible: Tensor) -> Tensor:
        # The stock layer clamps distances to the sequence's length, which positions with gaps can exceed.
        length = positions.shape[1]
        more = max(int(positions.max()) + 1 - length, 0)
        inputs = {name: pad(values, (0, more)) for name, values in inputs.items()}
        hidden = super().run_shared(model, inputs, pad(positions, (0, more)), pad(visible, (0, more, 0, more)))
        return hidden[:, :length]


def _mend_autocast(attention: Any) -> None:
    """The stock layer adds an fp32 bias to its 16-bit queries, and then masks 16-bit scores with fp32's minimum."""
    split_heads = attention.transpose_for_scores
    attention.transpose_for_scores = lambda values: split_heads(values.to(compute_dtype(values)))
