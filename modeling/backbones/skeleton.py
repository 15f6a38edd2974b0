"""An encoder's weights in plain torch modules, under transformers' names, for the fast encoder to answer with.

Importing transformers' modeling code takes longer than all the rest of a first answer. A skeleton has no forward pass
and no initialisation of its own, so it serves only where every weight is then loaded.
"""

from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from mcreason.modeling.backbones.backbone import Backbone, Built, entailment_index
from mcreason.modeling.backbones.family import PackedFamily
from mcreason.modeling.backbones.pretrained import find_file, loading
from mcreason.modeling.config import ModelConfig

BERTS = ("bert", "roberta", "xlm-roberta", "camembert")


def for_answering(backbone: Backbone, config: ModelConfig) -> Backbone:
    """Return a backbone that builds a skeleton, where the fast encoder needs no more than that."""
    architecture, family = backbone.architecture, backbone.family
    fast = config.encoder == "fast" and isinstance(family, PackedFamily) and not family.unsupported(architecture)
    if not fast or architecture.model_type not in (*BERTS, "deberta", "deberta-v2"):
        return backbone
    plain = architecture.hidden_act == "gelu" and not getattr(architecture, "conv_kernel_size", 0)
    return _SkeletonBackbone(architecture, backbone.tokenizer) if plain else backbone


class _SkeletonBackbone(Backbone):
    def build(self, weights: str | None, entailment: bool = False, **options: Any) -> Built:
        """A pretrained file that is not exactly an NLI classifier of this config is left to transformers."""
        if weights is None:
            return Built(_skeleton(self.architecture), {}, None)
        return (self._classifier_from(weights) if entailment else None) or super().build(weights, entailment, **options)

    def _classifier_from(self, name: str) -> Built | None:
        assert self.family.classifier
        with loading(name):
            path = find_file(name, "model.safetensors")
            stored = {key: value.float() for key, value in load_file(path).items()} if path else {}
        model, (dense, _, output) = _skeleton(self.architecture), self.family.classifier
        kind, width = self.architecture.model_type, self.architecture.hidden_size
        prefix = "bert." if kind == "bert" else "roberta." if kind in BERTS else "deberta."
        sizes = {prefix + key: tuple(value.shape) for key, value in model.named_parameters()}
        sizes |= {f"{dense}.weight": (width, width), f"{dense}.bias": (width,)}
        sizes[f"{output}.weight"] = self.architecture.num_labels, width
        has_more_layers = any(f".layer.{self.architecture.num_hidden_layers}." in key for key in stored)
        if has_more_layers or any(key not in stored or stored[key].shape != size for key, size in sizes.items()):
            return None
        model.load_state_dict({key: stored[prefix + key] for key in model.state_dict()}, assign=True)
        classifier = {f"dense.{part}": stored[f"{dense}.{part}"] for part in ("weight", "bias")}
        logit = stored[f"{output}.weight"][entailment_index(self.architecture)]
        return Built(model, {}, classifier | {"logit.weight": logit[None]})


def _skeleton(config: Any) -> nn.Module:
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
        is_v2 = config.model_type == "deberta-v2"
        normalized = is_v2 and "layer_norm" in getattr(config, "norm_rel_ebd", "none").lower()
        self.LayerNorm = _norm(config) if normalized else nn.Identity()
        if not self.relative_attention:
            return
        reach = config.max_relative_positions
        self.max_relative_positions = reach if reach >= 1 else config.max_position_embeddings
        self.position_buckets = getattr(config, "position_buckets", -1) if is_v2 else -1
        span = self.position_buckets if self.position_buckets > 0 else self.max_relative_positions
        self.rel_embeddings = _embedding(2 * span, config.hidden_size)

    def get_rel_embedding(self) -> Tensor:
        return self.LayerNorm(self.rel_embeddings.weight)


def _layer(config: Any) -> nn.Module:
    def output(inputs: int) -> nn.Module:
        return _module(dense=_linear(inputs, config.hidden_size), LayerNorm=_norm(config), dropout=nn.Dropout(0))

    heads = config.num_attention_heads
    inner = heads * getattr(config, "attention_head_size", config.hidden_size // heads)
    attention = _module(
        num_attention_heads=heads, dropout=nn.Dropout(0), pos_dropout=nn.Dropout(0), **_projections(config, inner)
    )
    return _module(
        attention=_module(self=attention, output=output(config.hidden_size)),
        intermediate=_module(
            dense=_linear(config.hidden_size, config.intermediate_size), intermediate_act_fn=nn.GELU()
        ),
        output=output(config.intermediate_size),
    )


def _projections(config: Any, inner: int) -> dict[str, Any]:
    width = config.hidden_size
    if config.model_type in BERTS:
        return {name: _linear(width, inner) for name in ("query", "key", "value")}
    if config.model_type == "deberta-v2":
        shared = getattr(config, "share_att_key", False)
        names = [
            "query",
            "key",
            "value",
            *(["pos_key", "pos_query"] if config.relative_attention and not shared else []),
        ]
        return {"share_att_key": shared, **{f"{name}_proj": _linear(width, inner) for name in names}}
    parts: dict[str, Any] = {name: nn.Parameter(torch.empty(inner)) for name in ("q_bias", "v_bias")}
    parts["in_proj"] = _linear(width, 3 * inner, bias=False)
    if config.relative_attention:
        parts |= {"pos_proj": _linear(width, inner, bias=False), "pos_q_proj": _linear(width, inner)}
    return parts


def _module(**members: Any) -> nn.Module:
    module = nn.Module()
    for name, member in members.items():
        setattr(module, name, member)
    return module


def _linear(inputs: int, outputs: int, bias: bool = True) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias, device="meta")
    layer.weight = nn.Parameter(torch.empty(outputs, inputs))
    if bias:
        layer.bias = nn.Parameter(torch.empty(outputs))
    return layer


def _embedding(rows: int, width: int) -> nn.Embedding:
    return nn.Embedding.from_pretrained(torch.empty(rows, width), freeze=False)


def _norm(config: Any) -> nn.LayerNorm:
    norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
    norm.variance_epsilon = config.layer_norm_eps  # DeBERTa 1's name for it
    return norm
