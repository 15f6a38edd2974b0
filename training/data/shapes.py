"""From a row to a `Question`: one function for each data set, and one for our own shape.

Each takes the fields that it reads out of the row, so that what is left is what nothing read. A bad row raises
`ValueError`, to which the reader adds the file and the place.
"""

import re
import reprlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from mcreason.modeling.question import Question
from mcreason.training.data.mending import mend_logiqa, mend_reclor
from mcreason.training.data.rows import Row

Fields = dict[str, Any]

_ANSWER_NAME = re.compile(r"answer|label|gold|correct|target|solution|truth|^(ans|key|cop|right|output|y)$")
_PASSAGE_NAME = re.compile(r"(passage|context|ctx|article|paragraph|premise|story|text|document|background)s?")
_OPTION_NAME = re.compile(r"(answer|option|choice)[ _]?(\d+|[a-z])")
_LOGIQA_PREFIX = re.compile(r"([A-Da-d])(\s*[.?,:)．、，]\s*|\s+)(?=\S)")


@dataclass(frozen=True)
class Shape:
    data_set: str | None
    """Its name in the catalog; None for our own shape."""
    take: Callable[[Fields, int], Question]
    label_key: str = "label"
    context_key: str = "context"
    mend: Callable[[str], str] | None = None


def shape_of(row: Row) -> Shape:
    """Recognise a file by its first row."""
    fields = row.fields
    if row.format == "logiqa":
        return Shape("logiqa", _logiqa, label_key="answer", mend=mend_logiqa)
    if isinstance(fields.get("question"), dict):
        return Shape("commonsenseqa", _commonsenseqa, label_key="answerKey")
    if "answer0" in fields and "options" not in fields:
        return Shape("cosmosqa", _cosmosqa)
    if "answers" in fields and "options" not in fields:
        return Shape("reclor", _reclor, mend=mend_reclor)
    if {"text", "answer"} <= fields.keys() and not {"context", "label"} & fields.keys():
        return Shape("logiqa2", _logiqa2, label_key="answer", context_key="text")
    return Shape(None, _own)


def to_question(row: Row, shape: Shape, number: int, mend: bool) -> tuple[Question, list[str]]:
    """Return the question, and the names of the row's filled fields that are no part of it."""
    fields = dict(row.fields)
    question = shape.take(fields, number)
    if not (question.question.strip() or question.context.strip()):
        raise ValueError("the question is empty")
    unread = [name for name, value in fields.items() if value not in (None, "", [], {})]
    for name in unread:
        if question.label is None and _ANSWER_NAME.search(name):
            raise ValueError(f"{name!r} may hold the answer, which is read from {shape.label_key!r} only: rename it")
        if not question.context and _PASSAGE_NAME.fullmatch(name):
            raise ValueError(f"{name!r} may hold the passage, which is read from {shape.context_key!r} only: rename it")
        if _OPTION_NAME.fullmatch(name):
            raise ValueError(f"{name!r} may hold an option, and it is not among the options that were read")
    if mend and shape.mend:
        context, stem, *options = map(shape.mend, (question.context, question.question, *question.options))
        question = replace(question, context=context, question=stem, options=tuple(options))
    return question, unread


def _own(fields: Fields, number: int) -> Question:
    return Question(
        question=_text(_required(fields, "question"), "question"),
        options=_options(_required(fields, "options"), "options"),
        id=_id(fields, number),
        context=_context(fields),
        label=_index(fields.pop("label", None)),
        evidence=_evidence(fields),
    )


def _reclor(fields: Fields, number: int) -> Question:
    fields.pop("question_type", None)
    if "id_string" in fields:
        fields["id"] = fields.pop("id_string")
    fields["options"] = list(_options(_required(fields, "answers"), "answers"))
    return _own(fields, number)


def _logiqa2(fields: Fields, number: int) -> Question:
    fields.pop("type", None)
    return Question(
        id=_id(fields, number),
        context=_text(_required(fields, "text"), "text"),
        question=_text(_required(fields, "question"), "question"),
        options=_texts(_required(fields, "options"), "options"),
        label=_index(fields.pop("answer", None)),
        evidence=_evidence(fields),
    )


def _cosmosqa(fields: Fields, number: int) -> Question:
    options: list[str] = []
    while len(options) < 4 or fields.get(f"answer{len(options)}"):
        name = f"answer{len(options)}"
        options.append(_text(_required(fields, name), name))
    if isinstance(cell := fields.get("label"), str):
        with suppress(ValueError):  # `_index` refuses what stays text.
            fields["label"] = float(cell.replace(",", ".")) if cell.strip() else None
    fields["options"] = options
    return _own(fields, number)


def _commonsenseqa(fields: Fields, number: int) -> Question:
    inner = _required(fields, "question")
    choices = inner.get("choices") if isinstance(inner, dict) else None
    if not isinstance(choices, list) or not all(isinstance(choice, dict) for choice in choices):
        raise ValueError("'question' must hold a 'stem' and 'choices', a list of objects with 'label' and 'text'")
    letters = [_text(choice.get("label"), "a choice's label").strip().upper() for choice in choices]
    if len(set(letters)) < len(letters):
        raise ValueError("two choices have the same label")
    # Submissions name a letter, so positions have to follow the letters.
    order = sorted(range(len(letters)), key=lambda index: (len(letters[index]), letters[index]))
    return Question(
        id=_id(fields, number),
        context=_context(fields),
        question=_text(inner.get("stem"), "stem"),
        options=_options([choices[index].get("text") for index in order], "choices"),
        label=_letter(fields.pop("answerkey", None), [letters[index] for index in order]),
        evidence=_evidence(fields),
    )


def _logiqa(fields: Fields, number: int) -> Question:
    return Question(
        id=str(number),
        context=fields.pop("context"),
        question=fields.pop("question"),
        options=_logiqa_options(fields.pop("options")),
        label=_letter(fields.pop("answer"), list("ABCD")),
    )


def _logiqa_options(lines: list[str]) -> tuple[str, ...]:
    """Remove the options' letters. The answer names a letter, so options listed as A, C, B, D are put in order."""
    prefixes = [_LOGIQA_PREFIX.match(line) for line in lines]
    letters = [prefix[1].upper() if prefix else "" for prefix in prefixes]
    all_lettered = sorted(letters) == list("ABCD")
    all_bare = all_lettered and all(prefix and prefix[2].isspace() for prefix in prefixes)
    options = {}
    for position, line, prefix, letter in zip("ABCD", lines, prefixes, letters, strict=True):
        place = letter if all_lettered else position
        options[place] = line
        if prefix and letter == place:
            rest = line[prefix.end() :]
            is_word = prefix[2].isspace() and rest[0].islower() and not all_bare  # "A small amount", "B is taller"
            options[place] = line if is_word else rest
    return tuple(options[letter] for letter in "ABCD")


def _required(fields: Fields, name: str) -> Any:
    if name not in fields:
        raise ValueError(f"the row has no {name!r}")
    return fields.pop(name)


def _text(value: Any, name: str) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{name} must be text, not {reprlib.repr(value)}")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise ValueError(f"{name} holds an escape that is only half of a character") from None
    return value


def _texts(value: Any, name: str) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise ValueError(f"{name} must be a list of texts, not {reprlib.repr(value)}")
    return tuple(_text(item, name) for item in value)


def _options(value: Any, name: str) -> tuple[str, ...]:
    options = _texts(value, name)
    if not all(option.strip() for option in options):
        raise ValueError("one of the options is empty")
    return options


def _id(fields: Fields, number: int) -> str:
    value = fields.pop("id", None)
    if value is None or value == "":
        return str(number)
    return str(value) if type(value) in (int, float) else _text(value, "id")


def _context(fields: Fields) -> str:
    value = fields.pop("context", None)
    return "" if value is None else _text(value, "context")


def _evidence(fields: Fields) -> tuple[str, ...]:
    fields.pop("evidence_sources", None)  # `mcreason evidence` writes these for people to read
    value = fields.pop("evidence", None)
    if value is None:
        return ()
    return tuple(text for text in _texts([value] if isinstance(value, str) else value, "evidence") if text.strip())


def _index(value: Any) -> int | None:
    if value is None:
        return None
    # Data frames write 2.0 once a column has a gap.
    if type(value) is int or (type(value) is float and value.is_integer()):
        return int(value)
    raise ValueError(f"the label must be the right option's index, a whole number from 0, not {reprlib.repr(value)}")


def _letter(value: Any, letters: list[str]) -> int | None:
    if value is None or value == "":
        return None
    if not isinstance(value, str) or value.strip().upper() not in letters:
        raise ValueError(f"the label {reprlib.repr(value)} is not one of the options' letters, {reprlib.repr(letters)}")
    return letters.index(value.strip().upper())
