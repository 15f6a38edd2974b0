"""What is known of how a model answered one question."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from mcreason.common.question import Question
from mcreason.inference.scoring import credit, is_tie

UNSURE = 0.7
"""An answer with a lower probability is unsure."""

Graph = Literal["connective", "punctuation"]
Pool = Literal["context", "asked"]
"""DaGATN pools passage with evidence, and question with option."""


@dataclass(frozen=True)
class TextSpan:
    """A stretch of the user's text. A text's runs, put together, are that text exactly."""

    text: str
    kind: Literal["unit", "connective", "mark", "other", "cut"]
    """`cut` is what the model did not read, for lack of room."""
    unit: int | None = None
    """The unit's place in its option's chain, counted from 0."""


@dataclass(frozen=True)
class Attention:
    """A unit's attention weights in one layer of one graph, as the mean over the heads."""

    previous: float | None
    """None where this graph has no such edge."""
    own: float
    next: float | None


@dataclass(frozen=True)
class Unit:
    text: str
    segment: str
    """passage, question, option, evidence or option_evidence"""
    delimiters: str
    """The connectives and marks between the unit before and this one."""
    joined_by: Graph | None
    """The graph that has the edge to the unit before."""
    attention: dict[Graph, list[Attention]]
    """For each step; none with convolution."""
    pooled: float
    """Its tokens' share of its pool."""
    pool: Pool
    even: float
    """What `pooled` would be if all tokens of the pool weighed the same."""
    option_attention: list[dict[int, float]]
    """For each step of the option graph, the share that it gives to each unit, itself too. Empty without that graph."""


@dataclass(frozen=True)
class Piece:
    """A piece of evidence."""

    source: str
    runs: list[TextSpan]
    without: list[float] | None
    """The probabilities when this piece alone is left out; None if the model read none of it."""
    option: int | None
    """The option that it belongs to; None if it is the whole question's."""
    place: str = ""
    """The file and page of a retrieved sentence."""


@dataclass(frozen=True)
class Capsule:
    length: float
    couplings: dict[str, list[float]]
    """In the last round of routing, for the columns of each segment that has text: R1 and R2 of each slot in turn."""


@dataclass(frozen=True)
class Option:
    runs: list[TextSpan]
    units: list[Unit] | None
    """DaGATN's chain through passage, question, this option and evidence."""
    capsule: Capsule | None


@dataclass(frozen=True)
class Outcome:
    number: int
    """The question's place in the input, counted from 1."""
    question: Question
    """With the evidence that the model was given."""
    probabilities: list[float]

    @property
    def prediction(self) -> int:
        return best(self.probabilities)

    @property
    def wrong(self) -> bool:
        """A tie is not a right answer."""
        return self.question.label is not None and credit(self.probabilities, self.question.label) < 1

    @property
    def tied(self) -> bool:
        return is_tie(self.probabilities)

    @property
    def unsure(self) -> bool:
        return max(self.probabilities) < UNSURE


@dataclass(frozen=True)
class Explanation(Outcome):
    passage: list[TextSpan]
    asked: list[TextSpan]
    options: list[Option]
    evidence: list[Piece]
    without_evidence: list[float] | None
    """The probabilities with no evidence at all; None if the model read none."""
    cut: dict[str, int]
    """Tokens lost to the length limit, by segment; those of the longest option."""
    without_head: list[float] | None
    """The probabilities by the entailment logit alone, if a head adds to that."""
    cut_somewhere: Sequence[str] = ()
    """The parts that were cut, for a model that cannot tell where."""


def best(probabilities: list[float]) -> int:
    return probabilities.index(max(probabilities))
