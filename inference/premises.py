"""From a question to a premise and a hypothesis for each option, as a classifier's own tokenizer lays them out."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from mcreason.common.errors import UserError
from mcreason.common.question import Question
from mcreason.inference.text_codec import MAX_TOKEN_CHARACTERS, TextCodec
from mcreason.modeling.inputs.cutting import option_limit
from mcreason.modeling.inputs.features import PARTS


class Pair(NamedTuple):
    input_ids: tuple[int, ...]
    token_type_ids: tuple[int, ...]
    """Empty if the tokenizer gives none."""


class _Texts(NamedTuple):
    passage: str
    question: str
    options: Sequence[str]
    evidence: str
    own_evidence: Sequence[str]

    @classmethod
    def of(cls, texts: Sequence[str]) -> "_Texts":
        """From passage, question, evidence, each option, and then each option's own evidence."""
        passage, question, evidence, *rest = texts
        return cls(passage, question, rest[: len(rest) // 2], evidence, rest[len(rest) // 2 :])


class PairEncoder:
    """It places and cuts a question's parts as `Featurizer` does with `evidence_first`, but as text."""

    def __init__(self, codec: TextCodec, max_length: int) -> None:
        self.codec, self.max_length = codec, max_length

    def __call__(self, question: Question) -> tuple[list[Pair], list[str]]:
        """Return each option's pair, and the parts that were cut."""
        pairs, read, whole = self._fitted(question)
        *cut, own_cut = (kept != given for kept, given in zip(read, whole, strict=True))
        cut[3] |= own_cut
        return pairs, [part for part, was_cut in zip(PARTS, cut, strict=True) if was_cut]

    def as_read(self, question: Question) -> Question:
        """Return the question without the sentences of evidence that are cut whole."""
        _, read, _ = self._fitted(question)
        own = tuple(map(_begun, question.option_evidence, read.own_evidence))
        return replace(question, evidence=_begun(question.evidence, read.evidence), option_evidence=own)

    def _fitted(self, question: Question) -> tuple[list[Pair], _Texts, _Texts]:
        """Return the pairs, the texts in them, and those texts before any cut."""
        evidence = question.evidence, *(question.option_evidence or [()] * len(question.options))
        shared, *own = map(" ".join, evidence)
        parts = question.context, question.question, shared, *question.options, *own
        whole = [self.codec.as_text(" ".join(text.split())) for text in parts]
        stem, reach = 1 if whole[1] else 0, MAX_TOKEN_CHARACTERS * self.max_length
        texts = [text[-reach:] if index == stem else text[:reach] for index, text in enumerate(whole)]
        tokens, read = self.codec.encode(texts), texts
        room = self.max_length - self.codec.tokenizer.num_special_tokens_to_add(pair=True)
        # What is far too long is not even tried whole, with a copy of the passage for each option.
        is_cut = sum(map(len, tokens[:3])) + max(map(len, tokens[3:])) > 2 * self.max_length
        while True:  # tokens merge across the seams, so one cut may not be enough
            if is_cut:
                counts = _kept(list(map(len, tokens)), room)
                read = [self.codec.shortened(texts[n], tokens[n], counts[n], n == stem) for n in range(len(texts))]
            pairs = self._pairs(_Texts.of(read))
            if (excess := max(len(pair.input_ids) for pair in pairs) - self.max_length) <= 0:
                break
            room, is_cut = room - excess if is_cut else room, True
            if room < 2:
                raise UserError(f"question {question.id} cannot be cut to the model's {self.max_length} tokens")
        for pair in pairs:
            self.codec.check_embedded(pair.input_ids)
        return pairs, _Texts.of(read), _Texts.of(whole)

    def _pairs(self, texts: _Texts) -> list[Pair]:
        premises = [_joined(texts.passage, texts.evidence, own) for own in texts.own_evidence]
        hypotheses = [_joined(texts.question, option) for option in texts.options]
        if not any(premises):
            premises, hypotheses = [_joined(texts.question)] * len(premises), list(map(_joined, texts.options))
        encoded = self.codec.tokenizer(premises, hypotheses, verbose=False)
        types = encoded.get("token_type_ids") or [()] * len(premises)
        # Some models need a token, and a decoder's tokenizer adds none to empty texts.
        empty = [self.codec.tokenizer.eos_token_id or 0]
        rows = zip(encoded["input_ids"], types, strict=True)
        return [Pair(tuple(ids or empty), tuple(kinds)) for ids, kinds in rows]


def _joined(*texts: str) -> str:
    return " ".join(filter(None, map(str.strip, texts)))


def _begun(sentences: Sequence[str], read: str) -> tuple[str, ...]:
    """Return those sentences that start within `read`. White space is not counted, as decoding may add some."""
    starts, end = accumulate((len("".join(text.split())) for text in sentences), initial=0), len("".join(read.split()))
    return tuple(text for text, start in zip(sentences, starts, strict=False) if start < end)


def _kept(lengths: list[int], room: int) -> list[int]:
    """Return how many tokens each text keeps. Evidence is the first to go, and an option's own the last of that."""
    passage, question, evidence, *rest = lengths
    options, own = rest[: len(rest) // 2], rest[len(rest) // 2 :]
    limit = min(max(options), option_limit(room, passage, question, evidence + max(own), options))
    room -= limit
    kept = []
    for length in question, passage, max(own), evidence:
        kept.append(max(0, min(length, room)))
        room -= kept[-1]
    question, passage, longest_own, evidence = kept
    return [passage, question, evidence, *[limit] * len(options), *[longest_own] * len(own)]
