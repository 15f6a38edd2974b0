"""Running headers, footers and page numbers, which are found by their place and by their return on nearby pages."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from statistics import median
from typing import NamedTuple

from mcreason.data.documents.sentences import is_ended

MARGIN = 0.18
"""The share of a page's height, at its top and at its bottom, in which they may be."""
MAX_ROWS = 3
NEARBY_PAGES = 4

_NUMBER = re.compile(r"\d{1,5}")
_PAGE_NUMBER = re.compile(
    r"(?:.* )?(?:page \d+(?: of \d+)?|\d+ ?/ ?\d+)|[-–—\[( ]*(?:\d{1,5}|(?=[ivx])x{0,3}(?:i[xv]|v?i{0,3}))[-–—\]) ]*",
    re.IGNORECASE,
)


class PlacedLine(NamedTuple):
    text: str
    width: float
    y: float
    """Upward."""
    size: float


class Page(NamedTuple):
    number: int
    bottom: float
    top: float
    lines: list[PlacedLine]


_Marked = tuple[Page, list[PlacedLine]]
"""A page, and its lines that stand apart in a margin."""


def without_margins(pages: Iterable[Page]) -> Iterator[Page]:
    padding: list[_Marked | None] = [None] * NEARBY_PAGES
    window = deque(padding, maxlen=2 * NEARBY_PAGES + 1)
    for marked in chain(((page, _outer_lines(page)) for page in pages), padding):
        window.append(marked)
        if middle := window[-1 - NEARBY_PAGES]:
            page, outer = middle
            others = [(other[0].number, line) for other in window if other and other is not middle for line in other[1]]
            running = {line for line in outer if _is_running(line, page, others)}
            if len(running) == len(page.lines):  # then a sentence that returns is the page's content
                running = {line for line in running if not is_ended(line.text)}
            yield page._replace(lines=[line for line in page.lines if line not in running])


def _outer_lines(page: Page) -> list[PlacedLine]:
    """The first and last few rows, if they are in a margin, and a gap or another size sets them off from the body."""
    outer: list[PlacedLine] = []
    downward = sorted(page.lines, key=lambda line: -line.y)
    usual = median(upper.y - lower.y for upper, lower in pairwise(downward)) if len(downward) > 2 * MAX_ROWS else 0
    for lines, edge in (downward, page.top), (downward[::-1], page.bottom):
        rows, count = 1, 0
        for index, line in enumerate(lines):
            if rows > MAX_ROWS or abs(line.y - edge) > MARGIN * (page.top - page.bottom):
                break
            inner = lines[index + 1] if index + 1 < len(lines) else None
            step = abs(line.y - inner.y) if inner else page.top - page.bottom
            if step > max(1.5 * line.size, 1.2 * usual) or (inner and inner.size > 1.1 * line.size):
                count = index + 1
            rows += step > line.size / 2
        outer += lines[:count]
    return outer


def _is_running(line: PlacedLine, page: Page, others: list[tuple[int, PlacedLine]]) -> bool:
    if len(line.text) < 200 and _PAGE_NUMBER.fullmatch(line.text):
        return True
    level = [(number, other) for number, other in others if abs(other.y - line.y) < line.size / 2]
    returns = any(other.text == line.text for _, other in level)
    if is_ended(line.text):
        return returns
    # The title beside a page's number changes with the section, but the number keeps step with the pages.
    return returns or any(
        _offsets(line.text, page.number, other.text) & _offsets(other.text, number, line.text)
        for number, other in level
    )


def _offsets(text: str, page: int, other: str) -> set[int]:
    """How far from `page` the numbers are that may be the page's: any if the two lines differ in nothing else."""
    words = text.split()
    is_twin = _NUMBER.sub("", text) == _NUMBER.sub("", other)
    numbers = _NUMBER.findall(text) if is_twin else filter(_NUMBER.fullmatch, (words[0], words[-1]))
    return {int(number) - page for number in numbers}
