"""Which corpus a model looks evidence up in when it answers, and how. It loads no torch."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from mcreason.common.cached_folders import is_whole
from mcreason.common.checksums import verify_checksums
from mcreason.common.errors import UserError
from mcreason.common.files import cache_folder, read_json
from mcreason.common.settings import validate
from mcreason.data.documents.corpus import corpus_files, corpus_path
from mcreason.inference.locate import EVIDENCE, MODEL, is_checkpoint, saved_in
from mcreason.modeling.evidence.generator_config import DESCRIPTION, RetrievalConfig
from mcreason.modeling.evidence.retrieval.corpus import CACHE, Corpus, index_corpus, with_method
from mcreason.modeling.evidence.retrieval.index import SENTENCES
from mcreason.modeling.evidence.retrieval.stored import KIND, holds_index, read_description

log = logging.getLogger(__name__)

MIN_SIMILARITY = 0.45
"""The default for a model that was not trained with a corpus, which weak matches only confuse. It was chosen on
training questions for the default encoder, and other encoders' cosines have other scales."""
_STAGES = f"{EVIDENCE}/{KIND}/{MODEL}", f"{EVIDENCE}/{KIND}-*/{KIND}/{MODEL}"
"""Where a run keeps its index, and where a search or a study keeps those of its runs."""
_LEVELS_UP = 6
"""From a source's folder in a trial's model to the search."""


@dataclass(frozen=True)
class LookupOptions:
    """What the user chose. The rest is as the model was trained, or else the default."""

    corpus: str | None = None
    method: str | None = None
    top_k: int | None = None
    encoder: str | None = None
    min_similarity: float | None = None

    def __post_init__(self) -> None:
        self.applied_to(RetrievalConfig())

    def inputs(self) -> list[str]:
        """The corpus and its files, which no output may replace."""
        return [] if self.corpus is None else [self.corpus, *map(str, corpus_files(corpus_path(self.corpus)))]

    def applied_to(self, config: RetrievalConfig) -> RetrievalConfig:
        chosen = {key: value for key, value in asdict(self).items() if value is not None and key != "corpus"}
        return validate(TypeAdapter(RetrievalConfig), asdict(config) | chosen, chosen)


class Lookup(NamedTuple):
    corpus: Corpus
    config: RetrievalConfig
    as_trained: bool
    """Whether the model gets the evidence that it had when it was scored in training."""

    def describe(self) -> dict[str, Any]:
        record, config = self.corpus.record, self.config
        return {"corpus": record.name, "digest": record.digest, "method": config.method, "top_k": config.top_k}


def source_folder(model: Path) -> Path | None:
    """That of a saved model's or a checkpoint's retrieved source, if it was trained with one."""
    folder = model / EVIDENCE / KIND
    if is_checkpoint(model):
        run = model.resolve().parents[1]
        folder = best / EVIDENCE / KIND if (best := saved_in(run)) else run / _STAGES[0]
    return folder if folder.is_dir() else None


def plan_lookup(model: str, source: Path | None, options: LookupOptions) -> Lookup | None:
    """`source` is the model's `source_folder`. This indexes a corpus that the cache lacks."""
    stored = read_description(source) if source else None
    if options.corpus is None and not source:
        if options != LookupOptions():
            raise UserError(f"{model} has no corpus to look evidence up in: give --corpus PATH, or corpus= in Python")
        return None
    if options.corpus is not None:
        corpus = open_corpus(options.corpus)
    else:
        assert source
        corpus = find_corpus(source, "--corpus PATH, or corpus= in Python")
    gate = MIN_SIMILARITY if options.applied_to(RetrievalConfig()).has_default_encoder else 0
    config = with_method(options.applied_to(stored.config if stored else RetrievalConfig(min_similarity=gate)), corpus)
    if (options.encoder or options.min_similarity) and config.method == "bm25":
        raise UserError(
            f"{model} looks evidence up by bm25, which has no encoder or similarity: add --retrieval dense or hybrid"
        )
    if not stored:
        if config.method == "bm25" and not options.method:
            log.info("%s is searched by bm25, as the default --encoder is for English", options.corpus)
        return Lookup(corpus, config, as_trained=False)
    record, trained = corpus.record, stored.corpus
    same = record.digest == trained.digest
    if not same:
        log.warning("The corpus %s differs from %s, which %s was trained with", options.corpus, trained.name, model)
    elif record.index.partition("-")[0] != trained.index.partition("-")[0]:
        log.warning("Another version of mcreason indexed %s for %s, so its evidence may differ", record.name, model)
    return Lookup(corpus, config, as_trained=same and config == stored.config)


def open_corpus(name: str, remedy: str = "its own path") -> Corpus:
    """A corpus as the user names it, or that of a retrieved source's folder, which `train.init_from` passes on."""
    path = Path(name).expanduser()
    folder = path.parent if path.name == SENTENCES else path
    return find_corpus(folder, remedy) if name and _is_source(folder) else index_corpus(name)


def _is_source(folder: Path) -> bool:
    with suppress(UserError, OSError):
        return read_json(folder / DESCRIPTION).get("kind") == KIND
    return False


def find_corpus(source: Path, remedy: str) -> Corpus:
    """The index that a source was made with: in its own folder, its run's or the cache, or else by its public name."""
    record = read_description(source).corpus
    if holds_index(source):
        verify_checksums(source)
        return Corpus(record, source)
    for folder in *_indexes_nearby(source, record.index), cache_folder() / CACHE / record.index:
        if is_whole(folder):
            return Corpus(record, folder)
    if record.public and (corpus := index_corpus(record.name)).record.digest == record.digest:
        return corpus
    raise UserError(
        f"the model looks evidence up in {record.name} (digest {record.digest[:12]}), and holds no copy of it. "
        f"Give that corpus by {remedy}."
    )


def _indexes_nearby(source: Path, index: str) -> Iterator[Path]:
    for above in source.resolve().parents[:_LEVELS_UP]:
        for folder in (found for pattern in _STAGES for found in above.glob(pattern)):
            with suppress(UserError, OSError):
                if holds_index(folder) and read_description(folder).corpus.index == index:
                    yield folder
