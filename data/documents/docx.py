"""The paragraphs of a Word document as it reads with its changes accepted, and then those of its notes."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from xml.parsers import expat

from mcreason.common.errors import UserError
from mcreason.data.columns.rows import MAX_PACKING, SMALL
from mcreason.data.documents.blocks import CHUNK_BYTES, Blocks, raised
from mcreason.data.documents.wrapping import Paragraph

MAX_UNPACKED = 1_000_000_000
MAX_NESTING = 1000

# Running headers and footers, and comments, are parts of their own.
_TEXT_PART = re.compile(r"word/(document\d*|footnotes|endnotes)\.xml")
_CHARACTERS = {"tab": " ", "ptab": " ", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
# `Fallback` repeats a text box for old programs, and `rt` is the pronunciation above a word.
_SKIPPED = frozenset(("del", "moveFrom", "Fallback", "rt", "pPrChange", "rPrChange"))


def is_docx(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(map(_TEXT_PART.fullmatch, archive.namelist()))
    except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
        raise UserError(f"{path} is damaged, or was not saved in full. Save or download it again.") from error


def docx_paragraphs(path: Path) -> Iterator[Paragraph]:
    try:
        with zipfile.ZipFile(path) as archive:
            parts = [entry for entry in archive.infolist() if _TEXT_PART.fullmatch(entry.filename)]
            size = sum(entry.file_size for entry in parts)  # zipfile reads no further than an entry declares
            if size > min(MAX_UNPACKED, max(SMALL, MAX_PACKING * path.stat().st_size)):
                limit = f"{MAX_UNPACKED:,} or {MAX_PACKING} times its size"
                raise UserError(f"{path} unpacks to {size:,} bytes, and the limit is {limit}. Save it as text.")
            for entry in sorted(parts, key=lambda entry: entry.filename):
                reader = _Part()
                with archive.open(entry) as file:
                    while chunk := file.read(CHUNK_BYTES):
                        reader.parser.Parse(chunk)
                        yield from reader.blocks.take()
                reader.parser.Parse(b"", True)
                yield from reader.blocks.take()
    except (zipfile.BadZipFile, zlib.error, expat.ExpatError, EOFError, RuntimeError, ValueError, LookupError) as error:
        raise UserError(f"{path} is a damaged Word document ({str(error)[:200]}). Save it again from Word.") from error


class _Part:
    def __init__(self) -> None:
        self.blocks = Blocks()
        self.parser = expat.ParserCreate()
        self.parser.buffer_text = True
        self.parser.StartElementHandler, self.parser.EndElementHandler = self._start, self._end
        self.parser.CharacterDataHandler, self.parser.StartDoctypeDeclHandler = self._text, self._refuse_doctype
        self._open: list[str] = []
        self._paragraphs: list[list[str]] = []
        """The text of each that is open: a text box's paragraphs are within another."""
        self._skipped_from: int | None = None
        self._is_raised = self._was_raised = False
        """Whether this run of text, and the one before it, is a superscript."""

    def _refuse_doctype(self, *_: object) -> None:
        raise ValueError("it has a DOCTYPE, which Word never writes")

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        tag, above = name.rpartition(":")[2], self._open[-2:]
        self._open.append(tag)
        if len(self._open) > MAX_NESTING:
            raise ValueError(f"it is nested over {MAX_NESTING:,} deep, the limit")
        if tag == "p":
            self._paragraphs.append([])
        if self._skipped_from is not None:
            return
        value = attributes.get("w:val", "")
        is_hidden = tag == "vanish" and above == ["r", "rPr"] and value not in ("0", "false", "off")
        if tag in _SKIPPED:
            self._skipped_from = len(self._open)
        elif is_hidden or (tag == "pStyle" and re.fullmatch(r"(?i)toc\d", value)):
            self._skipped_from = len(self._open) - 2  # the run, or the line of the table of contents
        elif tag in ("r", "vertAlign"):
            self._is_raised = value == "superscript"
        elif tag == "tr":
            self.blocks.mark_row(starts=True)
        elif tag in _CHARACTERS and self._paragraphs:
            self._paragraphs[-1].append(" " if attributes.get("w:type") in ("page", "column") else _CHARACTERS[tag])

    def _end(self, name: str) -> None:
        if self._skipped_from == len(self._open):
            self._skipped_from = None
        tag = self._open.pop()
        if tag == "p":
            self.blocks.add("".join(self._paragraphs.pop()))
            self.blocks.end_block()
        elif tag == "tr":
            self.blocks.mark_row(starts=False)

    def _text(self, text: str) -> None:
        if self._open[-1] == "t" and self._paragraphs and self._skipped_from is None:
            parts, starts_raised = self._paragraphs[-1], self._is_raised and not self._was_raised
            parts.append((raised(parts[-1], text) if parts and starts_raised else text).replace("\n", " "))
            self._was_raised = self._is_raised
