"""Questions that a Python caller gives: a file's name, a data frame, dicts or `Question`s."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from mcreason.common.errors import UserError
from mcreason.common.question import Question
from mcreason.data.config import load_file_config
from mcreason.data.parsing import questions_from
from mcreason.data.sources import Source


def as_questions(given: Any, settings: Mapping[str, Any] | None = None, mend: bool = True) -> Iterable[Question]:
    """`Question`s stay as they are. Other items are parsed together, as a file's rows are, and keep their places."""
    config = load_file_config(settings or {})
    if isinstance(given, str | os.PathLike):
        return Source(os.path.expanduser(given), mend=mend, config=config)
    if hasattr(given, "to_dict") and hasattr(given, "iloc"):
        items = given.to_dict("records")
    else:
        items = [given] if isinstance(given, Question | Mapping) else list(given)
    rows = [item for item in items if not isinstance(item, Question)]
    parsed = list(questions_from(rows, config, mend=mend))
    if len(rows) == len(items):
        return parsed
    if len(parsed) != len(rows):
        raise UserError("among `Question`s, each dict must hold one question. Give the others to `mcreason.read` first")
    remaining = iter(parsed)
    return [item if isinstance(item, Question) else next(remaining) for item in items]
