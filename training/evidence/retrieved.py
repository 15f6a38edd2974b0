"""The retrieved source's one stage: indexing its corpus."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tqdm import tqdm

from mcreason.common.errors import UserError
from mcreason.common.files import file_digest
from mcreason.data.sources import corpus_file
from mcreason.modeling.evidence import evidence_sources, retrieval
from mcreason.modeling.evidence.knowledge.relations import sentence
from mcreason.training.config.evidence_config import RetrievedConfig
from mcreason.training.evidence.corpora import read_sentences, read_triples
from mcreason.training.evidence.indexes import cached_index
from mcreason.training.evidence.stages import Report, Stages
from mcreason.training.runs.names import MODEL

KEY = "evidence.retrieved"

PARAGRAPH_CHARACTERS = 300
"""A longer line is split into its sentences."""
MAX_SENTENCE_CHARACTERS = 2000

_QUOTED = re.compile(r'"([^"]+)"')
_BOUNDARY = re.compile(r"""(?<=[.!?]) (?=["“(]?[A-Z])(?<!\b[A-Z]\. )(?<!\b(?:Mr|Ms|Dr|St|Mt)\. )(?<!\bMrs\. )""")
_ENDED = re.compile(r"""[.!?。]["'”’)\]]*$""")


def corpus_sentences(path: Path) -> Iterator[str]:
    """Each ends in a full stop or the like, since a reader gets them joined by spaces."""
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
    return (sentence(triple, inflect=False) for triple in read_triples(path))


class RetrievedTraining:
    def __init__(self, config: RetrievedConfig) -> None:
        """Reads and checks the corpus, by indexing it into the cache."""
        if not config.corpus:
            raise UserError(
                f"evidence.sources has `retrieved`, so {KEY}.corpus must name a file of sentences or triples"
            )
        self.config, path = config, corpus_file(config.corpus)
        digest = file_digest(path)
        self.digests = {f"{KEY}.corpus": digest}
        self.index = cached_index("retrieval", f"v{retrieval.FORMAT_VERSION}-{digest}", partial(_build, path))

    def run(self, stages: Stages) -> Path:
        """Returns the source's folder."""
        return stages.run("retrieved", partial(self._copy_index, stages))

    def _copy_index(self, stages: Stages, folder: Path) -> Report:
        stages.copy_model(folder, self.index, partial(evidence_sources.describe_retrieved, config=self.config))
        return {"sentences": len(retrieval.SentenceIndex(folder / MODEL))}


def _build(corpus: Path, folder: Path) -> None:
    sentences = tqdm(corpus_sentences(corpus), desc="Indexing", unit=" sentences", delay=3, mininterval=1, leave=False)
    retrieval.build_index(sentences, folder, str(corpus))
