"""The entailment logits of any classifier that transformers runs."""

import math
from collections.abc import Sequence
from itertools import groupby

import torch
from transformers import AutoModelForSequenceClassification

from mcreason.common.errors import UserError
from mcreason.common.files import read_json
from mcreason.common.process_group import Group
from mcreason.inference import batching
from mcreason.inference.peft_adapter import base_of
from mcreason.inference.premises import Pair
from mcreason.inference.transformers_model import TransformersModel
from mcreason.modeling.backbones.labels import entailment_label, labels_by_id
from mcreason.modeling.backbones.pretrained import find_file, load_config


class Classifier(TransformersModel):
    """Only pairs of equal length share a pass, as models differ in how they take padding, and some take none."""

    def __init__(self, name: str, group: Group, precision: str = "auto") -> None:
        config = load_config(base_of(name))
        # transformers drops a label2id that comes alone, and an adapter may have labels that its base lacks.
        files = (read_json(path) for each in (name, base_of(name)) if (path := find_file(each, "config.json")))
        stated = next((content for content in files if entailment_label(content) is not None), {})
        config.id2label, config.label2id = labels_by_id(stated) or config.id2label, stated.get("label2id")
        self.label = entailment_label(stated)
        if self.label is None or not 0 <= self.label < config.num_labels:
            raise UserError(f"{name} has {config.num_labels} outputs, and none of them is labelled entailment")
        super().__init__(AutoModelForSequenceClassification, name, config, group, precision)
        # A decoder is scored at its last token that is no padding, and refuses a batch if it knows of no such token.
        padding = stated.get("pad_token_id", getattr(self.config, "pad_token_id", None))
        self.config.pad_token_id = -1 if padding is None else padding

    def positions(self) -> list[int]:
        """Return every limit that the model sets on a pair's tokens."""
        limits = [getattr(self.config, key, None) or 0 for key in ("max_position_embeddings", "max_seq_len")]
        for name, module in self.model.named_modules():
            if name.endswith("position_embeddings") and getattr(module, "padding_idx", None) is not None:
                limits.append(len(module.weight) - module.padding_idx - 1)  # they count on from the padding id
        return [limit - self.virtual_tokens for limit in limits if limit > 0]

    def entailment_logits(self, pairs: Sequence[Pair]) -> list[float]:
        distinct = list(dict.fromkeys(pairs))  # so that equal options tie exactly
        sizes = [len(pair.input_ids) for pair in distinct]

        def work(batch: list[int]) -> list[float]:
            with self.running():
                alike = ([distinct[index] for index in indices] for _, indices in groupby(batch, sizes.__getitem__))
                return torch.cat([self.run(rows) for rows in alike]).tolist()

        budget = batching.token_budget(self.group, batching.bytes_per_token(self.config, max(sizes, default=0)))
        budget = 1 if self.reads_alone else budget
        found = dict(zip(distinct, batching.map_in_batches(self.group, sizes, budget, work), strict=True))
        if not all(map(math.isfinite, found.values())):
            raise batching.not_finite(self.dtype)
        return [found[pair] for pair in pairs]

    def run(self, pairs: Sequence[Pair]) -> torch.Tensor:
        """The logits of pairs of equal length."""
        tokens = torch.tensor([pair.input_ids for pair in pairs], device=self.group.device)
        inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
        if pairs[0].token_type_ids:
            inputs["token_type_ids"] = torch.tensor([pair.token_type_ids for pair in pairs], device=tokens.device)
        return self.logits(**{key: inputs[key] for key in inputs if key in self.parameters})[:, self.label].float()
