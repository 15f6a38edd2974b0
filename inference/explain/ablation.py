"""A question's pieces of evidence, and what the model answers without each."""

from dataclasses import replace
from itertools import groupby

from mcreason.common.process_group import chunks
from mcreason.common.question import Question
from mcreason.inference.answering import BaseAnswerer
from mcreason.inference.citations import place
from mcreason.inference.explain.explanation import Piece, TextSpan
from mcreason.inference.explain.text import SpansByPart, by_piece
from mcreason.modeling.evidence.retrieval.sentence import Retrieved

SEQUENCES_AT_ONCE = 512

Evidence = tuple[tuple[str, ...], ...]
"""The question's own pieces, and then each option's."""


def pieces(
    model: BaseAnswerer, question: Question, sources: list[str], readings: list[SpansByPart]
) -> tuple[list[Piece], list[float] | None]:
    """The pieces of `question.all_evidence`, and the probabilities without any: None if the model read none."""
    evidence: Evidence = (question.evidence, *question.option_evidence)
    texts = [readings[0]["evidence"], *(reading["option_evidence"] for reading in readings)]
    groups = list(map(by_piece, texts, evidence))
    read = [[index for index, runs in enumerate(group) if _was_read(runs)] for group in groups]
    kept = tuple(_within_reach(*pair, model.max_length) for pair in zip(evidence, read, strict=True))
    rests = {(owner, index): _without(kept, owner, index) for owner, indices in enumerate(read) for index in indices}
    none: Evidence = ((),) * len(evidence)
    found = _answers(model, question, [*rests.values(), none]) if rests else {}
    without, names = {key: found[rest] for key, rest in rests.items()}, iter(sources)
    return [
        Piece(
            next(names), runs, without.get((owner, index)), owner - 1 if owner else None, _place(evidence[owner][index])
        )
        for owner, group in enumerate(groups)
        for index, runs in enumerate(group)
    ], found.get(none)


def _place(text: str) -> str:
    return place(text.file, text.page) if isinstance(text, Retrieved) else ""


def _was_read(runs: list[TextSpan]) -> bool:
    return any(run.kind != "cut" and run.text.strip() for run in runs)


def _within_reach(texts: tuple[str, ...], read: list[int], max_length: int) -> tuple[str, ...]:
    """Words far past the model's length can never be read, and would be tokenized again for each piece.

    Retrieved sentences stay as they are, since a model that reads twice must tell them from the others.
    """
    count = read[-1] + 1 if read else 0
    kept = list(texts[:count])
    for is_retrieved, group in groupby(texts[count:], lambda text: isinstance(text, Retrieved)):
        unread = list(group)
        kept += unread if is_retrieved else [" ".join(unread)]
    return tuple(each if isinstance(each, Retrieved) else " ".join(each.split()[: 2 * max_length]) for each in kept)


def _without(evidence: Evidence, owner: int, index: int) -> Evidence:
    return tuple(
        tuple(text for at, text in enumerate(texts) if text and (group, at) != (owner, index))
        for group, texts in enumerate(evidence)
    )


def _answers(model: BaseAnswerer, question: Question, variants: list[Evidence]) -> dict[Evidence, list[float]]:
    found: dict[Evidence, list[float]] = {}
    for chunk in chunks(dict.fromkeys(variants), SEQUENCES_AT_ONCE // len(question.options)):
        rows, _ = model.final_score([replace(question, evidence=each[0], option_evidence=each[1:]) for each in chunk])
        found.update(zip(chunk, rows, strict=True))
    return found
