"""An encoder's weights in plain torch modules, under transformers' names, for the fast encoder to answer with.

Importing transformers' modeling code takes longer than all the rest of a first answer. A skeleton has no forward pass
and no initialisation of its own, so it serves only where every weight is then loaded.
"""

from typing import Any

import torch
from torch import Tensor, nn

BERTS = ("bert", "roberta", "xlm-roberta", "camembert")


def has_skeleton(config: Any) -> bool:
    known = config.model_type in (*BERTS, "deberta", "deberta-v2")
    return known and config.hidden_act == "gelu" and not getattr(config, "conv_kernel_size", 0)


def skeleton(config: Any) -> nn.Module:
    width, is_bert = config.hidden_size, config.model_type in BERTS
    has_positions = is_bert or config.position_biased_input
    embeddings = _module(
        word_embeddings=_embedding(config.vocab_size, width),
        position_embeddings=_embedding(config.max_position_embeddings, width) if has_positions else None,
        token_type_embeddings=_embedding(config.type_vocab_size, width) if config.type_vocab_size else None,
        LayerNorm=_norm(config),
        dropout=nn.Dropout(0),
    )
    return _module(config=config, embeddings=embeddings, encoder=_Encoder(config))


class _Encoder(nn.Module):
    conv = None

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.layer = nn.ModuleList(_layer(config) for _ in range(config.num_hidden_layers))
        self.relative_attention = config.model_type not in BERTS and config.relative_attention
        if not self.relative_attention:
            return
        is_v2, reach = config.model_type == "deberta-v2", config.max_relative_positions
        self.max_relative_positions = reach if reach >= 1 else config.max_position_embeddings
        self.position_buckets = getattr(config, "position_buckets", -1) if is_v2 else -1
        span = self.position_buckets if self.position_buckets > 0 else self.max_relative_positions
        self.rel_embeddings = _embedding(2 * span, config.hidden_size)
        normalized = is_v2 and "layer_norm" in getattr(config, "norm_rel_ebd", "none").lower()
        self.LayerNorm = _norm(config) if normalized else nn.Identity()

    def get_rel_embedding(self) -> Tensor:
        return self.LayerNorm(self.rel_embeddings.weight)


class _Intermediate(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        self.dense, self.intermediate_act_fn = nn.Linear(config.hidden_size, config.intermediate_size), nn.GELU()

    def forward(self, hidden: Tensor) -> Tensor:
        return self.intermediate_act_fn(self.dense(hidden))


def _layer(config: Any) -> nn.Module:
    def output(inputs: int) -> nn.Module:
        return _module(dense=nn.Linear(inputs, config.hidden_size), LayerNorm=_norm(config), dropout=nn.Dropout(0))

    heads = config.num_attention_heads
    inner = heads * getattr(config, "attention_head_size", config.hidden_size // heads)
    attention = _module(
        num_attention_heads=heads, dropout=nn.Dropout(0), pos_dropout=nn.Dropout(0), **_projections(config, inner)
    )
    return _module(
        attention=_module(self=attention, output=output(config.hidden_size)),
        intermediate=_Intermediate(config),
        output=output(config.intermediate_size),
    )


def _projections(config: Any, inner: int) -> dict[str, Any]:
    width = config.hidden_size
    if config.model_type in BERTS:
        return {name: nn.Linear(width, inner) for name in ("query", "key", "value")}
    if config.model_type == "deberta-v2":
        shared = getattr(config, "share_att_key", False)
        names = [
            "query",
            "key",
            "value",
            *(["pos_key", "pos_query"] if config.relative_attention and not shared else []),
        ]
        return {"share_att_key": shared, **{f"{name}_proj": nn.Linear(width, inner) for name in names}}
    parts: dict[str, Any] = {name: nn.Parameter(torch.empty(inner)) for name in ("q_bias", "v_bias")}
    parts["in_proj"] = nn.Linear(width, 3 * inner, bias=False)
    if config.relative_attention:
        parts |= {"pos_proj": nn.Linear(width, inner, bias=False), "pos_q_proj": nn.Linear(width, inner)}
    return parts


def _module(**members: Any) -> nn.Module:
    module = nn.Module()
    for name, member in members.items():
        setattr(module, name, member)
    return module


def _embedding(rows: int, width: int) -> nn.Embedding:
    return nn.Embedding.from_pretrained(torch.empty(rows, width), freeze=False)


def _norm(config: Any) -> nn.LayerNorm:
    norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
    norm.variance_epsilon = config.layer_norm_eps  # DeBERTa 1's name for it
    return norm
