"""A corpus file's lines and cells, and errors that name them."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from mcreason.common.errors import UserError
from mcreason.data.columns.rows import Line, in_file
from mcreason.data.formats.detection import read_lines
from mcreason.data.formats.tables import Cells

HEADER_WITHIN_ROWS = 50

T = TypeVar("T")
Lines = Iterator[Line]


def line_error(path: Path, row: int, cause: object) -> UserError:
    return UserError(f"{path}, line {row}: {cause}")


def nonempty(items: Iterable[T], path: Path, what: str) -> Iterator[T]:
    empty = True
    with in_file(path):
        for item in items:
            empty = False
            yield item
    if empty:
        raise UserError(f"{path} has no {what}")


def filled_lines(path: Path) -> Lines:
    return (line for line in read_lines(path) if not line[1].isspace())


def tab_cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.split("\t")]


def headings(rows: list[Cells]) -> list[str]:
    return [cell.strip().lower().replace(" ", "_") for _, cells in rows for cell in cells]
