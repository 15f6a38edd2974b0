"""Generated logic questions, for the quickstart and for tests: chains of if, unless and because.

A passage states a fact, rules that lead from it to a conclusion, and one more rule whose condition is not met.
The options are that conclusion, the idle rule's conclusion, and the opposite of each.
"""

import random
from collections.abc import Iterator
from typing import NamedTuple

from mcreason.common.question import Question

NOUNS = {
    "train": "door gate lamp engine bridge window kettle radio garden market harbor tunnel printer valve "
    "camera furnace museum pump screen shed stove tower wagon library",
    "dev": "barn cellar clinic drawer factory fountain hatch kitchen ladder mill oven road",
    "test": "attic bakery cabin chapel dock fence garage heater hotel lock pipe studio",
}
COUNTS = {"train": 4000, "dev": 200, "test": 200}
STATES = (
    ("open", "closed"),
    ("hot", "cold"),
    ("wet", "dry"),
    ("full", "empty"),
    ("clean", "dirty"),
    ("safe", "unsafe"),
)
ASKED = ("What must be true?", "What follows?")


class _Claim(NamedTuple):
    noun: str
    state: str
    other_state: str

    def opposite(self) -> "_Claim":
        return _Claim(self.noun, self.other_state, self.state)

    def __str__(self) -> str:
        return f"the {self.noun} is {self.state}"


def generate(split: str, count: int | None = None) -> Iterator[Question]:
    """The same questions on every machine. No noun of one split appears in another."""
    rng = random.Random(f"logic:{split}")
    for number in range(count or COUNTS[split]):
        pairs = zip(rng.sample(NOUNS[split].split(), 5), rng.sample(STATES, 5), strict=True)
        fact, middle, conclusion, idle, cause = (_Claim(noun, *rng.sample(states, 2)) for noun, states in pairs)
        chain = [fact, middle, conclusion] if rng.random() < 0.4 else [fact, conclusion]
        rules = [_rule(rng, *link) for link in zip(chain, chain[1:], strict=False)]
        rules.append(_rule(rng, chain[-2].opposite(), idle))
        rng.shuffle(rules)
        stated = f"{fact} because {cause}" if rng.random() < 0.3 else str(fact)
        options = [conclusion, conclusion.opposite(), idle, idle.opposite()]
        rng.shuffle(options)
        yield Question(
            id=f"logic-{split}-{number}",
            context=" ".join(map(_sentence, [*rules, stated])),
            question=rng.choice(ASKED),
            options=tuple(_sentence(str(option)) for option in options),
            label=options.index(conclusion),
        )


def _rule(rng: random.Random, condition: _Claim, result: _Claim) -> str:
    forms = (f"if {condition}, {result}", f"{result} if {condition}", f"{result} unless {condition.opposite()}")
    return rng.choices(forms, weights=(3, 1, 1))[0]


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."
