"""What the statistics need to know of the questions on which a run was scored."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from mcreason.common.errors import UserError
from mcreason.common.files import read_json
from mcreason.common.question import Question
from mcreason.data.overlap import overlapping
from mcreason.data.sources import content_digest
from mcreason.data.twins import TwinIndex, linked_groups
from mcreason.training.config.loading import from_flat
from mcreason.training.config.recipe import Recipe
from mcreason.training.runs.names import SUMMARY
from mcreason.training.runs.record import read_record, stored_settings
from mcreason.training.runs.seen_record import run_sources, seen_before

log = logging.getLogger(__name__)

MIN_PASSAGES = 10
"""Fewer are too few to resample. A result then holds for new questions on the same passages."""


def _recipe_of(folder: Path) -> Recipe:
    return from_flat((stored_settings(folder) or {}) | {"output": folder})


def questions_of(folder: Path, split: str) -> list[Question] | None:
    """Return the questions of the run in `folder`, if their files are still there and unchanged."""
    if record := read_record(folder):
        with suppress(UserError, KeyError):
            source = run_sources(_recipe_of(folder))[split]
            if content_digest(source) == record.digests[f"data.{split}"]:
                return list(source)
    return None


def overlap_count(folder: Path, split: str) -> int:
    """Return how many of these questions the finished run in `folder` was trained on, as `train` reports it."""
    path = folder / SUMMARY
    return int((read_json(path).get("overlap") or {}).get(split, 0)) if path.exists() else 0


def unseen_mask(folder: Path, split: str) -> np.ndarray | None:
    """Mark the questions that are not among those. Return None if the data has moved or changed."""
    train, questions = questions_of(folder, "train"), questions_of(folder, split)
    if not train or not questions:
        return None
    return ~np.array(overlapping(questions, train, seen_before(_recipe_of(folder))))


def overlap_note(seen_count: int, count: int, split: str, unseen: str | None) -> str:
    """`unseen` is the score on the other questions, in words."""
    note = f"{seen_count:,} of the {count:,} {split} questions were also trained on, which flatters these scores."
    return f"{note} On the other {count - seen_count:,}: {unseen}." if unseen else note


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
