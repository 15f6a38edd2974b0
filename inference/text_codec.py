"""A user's text to a model's tokens and back, through any transformers tokenizer."""

import re
from collections.abc import Sequence
from typing import Any

from mcreason.common.errors import UserError

MAX_TOKEN_CHARACTERS = 32
"""Text beyond this many characters for each token that the model takes is not even tokenized."""


class TextCodec:
    def __init__(self, tokenizer: Any, embedded: int | None = None) -> None:
        """`embedded` is how many tokens the model has embeddings for. Added tokens beyond that are read as text."""
        self.tokenizer, self.embedded = tokenizer, embedded or len(tokenizer)
        added = tokenizer.added_tokens_decoder
        if any(index not in added for index in range(self.embedded, len(tokenizer))):
            raise self._mismatch()
        escaped = {token.content for index, token in added.items() if token.special or index >= self.embedded}
        self._escaped = re.compile("|".join(map(re.escape, sorted(escaped))) or "(?!)")

    def encode(self, texts: Sequence[str]) -> list[tuple[int, ...]]:
        return list(map(tuple, self.tokenizer(list(texts), add_special_tokens=False, verbose=False)["input_ids"]))

    def shortened(self, text: str, tokens: Sequence[int], count: int, keep_end: bool) -> str:
        """Return `text`, whose tokens are given, cut to `count` of them."""
        if count >= len(tokens):
            return text
        part = tokens[len(tokens) - count :] if keep_end else tokens[:count]
        return str(self.tokenizer.decode(part, clean_up_tokenization_spaces=False)).strip("\ufffd")

    def as_text(self, text: str) -> str:
        """A zero-width space keeps a user's `<|im_end|>` from ending the turn."""
        return self._escaped.sub(lambda found: f"{found[0][0]}\u200b{found[0][1:]}", text)

    def check_embedded(self, tokens: Sequence[int]) -> None:
        if (last := max(tokens, default=0)) >= self.embedded:
            raise self._mismatch(f", so not for {self.tokenizer.convert_ids_to_tokens(last)!r}")

    def _mismatch(self, detail: str = "") -> UserError:
        return UserError(
            f"the tokenizer of {self.tokenizer.name_or_path} has {len(self.tokenizer):,} tokens, but the model has "
            f"embeddings for {self.embedded:,}{detail}. They come from different models, or the embeddings were not "
            "resized."
        )
