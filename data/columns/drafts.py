"""From a row to a question, all but its label, whose meaning depends on the other rows."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import islice
from typing import Any, NamedTuple

from mcreason.common.question import Question
from mcreason.data.columns import names, options
from mcreason.data.columns.labels import Labelled, named_options, usual_meaning
from mcreason.data.columns.options import Options
from mcreason.data.columns.roles import Roles, find_roles
from mcreason.data.columns.rows import Row
from mcreason.data.columns.schemas import Schema
from mcreason.data.columns.values import MAX_GROUPS, groups, is_empty, lower_keys, shown, text, unpacked, writable
from mcreason.data.config import ABSENT, FileConfig

Fields = dict[str, Any]

NEARLY_ALL = 0.9
"""The share of a file's questions that must have prefixes for the rest to count as slips."""
FEW = 2
"""So few questions do not show that `A.` is a prefix."""

_PROSE = re.compile(r"(?:\S+\s+){7}|(?:\S+\s+){2,6}\S*[.?!]$|[^\x00-\u2e7f]{20}")
_UNNAMED = re.compile(r"column \d+|unnamed: \d+")
_INLINE = re.compile(r"""('\w+'): ['"](?:(?!': ).)*?\\n\(?A[.)] (?:(?!': ).)*?\\n\(?B[.)] """)
_PARTS = (*names.QUESTION, *names.MAYBE_QUESTION, *names.RARER_PASSAGE, "hypothesis")


class Draft(NamedTuple):
    question: Question
    answer: Labelled
    roles: Roles
    row: Row


@dataclass
class Opening:
    """What a file's first questions show, from which prefixes and ids are decided for all of it."""

    count: int = 0
    prefixed: int = 0
    ids_repeat: bool = False


class Drafter:
    """For one pass over one file. A bad row raises `ValueError`, to which the parser adds the file and the place."""

    def __init__(
        self,
        schema: Schema,
        config: FileConfig,
        warn: Callable[..., None],
        opening: Callable[[], Opening],
        from_python: bool = False,
    ) -> None:
        """`warn` takes a place, a subject, which gets one warning, and the words."""
        self.schema, self.config, self._warn, self._opening = schema, config, warn, opening
        self._from_python = from_python
        self._roles = lru_cache(maxsize=64)(lambda keys: find_roles(keys, config.columns, schema))
        self._passage, self._bar_count = "", 0
        self._no_answers: set[str] = set()

    def __call__(self, row: Row, number: int) -> Draft:
        self.warn = partial(self._warn, row.place)
        fields = flattened(row.fields)
        try:
            roles = self._roles(tuple(fields))
        except ValueError as error:
            if not self.config.columns.options and (inline := _INLINE.search(repr(fields)[:10_000])):
                raise ValueError(f"the options are inside {inline[1]}. Give them a field of their own") from error
            raise
        context = self._context(row, self._one(fields, roles.context, "context"))
        asked = self._one(fields, roles.question, "question")
        if not (asked.strip() or context.strip()):
            raise ValueError("the question is empty")
        found = self._options(row, fields, roles, f"{context}\n{asked}")
        if self.config.columns.label and not (roles.distractors and self.config.columns.label != ABSENT):
            found = replace(found, marked=())
        labels = {} if roles.distractors else {key: fields[key] for key in roles.label if not is_empty(fields[key])}
        rest = {key: fields[key] for key in roles.rest if not is_empty(fields[key])}
        unused_ids = {key: fields[key] for key in roles.id if self._is_guess(key) and self._opening().ids_repeat}
        for key in unused_ids:
            self.warn("ids", f"{shown(key)} repeats, so the rows' numbers are the ids. data.columns.id settles it")
        question = Question(
            id=str(number) if unused_ids else self._id(fields, roles.id) or str(number),
            context=context,
            question=asked,
            options=found.texts,
            evidence=self._evidence(fields[roles.evidence[0]] if roles.evidence else []),
            option_evidence=self._option_evidence(fields.get("option_evidence"), found),
            fields={writable(key): values for key, value in (rest | unused_ids).items() if (values := groups(value))},
        )
        for key, value in rest.items():
            self._check_unread(key, value, question, found, bool(labels) or bool(found.marked))
        usual = {key: meaning for key in labels if (meaning := usual_meaning(key, labels[key], found))}
        return Draft(question, Labelled(row.place, labels, found, self.schema.usual | usual), roles, row)

    def _is_guess(self, id_key: str) -> bool:
        return id_key != "id" and not self.config.columns.id and not self.schema.as_written

    def _file_has_prefixes(self) -> bool:
        some, count = self._opening().prefixed, self._opening().count
        cause = f"in {some} of the first {count} questions the options start with letters or numbers in order"
        remedy = "Set data.prefixes=remove or data.prefixes=keep"
        if count / 2 < some < NEARLY_ALL * count:
            raise ValueError(f"{cause}, which may be part of their texts. {remedy}")
        if some <= count / 2:
            self.warn("prefixes", f"{cause}, which are kept as part of their texts. {remedy}")
        return some > count / 2

    def _check_bars(self, cell: Any, count: int) -> None:
        """Nothing tells a bar between options from one in `2|x|+1`, but the other rows may."""
        if isinstance(cell, str) and not self.config.separator and cell.count("|") == count - 1 and " | " not in cell:
            self._bar_count = self._bar_count or count
            if count != self._bar_count:
                cause = f"bars split this cell into {count} options, and an earlier one into {self._bar_count}"
                self.warn("bars", f"{cause}. If no option holds a bar, data.separator='|' says so")

    def _text(self, value: Any, name: str) -> str:
        if name == "context" and isinstance(value, list):  # sentences, or the turns of a dialogue
            value = "\n".join(text(part, name) for part in value)
        return text(value, name) if self.schema.as_written else text(value, name).strip()

    def _one(self, fields: Fields, keys: list[str], role: str) -> str:
        """The text of the one field that holds the passage, the question or the right answer."""
        filled = [key for key in keys if not is_empty(fields[key])] or keys[:1]
        if not filled:
            return ""
        first = self._text(fields[filled[0]], role)
        for key in filled[1:]:
            if not isinstance(fields[key], str) or fields[key].strip() != first.strip():
                part = "passage" if role == "context" else role
                cause = f"{shown(filled[0])} and {shown(key)} may each hold the {part}"
                if not self.schema.as_written:
                    raise ValueError(f"{cause}, and they differ. Set data.columns.{role} to the right one")
                self.warn(key, f"{cause}, and the first is read. data.columns.{role} settles it")
        return first

    def _context(self, row: Row, written: str) -> str:
        if written.strip():
            self._passage = written
        elif self.config.blank_context == "above":
            return self._passage
        elif self._passage and self.config.blank_context == "auto" and row.format in ("csv", "sheet"):
            cause = "the passage is blank, and is read as none. If it is the one above, set data.blank_context=above"
            self.warn("blank passage", f"{cause}; data.blank_context=empty says that it is not")
        return written

    def _options(self, row: Row, fields: Fields, roles: Roles, asked: str) -> Options:
        if row.format == "logiqa":
            return options.from_logiqa(fields["options"])
        if self.schema.keeps_empty and isinstance(listed := fields.get("options"), list):
            found = Options(tuple(text(option, "an option") for option in listed))
        elif roles.distractors:
            right, wrong = self._one(fields, roles.label, "label"), {key: fields[key] for key in roles.distractors}
            found = options.with_distractors(right, wrong, asked, self.config.separator)
        elif len(roles.options) == 1:
            found = options.from_value(fields[roles.options[0]], roles.options[0], self.config.separator)
            self._check_bars(fields[roles.options[0]], len(found.texts))
        else:
            found = options.from_columns({key: fields[key] for key in roles.options})
        prefixes = self.config.prefixes
        if self._from_python and prefixes != "remove" and not roles.distractors:
            sent = fields[roles.options[0]] if len(roles.options) == 1 else None
            if isinstance(sent, list) and not any(isinstance(item, list | dict) for item in sent):
                labels = [fields[key] for key in roles.label if self.config.labels != "ignore"]
                return options.keyed_by_prefixes(found, labels) if prefixes == "auto" else found
            if not isinstance(sent, str) and options.may_be_initials(found) and self._opening().count <= FEW:
                prefixes = "keep"
        if prefixes != "keep" and len(found.texts) > 1 and not roles.distractors and options.has_prefixes(found):
            if prefixes == "auto" and self.schema.as_written and not self.schema.is_loose:
                cause = "the options start with their letters or numbers, which stay in a file of this schema"
                self.warn("prefixes", f"{cause}. Set data.prefixes=remove, or data.prefixes=keep")
            elif prefixes == "remove" or not options.may_be_initials(found) or self._file_has_prefixes():
                found = options.without_prefixes(found, sure=prefixes == "remove")
        return found if self.schema.as_written else replace(found, texts=tuple(map(str.strip, found.texts)))

    def _id(self, fields: Fields, keys: list[str]) -> str:
        value = fields[keys[0]] if keys else None
        if isinstance(value, bool):
            raise ValueError(f"id must be text, not {value}")
        return str(value) if self.schema.as_written and isinstance(value, float) else self._text(value, "id")

    def _option_evidence(self, value: Any, found: Options) -> tuple[tuple[str, ...], ...]:
        if is_empty(value := unpacked(value)) or self.config.columns.evidence == ABSENT:
            return ()
        if not isinstance(value, list) or found.moved != tuple(sorted(found.moved)):
            raise ValueError("option_evidence must be a list with an entry for each option, and the options in order")
        return tuple(map(self._evidence, value))

    def _evidence(self, value: Any) -> tuple[str, ...]:
        if not self.schema.as_written and isinstance(listed := unpacked(value), list):
            value = listed if all(isinstance(item, str) for item in listed) else value
        texts = (self._text(item, "evidence") for item in (value if isinstance(value, list) else [value]))
        return tuple(sentence for sentence in texts if sentence.strip())

    def _check_unread(self, key: str, value: Any, question: Question, found: Options, labelled: bool) -> None:
        """Any field may be there to group by, but none may hide a part of the question in silence."""
        columns, name = self.config.columns, names.plain(key)
        if not columns.options:
            cause = f"{shown(key)} may hold an option, and it is not among those that were read"
            if names.LIKE_AN_OPTION.fullmatch(key):
                raise ValueError(f"{cause}. Set data.columns.options")
            beside_columns = found.columns and (names.in_a_series(key) or _UNNAMED.fullmatch(key))
            if beside_columns or name in names.OPTIONS or names.DISTRACTOR.fullmatch(name) or _UNNAMED.fullmatch(key):
                self.warn(key, f"{cause}. data.columns.options settles it")
        if not columns.label and self.config.labels != "ignore":
            self._check_for_answer(key, value, found, labelled)
        if not columns.context and not names.EXPLANATION.search(name):
            is_prose = not question.context and any(_PROSE.match(part[:2000]) for part in _texts_in(value))
            if is_prose or (name in _PARTS and not columns.question):
                cause = f"{shown(key)} may hold the passage or a part of the question, and is not read"
                self.warn(key, f"{cause}. Set data.columns.context to it, or to {ABSENT} if there is no passage")

    def _check_for_answer(self, key: str, value: Any, found: Options, labelled: bool) -> None:
        suggestive = names.LIKE_AN_ANSWER.search(key)
        if not suggestive and (labelled or key in self._no_answers):
            return
        self._no_answers.add(key)  # one with an ordinary name is judged by its first value
        fits = named_options(value, found)
        cause = f"{shown(key)} may hold the answer, and is not read"
        if suggestive and fits and not labelled:
            raise ValueError(f"{cause}. Set data.columns.label to it, or to {ABSENT} if there is no label")
        if fits if labelled else suggestive or fits.keys() & {"letter", "text"}:
            self.warn(key, f"{cause}. data.columns.label settles it")


def flattened(fields: Fields) -> Fields:
    """CommonsenseQA and ARC have the stem and the choices inside `question`."""
    inner = fields.get("question")
    if isinstance(inner, str) and inner.startswith("{") and not names.among(fields, (*names.OPTIONS, "answers")):
        inner = unpacked(inner)
    if not isinstance(inner, dict):
        return fields
    return {key: value for key, value in fields.items() if key != "question"} | {
        key: value for key, value in lower_keys(inner).items() if key not in fields or key in ("question", "choices")
    }


def _texts_in(value: Any) -> list[str]:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
    return [item.strip() for item in islice(items, MAX_GROUPS) if isinstance(item, str)]
