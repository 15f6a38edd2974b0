"""Answer multiple-choice questions with the model in this folder. It does not need mcreason.

    python predict.py < questions.jsonl

A line holds `context` (the passage, if there is one), `question` and `options`. It gets a line of probabilities.
"""

import json
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer


class Model:
    def __init__(self, folder: str | Path = Path(__file__).parent) -> None:
        folder = Path(folder)
        settings = json.loads((folder / "tokenizer_config.json").read_bytes())
        self.max_length, self.input_names = settings["model_max_length"], settings["model_input_names"]
        text = (folder / "tokenizer.json").read_text("utf-8")
        template = json.loads(text)["post_processor"]["special_tokens"]
        self.start, self.between, self.end = (template[name]["ids"] for name in ("start", "between", "end"))
        tokenizer: Any = Tokenizer.from_str(text)
        # A question's own "[SEP]" is text. Version 1 of tokenizers is told so in another way than those before it.
        if hasattr(tokenizer, "compile"):
            tokenizer = tokenizer.compile()
            self.split = partial(tokenizer.encode, add_special_tokens=False, encode_special_tokens=True)
        else:
            tokenizer.encode_special_tokens = True
            self.split = partial(tokenizer.encode, add_special_tokens=False)
        self.pad, self.unknown = (tokenizer.token_to_id(settings.get(key) or "") for key in ("pad_token", "unk_token"))
        self.session = self.network = None
        if (folder / "model.onnx").exists():
            from onnxruntime import InferenceSession

            self.session = InferenceSession(str(folder / "model.onnx"), providers=["CPUExecutionProvider"])
        else:
            from transformers import AutoModelForMultipleChoice

            self.network = AutoModelForMultipleChoice.from_pretrained(folder).requires_grad_(False)

    def tokens(self, text: str) -> list[int]:
        """SentencePiece finds "[SEP]" in a text even when it is told not to."""
        return [self.unknown if token in self.start + self.end else int(token) for token in self.split(text).ids]

    def encode(self, context: str, question: str, options: Sequence[str]) -> dict[str, np.ndarray]:
        """Return arrays of [1, options, tokens]. The first text is cut, alike for all, until the longest pair fits."""
        context, question, *options = (" ".join(text.split()) for text in (context, question, *options))
        texts = [context, *(f"{question} {each}" for each in options)] if context else [question, *options]
        first, *seconds = map(self.tokens, texts)
        longest = max(map(len, seconds)) + len(self.start + self.between + self.end)
        if (room := self.max_length - longest) < 1:
            raise ValueError(f"the question and its longest option are too long for {self.max_length} tokens")
        first = first[:room] if context and question else first[-room:]  # what is asked keeps its end
        ids = np.full((1, len(options), len(first) + longest), self.pad or 0, np.int64)
        mask, types = np.zeros_like(ids), np.zeros_like(ids)
        opening = self.start + first + self.between
        for row, second in enumerate(seconds):
            pair = opening + second + self.end
            ids[0, row, : len(pair)], mask[0, row, : len(pair)] = pair, 1
            types[0, row, len(self.start + first) + 1 : len(pair)] = 1
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}
        return {name: inputs[name] for name in self.input_names}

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
    for line in filter(bytes.strip, sys.stdin.buffer):
        asked = json.loads(line)
        shares = model.probabilities(asked.get("context", ""), asked["question"], asked["options"])
        answer = {"id": asked.get("id"), "prediction": int(np.argmax(shares)), "probabilities": shares}
        sys.stdout.buffer.write(json.dumps(answer, ensure_ascii=False).encode(errors="backslashreplace") + b"\n")
        sys.stdout.flush()
