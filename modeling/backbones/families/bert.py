"""BERT."""

from typing import Any

from mcreason.modeling.backbones.family import PackedFamily


class Bert(PackedFamily):
    model_types: tuple[str, ...] = ("bert",)
    classifier = ("bert.pooler.dense", "tanh", "classifier")

    def unsupported(self, config: Any) -> str | None:
        if getattr(config, "is_decoder", False):
            return "the model is a decoder"
        if getattr(config, "position_embedding_type", "absolute") != "absolute":
            return "its position embeddings are not absolute"
        return None
