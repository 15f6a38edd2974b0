"""Answer multiple-choice questions with the model in this folder. It does not need mcreason.

    python predict.py < questions.jsonl

A line holds `context` (the passage, if there is one), `question` and `options`. It gets a line of probabilities.
"""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer


class Model:
    def __init__(self, folder: str | Path = Path(__file__).parent) -> None:
        folder = Path(folder)
        settings = json.loads((folder / "tokenizer_config.json").read_bytes())
        self.max_length, self.input_names = settings["model_max_length"], settings["model_input_names"]
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.encode_special_tokens = True  # a question's own "[SEP]" is text
        self.pad, self.unknown, *self.markers = (
            self.tokenizer.token_to_id(settings.get(f"{name}_token") or "") for name in ("pad", "unk", "cls", "sep")
        )
        self.session = self.network = None
        if (folder / "model.onnx").exists():
            from onnxruntime import InferenceSession

            self.session = InferenceSession(str(folder / "model.onnx"), providers=["CPUExecutionProvider"])
        else:
            from transformers import AutoModelForMultipleChoice

            self.network = AutoModelForMultipleChoice.from_pretrained(folder).requires_grad_(False)

    def encode(self, context: str, question: str, options: Sequence[str]) -> dict[str, np.ndarray]:
        """Return arrays of [1, options, tokens]. The first text is cut, alike for all, until the longest pair fits."""
        context, question, *options = (" ".join(text.split()) for text in (context, question, *options))
        texts = [context, *(f"{question} {each}" for each in options)] if context else [question, *options]
        first, *seconds = self.tokenizer.encode_batch(texts, add_special_tokens=False)
        room = self.max_length - self.tokenizer.num_special_tokens_to_add(True) - max(map(len, seconds))
        if room < 1:
            raise ValueError(f"the question and its longest option are too long for {self.max_length} tokens")
        first.truncate(room, direction="right" if context and question else "left")  # what is asked keeps its end
        pairs = [self.tokenizer.post_process(first, second) for second in seconds]
        inputs = {name: np.zeros((1, len(pairs), max(map(len, pairs))), np.int64) for name in self.input_names}
        inputs["input_ids"] += self.pad or 0
        for row, pair in enumerate(pairs):
            # SentencePiece finds "[SEP]" in a text even when it is told not to.
            tokens = zip(pair.ids, pair.special_tokens_mask, strict=True)
            ids = [self.unknown if token in self.markers and not added else token for token, added in tokens]
            values: dict = {"input_ids": ids, "attention_mask": pair.attention_mask, "token_type_ids": pair.type_ids}
            for name, array in inputs.items():
                array[0, row, : len(ids)] = values[name]
        return inputs

    def probabilities(self, context: str, question: str, options: Sequence[str]) -> list[float]:
        inputs = self.encode(context, question, options)
        if self.session:
            return self.session.run(["probabilities"], inputs)[0][0].tolist()
        import torch

        assert self.network
        logits = self.network(**{name: torch.from_numpy(array) for name, array in inputs.items()}).logits
        return logits[0].softmax(0).tolist()


if __name__ == "__main__":
    model = Model()
    for line in filter(str.strip, sys.stdin):
        asked = json.loads(line)
        shares = model.probabilities(asked.get("context", ""), asked["question"], asked["options"])
        print(json.dumps({"id": asked.get("id"), "prediction": int(np.argmax(shares)), "probabilities": shares}))
