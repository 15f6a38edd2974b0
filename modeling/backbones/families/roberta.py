"""RoBERTa, XLM-RoBERTa and CamemBERT: BERT, with positions counted on from the padding id."""

from typing import Any

import torch
from torch import Tensor

from mcreason.modeling.backbones.families.bert import Bert
from mcreason.modeling.kernels.sequences import PackedSequences


class Roberta(Bert):
    model_types = ("roberta", "xlm-roberta", "camembert")
    classifier = ("classifier.dense", "tanh", "classifier.out_proj")

    def first_position(self, config: Any) -> int:
        return int(config.pad_token_id) + 1

    def position_ids(self, model: Any, input_ids: Tensor, packing: PackedSequences) -> Tensor:
        if not packing.plain:
            return super().position_ids(model, input_ids, packing)
        # Left to count by itself, the stock model skips the padding id even within the text.
        padding_id = model.config.pad_token_id
        counted = (input_ids != padding_id).long()
        count = counted.cumsum(0)
        first = packing.send(torch.arange(packing.tokens) - packing.offsets)
        return (count - (count - counted)[first]) * counted + padding_id
