"""Runs a generator's GPT-2, BERT or later decoder on unpadded tokens, with attention supplied by the caller.

The reader's fast encoder cannot serve, as a generator needs causal masks and a KV cache.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from mcreason.modeling.backbones.family import Family
from mcreason.modeling.kernels.sdpa_attention import without_cudnn

DECODER_TYPES = ("gemma", "gemma3_text", "llama", "mistral", "olmo2", "phi3", "qwen2", "qwen3", "smollm3")
"""The model types that `Decoder` runs. Each is tested against the stock model."""
_ATTENTION = "mcreason_generator"
"""transformers builds no mask for an attention function that it does not know."""

Attend = Callable[[int, Tensor], Tensor]
"""(layer index, qkv [tokens, heads + 2 * kv_heads, size]) to attention's output, [tokens, heads * size]."""


class Tokens(NamedTuple):
    ids: Tensor  # [tokens]
    positions: Tensor  # [tokens]
    after_prompt: Tensor  # [tokens], bool


class Transformer(ABC):
    """Runs a transformers model, which keeps the weights."""

    attention_dropout: float

    def __init__(self, model: Any) -> None:
        self.model = model
        self.heads: int = model.config.num_attention_heads

    @abstractmethod
    def states(self, tokens: Tokens, attend: Attend, wanted: Tensor, checkpointing: bool = False) -> Tensor:
        """The last layer's states at the indices `wanted`, [wanted, width]."""

    def split(self, qkv: Tensor) -> tuple[Tensor, Tensor]:
        """From [rows, length, heads + 2 * kv_heads, size] to the two inputs of `attention`."""
        qkv = qkv.transpose(1, 2)
        return qkv[:, : self.heads], qkv[:, self.heads :]

    def attention(self, index: int, query: Tensor, kv: Tensor, visible: Tensor) -> Tensor:
        """From [rows, heads, queries, size], [rows, 2 * kv_heads, keys, size] and [rows, queries, keys] to the
        output, [rows * queries, heads * size]."""
        rows, heads, queries, size = query.shape
        key, value = kv.chunk(2, dim=1)
        # Heads that share keys are laid end to end as queries, so that no key or value is copied.
        if (group := heads // key.shape[1]) > 1:
            query, visible = query.reshape(rows, -1, group * queries, size), visible.repeat(1, group, 1)
        dropout = self.attention_dropout if self.model.training else 0.0
        scale = self._scale(index, size)
        with without_cudnn():
            output = F.scaled_dot_product_attention(query, key, value, visible[:, None], dropout_p=dropout, scale=scale)
        return output.reshape(rows, heads, queries, size).transpose(1, 2).flatten(2).flatten(0, 1)

    def logits(self, hidden: Tensor) -> Tensor:
        """[tokens, vocabulary], always in fp32: GPT-2's logits lie near -100, where bf16 moves in steps of 0.5."""
        return fp32_linear(self.model.get_output_embeddings(), self._head_transform(hidden))

    def _scale(self, index: int, size: int) -> float:
        return size**-0.5

    def _head_transform(self, hidden: Tensor) -> Tensor:
        return hidden


class _Layered(Transformer):
    """Calls the layers' parts itself, and so finishes the last layer for the wanted tokens alone."""

    layers: nn.ModuleList

    def states(self, tokens: Tokens, attend: Attend, wanted: Tensor, checkpointing: bool = False) -> Tensor:
        def layer(index: int, hidden: Tensor) -> Tensor:
            block = self.layers[index]
            attended = attend(index, self._qkv(block, hidden).unflatten(1, (3 * self.heads, -1)))
            if index == len(self.layers) - 1:
                hidden, attended = hidden[wanted], attended[wanted]
            return self._after_attention(block, hidden, attended)

        hidden = self._embed(*tokens)
        for index in range(len(self.layers)):
            hidden = checkpoint(layer, index, hidden, use_reentrant=False) if checkpointing else layer(index, hidden)
        return self._final_norm(hidden)

    @abstractmethod
    def _embed(self, ids: Tensor, positions: Tensor, after_prompt: Tensor) -> Tensor:
        """[tokens, width]."""

    @abstractmethod
    def _qkv(self, block: Any, hidden: Tensor) -> Tensor:
        """The part of a layer before attention, [tokens, 3 * width]."""

    @abstractmethod
    def _after_attention(self, block: Any, hidden: Tensor, attended: Tensor) -> Tensor:
        """The part of a layer after attention."""

    def _final_norm(self, hidden: Tensor) -> Tensor:
        return hidden


class Gpt2(_Layered):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.layers = model.transformer.h
        self.attention_dropout = model.config.attn_pdrop

    def _embed(self, ids: Tensor, positions: Tensor, after_prompt: Tensor) -> Tensor:
        body = self.model.transformer
        return body.drop(body.wte(ids) + body.wpe(positions))

    def _qkv(self, block: Any, hidden: Tensor) -> Tensor:
        return block.attn.c_attn(block.ln_1(hidden))

    def _after_attention(self, block: Any, hidden: Tensor, attended: Tensor) -> Tensor:
        hidden = hidden + block.attn.resid_dropout(block.attn.c_proj(attended))
        inner = block.mlp.c_fc(block.ln_2(hidden))
        # The stock gelu_new is the same function, spelt as eight tensor operations.
        fused = self.model.config.activation_function == "gelu_new"
        inner = F.gelu(inner, approximate="tanh") if fused else block.mlp.act(inner)
        return hidden + block.mlp.dropout(block.mlp.c_proj(inner))

    def _scale(self, index: int, size: int) -> float:
        config = self.model.config
        scale = size**-0.5 if config.scale_attn_weights else 1.0
        return scale / (index + 1) if config.scale_attn_by_inverse_layer_idx else scale

    def _final_norm(self, hidden: Tensor) -> Tensor:
        return self.model.transformer.ln_f(hidden)


class Bert(_Layered):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.layers = model.bert.encoder.layer
        self.attention_dropout = model.config.attention_probs_dropout_prob
        head = model.cls.predictions
        if head.bias is not head.decoder.bias:  # With untied embeddings it is never read, and would get no gradient.
            head.bias.requires_grad_(False)

    def _embed(self, ids: Tensor, positions: Tensor, after_prompt: Tensor) -> Tensor:
        segments = after_prompt.long().clamp(max=self.model.config.type_vocab_size - 1)
        embeddings = self.model.bert.embeddings
        return embeddings(input_ids=ids[None], token_type_ids=segments[None], position_ids=positions[None])[0]

    def _qkv(self, block: Any, hidden: Tensor) -> Tensor:
        attention = block.attention.self
        return torch.cat([attention.query(hidden), attention.key(hidden), attention.value(hidden)], dim=1)

    def _after_attention(self, block: Any, hidden: Tensor, attended: Tensor) -> Tensor:
        hidden = block.attention.output(attended, hidden)
        return block.output(block.intermediate(hidden), hidden)

    def _head_transform(self, hidden: Tensor) -> Tensor:
        return self.model.cls.predictions.transform(hidden)


def _attention(module: Any, query: Tensor, key: Tensor, value: Tensor, *_: Any, **options: Any) -> tuple[Tensor, None]:
    """From [1, heads, tokens, size], with rotary positions applied, to [1, tokens, width]."""
    qkv = torch.cat([query[0], key[0], value[0]]).transpose(0, 1)
    return options["attend"](module.layer_idx, qkv)[None], None


class Decoder(Transformer):
    """Llama and its like run their own forward pass, whose attention function calls `attend`."""

    def __init__(self, model: Any) -> None:
        from transformers import AttentionInterface  # slow to import, and a reader alone does not need it

        AttentionInterface.register(_ATTENTION, _attention)
        super().__init__(model)
        self.attention_dropout = model.config.attention_dropout
        self._checkpointing = False
        model.set_attn_implementation(_ATTENTION)

    def states(self, tokens: Tokens, attend: Attend, wanted: Tensor, checkpointing: bool = False) -> Tensor:
        if checkpointing and not self._checkpointing:
            Family().checkpoint_layers(self.model)
            self._checkpointing = True
        ids, positions, _ = tokens
        output = self.model.base_model(ids[None], position_ids=positions[None], use_cache=False, attend=attend)
        return output.last_hidden_state[0, wanted]

    def _scale(self, index: int, size: int) -> float:
        return float(self.model.base_model.layers[index].self_attn.scaling)


def fp32_linear(linear: nn.Linear, hidden: Tensor) -> Tensor:
    """Apply a linear layer in fp32, whatever its dtype and under autocast too."""
    with torch.autocast(hidden.device.type, enabled=False):
        return F.linear(hidden.float(), linear.weight.float(), None if linear.bias is None else linear.bias.float())
