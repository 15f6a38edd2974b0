"""A reader as one of transformers' own multiple-choice classes.

Where a backbone's class is missing or pools in another way, its weights go into a class that computes the same.
"""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoConfig, AutoModelForMultipleChoice

from mcreason.inference.stock_head import Scorer, stock_head
from mcreason.modeling.backbones.families import family_of
from mcreason.modeling.backbones.pretrained import BUILDING
from mcreason.modeling.reader import Reader

Weights = dict[str, Tensor]

_BERT_SETTINGS = (
    *("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "hidden_act"),
    *("hidden_dropout_prob", "attention_probs_dropout_prob", "type_vocab_size", "layer_norm_eps", "pad_token_id"),
    "max_position_embeddings",
)
_RELATIVE_SETTINGS = ("relative_attention", "max_relative_positions", "position_biased_input", "pos_att_type")


def _as_electra(architecture: Any, weights: Weights) -> tuple[Any, Weights]:
    """ELECTRA has BERT's layers, and a pooler whose activation is a setting. BERT's is always tanh."""
    first = family_of(architecture).first_position(architecture)
    settings = {key: getattr(architecture, key) for key in _BERT_SETTINGS}
    settings["max_position_embeddings"] -= first
    positions = "embeddings.position_embeddings.weight"
    electra = AutoConfig.for_model("electra", embedding_size=architecture.hidden_size, **settings)
    return electra, weights | {positions: weights[positions][first:].clone()}


def _as_deberta_v2(architecture: Any, weights: Weights) -> tuple[Any, Weights]:
    """DeBERTa 1 has no multiple-choice class. It is DeBERTa 2 with one matrix for queries, keys and values."""
    settings = {key: getattr(architecture, key) for key in (*_BERT_SETTINGS, *_RELATIVE_SETTINGS)}
    renamed = {"q_bias": "query_proj.bias", "v_bias": "value_proj.bias", "pos_q_proj": "pos_query_proj"}
    renamed["pos_proj"] = "pos_key_proj"
    converted: Weights = {}
    for name, weight in weights.items():
        if name.endswith("in_proj.weight"):
            by_head = weight.unflatten(0, (architecture.num_attention_heads, 3, -1)).unbind(1)
            for part, matrix in zip(("query", "key", "value"), by_head, strict=True):
                converted[name.replace("in_proj", f"{part}_proj")] = matrix.flatten(0, 1).clone()
        else:
            converted[".".join(renamed.get(word, word) for word in name.split("."))] = weight
    for name in [name for name in converted if name.endswith("key_proj.weight")]:
        converted[name.replace(".weight", ".bias")] = torch.zeros(len(converted[name]))
    return AutoConfig.for_model("deberta-v2", **settings), converted


_EQUIVALENTS = {
    "deberta": _as_deberta_v2,
    **dict.fromkeys(("bert", "roberta", "xlm-roberta", "camembert"), _as_electra),
}


def can_express(architecture: Any, scorer: Scorer | None) -> bool:
    """With no scorer, whether it could with the plain head's."""
    scorer = scorer or Scorer(torch.zeros(0), torch.zeros(0), "gelu", torch.zeros(0))
    return architecture.model_type in _EQUIVALENTS or stock_head(architecture, scorer) is not None


def write_stock_model(folder: Path, reader: Reader, scorer: Scorer) -> None:
    architecture = reader.backbone.architecture
    weights = {name: weight.detach() for name, weight in reader.encoder.model.named_parameters()}
    if not stock_head(architecture, scorer):
        architecture, weights = _EQUIVALENTS[architecture.model_type](architecture, weights)
    head = stock_head(architecture, scorer)
    assert head
    settings = {key: value for key, value in architecture.to_dict().items() if key not in ("id2label", "label2id")}
    with BUILDING, torch.device("meta"):
        model = AutoModelForMultipleChoice.from_config(type(architecture).from_dict(settings | head.config))
    own, prefix = model.state_dict(), model.base_model_prefix
    named = {name if name in own else f"{prefix}.{name}": value for name, value in (weights | head.tensors).items()}
    model.load_state_dict(named, assign=True)
    model.save_pretrained(folder)
