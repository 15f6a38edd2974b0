"""The one type that every data set is read into."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

MAX_OPTIONS = 64
MAX_CHARACTERS = 1_000_000


def check_characters(text: str, name: str) -> None:
    """Raise `ValueError` for a lone surrogate, which no tokenizer takes and no UTF-8 file holds."""
    try:
        text.isascii() or text.encode()
    except UnicodeEncodeError as error:
        near = text[max(0, error.start - 20) : error.start + 1]
        raise ValueError(f"{name} holds only half of a character, a lone surrogate, at the end of {near!a}") from None


def whole_characters(text: str) -> str:
    """Join surrogate pairs, and replace a lone surrogate by U+FFFD. For text that is only passed on or shown."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


@dataclass(frozen=True)
class Question:
    """A multiple-choice question. Making an invalid one raises `ValueError`, to which parsers add file and row."""

    id: str
    context: str
    """The passage; empty when there is none."""
    question: str
    options: tuple[str, ...]
    label: int | None = None
    """The right option's index, counted from 0."""
    evidence: tuple[str, ...] = ()
    """Sentences that may help to answer, the most useful first. They belong to the question, not to an option."""
    fields: Mapping[str, tuple[str, ...]] = field(default_factory=dict, compare=False)
    """The row's other fields, by name in lower case, each as the values that the question can be grouped by."""
    option_evidence: tuple[tuple[str, ...], ...] = ()
    """Empty, or for each option the sentences that belong to it alone."""

    def __post_init__(self) -> None:
        count = len(self.options)
        if not 2 <= count <= MAX_OPTIONS:
            raise ValueError(f"a question needs 2 to {MAX_OPTIONS} options, and this one has {count}")
        if self.label is not None and not 0 <= self.label < count:
            raise ValueError(f"label {self.label} is out of range: with {count} options it must be 0 to {count - 1}")
        if len(self.option_evidence) not in (0, count):
            raise ValueError(f"option_evidence has {len(self.option_evidence)} entries for {count} options")
        texts = (self.context, self.question, *self.options, *self.all_evidence)
        check_characters("".join((str(self.id), *texts)), "the question")
        size = sum(map(len, texts))
        if size > MAX_CHARACTERS:
            raise ValueError(f"the question has {size:,} characters, and the limit is {MAX_CHARACTERS:,}")

    @property
    def all_evidence(self) -> tuple[str, ...]:
        """The question's own sentences, and then each option's."""
        return (*self.evidence, *(sentence for own in self.option_evidence for sentence in own))

    def without_evidence(self) -> "Question":
        return replace(self, evidence=(), option_evidence=())

    def without(self, parts: Collection[str]) -> "Question":
        """Return it with `passage`, `question` or both left empty."""
        context, asked = "" if "passage" in parts else self.context, "" if "question" in parts else self.question
        return replace(self, context=context, question=asked) if parts else self

    def to_json(self) -> dict[str, Any]:
        """The object that `mcreason data show` prints."""
        row: dict[str, Any] = {
            "id": self.id,
            "context": self.context,
            "question": self.question,
            "options": list(self.options),
            "label": self.label,
        }
        if self.evidence:
            row["evidence"] = list(self.evidence)
        if any(self.option_evidence):
            row["option_evidence"] = list(map(list, self.option_evidence))
        return row
