"""A document's paragraphs, whatever its format. Its first bytes tell the format, and for kinds of text its name."""

import re
from collections.abc import Iterator
from pathlib import Path

from mcreason.common.errors import UserError
from mcreason.data.columns.rows import BadRow
from mcreason.data.documents.docx import docx_paragraphs, is_docx
from mcreason.data.documents.markup import html_paragraphs, markdown_paragraphs
from mcreason.data.documents.tables import record_texts, sheet_texts
from mcreason.data.documents.text import text_paragraphs
from mcreason.data.documents.wrapping import Paragraph

FORMATS = "text, Markdown, HTML, PDF, DOCX, CSV, TSV, JSON, JSON Lines, XLSX and Parquet"

_MARKDOWN, _HTML = (".md", ".markdown"), (".html", ".htm", ".xhtml")
_CSV, _JSON = (".csv", ".tsv"), (".json", ".jsonl", ".ndjson")
_MAY_BE_GZIPPED = (".txt", ".text", *_MARKDOWN, *_CSV, *_JSON)
_BINARY = (".pdf", ".docx", ".xlsx", ".parquet")

_PDF = re.compile(rb"%PDF-\d\.\d\s*[\r\n]")
_LIKE_HTML = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:<\?xml[^>]*>\s*)?<(?:!doctype html|html)\b", re.IGNORECASE)
_LIKE_JSON = re.compile(rb'(?:\xef\xbb\xbf)?\s*\[?\s*\{\s*"[^"]*"\s*:')

_BARE_STRINGS = re.compile(rb'(?:\xef\xbb\xbf)?\s*+\[?\s*+"')


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_document(path: Path) -> bool:
    """Whether a file in a folder has the name of a format that is read."""
    return _suffix(path) in _MAY_BE_GZIPPED or path.suffix.lower() in (*_HTML, *_BINARY)


def read_paragraphs(path: Path) -> Iterator[Paragraph]:
    try:
        yield from _paragraphs(path)
    except BadRow as error:
        if isinstance(cause := error.__cause__, UnicodeError):  # whose remedy, `data.encoding`, is for questions
            raise UserError(f"{path}, {cause}: this is not UTF-8 text. Save it as UTF-8.") from error
        raise UserError(f"{path}, {error}") from error
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from error


def _paragraphs(path: Path) -> Iterator[Paragraph]:
    with path.open("rb") as file:
        start = file.read(1024)
    suffix = _suffix(path)
    if start.startswith(b"%PDF-") or (suffix == ".pdf" and _PDF.search(start)):
        from mcreason.data.documents.pdf import pdf_paragraphs

        return pdf_paragraphs(path)
    if start.startswith(b"PK\x03\x04"):
        if is_docx(path):
            return docx_paragraphs(path)
        if path.suffix.lower() in (".zip", ".epub", ".odt", ".pptx", ".docx", ".pages"):
            raise UserError(f"{path} is an archive, or in a format that is not read. The formats are {FORMATS}.")
        return _cells(sheet_texts(path))
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise UserError(f"{path} is an old .doc or .xls file, or has a password. Save it as plain .docx or .xlsx.")
    if start.startswith(b"{\\rtf"):
        raise UserError(f"{path} is in Rich Text Format, which is not read. Save it as .docx or as text.")
    if suffix in _JSON and _BARE_STRINGS.match(start):
        raise UserError(f'{path} holds bare strings. Write each as {{"text": "..."}}, or as a line of a text file.')
    if start.startswith(b"PAR1") or suffix in _JSON or _LIKE_JSON.match(start):
        return _cells(record_texts(path))
    if suffix in _BINARY:
        raise UserError(f"{path} is damaged, or is no {suffix[1:].upper()} file. Save or download it again.")
    if path.suffix.lower() in _HTML or _LIKE_HTML.match(start):
        return html_paragraphs(path)
    return markdown_paragraphs(path) if suffix in _MARKDOWN else text_paragraphs(path, suffix in _CSV)


def _cells(texts: Iterator[str]) -> Iterator[Paragraph]:
    return (Paragraph(text, is_fact=True) for text in texts)
