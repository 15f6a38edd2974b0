"""The paragraphs of a PDF, in the order in which it stores its text, which is column by column in most."""

import logging
import math
import re
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median

import pypdfium2
from pypdfium2 import raw as pdfium

from mcreason.common.errors import UserError
from mcreason.data.documents.margins import Page, PlacedLine, without_margins
from mcreason.data.documents.sentences import is_ended
from mcreason.data.documents.wrapping import Paragraph, TextLine, unwrap

MAX_PAGES = 50_000
STAMP_CHARACTERS = 100
"""A page that one image covers is a scan, unless it has more text than a stamp or a page number has."""
SAME_SIZE = 0.1
GAP = 1.25
"""Lines that are further apart than this many times the usual are in different paragraphs."""

log = logging.getLogger(__name__)

_PDFIUM = threading.Lock()
"""PDFium may not be called from two threads at once."""
# PDFium ends a line with CR LF, or with U+FFFE in place of its hyphen.
_LINE = re.compile("[^\\s\ufffe\x02][^\r\n\ufffe\x02]*[\ufffe\x02]?")
_RIGHT_TO_LEFT = re.compile("[\u05b0-\u05ea\u0620-\u065f\u0670-\u06d3]{2,}")
_UNREADABLE = re.compile("[\x00-\x08\x0e-\x1f\ue000-\uf8ff\ufffd]")
_CONTENTS = re.compile(r"(?:[.·] ?){5}\s?\w{1,5}$")
_BLANK = TextLine("", 0)


def pdf_paragraphs(path: Path) -> Iterator[Paragraph]:
    return unwrap(_lines(without_margins(_pages(path))), may_be_facts=False)


def _pages(path: Path) -> Iterator[Page]:
    scanned: list[int] = []
    garbled: list[int] = []
    has_text = False
    document = _open(path)
    try:
        with _PDFIUM:
            count = len(document)
        if count > MAX_PAGES:
            raise UserError(f"{path} has {count:,} pages, and the limit is {MAX_PAGES:,}. Split it.")
        for number in range(1, count + 1):
            try:
                with _PDFIUM, closing(document[number - 1]) as source, closing(source.get_textpage()) as text:
                    page = _page(source, text, number)
                    content = "".join(line.text for line in page.lines)
                    is_scanned = len(content) <= STAMP_CHARACTERS and _is_picture(source, bool(content))
            except pypdfium2.PdfiumError as error:
                raise UserError(f"{path} is a damaged PDF: page {number} cannot be read.") from error
            if is_scanned:
                scanned.append(number)
            elif len(_UNREADABLE.findall(content)) > len(content) / 3:
                garbled.append(number)
            elif content:
                has_text = True
                yield page
    finally:
        with _PDFIUM:
            document.close()
    remedy = "Add the text with an OCR program"
    if not has_text:
        cause = "its fonts do not say which letters they show" if garbled else "it is scanned, or its pages are empty"
        raise UserError(f"{path} has no text that can be read: {cause}. {remedy}.")
    for pages, cause in (
        (scanned, "are scans or pictures"),
        (garbled, "have fonts that do not say which letters they show"),
    ):
        if pages:
            listed = ", ".join(map(str, pages[:20])) + (", ..." if len(pages) > 20 else "")
            log.warning(
                "%s: %d of %d pages %s, and are left out: %s. %s.", path, len(pages), count, cause, listed, remedy
            )


def _open(path: Path) -> pypdfium2.PdfDocument:
    try:
        with _PDFIUM:
            return pypdfium2.PdfDocument(path.open("rb"), autoclose=True)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (pdfium.FPDF_ERR_PASSWORD, pdfium.FPDF_ERR_SECURITY):
            raise UserError(f"{path} is protected by a password. Save a copy without one.") from error
        raise UserError(f"{path} is a damaged PDF, or was not saved in full. Save or download it again.") from error


def _is_picture(page: pypdfium2.PdfPage, has_text: bool) -> bool:
    """Whether a page with little or no text shows something else, which may be text as an image or as outlines."""
    if not has_text:
        return pdfium.FPDFPage_CountObjects(page) > 2 or any(page.get_objects([pdfium.FPDF_PAGEOBJ_IMAGE]))
    boxes = (image.get_bounds() for image in page.get_objects([pdfium.FPDF_PAGEOBJ_IMAGE]))
    covered = sum((right - left) * (top - bottom) for left, bottom, right, top in boxes)
    return covered >= 0.7 * math.prod(page.get_size()) and not _has_a_sentence(page)


def _has_a_sentence(page: pypdfium2.PdfPage) -> bool:
    """As a slide with a picture behind it has."""
    with closing(page.get_textpage()) as text:
        return any(map(is_ended, text.get_text_range().splitlines()))


def _page(page: pypdfium2.PdfPage, text: pypdfium2.PdfTextPage, number: int) -> Page:
    content = text.get_text_range(errors="replace")
    middle = pdfium.FPDFText_GetCharIndexFromTextIndex(text, len(content) // 2)
    turns = round(max(pdfium.FPDFText_GetCharAngle(text, middle), 0) / (math.pi / 2)) % 4

    def box(offset: int) -> tuple[float, ...]:
        index = min(max(pdfium.FPDFText_GetCharIndexFromTextIndex(text, offset), 0), text.count_chars() - 1)
        return _upright(text.get_charbox(index, loose=True), turns)

    def in_order(start: int, word: re.Match[str]) -> str:
        """PDFium gives some Arabic and Hebrew words backward, from left to right."""
        return word[0][::-1] if box(start + word.start())[0] < box(start + word.end() - 1)[0] else word[0]

    lines: list[PlacedLine] = []
    end, wide, reached = 0, 0, 0.0
    for found in _LINE.finditer(content):
        # PDFium counts in UTF-16, where a character may take two places.
        start, length = found.start() + wide, len(found[0].rstrip().encode("utf-16-le")) // 2
        wide += len(content[end : found.end()].encode("utf-16-le")) // 2 - (found.end() - end)
        end = found.end()
        letters = [each.start() for each in re.finditer(r"\S+", found[0])]
        inner = (letters[len(letters) * third // 3] for third in (1, 2))
        lefts, bottoms, rights, tops = zip(*(box(start + at) for at in (0, *inner, length - 1)), strict=True)
        size = median(top - bottom for top, bottom in zip(tops, bottoms, strict=True))
        words = " ".join(re.sub("[\ufffe\x02]", "-", _RIGHT_TO_LEFT.sub(partial(in_order, start), found[0])).split())
        line, gap = PlacedLine(words, max(rights) - min(lefts), median(bottoms), size), min(lefts) - reached
        if lines and abs(line.y - lines[-1].y) < 0.7 * (tallest := max(size, lines[-1].size)) and abs(gap) < tallest:
            line = _one_line(lines.pop(), line, gap)
        lines.append(line)
        reached = max(rights)
    _, bottom, _, top = _upright(page.get_bbox(), turns)
    return Page(number, bottom, top, lines)


def _one_line(left: PlacedLine, right: PlacedLine, gap: float) -> PlacedLine:
    """PDFium starts a new line at a raised or lowered letter."""
    longer = max(left, right, key=lambda line: len(line.text))
    space = " " if gap > longer.size / 8 else ""
    return longer._replace(text=left.text + space + right.text, width=left.width + gap + right.width)


def _upright(box: tuple[float, ...], turns: int) -> tuple[float, ...]:
    """(left, bottom, right, top) once text that is turned clockwise by so many quarters has been turned back."""
    left, bottom, right, top = box
    for _ in range(turns):
        left, bottom, right, top = -top, left, -bottom, right
    return left, bottom, right, top


def _lines(pages: Iterator[Page]) -> Iterator[TextLine]:
    """The lines, with a blank one between paragraphs. Small print that interrupts a sentence comes after it."""
    above: PlacedLine | None = None
    waiting: list[TextLine] = []
    for page in pages:
        lines = [line for line in page.lines if not _CONTENTS.search(line.text[-20:])]
        body_size, pitch = _usual(lines)
        previous = None
        for line in lines:
            placed = TextLine(line.text, line.width, page.number)
            if previous and _is_in_another_font(previous, line, pitch):
                line = line._replace(size=previous.size)
            is_apart = previous is not None and _are_apart(previous, line, body_size, pitch)
            is_open = above is not None and not is_ended(above.text) and _same_size(above.size, body_size)
            if is_open and line.size < (1 - SAME_SIZE) * body_size:
                waiting += [_BLANK, placed] if is_apart or previous is None else [placed]
            else:
                was_interrupted = previous is not above
                if above and (not _same_size(above.size, line.size) or (is_apart and not was_interrupted)):
                    yield from (_BLANK, *waiting, _BLANK)
                    waiting = []
                yield placed
                above = line
            previous = line
        widths = [line.width for line in lines[-20:] if above and _same_size(line.size, above.size)]
        if above and above.width < 0.7 * max(widths, default=0):
            yield from (_BLANK, *waiting, _BLANK)  # The page's end hides the gap after a paragraph's short last line.
            above, waiting = None, []
    yield from waiting


def _usual(lines: list[PlacedLine]) -> tuple[float, float]:
    """The size of most of a page's text, and the distance between the lines of a paragraph in that size."""
    letters: Counter[float] = Counter()
    for line in lines:
        letters[round(line.size, 1)] += len(line.text)
    size = max(letters, key=letters.__getitem__, default=0)
    body = [line for line in lines if _same_size(line.size, size)]
    steps = [(upper, step) for upper, lower in pairwise(body) if (step := upper.y - lower.y) > size / 2]
    # The parts of formulas and tables have distances of their own, so long lines that go on count before them.
    within = [step for upper, step in steps if len(upper.text) >= 30 and not is_ended(upper.text)]
    found = sorted(within or [step for _, step in steps] or [size])
    pitch = found[len(found) // 10]
    # Lines that are far apart are double-spaced if they are of one length, and else each is a paragraph.
    width = max((line.width for line in body), default=0)
    is_even = sum(line.width >= 0.85 * width for line in body) >= len(body) / 2
    return size, min(pitch, 2.2 * size) if is_even or pitch < 1.6 * size else min(found[0], 1.3 * size)


def _same_size(one: float, other: float) -> bool:
    return abs(one - other) <= SAME_SIZE * max(one, other)


def _is_in_another_font(upper: PlacedLine, lower: PlacedLine, pitch: float) -> bool:
    """Whether a line goes on with the one above, though its letters are a little larger or smaller."""
    is_next = abs(upper.y - lower.y - pitch) < (GAP - 1) * pitch
    return is_next and not is_ended(upper.text) and abs(upper.size - lower.size) < upper.size / 4


def _are_apart(upper: PlacedLine, lower: PlacedLine, body_size: float, pitch: float) -> bool:
    """A step up the page leads to the next column, where the paragraph may go on."""
    step = upper.y - lower.y
    return not _same_size(upper.size, lower.size) or step * body_size > GAP * pitch * max(lower.size, body_size)
