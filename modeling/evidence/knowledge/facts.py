"""Factual evidence (CEGI, section 4.1.2): the triples about a question's entities, filtered, ranked and worded."""

import math
import re
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from mcreason.common.question import Question
from mcreason.data.relations import RELATIONS, Triple, concept
from mcreason.modeling.evidence.generator_config import FactsConfig
from mcreason.modeling.evidence.knowledge.entities import (
    ADJECTIVE,
    NOUN,
    VERB,
    Entity,
    content_words,
    entities,
    frequency,
    is_no_answer,
    lemmas,
    stem,
    tokens,
    usual_pos,
)
from mcreason.modeling.evidence.knowledge.graph_index import Graph
from mcreason.modeling.evidence.knowledge.relations import gerund, sentence

MAX_GENERATED_WORDS = 8

_LEXICONS = threading.Lock()
"""textblob and lemminflect load their tables on first use, and another thread would read them half filled."""

_PASSAGE, _QUESTION, _OPTIONS = "passage", "question", "options"

# What to ask the generator: relations that the question hints at, then these, the most widely fitting first.
_FALLBACKS = {
    NOUN: ("HasProperty", "UsedFor", "CapableOf", "AtLocation", "IsA"),
    VERB: ("Causes", "MotivatedByGoal", "HasPrerequisite", "HasSubevent"),
    ADJECTIVE: ("CausesDesire", "Causes"),
}
_CUE_WORDS = {
    "AtLocation": {"where"},
    "MotivatedByGoal": {"why", "reason", "goal"},
    "HasPrerequisite": {"before", "need", "first"},
    "HasSubevent": {"while", "during"},
    "UsedFor": {"use", "used", "purpose"},
    "Causes": {"cause", "caused", "result", "lead", "effect", "after"},
    "IsA": {"kind", "type", "sort"},
}
# These restate a word or file it under a heading, which seldom helps to choose an answer.
_WEAK = {
    "Antonym",
    "DefinedAs",
    "DistinctFrom",
    "HasContext",
    "InheritsFrom",
    "RelatedTo",
    "SimilarTo",
    "Synonym",
}


class _Topic(NamedTuple):
    """An entity of one question."""

    entity: Entity
    places: frozenset[str]
    salience: float


class _Fact(NamedTuple):
    """A triple that has passed the filters."""

    triple: Triple
    adds: frozenset[str]
    """The object's content words that the subject lacks."""


class _Candidate(NamedTuple):
    links: bool
    score: float
    triple: Triple
    subject_words: frozenset[str]
    adds: frozenset[str]


class FactFinder:
    """Call `requests`, have the generator complete them, and pass what it wrote to `facts`.

    Both depend on the question's texts alone: not on its label, the order of its options, or other questions.
    """

    def __init__(self, graph: Graph, config: FactsConfig) -> None:
        from wordfreq import top_n_list

        self.graph = graph
        self.config = config
        self._common = frozenset(top_n_list("en", config.common_words)[: config.common_words])
        self._graph_facts = lru_cache(2**14)(self._from_graph)

    def requests(self, question: Question) -> list[tuple[str, str]]:
        """The (subject, relation) pairs to complete: for each leading entity, a relation that the graph lacks."""
        with _LEXICONS:
            return list(self._requests(question, self._topics(question)))

    def facts(self, question: Question, completions: Mapping[tuple[str, str], Sequence[str]]) -> list[str]:
        """Sentences, best first. `completions` has generated objects, best first; only `requests` are looked up."""
        with _LEXICONS:
            topics = self._topics(question)
            found = [(topic, fact) for topic in topics for fact in self._graph_facts(topic.entity)]
            for pair, topic in self._requests(question, topics).items():
                objects = dict.fromkeys(filter(None, map(_generated_object, completions.get(pair, ()))))
                triples = [Triple(*pair, text, 1 / rank) for rank, text in enumerate(objects, 1)]
                found += [(topic, fact) for fact in self._filtered(topic.entity, triples)]
            words: dict[str, frozenset[str]] = defaultdict(frozenset)
            for place, text in _texts(question, self.config.use_options):
                words[place] |= content_words(text)
            candidates = [_candidate(topic, fact, words) for topic, fact in found]
            return [sentence(triple) for triple in _select_diverse(candidates, self.config.max_facts)]

    def _topics(self, question: Question) -> list[_Topic]:
        """The question's entities that pass filter (iii), the most salient first."""
        mentions: dict[Entity, list[str]] = defaultdict(list)
        for place, text in _texts(question, self.config.use_options):
            for entity in entities(text):
                if not self._common.issuperset(entity.text.split()) and (entity.compact or self._graph_facts(entity)):
                    mentions[entity].append(place)
        topics = [_Topic(entity, frozenset(places), _salience(entity, places)) for entity, places in mentions.items()]
        return sorted(topics, key=lambda topic: (-topic.salience, topic.entity))

    def _requests(self, question: Question, topics: list[_Topic]) -> dict[tuple[str, str], _Topic]:
        cued = [relation for relation, cues in _CUE_WORDS.items() if not cues.isdisjoint(tokens(question.question))]
        asked: dict[tuple[str, str], _Topic] = {}
        covered: set[str] = set()
        for topic in topics:
            if len(asked) == self.config.completions:
                break
            entity, words = topic.entity, content_words(topic.entity.text)
            # Of a name or a misspelling the generator could only make something up.
            ordinary = entity.compact and all(map(lemmas, entity.text.split()))
            if words & covered or not (ordinary or self._graph_facts(entity)):
                continue
            taken = {triple.relation for subject in entity.subjects for triple in self.graph.lookup(subject)}
            subject = entity.subjects[0]
            relations = [
                r for r in (*cued, *_FALLBACKS[entity.pos]) if r not in taken and _same_pos(entity, subject, r)
            ]
            if relations:
                asked[subject, relations[0]] = topic
                covered |= words
        return asked

    def _from_graph(self, entity: Entity) -> list[_Fact]:
        return self._filtered(entity, [triple for subject in entity.subjects for triple in self.graph.lookup(subject)])

    def _filtered(self, entity: Entity, triples: list[Triple]) -> list[_Fact]:
        """Filters (i), (ii) and (iv). What is left is worded with the entity's own spelling."""
        objects = Counter(triple[:2] for triple in triples)
        facts = []
        for triple in triples:
            if (
                objects[triple[:2]] <= self.config.max_objects
                and _same_pos(entity, triple.subject, triple.relation)
                and frequency(triple.subject) < frequency(triple.object) + self.config.frequency_margin
                and (adds := content_words(triple.object) - content_words(triple.subject))
            ):
                facts.append(_Fact(triple._replace(subject=_name(entity, triple.subject)), adds))
        return facts


def _texts(question: Question, with_options: bool) -> Iterable[tuple[str, str]]:
    yield _PASSAGE, question.context
    yield _QUESTION, question.question
    for option in sorted(set(question.options)) if with_options else ():
        if not is_no_answer(option):
            yield _OPTIONS, option


def _same_pos(entity: Entity, subject: str, relation: str) -> bool:
    """Filter (i). A subject's part of speech is the one its relation calls for, or else the word's usual one."""
    possible = RELATIONS[relation].subjects
    if entity.pos not in possible:
        return False
    return len(possible) == 1 or " " in subject or usual_pos(subject) == entity.pos


def _name(entity: Entity, subject: str) -> str:
    if entity.pos == ADJECTIVE and subject.startswith("be "):
        return f"being {entity.text}"
    return gerund(entity.text) if entity.pos == VERB else entity.text


def _generated_object(text: str) -> str:
    """The object in a generator's output; empty if that is degenerate."""
    text = concept(text).strip(" .,;:!?\"'")
    words = text.split()
    stems = [stem(word) for word in words if len(word) > 2]
    stutters = len(set(stems)) < len(stems) or any(a == b for a, b in zip(words, words[1:], strict=False))
    return text if re.fullmatch(r"[\w' -]+", text) and len(words) <= MAX_GENERATED_WORDS and not stutters else ""


def _rarity(phrase: str) -> float:
    """0 for the commonest words. It stops rising at 2.5, so that obscure words do not crowd out the rest."""
    return min(max(6 - frequency(phrase), 0), 2.5)


def _salience(entity: Entity, places: list[str]) -> float:
    return (
        _rarity(entity.text)
        + 0.5 * (" " in entity.text)
        + 1.0 * (_QUESTION in places)
        + 0.4 * math.log2(min(len(places), 4))
        + 0.4 * (len(set(places)) - 1)
        - {NOUN: 0.0, VERB: 0.3, ADJECTIVE: 0.8}[entity.pos]
    )


def _candidate(topic: _Topic, fact: _Fact, words: Mapping[str, frozenset[str]]) -> _Candidate:
    """Score a fact by its subject's salience and by how much of its object the question mentions."""
    triple, adds = fact
    mentioned = [word for word in sorted(adds) if any(word in found for found in words.values())]
    links = len(mentioned) == len(adds)
    score = topic.salience + 0.3 * math.log1p(triple.weight) - 0.1 * len(triple.object.split())
    score -= 0.8 * (triple.relation in _WEAK or triple.relation.startswith("Not"))
    if mentioned:
        score += len(mentioned) / len(adds) * (1 + max(map(_rarity, mentioned)))
        # The most useful link leads from what is given to an answer, or back.
        to_option = topic.places != {_OPTIONS} and adds <= words.get(_OPTIONS, frozenset())
        from_option = _OPTIONS in topic.places and adds <= words[_PASSAGE] | words[_QUESTION]
        score += 1.0 * (to_option or from_option)
    return _Candidate(links, score, triple, content_words(topic.entity.text), adds)


def _select_diverse(candidates: list[_Candidate], count: int) -> list[Triple]:
    """Take the best, one at a time, links first. Each choice counts against other facts on the same subject."""
    left = sorted(candidates, key=lambda candidate: candidate.triple)
    chosen: list[Triple] = []
    while left and len(chosen) < count:
        best = max(left, key=lambda candidate: (candidate.links, candidate.score))
        chosen.append(best.triple)
        said = best.subject_words | best.adds
        left = [
            other if other.subject_words.isdisjoint(best.subject_words) else other._replace(score=other.score - 1.5)
            for other in left
            if not (other.subject_words <= said and other.adds <= said)
        ]
    return chosen
