"""The JSON Lines that mcreason itself writes, read back with no guessing."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from mcreason.common.errors import DamagedFile
from mcreason.common.question import Question


class _Line(BaseModel, strict=True):
    id: str
    context: str
    question: str
    options: tuple[str, ...]
    label: int | None
    evidence: tuple[str, ...] = ()
    option_evidence: tuple[tuple[str, ...], ...] = ()


def read_own(path: Path) -> Iterator[Question]:
    """A line holds `Question.to_json()`, and any other keys are passed over. A blank sentence is no evidence."""
    number = 0
    try:
        with path.open("rb") as file:
            for number, text in enumerate(file, start=1):  # noqa: B007
                line = _Line.model_validate_json(text)
                fields: dict[str, Any] = vars(line) | {"evidence": tuple(filter(str.strip, line.evidence))}
                yield Question(**fields)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = ": ".join(map(str, [*problem["loc"][:1], problem["msg"]]))
        raise DamagedFile(f"{path}, line {number}: this is not as mcreason wrote it ({cause}).") from error
    except (OSError, ValueError) as error:
        raise DamagedFile(f"{path} is missing or damaged, at line {number}: {error}.") from error
