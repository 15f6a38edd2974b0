"""A file's lines or rows, whatever its format, which is told from its first bytes and never from its name."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO, TextIO

from mcreason.common.errors import UserError
from mcreason.data.columns.rows import MAX_LINE, MAX_PACKING, SMALL, BadRow, Line, Row, check_text
from mcreason.data.config import FileConfig
from mcreason.data.formats.json_rows import json_rows
from mcreason.data.formats.tables import EMPTY_ROW, csv_rows

MAX_EMPTY_LINES = 1_100_000
"""In a row. Excel may save all of a sheet's 1,048,576."""

_GZIP, _ZIP, _PARQUET, _OLD_EXCEL = b"\x1f\x8b", b"PK\x03\x04", b"PAR1", b"\xd0\xcf\x11\xe0"
_JSON = re.compile(r"""\s*+(\{\s*+($|["'}]|\w+:)|\[\s*+($|[\[\]{"]|\d+\s*,))""")
_LOGIQA_LINES = 7
_UNSUPPORTED = {
    "Moodle XML": r"(?s)\A\s*<(.*<)?quiz\b",
    "QTI": r"(?is)\A\s*<.*(questestinterop|assessment-?item|imsqti)",
    "XML or HTML": r"\A\s*<[?!\w]",
    "the Aiken format": r"(?im)^answer ?: ?[A-Z]\s*$",
    "Moodle's GIFT format": r"(?m)^::.+::|(?<![\w\\^])\{\s*+([=~#][^{}]*+|T|F|TRUE|FALSE)\}",
}
"""How each is recognised, in a file whose first row could not be read."""


def read_rows(path: Path, config: FileConfig, name: str) -> Iterator[Row]:
    """`name` is what messages call the file."""
    remedy = "If it is not packed, name its encoding, as data.encoding=cp1252 does for Western Windows"
    with _opened(path, name, f"this is not {config.encoding or 'UTF-8'} text. {remedy}") as file:
        if file.peek(4).startswith(_ZIP):
            from mcreason.data.formats.workbooks import workbook_rows

            yield from workbook_rows(path, config, name)
        elif file.peek(4).startswith(_PARQUET):
            from mcreason.data.formats.arrow import parquet_rows

            yield from parquet_rows(path, name)
        elif file.peek(4).startswith(_OLD_EXCEL):
            raise UserError(f"{name} is an old .xls workbook, or has a password. Save it as plain .xlsx or CSV.")
        else:
            with _as_text(file, name, config.encoding) as text:
                start = text.buffer.peek()[:8192].decode(text.encoding, "ignore").removeprefix("\ufeff")
                try:
                    rows = _text_rows(text, config)
                    yield from islice(rows, 1)
                except (BadRow, UnicodeError) as error:
                    for kind in (kind for kind, sign in _UNSUPPORTED.items() if re.search(sign, start)):
                        raise UserError(f"{name} is in {kind}, which is not supported. Save it as a table.") from error
                    raise
                yield from rows


def read_lines(path: Path, encoding: str | None = None) -> Iterator[Line]:
    """A text file's lines, numbered from 1. A bad one raises `BadRow`."""
    not_text = f"this is not {encoding or 'UTF-8'} text. Unpack the file if it is packed, or save it as that"
    with _opened(path, str(path), not_text) as file, _as_text(file, str(path), encoding) as text:
        yield from _checked(_numbered(text))


@contextmanager
def _opened(path: Path, name: str, not_text: str) -> Iterator[io.BufferedReader]:
    try:
        with path.open("rb") as file:
            yield file
    except UnicodeError as error:
        raise BadRow(str(error), not_text) from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{name} is a damaged gzip file ({error}).") from error
    except OSError as error:
        cause = "does not exist" if isinstance(error, FileNotFoundError) else f"cannot be read: {error.strerror}"
        raise UserError(f"{name} {cause}.") from error


def _as_text(file: io.BufferedReader, name: str, encoding: str | None) -> "io.TextIOWrapper[Any]":
    # The large buffer makes the limit apply before the first line is parsed.
    source = io.BufferedReader(_Unpacked(file, name), 4 * SMALL) if file.peek(2).startswith(_GZIP) else file
    if source is not file and source.peek(4).startswith((_GZIP, _ZIP, _PARQUET)):
        raise UserError(f"{name} is packed twice, as only text may be gzipped. Unpack it.")
    wide = source.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # Excel's "Unicode Text"
    try:  # Bytes that cannot be decoded become surrogates, so that the error can name their line.
        if encoding and source.peek(3).startswith(codecs.BOM_UTF8) and "utf-8" not in codecs.lookup(encoding).name:
            raise UserError(f"{name} is marked as UTF-8, but data.encoding is {encoding}. Save all files as UTF-8.")
        return io.TextIOWrapper(source, encoding or ("utf-16" if wide else "utf-8"), "surrogateescape")
    except (LookupError, ValueError) as error:
        raise UserError(f"data.encoding is {encoding!r}, which is no encoding, as cp1252 and gbk are.") from error


class _Unpacked(gzip.GzipFile):
    """A gzip file's content, for as long as it is not absurdly larger than what it has been unpacked from."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self.packed, self.title = file, name
        # gzip would read 128 KB ahead, which would count as unpacked.
        super().__init__(mode="rb", fileobj=SimpleNamespace(read=lambda size: file.read(min(size, 4096))))

    def readinto(self, buffer: Any) -> int:
        size = super().readinto(buffer)
        if self.tell() > max(SMALL, MAX_PACKING * self.packed.tell()):
            raise UserError(f"{self.title} unpacks to over the limit of {MAX_PACKING} times its size. Unpack it first.")
        return size


def _text_rows(file: TextIO, config: FileConfig) -> Iterator[Row]:
    raw = _numbered(file)
    number, text = first = next((line for line in raw if line[1].strip()), (0, ""))
    if _JSON.match(text) and "\0" not in text[:4]:
        return json_rows(file, chain([first], raw))
    lines = _checked(chain([first], raw), reach=4)
    if re.fullmatch("[A-Da-d]", text.strip()):
        return _logiqa(lines)
    if re.match(r"(?i)M[CA]\t.*\tincorrect\b", text):
        raise BadRow(f"line {number}", "this is Blackboard's format, which is not supported. Save it as a table")
    if text.startswith(("```", "//", "/*")):
        raise BadRow(f"line {number}", "this is a code fence or a comment, and no part of the data. Remove it")
    return csv_rows(lines, config) if text else iter(())


def _numbered(file: TextIO) -> Iterator[Line]:
    filled = 0
    for number, text in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), start=1):
        filled = number if text.lstrip(EMPTY_ROW) else filled
        if number - filled > MAX_EMPTY_LINES:
            raise BadRow(f"line {filled + 1}", f"more empty lines follow than the limit of {MAX_EMPTY_LINES:,}")
        yield number, text.removeprefix("\ufeff") if number == 1 else text


def _checked(lines: Iterable[Line], reach: int | None = None) -> Iterator[Line]:
    """`reach` is how far into a line a zero byte is refused."""
    for number, text in lines:
        check_text(number, text)
        if "\0" in text[:reach]:  # as in UTF-16 or UTF-32 with no byte-order mark
            raise UnicodeError(f"line {number}")
        if len(text) > MAX_LINE:
            raise BadRow(f"line {number}", f"the line is longer than the limit of {MAX_LINE:,} characters")
        yield number, text


def _logiqa(lines: Iterable[Line]) -> Iterator[Row]:
    filled = ((number, text.strip()) for number, text in lines if text.strip())
    while record := list(islice(filled, _LOGIQA_LINES)):
        place = f"line {record[0][0]}"
        letter, *texts = (text for _, text in record)
        # A lone letter further down is the next record's answer, so this record has lost a line.
        if len(letter) != 1 or len(record) < _LOGIQA_LINES or any(text in ("a", "b", "c", "d") for text in texts):
            cause = "a LogiQA record has a line each for the answer's letter, the passage, the question and 4 options"
            raise BadRow(place, cause)
        yield Row(place, {"answer": letter, "context": texts[0], "question": texts[1], "options": texts[2:]}, "logiqa")
