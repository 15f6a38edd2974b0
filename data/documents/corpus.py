"""A corpus's files, its digest, and its sentences with the file and page of each."""

import hashlib
import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mcreason.common.errors import UserError
from mcreason.common.files import file_digest
from mcreason.common.question import whole_characters
from mcreason.data.documents.folders import list_documents
from mcreason.data.documents.formats import FORMATS, read_paragraphs
from mcreason.data.documents.sentences import is_ended, pieces, split
from mcreason.data.documents.tables import NoTextColumn
from mcreason.data.documents.wrapping import PARAGRAPH_CHARACTERS, Paragraph
from mcreason.data.sources import corpus_file

PARSER_VERSION = 3
"""Raised whenever the same bytes give other sentences. It belongs in the name of whatever is cached from them."""
MAX_SENTENCES = 5_000_000

log = logging.getLogger(__name__)

_QUOTED = re.compile(r'"([^"]+)"')
_SAYS_NOTHING = re.compile(r"\W*+\d*+\W*+")


class Sentence(NamedTuple):
    text: str
    """On one line, and ending in a full stop or the like, since a reader gets sentences joined by spaces."""
    file: str
    """Relative to the corpus, with forward slashes. For a corpus of one file, that file's name."""
    page: int | None
    """Counted from 1, where the sentence starts. None in a format that has no pages."""


def corpus_path(name: str) -> Path:
    """The file or folder for what the user typed: a path, or a name such as `openbookqa:book`."""
    path = Path(os.path.expanduser(name))
    return path if name and os.path.isdir(path) else corpus_file(name)


def warn_of_other_files(path: Path) -> None:
    """Those in a folder that are no documents. It is apart from reading, which a cached index spares."""
    documents, others = list_documents(path)
    if documents and others:
        log.warning("%s: left out %s. The formats that are read are %s.", path, _listed(others, path), FORMATS)


def corpus_files(path: Path) -> list[Path]:
    """The file itself, or a folder's documents in a fixed order."""
    documents, others = list_documents(path)
    if not documents:
        found = f", only {_listed(others, path)}" if others else ""
        raise UserError(f"{path} has no documents{found}. The formats that are read are {FORMATS}.")
    return documents


def corpus_digest(path: Path) -> str:
    """A file's digest, or one of a folder's documents and their names within it."""
    try:
        digests = {file: file_digest(file) for file in corpus_files(path)}
    except OSError as error:
        raise UserError(f"{error.filename} cannot be read: {error.strerror}.") from error
    if path in digests:
        return digests[path]
    named = "".join(f"{file.relative_to(path).as_posix()}\0{digest}\0" for file, digest in digests.items())
    return hashlib.sha256(os.fsencode(named)).hexdigest()


def read_corpus(path: Path) -> Iterator[Sentence]:
    """The sentences of a file or folder, in order and with any repeats."""
    count, empty, tables = 0, [], []
    for file in corpus_files(path):
        name, before = _name(file, path), count
        try:
            for paragraph in read_paragraphs(file):
                for text, page in _sentences(paragraph):
                    if (count := count + 1) > MAX_SENTENCES:
                        raise UserError(f"{path} has more sentences than the limit of {MAX_SENTENCES:,}.")
                    yield Sentence(text, name, page)
        except NoTextColumn:
            if file == path:
                raise
            tables.append(file)  # such as the questions themselves
        else:
            empty += [file] * (count == before and file != path)
    for files, cause in (tables, "with no column named `text`"), (empty, "with no text"):
        if files:
            log.warning("%s: left out %s, %s.", path, _listed(files, path), cause)
    if not count:
        raise UserError(f"{path} has no sentences")


def _sentences(paragraph: Paragraph) -> Iterator[tuple[str, int | None]]:
    text = paragraph.text
    if paragraph.is_fact:
        text = " ".join(text.split())
        text = quoted[1].strip() if (quoted := _QUOTED.fullmatch(text)) else text
        if len(text) <= PARAGRAPH_CHARACTERS:
            yield from [(_ended(text), None)] if text else ()
            return
    for start, sentence in split(text):
        for offset, piece in pieces(sentence):
            if not _SAYS_NOTHING.fullmatch(piece):
                yield _ended(piece.rstrip(":;, ")), paragraph.place_at(start + offset)


def _ended(text: str) -> str:
    return text if is_ended(text) else f"{text}."


def _name(file: Path, corpus: Path) -> str:
    return whole_characters(file.name if file == corpus else file.relative_to(corpus).as_posix())


def _listed(files: list[Path], corpus: Path) -> str:
    more = f" and {len(files) - 10:,} more" if len(files) > 10 else ""
    return ", ".join(_name(file, corpus) for file in files[:10]) + more
