"""A corpus's files, its digest, and its sentences with the file and page of each."""

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mcreason.common.errors import UserError
from mcreason.common.files import file_digest
from mcreason.data.documents.text import read_sentences
from mcreason.data.documents.triples import read_triples
from mcreason.data.relations import plain_sentence
from mcreason.data.sources import corpus_file

PARSER_VERSION = 1
"""Raised whenever the same bytes give other sentences. It belongs in the name of whatever is cached from them."""

PARAGRAPH_CHARACTERS = 300
"""A longer line is split into its sentences."""
MAX_SENTENCE_CHARACTERS = 2000

_QUOTED = re.compile(r'"([^"]+)"')
_BOUNDARY = re.compile(r"""(?<=[.!?]) (?=["“(]?[A-Z])(?<!\b[A-Z]\. )(?<!\b(?:Mr|Ms|Dr|St|Mt)\. )(?<!\bMrs\. )""")
_ENDED = re.compile(r"""[.!?。]["'”’)\]]*$""")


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


def corpus_files(path: Path) -> list[Path]:
    """The file itself, or a folder's documents in a fixed order."""
    return sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]


def corpus_digest(path: Path) -> str:
    """A file's digest, or one of a folder's documents and their names within it."""
    if not path.is_dir():
        return file_digest(path)
    digest = hashlib.sha256()
    for file in corpus_files(path):
        digest.update(os.fsencode(f"{file.relative_to(path).as_posix()}\0{file_digest(file)}\0"))
    return digest.hexdigest()


def read_corpus(path: Path) -> Iterator[Sentence]:
    """The sentences of a file or folder, in order and with any repeats."""
    for file in corpus_files(path):
        name = file.relative_to(path).as_posix() if path.is_dir() else file.name
        yield from (Sentence(text, name, None) for text in _sentences(file))


def _sentences(path: Path) -> Iterator[str]:
    for line in _lines(path):
        text = quoted[1].strip() if (quoted := _QUOTED.fullmatch(line)) else line
        for part in _BOUNDARY.split(text) if len(text) > PARAGRAPH_CHARACTERS else [text]:
            if len(part) > MAX_SENTENCE_CHARACTERS:
                raise UserError(
                    f"{path}: the sentence that starts {part[:60]!r} has {len(part):,} characters, "
                    f"and the limit is {MAX_SENTENCE_CHARACTERS:,}. Put each sentence on a line of its own."
                )
            yield part if _ENDED.search(part) else f"{part}."


def _lines(path: Path) -> Iterator[str]:
    """Triples are worded without inflection, which a search by stems ignores and which needs a lexicon."""
    try:
        next(read_triples(path))
    except UserError:
        return read_sentences(path)
    return (plain_sentence(triple) for triple in read_triples(path))
