"""From lines to paragraphs: telling prose that was wrapped from a list with one fact on each line.

A run is the lines between two blank ones, or one item of a list. A line is full if the next word would not have fitted
on it. Wrapped prose shows itself by full lines that end within a sentence.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from mcreason.data.documents.joining import UNSPACED, Joiner
from mcreason.data.documents.sentences import clean, is_ended, sentence_starts

PARAGRAPH_CHARACTERS = 300
"""A longer line or cell is a paragraph, whatever the rest of its file is."""
WINDOW_LINES, WINDOW_CHARACTERS = 2000, 1_000_000
"""About how much of a file is judged at once, and is in memory."""
FULL = 0.8
"""The share of the width that a line and the next word must reach. Ragged margins and wide letters need the rest."""

_BULLET = re.compile("[•◦▪▫■●○‣⁃·\uf0a7\uf0b7] ?")
_MARKER = re.compile(rf"{_BULLET.pattern}|(?:[-*+–]|\(?(?:\d{{1,3}}|[a-z])\)|\d{{1,3}}\.) ")
_DANGLING = re.compile(r"(?:[,，、\xad]|\w[-‐]| (?:the|an?|and|or))$")


class TextLine(NamedTuple):
    text: str
    """With single spaces. It is empty for a blank line, or for the gap between two paragraphs."""
    width: float
    """In any unit that the document's lines share."""
    place: int | None = None
    """The page, or in a text file the line's number."""


class Paragraph(NamedTuple):
    text: str
    offsets: Sequence[int] = (0,)
    places: Sequence[int | None] = (None,)
    """The `TextLine.place` of what starts at each offset."""
    is_fact: bool = False
    """It is a line of a list of facts or a table's cell, which stays as it was written unless it is long."""

    def place_at(self, offset: int) -> int | None:
        return self.places[bisect_right(self.offsets, offset) - 1]


Run = list[TextLine]


def text_line(text: str, place: int | None = None) -> TextLine:
    text = " ".join(text.split())
    return TextLine(text, len(text) + (0 if text.isascii() else len(UNSPACED.findall(text))), place)


def block_paragraphs(text: str) -> Iterator[Paragraph]:
    """The paragraphs of a block that may have line breaks within it."""
    if "\n" in text:
        yield from unwrap(map(text_line, text.split("\n")), may_be_facts=False)
    elif cleaned := clean(text).removesuffix("\xad"):
        yield Paragraph(cleaned)


def unwrap(lines: Iterable[TextLine], may_be_facts: bool) -> Iterator[Paragraph]:
    for window in _windows(lines):
        runs = list(_runs(window))
        wrapped = [_is_wrapped(run) for run in runs]
        width = _prose_width(runs, wrapped, least_full=0.8 if may_be_facts else 0.6)
        is_prose = not may_be_facts or width or _has_a_paragraph_a_line(runs)
        joiner = Joiner([line.text for line in window])
        for run, is_wrapped in zip(runs, wrapped, strict=True):
            if is_wrapped or is_prose:
                yield from _paragraphs(run, is_wrapped, _width(run) if is_wrapped else width, joiner)
            else:
                yield from (Paragraph(line.text, (0,), (line.place,), is_fact=True) for line in run)


def _windows(lines: Iterable[TextLine]) -> Iterator[list[TextLine]]:
    """Each ends with a paragraph if one ends soon, and else with a sentence."""
    window: list[TextLine] = []
    size = 0
    for line in lines:
        window.append(line)
        size += len(line.text)
        filled = max(len(window) / WINDOW_LINES, size / WINDOW_CHARACTERS)
        if filled >= 1 and (not line.text or filled >= 2 or (filled >= 1.5 and is_ended(line.text))):
            yield window
            window, size = [], 0
    yield window


def _runs(lines: list[TextLine]) -> Iterator[Run]:
    run: Run = []
    for line in lines:
        if run and (not line.text or _starts_item(line.text, run)):
            yield run
            run = []
        if line.text:
            run.append(line)
    if run:
        yield run


def _starts_item(text: str, run: Run) -> bool:
    """A wrapped sentence, too, may go on with a dash or with "12. "."""
    if not _MARKER.match(text):
        return False
    above = run[-1]
    is_short = above.width < FULL * run[0].width or (len(run) == 1 and len(above.text) < 30)
    return bool(_BULLET.match(text) or _MARKER.match(run[0].text) or is_short) or _is_closed(above.text)


def _is_closed(text: str) -> bool:
    return is_ended(text) or text.endswith(":")


def _width(run: Run) -> float:
    """That of the margin, which a few lines may overrun."""
    return sorted(line.width for line in run)[len(run) - 1 - len(run) // 10]


def _is_full(line: TextLine, following: TextLine, width: float) -> bool:
    letters = 1 if UNSPACED.match(following.text) else len(following.text.partition(" ")[0]) + 1
    return line.width + letters * following.width / len(following.text) >= FULL * width


def _share(flags: Iterable[object]) -> float:
    found = list(map(bool, flags))
    return sum(found) / len(found) if found else 0.0


def _first_letter(line: TextLine) -> str:
    return next((letter for letter in line.text[:8] if letter.isalpha()), "")


def _goes_on(line: TextLine, following: TextLine) -> bool:
    return following.text[0].islower() or bool(_DANGLING.search(line.text[-5:]))


def _has_several_sentences(line: TextLine) -> bool:
    return any(sentence_starts(line.text))


def _is_wrapped(run: Run) -> bool:
    """Whether the run by itself shows that it was wrapped."""
    broken = [(line, following) for line, following in pairwise(run) if not is_ended(line.text)]
    is_whole = _is_closed(run[-1].text)
    if not broken or len(broken) < min(10, 0.2 * len(run)) or not (is_whole or len(run) > 3):
        return False
    inner = sum(map(_has_several_sentences, run))
    if len(broken) > 8 * (inner + len(run) - len(broken) - (not is_whole)):
        return False  # It has next to no sentence ends.
    width = _width(run)
    broken = [(line, below) for line, below in broken if line.width > width / 2 or _goes_on(line, below)]  # no heading
    full = _share(_is_full(*pair, width) or _DANGLING.search(pair[0].text[-5:]) for pair in broken)
    starts = [run[0], *(following for line, following in pairwise(run) if is_ended(line.text))]
    if (
        _share(_first_letter(line).isupper() for line in starts) >= 0.8
        and _share(_goes_on(*pair) for pair in broken) >= 0.5
    ):
        return full >= 0.5
    if full < 0.8 or not (is_whole or len(run) > 10) or _share(line.text[0].isupper() for _, line in broken) > 0.6:
        return False
    has_no_case = _first_letter(run[0]).lower() == _first_letter(run[0]).upper()
    return inner >= 0.1 * len(run) or (has_no_case and len(starts) == 1 and len(run) <= 10)


def _prose_width(runs: list[Run], wrapped: list[bool], least_full: float) -> float:
    """The width to which the window as a whole was wrapped, or 0."""
    proven = [run for run, is_wrapped in zip(runs, wrapped, strict=True) if is_wrapped]
    if proven and _characters(proven) >= 0.3 * _characters(runs):
        return median(map(_width, proven))
    # With no capitals or stops to go by, only the shape tells: lines that go on are full, and those that end are not.
    broken = [pair for run in runs for pair in pairwise(run) if not is_ended(pair[0].text)]
    if len(broken) < 3:
        return 0
    width = _width([line for line, _ in broken])
    last = [line for run in runs for line in run if line is run[-1] or is_ended(line.text)]
    is_margin = _share(line.width * FULL > width for line in last) < 0.01
    ends_short = len(last) >= 3 and _share(line.width < FULL * width for line in last) >= 0.5
    return width if is_margin and ends_short and _share(_is_full(*pair, width) for pair in broken) >= least_full else 0


def _characters(runs: list[Run]) -> int:
    return sum(len(line.text) for run in runs for line in run)


def _has_a_paragraph_a_line(runs: list[Run]) -> bool:
    """As a word processor saves text."""
    lines = [line for run in runs for line in run]
    if len(lines) < 2 or not (
        len(runs) > len(lines) / 2 or any(len(line.text) > PARAGRAPH_CHARACTERS for line in lines)
    ):
        return False
    ended = [line for line in lines if is_ended(line.text)]
    several = sum(_has_several_sentences(line) and not line.text[0] == line.text[-1] == '"' for line in ended)
    return several >= 2 and several > max(len(ended) / 2, len(lines) / 4)


def _paragraphs(run: Run, is_wrapped: bool, width: float, joiner: Joiner) -> Iterator[Paragraph]:
    """`width` is the margin's, or 0 if nothing nearby was wrapped."""
    # Lines that overrun the margin, or many with no sentence end, are a list in the middle of prose.
    fits = is_wrapped or (_width(run) <= width / FULL and (len(run) <= 5 or any(is_ended(line.text) for line in run)))
    groups = [run[:1]]
    for line, following in pairwise(run):
        goes_on = is_wrapped and not is_ended(line.text) and _goes_on(line, following)
        if goes_on or line.text.endswith("\xad") or (fits and _is_full(line, following, width)):
            groups[-1].append(following)
        else:
            groups.append([following])
    if marker := _MARKER.match(run[0].text):
        groups[0][0] = run[0]._replace(text=run[0].text[marker.end() :])
    for group in groups:
        if kept := [(text, line.place) for line in group if (text := clean(line.text))]:
            texts, places = zip(*kept, strict=True)
            yield Paragraph(*joiner.join(texts), places)
