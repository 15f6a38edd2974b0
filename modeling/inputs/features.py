"""From a question to features: one token sequence for each option, with its segments and discourse units."""

import copy
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple, TypedDict

from mcreason.common.question import Question
from mcreason.modeling.inputs import discourse
from mcreason.modeling.inputs.cutting import option_limit
from mcreason.modeling.inputs.template import Template

# What a token is, other than a member of the unit with that number.
NO_UNIT = -1
_CONNECTIVE = -2

PARTS = ("passage", "question", "option", "evidence")
"""The parts whose cut tokens are counted, in the order of `cut`."""


class Segment(IntEnum):
    NONE = 0  # special tokens and padding
    PASSAGE = 1
    QUESTION = 2
    OPTION = 3
    EVIDENCE = 4


class Features(TypedDict):
    """The outer lists have an entry for each option."""

    input_ids: list[list[int]]
    segments: list[list[int]]
    units: list[list[int]]
    """Each token's discourse unit, counted from 0, or NO_UNIT."""
    connectives: list[list[bool]]
    """For each unit, whether a connective joins it to the one before; otherwise punctuation does."""
    label: int | None
    cut: list[int]
    """Tokens lost to the length limit by passage, question, longest option and evidence."""
    shared: list[list[bool]]
    """Whether all options share each token. It is empty in the separate layout, as `positions` is."""
    positions: list[list[int]]


def cut_parts(features: Features) -> list[str]:
    return [part for part, tokens in zip(PARTS, features["cut"], strict=True) if tokens]


def encoded_tokens(features: Features) -> int:
    """How many tokens the backbone reads."""
    repeats = sum(sum(row) for row in features["shared"][1:])
    return sum(map(len, features["input_ids"])) - repeats


def batch_tokens(features: Features) -> int:
    """A question's size in a batch's budget. A head still gets every option's whole sequence, which counts if huge."""
    return max(encoded_tokens(features), sum(map(len, features["input_ids"])) // 4)


class Part(NamedTuple):
    segment: Segment
    ids: list[int]
    roles: list[int]
    text: str = ""
    """As the tokenizer read it, with each run of white space made one space."""
    spans: Sequence[discourse.Span] = ()
    offsets: Sequence[tuple[int, int]] = ()
    """Where in `text` each token lies, as far as a sequence could reach."""
    own: bool = False
    """It belongs to one option."""
    skipped: int = 0
    """Tokens cut from its start."""

    def first(self, count: int) -> "Part":
        return self._replace(ids=self.ids[:count], roles=self.roles[:count])

    def last(self, count: int) -> "Part":
        skipped = len(self.ids) - count
        return self._replace(ids=self.ids[skipped:], roles=self.roles[skipped:], skipped=skipped)


class Featurizer:
    """Builds `[CLS] passage [SEP] question option [SEP] evidence [SEP]`, leaving out the parts that are empty.

    A separator also follows the question if `separate_question` is set, as CEGI has it, or if the first segment is
    empty. With `evidence_first`, evidence follows the passage within that segment. An option's own evidence follows
    the question's.
    """

    cutting = "balanced"
    """`train.cutting`. Only a training run sets it, so every saved model answers with `balanced`."""

    def __init__(
        self,
        tokenizer: Any,
        max_length: int,
        separate_question: bool,
        *,
        template: Template | None = None,
        shared: bool = False,
        evidence_first: bool = False,
        omit: Sequence[str] = (),
    ) -> None:
        # A copy of its own, since a tokenizer's file may ask for padding or truncation.
        self.splitter = copy.deepcopy(tokenizer.backend_tokenizer)
        self.splitter.no_padding()
        self.splitter.no_truncation()
        self.splitter.encode_special_tokens = True  # a user's "[SEP]" is text
        special = tokenizer.cls_token_id, tokenizer.sep_token_id
        self.template = template or Template([special[0]], [special[1]], [special[1]])
        self.max_length, self.separate_question = max_length, separate_question
        self.shared, self.evidence_first, self.omit = shared, evidence_first, sorted(omit)
        # SentencePiece finds "[SEP]" in a text even when it is told not to.
        self._as_text = {} if self.template.causal else dict.fromkeys(special, tokenizer.unk_token_id)

    def settings(self) -> list[Any]:
        """All that decides the features, besides the question and this code."""
        choices = self.max_length, self.separate_question, self.shared, self.evidence_first, self.cutting
        return [self.splitter.to_str(), self.template, *choices, discourse.CONNECTIVES, *self.omit]

    def __call__(self, question: Question) -> Features:
        rows, cut = self.sequences(question)
        chains = [_chain(parts) for parts in rows]
        shared, positions = _share(rows, self.template.causal) if self.shared else ([], [])
        return Features(
            input_ids=[[token for part in parts for token in part.ids] for parts in rows],
            segments=[[value for part in parts for value in [int(part.segment)] * len(part.ids)] for parts in rows],
            units=[units for units, _ in chains],
            connectives=[connectives for _, connectives in chains],
            label=question.label,
            cut=cut,
            shared=shared,
            positions=positions,
        )

    def sequences(self, question: Question) -> tuple[list[list[Part]], list[int]]:
        """Each option's parts as the model reads them, in order and equally many, and the tokens cut from `PARTS`."""
        question = question.without(self.omit)
        separate, template = self._separates(question), self.template
        passage, asked, evidence, *options = self.parts(question)
        own = self.own_evidence(question)
        start, separator, after_premise = (_special(ids) for ids in template[:3])
        after_question = separator if self._has_premise(question) else after_premise

        # The longest option decides the cuts, so that every option is read against the same text.
        longest_own = max(len(part.ids) for part in own)
        option_lengths = [len(option.ids) for option in options]
        wanted = [len(passage.ids), len(asked.ids), max(option_lengths), len(evidence.ids) + longest_own]
        room = self.max_length - len(start.ids) - len(separator.ids)
        kept = [0] * 4
        separators = [len(after_premise.ids), len(after_question.ids) if separate else 0, 0, len(separator.ids)]
        if self.evidence_first:
            separators[3] = 0 if passage.ids else len(after_premise.ids)
        allowed = list(wanted)
        if self.cutting == "balanced":
            needs = [want and want + extra for want, extra in zip(wanted, separators, strict=True)]
            allowed[2] = min(wanted[2], option_limit(room, needs[0], needs[1], needs[3], option_lengths))
        for index in 2, 1, 0, 3:
            if index == 3 and self.evidence_first:
                separators[3] = 0 if kept[0] else len(after_premise.ids)
            kept[index] = max(0, min(allowed[index], room - separators[index]))
            room -= kept[index] + separators[index] if kept[index] else 0
        passage, asked = (
            part.last(count) if part.segment == self._stem(question) else part.first(count)
            for part, count in ((passage, kept[0]), (asked, kept[1]))
        )
        evidence = evidence.first(max(0, kept[3] - longest_own))  # an option's own is the last to go

        rows = []
        for option, its_evidence in zip(options, own, strict=True):
            known = [evidence, its_evidence.first(kept[3])] if kept[3] else []
            premise = [passage, *known] if self.evidence_first else [passage]
            row = [start._replace(own=not template.causal)]
            if kept[0] or (self.evidence_first and known):
                row += [*premise, after_premise]
            row += [asked, after_question] if asked.ids and separate else [asked]
            row += [option.first(kept[2]), separator._replace(own=True)]
            if known and not self.evidence_first:
                row += [*known, separator._replace(own=bool(longest_own))]
            rows.append(row)
        return rows, [want - keep for want, keep in zip(wanted, kept, strict=True)]

    def parts(self, question: Question) -> list[Part]:
        """Passage, question, its evidence and each option, before any cut."""
        question = question.without(self.omit)
        joined, stem = not self._separates(question), self._stem(question)
        return [
            self._part(Segment.PASSAGE, question.context, keeps_end=stem == Segment.PASSAGE),
            self._part(Segment.QUESTION, question.question, keeps_end=stem == Segment.QUESTION),
            self._part(Segment.EVIDENCE, " ".join(question.evidence), self._after_passage(question)),
            *(self._part(Segment.OPTION, text, joined)._replace(own=True) for text in question.options),
        ]

    def own_evidence(self, question: Question) -> list[Part]:
        """Return each option's own evidence, before any cut."""
        if not any(question.option_evidence):
            return [Part(Segment.EVIDENCE, [], [])] * len(question.options)
        joined = self._after_passage(question.without(self.omit)) or bool(question.evidence)
        texts = map(" ".join, question.option_evidence)
        return [self._part(Segment.EVIDENCE, text, joined)._replace(own=True) for text in texts]

    def _stem(self, question: Question) -> Segment | None:
        """Return the part that the options follow, which keeps its end when it is cut."""
        if self.cutting != "balanced":
            return None
        return Segment.QUESTION if question.question.strip() else Segment.PASSAGE

    def _after_passage(self, question: Question) -> bool:
        return self.evidence_first and bool(question.context.strip())

    def _has_premise(self, question: Question) -> bool:
        evidence = question.all_evidence if self.evidence_first else ()
        return any(text.strip() for text in (question.context, *evidence))

    def _separates(self, question: Question) -> bool:
        return self.separate_question or not self._has_premise(question)

    def _part(self, segment: Segment, text: str, joined: bool = False, keeps_end: bool = False) -> Part:
        text = " ".join(text.split())
        if joined and text:
            text = " " + text  # byte-level tokenizers mark a word's start by its space
        encoded = self.splitter.encode(text, add_special_tokens=False)
        spans, offsets = discourse.split(text), encoded.offsets[: None if keeps_end else self.max_length]
        ids = [self._as_text.get(token, token) for token in encoded.ids]
        return Part(segment, ids, _roles(spans, offsets), text, spans, offsets)


def _special(ids: list[int]) -> Part:
    return Part(Segment.NONE, ids, [NO_UNIT] * len(ids))


def _share(rows: list[list[Part]], causal: bool) -> tuple[list[list[bool]], list[list[int]]]:
    """Each token's flag and position. Shared text that follows an option's own starts after the longest of those."""
    flags: list[list[bool]] = [[] for _ in rows]
    positions: list[list[int]] = [[] for _ in rows]
    ends, own = [0] * len(rows), False
    for parts in zip(*rows, strict=True):
        own = parts[0].own or (causal and own)  # in a decoder, all that follows an option's own text depends on it
        if not own and parts[0].ids:
            ends = [max(ends)] * len(rows)
        for index, part in enumerate(parts):
            flags[index] += [not own] * len(part.ids)
            positions[index] += range(ends[index], ends[index] + len(part.ids))
            ends[index] += len(part.ids)
    return flags, positions


def _roles(spans: list[discourse.Span], offsets: list[tuple[int, int]]) -> list[int]:
    """For each token, the unit that it overlaps (by its place in `spans`), or else whether it is a connective."""
    roles = []
    first = 0
    for start, end in offsets:
        while first < len(spans) and spans[first].end <= start:
            first += 1
        role = NO_UNIT
        for index in range(first, len(spans)):
            if spans[index].start >= end:
                break
            if spans[index].kind == "unit":
                role = index
                break
            if spans[index].kind == "connective":
                role = _CONNECTIVE
        roles.append(role)
    return roles


def _chain(parts: list[Part]) -> tuple[list[int], list[bool]]:
    """Number the units through all parts. The delimiters between two units are one edge, and a connective wins."""
    units: list[int] = []
    connectives: list[bool] = []
    pending = False
    for part in parts:
        current = NO_UNIT
        for role in part.roles:
            if role == _CONNECTIVE:
                pending = True
            elif role not in (NO_UNIT, current):
                connectives.append(pending and bool(connectives))
                current, pending = role, False
            units.append(len(connectives) - 1 if role >= 0 else NO_UNIT)
    return units, connectives
