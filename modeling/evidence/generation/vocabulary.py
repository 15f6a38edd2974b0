"""A generator's texts as tokens and back, and which tokens it may write.

    BERT       [CLS] part [SEP] part [SEP] target [SEP]
    a decoder  its start token, part | part | target, then a newline

A decoder's separator and end token are ordinary text, which it reads well before any training. White space inside a
text becomes one space, so a newline never means anything else.
"""

import re
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mcreason.common.errors import UserError
from mcreason.modeling.evidence.generation.sequences import Example, TokenizedExample

# U+FFFD is what a part of a character's bytes decodes to.
_WORD = re.compile(r"[^\W_]|\ufffd")
_SENTENCE_END = re.compile(r"""[.!?]["'”’)\]]*$""")
_TITLE = re.compile(r"\b(mr|mrs|ms|dr|prof|st|mt|vs) ?\.$", re.IGNORECASE)


class TokenMasks(NamedTuple):
    """Each is a boolean tensor [vocabulary]."""

    banned_first: Tensor
    """A text begins with a word or a number, so it is never empty."""
    banned_later: Tensor
    stops: Tensor


class Vocabulary:
    def __init__(self, tokenizer: Any, size: int, max_prompt_length: int, max_length: int, *, model_type: str) -> None:
        """`size` is the number of the model's embeddings."""
        bert = model_type == "bert"
        self.tokenizer = tokenizer
        self.size = size
        self.max_prompt_length = max_prompt_length
        self.max_length = max_length
        self.mask: int | None = tokenizer.mask_token_id if bert else None
        self.start: int = tokenizer.cls_token_id if bert else tokenizer.eos_token_id
        if model_type not in ("bert", "gpt2") and tokenizer.bos_token_id is not None:
            self.start = tokenizer.bos_token_id
        self.separator = [tokenizer.sep_token_id] if bert else self._tokenize(" |")
        end = self.separator if bert else self._newline()
        if len(end) != 1 or None in (self.start, *end) or (bert and self.mask is None):
            needed = "[CLS], [SEP] and [MASK]" if bert else "an end of text and a newline"
            raise UserError(f"The tokenizer of {tokenizer.name_or_path} needs tokens for {needed}.")
        if len(tokenizer) > size:
            raise UserError(f"{tokenizer.name_or_path} has {len(tokenizer)} tokens but only {size} embeddings.")
        self.end = end[0]

    def encode(self, text: str) -> list[int]:
        words = text.split()
        return self._tokenize(" " + " ".join(words)) if words else []

    def _tokenize(self, text: str) -> list[int]:
        return self.tokenizer(text, add_special_tokens=False, split_special_tokens=True, verbose=False)["input_ids"]

    def _newline(self) -> list[int]:
        """As it follows a word: on its own, SentencePiece puts a space in front of it."""
        ids = self._tokenize("a\n")[len(self._tokenize("a")) :]
        return [] if self.tokenizer.unk_token_id in ids else ids

    def prompt(self, parts: tuple[str, ...]) -> list[int]:
        body = [token for ids in map(self.encode, parts) if ids for token in ids + self.separator]
        return [self.start, *body[-(self.max_prompt_length - 1) :]]

    def example(self, example: Example) -> TokenizedExample:
        """A target that is cut has no end token, since it does not end there. An option always has one to score."""
        prompt = self.prompt(example.prompt)
        target = [*self.encode(example.target), self.end][: self.max_length]
        if example.label is None or not example.options:
            return TokenizedExample(prompt, target)
        options = [[*self.encode(option)[: self.max_length - 1], self.end] for option in example.options]
        return TokenizedExample(prompt, target, options, example.label)

    def decode(self, tokens: list[int]) -> str:
        text = self.tokenizer.decode([token for token in tokens if token != self.end])
        return " ".join(text.split())

    def rules(self, sentence: bool) -> TokenMasks:
        """With `sentence`, a token that ends in . ! or ?, before any closing quotes or brackets, also stops a text."""
        rules, sentence_ends = self._tables
        return rules._replace(stops=rules.stops | sentence_ends) if sentence else rules

    def ends_in_title(self, tokens: list[int]) -> bool:
        """Whether the last token is the full stop of a word such as "Mr.", which does not stop a text after all."""
        return tokens[-1] != self.end and bool(_TITLE.search(self.decode(tokens)))

    @cached_property
    def _tables(self) -> tuple[TokenMasks, Tensor]:
        known = len(self.tokenizer)
        texts = self.tokenizer.backend_tokenizer.decode_batch([[token] for token in range(self.size)])
        banned = torch.tensor(["\n" in text or text.startswith("[unused") for text in texts])
        banned[self.tokenizer.all_special_ids] = True
        for token, added in self.tokenizer.added_tokens_decoder.items():  # chat markers and reserved tokens
            banned[token] |= added.special or bool(re.fullmatch(r"<.+>", added.content))
        banned[self.separator[-1]] = True
        banned[known:] = True
        opens = torch.tensor([bool(_WORD.search(text)) and not text.startswith("##") for text in texts])
        is_end = torch.arange(self.size) == self.end
        sentence_ends = torch.tensor([bool(_SENTENCE_END.search(text)) for text in texts])
        return TokenMasks(banned_first=banned | ~opens, banned_later=banned & ~is_end, stops=is_end), sentence_ends
