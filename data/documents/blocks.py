"""Gathering the text of a format that marks its own paragraphs and tables."""

from collections.abc import Iterator

from mcreason.data.documents.sentences import MAX_SENTENCE_CHARACTERS, is_ended
from mcreason.data.documents.wrapping import Paragraph, block_paragraphs

CHUNK_BYTES = 1 << 18
"""How much of such a file is parsed at a time."""


def raised(before: str, text: str) -> str:
    """A superscript as plain text. After a digit it needs a mark, or ten to the third would be 103."""
    return f"^{text}" if before[-1:].isdigit() and text.lstrip("-−–+")[:1].isdigit() else text


class Blocks:
    """A table's row is one block with semicolons between its cells, as a cell alone seldom says anything."""

    def __init__(self) -> None:
        self.in_row = False
        self._parts: list[str] = []
        self._cells: list[str] = []
        self._size = 0
        self._done: list[str] = []

    def add(self, text: str) -> None:
        """A line feed is a line break that the reader sees."""
        self._parts.append(text)

    def end_block(self) -> None:
        text, self._parts = "".join(self._parts).strip(), []
        if text:
            self._cells.append(text)
            self._size += len(text)
        # A long row, or one that holds paragraphs, only lays the page out.
        if self._cells and (not self.in_row or is_ended(text) or self._size > MAX_SENTENCE_CHARACTERS / 4):
            self._done.append("; ".join(self._cells))
            self._cells, self._size = [], 0

    def mark_row(self, starts: bool) -> None:
        self.in_row = False
        self.end_block()
        self.in_row = starts

    def take(self) -> Iterator[Paragraph]:
        """The paragraphs that have ended since the last call."""
        done, self._done = self._done, []
        for text in done:
            yield from block_paragraphs(text)
