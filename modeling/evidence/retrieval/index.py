"""A corpus's distinct sentences, with the file and page of each, and their BM25 index."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from mcreason.common.errors import DamagedFile, UserError
from mcreason.common.files import read_versioned, write_json
from mcreason.common.question import whole_characters
from mcreason.data.documents.corpus import Sentence
from mcreason.modeling.evidence.retrieval.sentence import Retrieved
from mcreason.modeling.evidence.words import WORDS_VERSION, terms

FORMAT_VERSION = 2
"""Version 2 added each sentence's file and page, and `words_version`, with which the index must be searched."""
DESCRIPTION = "index.json"
SENTENCES = "sentences.txt"
PLACES = "places.npy"
"""For each sentence, its file's number in the description's `files`, and its page or 0."""


def _bm25() -> Any:
    import bm25s

    logging.getLogger("bm25s").setLevel(logging.WARNING)  # Importing it turns its debug messages on.
    return bm25s.BM25


def build_index(sentences: Iterable[Sentence], folder: Path, name: str) -> None:
    """Fill `folder`. A repeated sentence counts where it first stands. `name` is what messages call the corpus."""
    vocabulary: dict[str, int] = {}
    files: dict[str, int] = {}
    documents: dict[str, list[int]] = {}
    places = []
    for sentence in sentences:
        text = " ".join(sentence.text.split())
        if text not in documents and (words := terms(text)):
            documents[text] = [vocabulary.setdefault(term, len(vocabulary)) for term in words]
            places.append((files.setdefault(sentence.file, len(files)), sentence.page or 0))
    if not documents:
        raise UserError(f"{name} has no sentence with a word to search for")
    bm25 = _bm25()(k1=1.5, b=0.75, method="lucene")
    bm25.index((list(documents.values()), vocabulary), create_empty_token=False, show_progress=False)
    bm25.save(folder, show_progress=False)
    (folder / SENTENCES).write_bytes("".join(f"{text}\n" for text in documents).encode())
    np.save(folder / PLACES, np.array(places, np.int32))
    description = {"format_version": FORMAT_VERSION, "sentences": len(documents), "words_version": WORDS_VERSION}
    write_json(folder / DESCRIPTION, description | {"files": list(map(whole_characters, files))})


class SentenceIndex:
    """What `build_index` wrote. It is only read, so threads may share it."""

    def __init__(self, folder: Path) -> None:
        description = read_versioned(folder / DESCRIPTION, FORMAT_VERSION)
        count, self.words_version = description.get("sentences"), description.get("words_version", 1)
        self._files = description.get("files")
        try:
            self._bm25 = _bm25().load(folder)
            self._text = (folder / SENTENCES).read_bytes()
            self._places = np.load(folder / PLACES) if self._files else None
        except (OSError, ValueError, EOFError, TypeError) as error:
            raise DamagedFile(f"the retrieval index {folder} is missing or damaged: {error}") from error
        self._starts = np.append(0, np.flatnonzero(np.frombuffer(self._text, np.uint8) == ord("\n")) + 1)
        if len(self) != count:
            raise DamagedFile(f"{folder / SENTENCES} is damaged: it has {len(self)} sentences of {count}")

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, number: int) -> Retrieved:
        sentence = Retrieved(self._text[self._starts[number] : self._starts[number + 1] - 1].decode())
        if not self._files or self._places is None:
            return sentence
        file, page = self._places[number].tolist()
        return sentence.at(self._files[file], page or None)

    def digest(self) -> str:
        """Of the sentences alone, in their order."""
        return xxhash.xxh3_128_hexdigest(self._text)

    def terms(self, text: str) -> set[str]:
        """A text's distinct terms, found as those of the index's own sentences were."""
        return set(terms(text, self.words_version))

    def scores(self, query: Iterable[str]) -> np.ndarray:
        """Every sentence's BM25 score. The terms are added in a fixed order, so that rounding is the same each time."""
        return self._bm25.get_scores_from_ids(self._bm25.get_tokens_ids(sorted(query)))
