"""What mcreason needs to know of one kind of backbone."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import layer_norm

from mcreason.modeling.inputs.template import Template
from mcreason.modeling.kernels.linear import compute_dtype, project
from mcreason.modeling.kernels.relative import Distances
from mcreason.modeling.kernels.sequences import PackedSequences


class Family:
    """An encoder that runs through transformers. A subclass says where its kind differs."""

    model_types: tuple[str, ...] = ()
    """As transformers' `config.model_type` names them."""
    causal = False
    """A token sees only those before it."""
    classifier: tuple[str, str, str] | None = None
    """In a checkpoint for sequence classification: the pooling layer, its activation and the output layer."""
    has_own_layers = True
    """Each layer has weights of its own, so that the lowest can be frozen."""

    def refusal(self, config: Any) -> str | None:
        """Why a model with this transformers config cannot be trained at all, if so."""
        return None

    def sharing_refusal(self, config: Any, max_length: int) -> str | None:
        """Why `run_shared` cannot serve this model, if so."""
        return None

    def template(self, tokenizer: Any, as_pair: bool) -> Template | None:
        """None if the tokenizer lacks the tokens. `as_pair` ends the first segment as a pair classifier learnt it."""
        if tokenizer.cls_token_id is None or tokenizer.sep_token_id is None:
            return None
        between = max(1, tokenizer.num_special_tokens_to_add(pair=True) - 2) if as_pair else 1  # RoBERTa has two
        return Template([tokenizer.cls_token_id], [tokenizer.sep_token_id], [tokenizer.sep_token_id] * between)

    def first_position(self, config: Any) -> int:
        """The position id of a sequence's first token."""
        return 0

    def max_length(self, config: Any) -> int | None:
        """The most tokens in a sequence; None if there is no limit."""
        positions = getattr(config, "max_position_embeddings", -1)
        return positions - self.first_position(config) if positions > 0 else None

    def prepare(self, model: Any) -> None:
        """Mend a stock model that has just been built."""

    def checkpoint_layers(self, model: Any) -> None:
        """Have the stock model recompute each layer in the backward pass."""
        # transformers 5.17 has only the older name, which version 6 drops.
        enable = getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable
        enable({"use_reentrant": False})
        model.disable_input_require_grads()  # or the backward pass would go on through frozen layers

    def run(self, model: Any, inputs: dict[str, Tensor], mask: Tensor) -> Tensor:
        """The stock model's last hidden state [S, L, H], for `input_ids` and any `token_type_ids`, right-padded."""
        return model(**inputs, attention_mask=mask.long()).last_hidden_state

    def run_shared(self, model: Any, inputs: dict[str, Tensor], positions: Tensor, visible: Tensor) -> Tensor:
        """The same under explicit positions [S, L], counted from 0, and a mask [S, L, L] of what each token sees."""
        position_ids = positions + self.first_position(model.config)
        return model(**inputs, position_ids=position_ids, attention_mask=mask_bias(visible, model)).last_hidden_state


class PackedFamily(Family):
    """An encoder built like BERT, which the fast encoder can run. A subclass says where its kind differs."""

    def unsupported(self, config: Any) -> str | None:
        """Why the fast encoder cannot run a model with this transformers config, if so."""
        return None

    def position_ids(self, model: Any, input_ids: Tensor, packing: PackedSequences) -> Tensor:
        """[T] rows of the absolute position embeddings."""
        return packing.send(packing.positions + self.first_position(model.config))

    def projections(self, attention: Any) -> tuple[Any, ...]:
        """The modules that give queries, keys and values."""
        return attention.query, attention.key, attention.value

    def projection_biases(self, attention: Any) -> list[Tensor]:
        return [projection.bias for projection in self.projections(attention)]

    def project(self, attention: Any, hidden: Tensor) -> tuple[Tensor, ...]:
        """[T, H] to queries, keys and values, each [T, A, D]."""
        hidden = hidden.to(compute_dtype(hidden))  # or each projection would make and keep its own copy
        heads = attention.num_attention_heads
        return tuple(project(module, hidden).unflatten(1, (heads, -1)) for module in self.projections(attention))

    def distances(self, model: Any, width: int) -> Distances | None:
        """The embeddings of relative positions, if the model has them."""
        return None

    def position_projections(self, attention: Any) -> tuple[Any, Any]:
        """The modules that turn `distances` into keys and into queries."""
        raise NotImplementedError

    def epsilon(self, norm: Any) -> float:
        return float(norm.eps)

    def normalize(self, norm: Any, hidden: Tensor) -> Tensor:
        """DeBERTa 1 spells its layer norm out in many operations; torch's single one computes the same."""
        return layer_norm(hidden, norm.weight.shape, norm.weight, norm.bias, self.epsilon(norm))

    def convolves(self, model: Any) -> bool:
        """Whether the first layer's output goes through `convolve`, with the embeddings."""
        return False

    def convolve(self, model: Any, embedded: Tensor, hidden: Tensor, packing: PackedSequences) -> Tensor:
        raise NotImplementedError


def mask_bias(visible: Tensor, model: Any) -> Tensor:
    """[S, L, L] to the [S, 1, L, L] that transformers adds to the attention's scores."""
    device = visible.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else model.dtype
    return torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, torch.finfo(dtype).min)[:, None]
