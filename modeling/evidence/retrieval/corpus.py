"""What a corpus is known by, and its index in the cache. This loads no torch, so a bad corpus is refused at once."""

import hashlib
import json
import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple, TypeVar

from pydantic import Field

from mcreason.common.cached_folders import cached_folder
from mcreason.common.progress import progress
from mcreason.common.question import whole_characters
from mcreason.data.documents.corpus import PARSER_VERSION, corpus_digest, corpus_path, read_corpus, warn_of_other_files
from mcreason.modeling.evidence.generator_config import RetrievalConfig
from mcreason.modeling.evidence.retrieval.index import FORMAT_VERSION, SENTENCES, build_index
from mcreason.modeling.evidence.words import WORDS_VERSION, is_english

CACHE = "retrieval"
SAMPLES, SAMPLE_BYTES = 64, 2048
"""The stretches of a corpus that tell its language."""

Config = TypeVar("Config", bound=RetrievalConfig)


@dataclass(frozen=True)
class CorpusRecord:
    """All that a saved model says of its corpus."""

    name: str
    """`NAME:SPLIT`, or the name of its file or folder without the folders above it."""
    digest: str
    index: Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
    """The name of its index in the cache, which tells the versions that made it."""
    public: bool = False
    """Whether `name` is enough to get it."""


class Corpus(NamedTuple):
    record: CorpusRecord
    folder: Path
    """Where its index is."""


def index_corpus(name: str) -> Corpus:
    """Read, check and index a file, a folder or `NAME:SPLIT`, unless the cache has its index."""
    path, public = corpus_path(name), not os.path.exists(os.path.expanduser(name))
    digest = corpus_digest(path)
    warn_of_other_files(path)
    own_name = "" if path.is_dir() else path.name  # answers cite it, and a file's digest does not cover it
    content = hashlib.sha256(json.dumps([digest, own_name]).encode()).hexdigest()
    index = f"v{FORMAT_VERSION}.{PARSER_VERSION}.{WORDS_VERSION}-{content}"
    title = name if public else whole_characters(os.path.basename(os.path.abspath(path)))
    return Corpus(CorpusRecord(title, digest, index, public), cached_folder(CACHE, index, partial(_build, path)))


def with_method(config: Config, corpus: Corpus) -> Config:
    """Fill in the default method. The default encoder knows English alone, and finds other texts all alike."""
    if config.method:
        return config
    return replace(config, method="bm25" if config.has_default_encoder and not is_english(_sample(corpus)) else "dense")


def _sample(corpus: Corpus) -> str:
    size, stretches = (path := corpus.folder / SENTENCES).stat().st_size, []
    with path.open("rb") as file:
        for start in range(0, size, max(SAMPLE_BYTES, size // SAMPLES)):
            file.seek(start)
            stretches.append(file.read(SAMPLE_BYTES).decode(errors="ignore"))
    return " ".join(stretches)


def _build(path: Path, folder: Path) -> None:
    with progress(read_corpus(path), desc="Indexing", unit=" sentences", delay=3, leave=False) as sentences:
        build_index(sentences, folder, str(path))
