"""A retrieved source's folder: its settings, the record of its corpus, and perhaps the index. See docs/formats.md."""

from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from mcreason.common.errors import DamagedFile
from mcreason.common.files import file_digest, read_versioned, write_json
from mcreason.modeling.evidence.generator_config import DESCRIPTION, FORMAT_VERSION, RetrievalConfig
from mcreason.modeling.evidence.retrieval import index
from mcreason.modeling.evidence.retrieval.corpus import CorpusRecord

KIND = "retrieved"
ENCODER = "encoder"
"""The copy of an encoder that came from a folder, since no name would find it again."""


class StoredSource(NamedTuple):
    config: RetrievalConfig
    corpus: CorpusRecord


def holds_index(folder: Path) -> bool:
    return (folder / index.DESCRIPTION).exists()


def write_description(folder: Path, config: RetrievalConfig, corpus: CorpusRecord) -> None:
    """`config.encoder` is a name on the Hub with its commit, unless `folder` has a copy of the encoder."""
    settings = {each.name: getattr(config, each.name) for each in fields(RetrievalConfig)}
    if config.method == "bm25" or (folder / ENCODER).is_dir():
        del settings["encoder"]
    description = {"format_version": FORMAT_VERSION, "kind": KIND, "retrieval": settings, "corpus": asdict(corpus)}
    write_json(folder / DESCRIPTION, description)


def read_description(folder: Path) -> StoredSource:
    """Version 2 had BM25 alone, and knew of its corpus only the sentences that it held."""
    content = read_versioned(folder / DESCRIPTION, FORMAT_VERSION)
    try:
        config = TypeAdapter(RetrievalConfig).validate_python({"method": "bm25", **content["retrieval"]})
        if "corpus" in content:
            corpus = TypeAdapter(CorpusRecord).validate_python(content["corpus"])
        else:
            digest = file_digest(folder / index.SENTENCES)
            corpus = CorpusRecord(index.SENTENCES, digest, f"v1-{digest}")
    except (KeyError, TypeError, ValidationError) as error:
        raise DamagedFile(f"{folder / DESCRIPTION} is damaged: {error}") from error
    except FileNotFoundError as error:
        raise DamagedFile(f"{folder / index.SENTENCES} is missing") from error
    if config.method != "bm25" and "encoder" not in content["retrieval"]:
        if not (folder / ENCODER).is_dir():
            raise DamagedFile(f"{folder / ENCODER} is missing")
        config = replace(config, encoder=str(folder.absolute() / ENCODER))
    return StoredSource(config, corpus)
