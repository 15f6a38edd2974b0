"""Questions from a file. The data set is recognised by what the file holds, never by its name."""

import logging
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from mcreason.modeling.errors import UserError
from mcreason.modeling.question import Question
from mcreason.training.data.rows import Row, read_rows
from mcreason.training.data.shapes import Shape, shape_of, to_question

MAX_WARNINGS = 10

log = logging.getLogger(__name__)


def read_questions(path: Path, *, mend: bool = True) -> Iterator[Question]:
    """Yield a file's questions in order. `mend` repairs the known damage in ReClor's and LogiQA's text."""
    shape, rows = _recognise(path)
    warned: set[str] = set()
    for number, row in enumerate(rows, start=1):
        try:
            question, unread = to_question(row, shape, number, mend)
        except ValueError as error:
            raise UserError(f"{path}, {row.place}: {error}.") from error
        for name in unread:
            if name not in warned and len(warned) < MAX_WARNINGS:
                warned.add(name)
                log.warning("%s, %s: the field %.80r is not used.", path, row.place, name)
        yield question


def data_set_of(path: Path) -> str | None:
    """The catalog's name for the data set whose shape the file has, or None for our own shape."""
    return _recognise(path)[0].data_set


def _recognise(path: Path) -> tuple[Shape, Iterator[Row]]:
    rows = read_rows(path)
    first = next(rows, None)
    if first is None:
        raise UserError(f"{path} holds no questions.")
    return shape_of(first), chain([first], rows)
