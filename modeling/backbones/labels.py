"""A classifier's labels, from the content of its config.json. It loads no torch."""

from collections.abc import Mapping
from typing import Any


def entailment_label(config: Mapping[str, Any]) -> int | None:
    """Return the output that means entailment, which differs between checkpoints. Either mapping may name it."""
    by_id = [(label, index) for index, label in (config.get("id2label") or {}).items()]
    labels = [*(config.get("label2id") or {}).items(), *by_id]
    return next((int(index) for label, index in labels if str(label).strip().lower().startswith("entail")), None)


def labels_by_id(config: Mapping[str, Any]) -> dict[int, str]:
    """Return `id2label`, by which transformers counts the outputs, or else what `label2id` implies."""
    implied = {int(index): str(label) for label, index in (config.get("label2id") or {}).items()}
    return {int(index): label for index, label in (config.get("id2label") or implied).items()}
