"""What the statistics need to know of the questions on which a run was scored."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from mcreason.common.errors import UserError
from mcreason.common.question import Question
from mcreason.data.sources import content_digest
from mcreason.data.twins import TwinIndex, linked_groups
from mcreason.training.config.loading import from_flat
from mcreason.training.runs.record import read_record
from mcreason.training.runs.seen_record import run_sources

log = logging.getLogger(__name__)

MIN_PASSAGES = 10
"""Fewer are too few to resample. A result then holds for new questions on the same passages."""


def questions_of(folder: Path, split: str) -> list[Question] | None:
    """Return the questions of the run in `folder`, if their files are still there and unchanged."""
    if record := read_record(folder):
        with suppress(UserError, KeyError):
            source = run_sources(from_flat(record.settings | {"output": folder}))[split]
            if content_digest(source) == record.digests[f"data.{split}"]:
                return list(source)
    return None


def number_passages(questions: Iterable[Question]) -> np.ndarray:
    """Give the same number to questions that share a passage or are twins."""
    index = TwinIndex(questions)
    passages = [(each.passage,) if each.passage else () for each in index.fingerprints]
    groups = linked_groups(twin + passage for twin, passage in zip(index.keys, passages, strict=True))
    if len(groups) < MIN_PASSAGES or 2 * max(map(len, groups)) > len(passages):
        groups = linked_groups(index.keys)
    numbers = np.zeros(len(passages), int)
    for number, group in enumerate(groups):
        numbers[group] = number
    return numbers


def passages_or_guess(questions: Sequence[Question] | None, count: int) -> np.ndarray:
    if questions:
        return number_passages(questions)
    log.warning("The scored questions have moved or changed, so intervals take each to have a passage of its own")
    return np.arange(count)
