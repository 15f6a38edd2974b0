"""Training the factual generator (CEGI 4.1.2), with the scorer that measures it, and indexing its graph."""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import torch
from safetensors.torch import load_file
from tqdm import tqdm

from mcreason.common.cached_folders import cached_folder
from mcreason.common.errors import UserError
from mcreason.common.files import file_digest, link_tree
from mcreason.data.documents.triples import read_labelled_triples, read_triples
from mcreason.data.relations import Triple
from mcreason.data.sources import corpus_file
from mcreason.modeling.backbones.pretrained import BUILDING
from mcreason.modeling.evidence import evidence_sources
from mcreason.modeling.evidence.generation.generator import Generator
from mcreason.modeling.evidence.generation.sequences import Example
from mcreason.modeling.evidence.knowledge import graph_index
from mcreason.training.config.evidence_config import FactualConfig
from mcreason.training.evidence.scorer import BilinearAvg, WordIndex
from mcreason.training.evidence.stages import Report, Stages, check_finished, check_generator, find_trained
from mcreason.training.evidence.tasks import ScorerTask, perplexity, scorer_accuracy
from mcreason.training.loop.trainer import Trainer
from mcreason.training.runs.names import MODEL

KEY = "evidence.factual"


def cached_graph(path: Path) -> Path:
    """The graph index of a file of triples, built once in the cache."""

    def build(folder: Path) -> None:
        triples = tqdm(read_triples(path), desc="Indexing", unit=" triples", delay=3, mininterval=1, leave=False)
        graph_index.build_graph(triples, folder / evidence_sources.GRAPH)

    return cached_folder("graphs", f"v{graph_index.FORMAT_VERSION}-{file_digest(path)}", build) / evidence_sources.GRAPH


def _examples(triples: Sequence[Triple]) -> list[Example]:
    return [
        Example(evidence_sources.factual_prompt(triple.subject, triple.relation), triple.object) for triple in triples
    ]


class FactualTraining:
    def __init__(self, config: FactualConfig) -> None:
        """Reads and checks all input, and loads no weights."""
        self.config, data = config, config.data
        self.digests: dict[str, str] = {}
        self.graph = cached_graph(self._file("graph", data.graph)) if data.graph else None
        self.trained: Path | None = None
        if config.trained:
            self.trained, self.digests[f"{KEY}.trained"] = find_trained(config.trained, "factual")
            return
        check_generator(config.model, config.decoding)
        path = self._file("train", data.train)
        self.train = list(islice(read_triples(path), data.train_limit))
        self.training_graph = cached_graph(path)
        self.graph = self.graph or self.training_graph
        self.dev = self._labelled("dev", data.dev)
        self.test = self._labelled("test", data.test) if data.test else self.dev

    def _file(self, key: str, name: str) -> Path:
        path = corpus_file(name)
        self.digests[f"{KEY}.data.{key}"] = file_digest(path)
        return path

    def _labelled(self, key: str, name: str) -> list[tuple[Triple, bool]]:
        labelled = list(read_labelled_triples(self._file(key, name)))
        if not self._true(labelled):
            raise UserError(f"{KEY}.data.{key}: {name} has no triple that is labelled 1")
        return labelled

    def _true(self, labelled: Sequence[tuple[Triple, bool]]) -> list[Triple]:
        return [triple for triple, true in labelled if true][: self.config.data.dev_limit]

    def run(self, stages: Stages) -> Path:
        """Returns the generator's folder."""
        if self.trained:
            return stages.run("factual", partial(stages.copy_model, trained=self.trained, finish=self._describe))
        scorer = stages.run("factual-scorer", partial(self._train_scorer, stages))
        return stages.run("factual", partial(self._train, stages, scorer))

    def _describe(self, folder: Path) -> None:
        evidence_sources.describe(folder, self.config.decoding, self.config.filters)
        if self.graph:
            link_tree(self.graph, folder / evidence_sources.GRAPH)

    def _new_scorer(self) -> BilinearAvg:
        with BUILDING:
            torch.manual_seed(self.config.scorer.seed)
            return BilinearAvg(WordIndex(self.train), seed=self.config.scorer.seed)

    def _train_scorer(self, stages: Stages, folder: Path) -> Report:
        task = ScorerTask(self._new_scorer(), self.train, self.dev)
        return Trainer(task, self.config.scorer, stages.cluster, f"{KEY}.scorer").run(folder)

    def _train(self, stages: Stages, scorer: Path, folder: Path) -> Report:
        stages.cluster.on_main(partial(check_finished, scorer))
        build = partial(Generator.from_backbone, self.config.model)
        examples = _examples(self.train), _examples(self._true(self.dev))
        report = stages.train_generator(folder, build, examples, self.config.train, f"{KEY}.train", self._describe)
        return report | self._measures(stages, folder / MODEL, scorer)

    def _measures(self, stages: Stages, model: Path, scorer_folder: Path) -> Report:
        """Return the measures of the paper's Table 3."""
        from mcreason.training.metrics import BilinearScore, Novelty

        scorer = self._new_scorer()
        scorer.load_state_dict(load_file(scorer_folder / ScorerTask.WEIGHTS))
        source = evidence_sources.FactualSource(model, self.config.decoding, self.config.filters, stages.cluster)
        true = self._true(self.test)
        objects = source.complete((triple.subject, triple.relation) for triple in true)
        written = {
            "subjects": [triple.subject for triple in true],
            "relations": [triple.relation for triple in true],
            "objects": [objects[triple.subject, triple.relation][0] for triple in true],
        }
        return {
            "perplexity": perplexity(source.generate.generator, _examples(true), stages.cluster),
            "scorer_accuracy": scorer_accuracy(scorer, self.test),
            **BilinearScore(scorer.probabilities).compute(**written),
            **Novelty(graph_index.Graph(self.training_graph)).compute(**written),
        }
