"""A model at work: from questions, through their evidence, to answers."""

import logging
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, NamedTuple

import torch

from mcreason.common.errors import Diverged, UserError
from mcreason.common.process_group import Group
from mcreason.common.question import Question
from mcreason.inference import saved
from mcreason.inference.abstention import Threshold
from mcreason.inference.batching import (
    answering_dtype,
    bytes_per_token,
    fitting,
    map_in_batches,
    not_finite,
    token_budget,
)
from mcreason.inference.calibration import tempered
from mcreason.inference.checkpoint import CheckpointModel
from mcreason.inference.citations import Citation, citations, has_retrieved, without_retrieved
from mcreason.inference.locate import is_checkpoint
from mcreason.modeling.evidence.controls import mismatched
from mcreason.modeling.evidence.evidence_sources import EvidenceSource, add_evidence, open_sources
from mcreason.modeling.inputs.features import Features, Part, Segment, batch_tokens, cut_parts
from mcreason.modeling.reader import Reader

log = logging.getLogger(__name__)

QUESTIONS_AT_ONCE = 512
"""Questions are sorted by length within stretches of this many, which bounds the memory."""


class Answer(NamedTuple):
    question: Question
    """With the evidence that the model read."""
    probabilities: list[float]
    cut: Sequence[str] = ()
    """The parts that lost text to the model's length: any of `PARTS`, and a language model's `examples`."""
    abstained: bool | None = None
    """Whether it is too unsure for the target accuracy. None if there is no target."""
    readings: Sequence[Question] = ()
    """The question as each model that has a corpus read it, without the sentences that it had no room for."""

    @property
    def prediction(self) -> int:
        return self.probabilities.index(max(self.probabilities))

    @property
    def text(self) -> str:
        return self.question.options[self.prediction]

    @property
    def sources(self) -> list[Citation] | None:
        """None if no corpus was searched."""
        return citations(self.readings, self.prediction) if self.readings else None

    def judged(self, threshold: Threshold | None) -> "Answer":
        return self._replace(abstained=threshold.abstains(self.probabilities)) if threshold else self


def model_sources(folder: Path, group: Group, retrieved: EvidenceSource | None) -> dict[str, EvidenceSource]:
    """Those that the model in `folder` was trained with. `retrieved` searches its corpus, which it need not hold."""
    opened = {"retrieved": retrieved} if retrieved else {}
    if is_checkpoint(folder):
        return CheckpointModel(folder).sources(group, opened)
    return open_sources(folder / saved.EVIDENCE, saved.read_manifest(folder)["evidence"], group, opened)


def mean_of_scores(one: Sequence[float], other: Sequence[float]) -> list[float]:
    """The probabilities from the mean of two sets of logits. Their sum picks the same option, but is overconfident."""
    least = sys.float_info.min  # a probability may have rounded to 0
    roots = [math.sqrt(max(a, least)) * math.sqrt(max(b, least)) for a, b in zip(one, other, strict=True)]
    total = math.fsum(roots)
    return [each / total for each in roots]


class BaseAnswerer(ABC):
    """Any model that answers. A call changes nothing in it, so many threads may answer at once."""

    group: Group
    sources: dict[str, EvidenceSource]
    max_length: int
    scoring: str | None = None
    """In words, how a model that was not trained for this scores an option."""
    reads_twice = False
    """It was not trained on retrieved sentences, so it scores each option with them and without."""

    @abstractmethod
    def score(self, questions: Sequence[Question]) -> tuple[list[list[float]], list[list[str]]]:
        """Each question's probabilities, from the evidence that it has, and the parts of it that were cut."""

    def add_retrieval(self, source: EvidenceSource) -> None:
        """Give a corpus to a model that was not trained with one, before it first answers."""
        self.sources, self.reads_twice = {**self.sources, "retrieved": source}, True

    def final_score(self, questions: Sequence[Question]) -> tuple[list[list[float]], list[list[str]]]:
        """`score`, as answers have it: the mean of both readings, if the model `reads_twice`."""
        if not self.reads_twice:
            return self.score(questions)
        bare = list(map(without_retrieved, questions))
        places = {question: place for place, question in enumerate(dict.fromkeys(bare))}  # ablations share theirs
        rows, cuts = self.score(list(places))
        rows, cuts = [rows[places[each]] for each in bare], [cuts[places[each]] for each in bare]
        if informed := [index for index, question in enumerate(questions) if has_retrieved(question)]:
            for index, row, cut in zip(informed, *self.score([questions[index] for index in informed]), strict=True):
                rows[index], cuts[index] = mean_of_scores(rows[index], row), list(dict.fromkeys([*cut, *cuts[index]]))
        return rows, cuts

    def as_read(self, question: Question) -> Question:
        """Without the sentences of evidence that are cut whole, where the model can tell which those are."""
        return question

    def answer(self, questions: Iterable[Question], evidence: str = "own") -> Iterator[Answer]:
        """One answer for each question, in their order. Each reads its `own` evidence, `none`, or an `other` one's."""
        count = cut = informed = matched = 0
        sources = {} if evidence == "none" else self.sources
        if evidence != "none" and "given" not in sources:
            questions = _noting_unread_evidence(questions)
        for chunk in _chunks_of_several(each.question for each in add_evidence(questions, sources)):
            informed += sum(bool(question.all_evidence) for question in chunk)
            read = mismatched(chunk) if evidence == "other" else chunk
            matched += sum(map(has_retrieved, chunk))
            probabilities, cuts = self.final_score(read)
            for question, row, parts in zip(read, probabilities, cuts, strict=True):
                answer = Answer(question, row, parts)
                if "retrieved" in sources:
                    answer = answer._replace(readings=[self.as_read(question) if "evidence" in parts else question])
                yield answer
            count, cut = count + len(chunk), cut + sum(map(bool, cuts))
        if evidence != "own" and not (informed if sources else self.sources):
            log.warning("The model reads no evidence for these questions, so --evidence changes nothing")
        elif sources and self.reads_twice:
            level = logging.WARNING if count and not matched else logging.INFO
            log.log(level, "The corpus has sentences for %d of %d questions", matched, count)
        elif sources and count and not informed and not self.scoring:
            log.warning("The model was trained with evidence (%s), and no question had any", ", ".join(sources))
        if cut:
            log.info("%d of %d questions were cut to the model's %d tokens", cut, count, self.max_length)


def _noting_unread_evidence(questions: Iterable[Question]) -> Iterator[Question]:
    remaining = iter(questions)
    for question in remaining:
        yield question
        if question.all_evidence:
            log.warning(
                "The questions have evidence, which this model does not read: its evidence.sources lack `given`"
            )
            yield from remaining


def _chunks_of_several(questions: Iterable[Question]) -> Iterator[list[Question]]:
    """A last question is never left alone, where it would have no other to take evidence from."""
    remaining = iter(questions)
    chunk = list(islice(remaining, QUESTIONS_AT_ONCE + 2))
    while len(chunk) == QUESTIONS_AT_ONCE + 2:
        yield chunk[:QUESTIONS_AT_ONCE]
        chunk = [*chunk[QUESTIONS_AT_ONCE:], *islice(remaining, QUESTIONS_AT_ONCE)]
    if chunk:
        yield chunk


class ReaderAnswerer(BaseAnswerer):
    temperature = 1.0

    def __init__(self, reader: Reader, group: Group, precision: str) -> None:
        self.group, self.dtype = group, answering_dtype(precision, group.device)
        self.retries_in_fp32 = precision == "auto" and group.device.type == "cuda" and reader.may_hold_merged_lora
        if self.retries_in_fp32:
            self.dtype = torch.float16  # its three more bits keep the merged update, at no cost but its range
        reader.keep_merged_lora(self.dtype)
        with fitting("the model's weights", group.device):
            self.reader = reader.to(group.device).eval()
        try:
            reader.choose_attention(group.device, self.dtype, group)
        except UserError:  # `triton` was the choice of the machine that trained it, and this one cannot follow
            reader.config = replace(reader.config, attention="auto")
            reader.choose_attention(group.device, self.dtype, group)
        self.featurizer = reader.featurizer()
        self.max_length = self.featurizer.max_length

    def score(self, questions: Sequence[Question]) -> tuple[list[list[float]], list[list[str]]]:
        features = [self.featurizer(question) for question in questions]
        return self.probabilities(features), list(map(cut_parts, features))

    def as_read(self, question: Question) -> Question:
        rows, _ = self.featurizer.sequences(question)
        own = tuple(_begun(texts, rows[index], own=True) for index, texts in enumerate(question.option_evidence))
        return replace(question, evidence=_begun(question.evidence, rows[0], own=False), option_evidence=own)

    def probabilities(self, features: Sequence[Features]) -> list[list[float]]:
        """Calibrated."""

        def work(batch: list[int]) -> list[list[float]]:
            chosen = [features[index] for index in batch]
            try:
                # Autocast belongs to a thread, so each call enters its own.
                with torch.autocast(self.group.device.type, self.dtype, enabled=self.dtype != torch.float32):
                    return self.reader.probabilities(chosen)
            except Diverged:
                if not self.retries_in_fp32:
                    raise
            return self.reader.probabilities(chosen)

        longest = max((len(row) for each in features for row in each["input_ids"]), default=0)
        budget = token_budget(self.group, bytes_per_token(self.reader.backbone.architecture, longest))
        try:
            rows = map_in_batches(self.group, list(map(batch_tokens, features)), budget, work)
        except Diverged as error:
            raise not_finite(self.dtype) from error
        return [tempered(row, self.temperature) for row in rows]


def _begun(sentences: Sequence[str], row: Sequence[Part], own: bool) -> tuple[str, ...]:
    """Those of an option's `own` sentences, or of the question's, of which its sequence has at least the start."""
    parts = [part for part in row if part.segment == Segment.EVIDENCE and part.own == own]
    read = "".join(part.text[: part.offsets[len(part.ids) - 1][1]] for part in parts if part.ids).lstrip()
    starts = accumulate((len(" ".join(text.split())) + 1 for text in sentences), initial=0)
    return tuple(text for text, start in zip(sentences, starts, strict=False) if start < len(read))


class Answerer(ReaderAnswerer):
    """A saved model. `head` names the class of its head, if that is from outside mcreason."""

    def __init__(
        self,
        folder: Path,
        group: Group,
        *,
        precision: str = "auto",
        head: Any = None,
        retrieved: EvidenceSource | None = None,
    ) -> None:
        super().__init__(saved.load_reader(folder, head, skeleton=group.device.type == "cpu"), group, precision)
        self.folder = folder
        self.temperature = saved.read_manifest(folder)["temperature"]
        self.sources = model_sources(folder, group, retrieved)

    def add_retrieval(self, source: EvidenceSource) -> None:
        if not self.sources and self.reader.entailment:  # training never saw where evidence stands
            self.featurizer.evidence_first = True  # as the premise, which is where an NLI classifier learnt to use it
        super().add_retrieval(source)


def averaged(streams: Sequence[Iterable[Answer]]) -> Iterator[Answer]:
    """Several models' answers to the same questions, as the mean of their probabilities."""
    for answers in zip(*streams, strict=True):
        shares = zip(*(answer.probabilities for answer in answers), strict=True)
        cut = list(dict.fromkeys(part for answer in answers for part in answer.cut))
        readings = [question for answer in answers for question in answer.readings]
        yield Answer(answers[0].question, [sum(each) / len(answers) for each in shares], cut, readings=readings)
