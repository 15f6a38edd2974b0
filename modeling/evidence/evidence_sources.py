"""The sources of a question's evidence. Each but `given` lives in a folder, with all that it needs but a corpus."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from mcreason.common.checksums import verify_checksums
from mcreason.common.errors import DamagedFile, UserError
from mcreason.common.files import read_versioned, write_json
from mcreason.common.process_group import Group, chunks
from mcreason.common.question import Question
from mcreason.data.relations import RELATIONS
from mcreason.modeling.evidence.generation.text_cache import CachedGenerator, Prompt
from mcreason.modeling.evidence.generator_config import DESCRIPTION as DESCRIPTION
from mcreason.modeling.evidence.generator_config import FORMAT_VERSION, DecodingConfig, FactsConfig
from mcreason.modeling.evidence.knowledge.facts import FactFinder
from mcreason.modeling.evidence.knowledge.graph_index import Graph
from mcreason.modeling.evidence.relevance import EvidenceSource, Sentences, drop_irrelevant
from mcreason.modeling.evidence.retrieval.source import RetrievalSource
from mcreason.modeling.evidence.retrieval.stored import read_description
from mcreason.modeling.evidence.words import WORDS_VERSION

GRAPH = "graph.sqlite"
THRESHOLD = "relevance.json"
QUESTIONS_AT_ONCE = 4096


def given(questions: Sequence[Question]) -> list[Sentences]:
    return [Sentences(question.evidence, question.option_evidence) for question in questions]


def nothing(questions: Sequence[Question]) -> list[Sentences]:
    return [Sentences() for _ in questions]


def textual_prompt(question: Question) -> Prompt:
    return question.context, question.question


def factual_prompt(subject: str, relation: str) -> Prompt:
    return subject, RELATIONS[relation].words


class TextualSource:
    """Section 4.1.1: the next sentence after passage and question."""

    def __init__(self, folder: Path, decoding: DecodingConfig, group: Group) -> None:
        self.generate = CachedGenerator(folder, decoding, group, sentence=True)

    def __call__(self, questions: Sequence[Question]) -> list[Sentences]:
        written = self.generate(map(textual_prompt, questions), "Writing evidence")
        return [Sentences([text for text in written[textual_prompt(question)][:1] if text]) for question in questions]


class FactualSource:
    """Section 4.1.2: the graph's triples about the question's entities, and those that the generator adds."""

    def __init__(self, folder: Path, decoding: DecodingConfig, filters: FactsConfig, group: Group) -> None:
        self.generate = CachedGenerator(folder, decoding, group, sentence=False)
        self.finder = FactFinder(Graph(folder / GRAPH), filters)
        self.group = group

    def complete(self, pairs: Iterable[tuple[str, str]]) -> dict[tuple[str, str], list[str]]:
        """The objects, best first, for each subject and relation."""
        prompts = {pair: factual_prompt(*pair) for pair in pairs}
        written = self.generate(prompts.values(), "Completing triples")
        return {pair: written[prompt] for pair, prompt in prompts.items()}

    def __call__(self, questions: Sequence[Question]) -> list[Sentences]:
        finder, parts = self.finder, list(chunks(range(len(questions)), 64))
        asked = self.group.map(parts, lambda part: [finder.requests(questions[i]) for i in part], "Finding entities")
        objects = self.complete(pair for pairs in asked for pair in pairs)
        return self.group.map(
            parts, lambda part: [Sentences(finder.facts(questions[i], objects)) for i in part], "Finding facts"
        )


def describe(folder: Path, decoding: DecodingConfig, filters: FactsConfig | None) -> None:
    """Make a saved generator's folder a source: factual if it has filters, and then it needs its graph too."""
    kind = {"kind": "factual", "filters": asdict(filters)} if filters else {"kind": "textual"}
    write_json(folder / DESCRIPTION, {"format_version": FORMAT_VERSION, **kind, "decoding": asdict(decoding)})


def kind_of(folder: Path) -> str:
    return str(read_versioned(folder / DESCRIPTION, FORMAT_VERSION).get("kind"))


def open_source(folder: Path, group: Group, decoding_changes: Mapping[str, object] | None = None) -> EvidenceSource:
    content = read_versioned(folder / DESCRIPTION, FORMAT_VERSION)
    verify_checksums(folder)
    if content.get("kind") == "retrieved":
        return RetrievalSource(folder, read_description(folder).config, group)
    try:
        decoding = TypeAdapter(DecodingConfig).validate_python({**content["decoding"], **(decoding_changes or {})})
        if content["kind"] == "textual":
            return TextualSource(folder, decoding, group)
        return FactualSource(folder, decoding, TypeAdapter(FactsConfig).validate_python(content["filters"]), group)
    except (KeyError, TypeError, ValidationError) as error:
        raise DamagedFile(f"{folder / DESCRIPTION} is damaged: {error}") from error


def with_threshold(
    sources: Mapping[str, EvidenceSource], min_relevance: float, words_version: int = WORDS_VERSION
) -> dict[str, EvidenceSource]:
    def filtered(source: EvidenceSource, questions: Sequence[Question]) -> list[Sentences]:
        pairs = zip(questions, source(questions), strict=True)
        return [drop_irrelevant(*pair, min_relevance, words_version) for pair in pairs]

    return {name: partial(filtered, source) if min_relevance else source for name, source in sources.items()}


def save_threshold(folder: Path, min_relevance: float, words_version: int) -> None:
    """Write the threshold into a saved model's evidence folder, for `open_sources`."""
    if min_relevance:
        threshold = {"min_relevance": min_relevance, "words_version": words_version}
        write_json(folder / THRESHOLD, {"format_version": FORMAT_VERSION, **threshold})


def open_sources(
    folder: Path, names: Iterable[str], group: Group, opened: Mapping[str, EvidenceSource] | None = None
) -> dict[str, EvidenceSource]:
    """Open the sources in a saved model's evidence folder but the `opened` ones, and give all its threshold."""
    path = folder / THRESHOLD
    threshold = read_versioned(path, FORMAT_VERSION) if path.exists() else {"min_relevance": 0}
    min_relevance = threshold.get("min_relevance")
    if not isinstance(min_relevance, int | float) or not 0 <= min_relevance <= 1:
        raise DamagedFile(f"{path} is damaged: min_relevance is not a number from 0 to 1")
    opened = {"given": given, **(opened or {})}
    sources = {name: opened.get(name) or open_source(folder / name, group) for name in names}
    return with_threshold(sources, min_relevance, threshold.get("words_version", 1))


class WithEvidence(NamedTuple):
    question: Question
    sources: list[str]
    """Where each sentence of `question.all_evidence` came from."""

    def to_json(self) -> dict[str, Any]:
        """Return a row of an evidence file."""
        row, names = self.question.to_json(), iter(self.sources)
        by_option, shared = row.pop("option_evidence", None), list(self.question.evidence)
        row |= {"evidence": shared, "evidence_sources": [next(names) for _ in shared]}
        if by_option:
            row["option_evidence"] = by_option
            row["option_evidence_sources"] = [[next(names) for _ in own] for own in by_option]
        return row


def add_evidence(questions: Iterable[Question], sources: Mapping[str, EvidenceSource]) -> Iterator[WithEvidence]:
    """The questions with the evidence of these sources, in their order, and no other."""
    for chunk in chunks(questions, QUESTIONS_AT_ONCE):
        found = {name: source(chunk) for name, source in sources.items()}
        for index, question in enumerate(chunk):
            yield _evidenced(question, {name: found[name][index] for name in sources})


def _evidenced(question: Question, found: Mapping[str, Sentences]) -> WithEvidence:
    shared = [(name, text) for name, each in found.items() for text in each.shared]
    by_option = [
        [(name, text) for name, each in found.items() if each.by_option for text in each.by_option[index]]
        for index in range(len(question.options))
    ]
    evidence, *own = (tuple(text for _, text in pieces) for pieces in (shared, *by_option))
    try:
        question = replace(question, evidence=evidence, option_evidence=tuple(own) if any(own) else ())
    except ValueError as error:
        raise UserError(f"question {question.id} cannot take its evidence: {error}") from error
    return WithEvidence(question, [name for pieces in (shared, *by_option) for name, _ in pieces])
