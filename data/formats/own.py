"""The JSON Lines that mcreason itself writes, read back with no guessing."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from mcreason.common.errors import DamagedFile
from mcreason.common.question import Question

_QUESTION = TypeAdapter(Question)


def read_own(path: Path) -> Iterator[Question]:
    """A line holds `Question.to_json()`, and any other keys are passed over. A blank sentence is no evidence."""
    number = 0
    try:
        with path.open("rb") as file:
            for number, text in enumerate(file, start=1):  # noqa: B007
                question = _QUESTION.validate_json(text, strict=True)
                yield replace(question, evidence=tuple(filter(str.strip, question.evidence)))
    except ValidationError as error:
        problem = error.errors()[0]
        cause = ": ".join(map(str, [*problem["loc"][:1], problem["msg"]]))
        raise DamagedFile(f"{path}, line {number}: this is not as mcreason wrote it ({cause}).") from error
    except (OSError, ValueError) as error:
        raise DamagedFile(f"{path} is missing or damaged, at line {number}: {error}.") from error
