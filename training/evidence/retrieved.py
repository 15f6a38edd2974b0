"""The retrieved source's one stage, which keeps its corpus's index with the run, and its part of a saved model."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

from mcreason.common.errors import UserError
from mcreason.common.files import link_tree
from mcreason.data.documents.corpus import corpus_digest, corpus_path
from mcreason.inference.lookup import open_corpus
from mcreason.modeling.evidence.retrieval import stored
from mcreason.modeling.evidence.retrieval.corpus import with_method
from mcreason.modeling.evidence.retrieval.encoder_files import EncoderFiles
from mcreason.modeling.evidence.retrieval.index import SentenceIndex
from mcreason.training.config.evidence_config import RetrievedConfig
from mcreason.training.evidence.stages import Report, Stages
from mcreason.training.runs.names import EVIDENCE, MODEL, SUMMARY

KEY = "evidence.retrieved"


class RetrievedTraining:
    def __init__(self, config: RetrievedConfig, run: Path | None = None) -> None:
        """Reads and checks the corpus, by indexing it into the cache, and finds the encoder's files."""
        if not config.corpus:
            raise UserError(f"evidence.sources has `retrieved`, so {KEY}.corpus must name a file or a folder")
        self.config = config
        try:
            self.corpus = open_corpus(config.corpus, f"{KEY}.corpus=PATH")
            self.config, digest = with_method(config, self.corpus), self.corpus.record.digest
        except UserError:
            # A release indexed the raw lines of files that are now refused, and its run goes on with that index.
            is_file = Path(config.corpus).expanduser().is_file()
            if not (run and (run / EVIDENCE / stored.KIND / SUMMARY).exists() and is_file):
                raise
            digest = corpus_digest(corpus_path(config.corpus))
        self.digests = {f"{KEY}.corpus": digest}
        self.encoder = None if self.config.method == "bm25" else EncoderFiles(config.encoder)
        if self.encoder and self.encoder.is_local:  # one from the Hub is pinned by the stage
            self.digests[f"{KEY}.encoder"] = self.encoder.digest()

    def run(self, stages: Stages) -> Path:
        """Returns the source's folder."""
        return stages.run(stored.KIND, partial(self._copy_index, stages))

    def save(self, source: Path, target: Path) -> None:
        """Make a saved model's folder `target` of the stage's. It has nothing of the corpus, unless asked."""
        if self.config.save_corpus:
            return link_tree(source, target)
        target.mkdir(parents=True)
        if (source / stored.ENCODER).is_dir():
            link_tree(source / stored.ENCODER, target / stored.ENCODER)
        stored.write_description(target, *stored.read_description(source))

    def _copy_index(self, stages: Stages, folder: Path) -> Report:
        stages.copy_model(folder, self.corpus.folder, self._describe)
        stages.cluster.wait_for(folder / MODEL)
        return {"sentences": len(SentenceIndex(folder / MODEL))}

    def _describe(self, folder: Path) -> None:
        shutil.rmtree(folder / stored.ENCODER, ignore_errors=True)  # that of the run whose index this was
        if self.encoder and self.encoder.is_local:
            self.encoder.copy_to(folder / stored.ENCODER)
        pinned = replace(self.config, encoder=self.encoder.location) if self.encoder else self.config
        stored.write_description(folder, pinned, self.corpus.record)
