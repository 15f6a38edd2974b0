"""The plain head under the names of transformers' `...ForMultipleChoice`: a pooling layer and a classifier."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mcreason.modeling.backbones.skeleton import BERTS
from mcreason.modeling.heads.plain import EntailmentHead, PlainHead
from mcreason.modeling.reader import Reader

STOCK_ONLY = ("classifier.", "sequence_summary.", "logits_proj.")
"""Prefixes of the tensors that a saved model holds for the stock class alone."""
_TANH_POOLERS = {**dict.fromkeys(BERTS, "pooler.dense"), "albert": "pooler"}
_OTHER_CLASSIFIERS = {"xlm": "logits_proj", "flaubert": "logits_proj", "funnel": "classifier.linear_out"}


class Scorer(NamedTuple):
    """An option's logit is `output @ activation(weight @ first token + bias)`."""

    weight: Tensor
    bias: Tensor
    activation: str
    output: Tensor
    """With the temperature folded in."""


class StockHead(NamedTuple):
    tensors: dict[str, Tensor]
    config: dict[str, Any]


def scorer_of(reader: Reader, weights: Mapping[str, Tensor], temperature: float) -> Scorer | None:
    """Return None for a head that does more. `weights` are named as the reader's parameters."""
    if type(reader.head) is PlainHead:
        dense, activation, output = "head.score.0", "gelu", "head.score.3"
    elif type(reader.head) is EntailmentHead and (classifier := reader.backbone.family.classifier):
        dense, activation, output = "head.entailment.dense", classifier[1], "head.entailment.logit"
    else:
        return None
    weight, bias = (weights[f"{dense}.{name}"].detach().clone() for name in ("weight", "bias"))
    return Scorer(weight, bias, activation, weights[f"{output}.weight"].detach() / temperature)


def stock_head(architecture: Any, scorer: Scorer) -> StockHead | None:
    """Return None if this kind of backbone's stock class pools in another way."""
    kind, config = architecture.model_type, {}
    if kind == "deberta-v2":
        pooler = "pooler.dense"
        config = {"pooler_hidden_act": scorer.activation, "pooler_hidden_size": architecture.hidden_size}
    elif kind == "electra":
        pooler = "sequence_summary.summary"
        config = {"summary_activation": scorer.activation, "summary_type": "first"}
        config |= {"summary_use_proj": True, "summary_proj_to_labels": False}
    elif kind in _TANH_POOLERS and scorer.activation == "tanh":
        pooler = _TANH_POOLERS[kind]
    else:
        return None
    tensors = {f"{pooler}.weight": scorer.weight, f"{pooler}.bias": scorer.bias}
    return StockHead(tensors | {"classifier.weight": scorer.output, "classifier.bias": torch.zeros(1)}, config)


def for_saved_model(reader: Reader, weights: Mapping[str, Tensor], details: Mapping[str, Any]) -> StockHead:
    """What to add to a saved backbone, so that `AutoModelForMultipleChoice` answers as the reader does, or fails.

    It would fill in a missing classifier at random, but it refuses one of the wrong size.
    """
    from transformers.models.auto.modeling_auto import MODEL_FOR_MULTIPLE_CHOICE_MAPPING_NAMES as CLASSES

    architecture = reader.backbone.architecture
    if architecture.model_type not in CLASSES:
        return StockHead({}, {})
    scorer = scorer_of(reader, weights, details.get("temperature", 1.0))
    reads_pairs = reader.config.layout == "separate" and not details["evidence"] and _tokenizer_agrees(reader)
    if scorer and reads_pairs and not reader.config.omit and (head := stock_head(architecture, scorer)):
        return StockHead(head.tensors, head.config | {"architectures": [CLASSES[architecture.model_type]]})
    return StockHead({f"{_OTHER_CLASSIFIERS.get(architecture.model_type, 'classifier')}.weight": torch.zeros(0)}, {})


def _tokenizer_agrees(reader: Reader) -> bool:
    """Whether the tokenizer gives a pair of texts the special tokens and token types that the reader learnt."""
    tokenizer, backbone = reader.backbone.tokenizer, reader.backbone
    template = backbone.family.template(tokenizer, as_pair=reader.config.entailment)
    assert template
    pair, word = tokenizer("a", "a"), tokenizer.encode("a", add_special_tokens=False)
    first = [*template.start, *word, *template.after_premise]
    ids = [*first, *word, *template.separator]
    kinds = getattr(backbone.architecture, "type_vocab_size", 0)
    types = [int(kinds > 1 and place > len(template.start) + len(word)) for place in range(len(ids))]
    return bool(pair["input_ids"] == ids and (not kinds or pair.get("token_type_ids", [0] * len(ids)) == types))
