"""The retrieved source's one stage: indexing its corpus."""

from functools import partial
from pathlib import Path

from tqdm import tqdm

from mcreason.common.errors import UserError
from mcreason.data.documents.corpus import PARSER_VERSION, corpus_digest, corpus_path, read_corpus
from mcreason.modeling.evidence import evidence_sources, retrieval
from mcreason.training.config.evidence_config import RetrievedConfig
from mcreason.training.evidence.indexes import cached_index
from mcreason.training.evidence.stages import Report, Stages
from mcreason.training.runs.names import MODEL

KEY = "evidence.retrieved"


class RetrievedTraining:
    def __init__(self, config: RetrievedConfig) -> None:
        """Reads and checks the corpus, by indexing it into the cache."""
        if not config.corpus:
            raise UserError(
                f"evidence.sources has `retrieved`, so {KEY}.corpus must name a file of sentences or triples"
            )
        self.config, path = config, corpus_path(config.corpus)
        digest = corpus_digest(path)
        self.digests = {f"{KEY}.corpus": digest}
        name = f"v{retrieval.FORMAT_VERSION}.{PARSER_VERSION}-{digest}"
        self.index = cached_index("retrieval", name, partial(_build, path))

    def run(self, stages: Stages) -> Path:
        """Returns the source's folder."""
        return stages.run("retrieved", partial(self._copy_index, stages))

    def _copy_index(self, stages: Stages, folder: Path) -> Report:
        stages.copy_model(folder, self.index, partial(evidence_sources.describe_retrieved, config=self.config))
        return {"sentences": len(retrieval.SentenceIndex(folder / MODEL))}


def _build(corpus: Path, folder: Path) -> None:
    sentences = tqdm(read_corpus(corpus), desc="Indexing", unit=" sentences", delay=3, mininterval=1, leave=False)
    retrieval.build_index((sentence.text for sentence in sentences), folder, str(corpus))
