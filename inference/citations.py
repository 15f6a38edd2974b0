"""The retrieved sentences behind an answer, each with its file and page."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from mcreason.common.question import Question
from mcreason.modeling.evidence.retrieval.sentence import Retrieved


@dataclass(frozen=True)
class Citation:
    text: str
    file: str | None
    """Its name within the corpus. None if the index is from a release that kept no names."""
    page: int | None
    """Counted from 1. None in a format that has no pages."""
    options: list[int]
    """The options that were read with it, counted from 0."""


def citations(questions: Iterable[Question], chosen: int) -> list[Citation]:
    """Each retrieved sentence once, those of the `chosen` option first. `questions` are one, as each model read it."""
    found: dict[tuple[str, str | None, int | None], set[int]] = {}
    for question in questions:
        count = len(question.options)
        own = question.option_evidence or [()] * count
        for option in chosen, *range(count):
            for sentence in (*question.evidence, *own[option]):
                if isinstance(sentence, Retrieved):
                    found.setdefault((str(sentence), sentence.file, sentence.page), set()).add(option)
    cited = [Citation(*key, sorted(options)) for key, options in found.items()]
    return sorted(cited, key=lambda each: chosen not in each.options)


def as_cell(cited: Iterable[Citation], chosen: int) -> str:
    """The chosen option's sentences, one on each line."""
    places = ((each.text, place(each.file, each.page)) for each in cited if chosen in each.options)
    return "\n".join(f"{text} [{where}]" if where else text for text, where in places)


def place(file: str | None, page: int | None) -> str:
    return f"{file}, page {page}" if page else file or ""


def without_retrieved(question: Question) -> Question:
    groups = question.evidence, *question.option_evidence
    shared, *own = (tuple(text for text in group if not isinstance(text, Retrieved)) for group in groups)
    return replace(question, evidence=shared, option_evidence=tuple(own) if any(own) else ())


def has_retrieved(question: Question) -> bool:
    return any(isinstance(text, Retrieved) for text in question.all_evidence)
