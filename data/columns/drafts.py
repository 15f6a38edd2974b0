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
from mcreason.data.columns.rows import Ambiguous, Row
from mcreason.data.columns.schemas import Schema
from mcreason.data.columns.values import groups, is_empty, listed, lower_keys, shown, text, unpacked, writable
from mcreason.data.config import ABSENT, FileConfig

Fields = dict[str, Any]
Warn = Callable[[str, str, str], None]

NEARLY_ALL = 0.9
"""The share of a file's questions that must have prefixes for the rest to count as slips."""
FEW = 2
"""So few questions do not show that `A.` is a prefix."""

_PROSE = re.compile(r"(?:\S+\s+){7}|(?:\S+\s+){2,6}\S*[.?!]$|[^\x00-\u2e7f]{20}")
_INLINE = re.compile(r"""('\w+'): ['"](?:(?!': ).)*?\\n\(?A[.)] (?:(?!': ).)*?\\n\(?B[.)] """)
_PARTS = (*names.ASKED, *names.RARER_PASSAGE, "hypothesis")
_DOUBTS = {
    "option": "may hold an option (if so, set data.columns.options)",
    "answer": "may hold the answer (if so, set data.columns.label)",
    "passage": "may hold the passage or a part of the question (set data.columns.context to it, or to - if not)",
    "leak": "may give the answer away",
}


class Draft(NamedTuple):
    question: Question
    answer: Labelled
    roles: Roles
    row: Row
    number: int


@dataclass
class Opening:
    """What a file's first questions show, from which prefixes and ids are decided for all of it."""

    count: int = 0
    prefixed: int = 0
    ids_repeat: bool = False


class Drafter:
    """For one pass over one file. A bad row raises `ValueError`, to which the parser adds the file and the place."""

    def __init__(self, schema: Schema, config: FileConfig, warn: Warn, opening: Callable[[], Opening], python: bool):
        """`warn` takes a place, a subject, which gets one warning, and the words."""
        self.schema, self.config, self._warn, self._opening, self._from_python = schema, config, warn, opening, python
        self._roles = lru_cache(maxsize=64)(lambda keys: find_roles(keys, config.columns, schema))
        self._passage, self._bar_count = "", 0
        self._no_answers: set[str] = set()
        self._doubts: dict[str, str] = {}

    def __call__(self, row: Row, number: int) -> Draft:
        if row.fault:
            raise ValueError(row.fault)
        self.warn = partial(self._warn, row.place)
        fields = flattened(row.fields)
        roles = self._roles(tuple(fields))
        context = self._context(row, self._one(fields, roles.context, "context"))
        asked = self._one(fields, roles.question, "question")
        labels = {} if roles.distractors else {key: fields[key] for key in roles.label if not is_empty(fields[key])}
        rest = {key: fields[key] for key in roles.rest if not is_empty(fields[key])}
        is_bare = not roles.distractors and all(is_empty(fields[key]) for key in roles.options)
        if is_bare and (found := options.yes_or_no(labels, rest, ABSENT in self.config.columns.options)):
            labels = {key: label for key, label in labels.items() if not found.marked}
        else:
            found = self._options(row, fields, roles, f"{context}\n{asked}")
        if not (asked.strip() or context.strip()):
            raise ValueError("the question is empty")
        guessed = not self.config.columns.id and not self.schema.as_written
        unused_ids = {key: fields[key] for key in roles.id if key != "id" and guessed and self._opening().ids_repeat}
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
        usual = {key: meaning for key in labels if (meaning := usual_meaning(key, labels[key], found))}
        answer = Labelled(row.place, labels, found, self.schema.usual | usual)
        if self.config.labels != "ignore" or self.config.bad_rows == "skip":  # `predict` leaves out the same rows
            answer.check()
        self._check_unread(rest, question, answer)
        return Draft(question, answer, roles, row, number)

    def _file_has_prefixes(self) -> bool:
        some, count = self._opening().prefixed, self._opening().count
        cause = f"in {some} of the first {count} questions the options start with letters or numbers in order"
        remedy = "Set data.prefixes=remove or data.prefixes=keep"
        if count / 2 < some < NEARLY_ALL * count:
            raise Ambiguous(f"{cause}, which may be part of their texts. {remedy}")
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
                    raise Ambiguous(f"{cause}, and they differ. Set data.columns.{role} to the right one")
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
        if self.schema.keeps_empty and isinstance(fields.get("options"), list):
            found = Options(tuple(text(option, "an option") for option in fields["options"]))
        elif roles.distractors:
            right, wrong = self._one(fields, roles.label, "label"), {key: fields[key] for key in roles.distractors}
            found = options.with_distractors(right, wrong, asked, self.config.separator)
        elif len(roles.options) == 1:
            found = options.from_value(fields[roles.options[0]], roles.options[0], self.config.separator)
            self._check_bars(fields[roles.options[0]], len(found.texts))
        elif roles.options:
            found = options.from_columns({key: fields[key] for key in roles.options}, map(fields.get, roles.flags))
        elif inline := _INLINE.search(repr(fields)[:10_000]):
            raise ValueError(f"the options are inside {inline[1]}. Give them a field of their own")
        else:
            cause = f"none of {listed(fields)} is known to hold the options"
            raise ValueError(f"{cause}. Set data.columns.options, to - if the answers are yes and no")
        if self.config.columns.label and not (roles.distractors and self.config.columns.label != ABSENT):
            found = replace(found, marked=())
        prefixes = self.config.prefixes
        if self._from_python and prefixes != "remove" and not roles.distractors:
            sent = fields[roles.options[0]] if len(roles.options) == 1 else None
            if isinstance(sent, list) and not any(isinstance(item, list | dict) for item in sent):
                labels = [fields[key] for key in roles.label if self.config.labels != "ignore"]
                return options.keyed_by_prefixes(found, labels) if prefixes == "auto" else found
            if not isinstance(sent, str) and options.may_be_initials(found) and self._opening().count <= FEW:
                prefixes = "keep"
        if prefixes != "keep" and len(found.texts) > 1 and not roles.distractors:
            found = self._without_prefixes(found, sure=prefixes == "remove")
        return found if self.schema.as_written else replace(found, texts=tuple(map(str.strip, found.texts)))

    def _without_prefixes(self, found: Options, sure: bool) -> Options:
        stay = self.schema.as_written and not self.schema.is_loose and not sure
        if not options.has_prefixes(found):
            texts = None if stay else options.without_mistyped_prefixes(found.texts)
            if texts is not None and (sure or self._opening().prefixed > self._opening().count / 2):
                if not texts:
                    raise ValueError("the options' letters are not in order. Correct them, or set data.prefixes=keep")
                self.warn(str(texts), f"a prefix seems mistyped, so the options are read as {listed(texts)}")
                return replace(found, texts=texts)
        elif stay:
            cause = "the options start with their letters or numbers, which stay in a file of this schema"
            self.warn("prefixes", f"{cause}. Set data.prefixes=remove, or data.prefixes=keep")
        elif sure or not options.may_be_initials(found) or self._file_has_prefixes():
            return options.without_prefixes(found, sure)
        return found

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
        if not self.schema.as_written and isinstance(items := unpacked(value), list):
            value = items if all(isinstance(item, str) for item in items) else value
        texts = (self._text(item, "evidence") for item in (value if isinstance(value, list) else [value]))
        return tuple(sentence for sentence in texts if sentence.strip())

    def _check_unread(self, rest: Fields, question: Question, answer: Labelled) -> None:
        """Any field may be there to group by, but none may hide a part of the question. One warning names them all."""
        doubts = {key: self._doubt(key, value, question, answer) for key, value in rest.items()}
        new = {key: doubt for key, doubt in doubts.items() if doubt and key not in self._doubts}
        if new and (not self._doubts or {*new.values()} - {*self._doubts.values(), "answer", "leak"}):
            by_kind = {kind: listed([key for key in new if new[key] == kind]) for kind in new.values()}
            self.warn(str(new), "not read: " + "; ".join(f"{keys} {_DOUBTS[kind]}" for kind, keys in by_kind.items()))
        self._doubts |= new

    def _doubt(self, key: str, value: Any, question: Question, answer: Labelled) -> str | None:
        """Return what an unread field may hold, as a key of `_DOUBTS`."""
        columns, name, found = self.config.columns, names.plain(key), answer.options
        if not columns.options:
            if names.LIKE_AN_OPTION.fullmatch(key):
                raise Ambiguous(f"{shown(key)} may hold an option, and is not read. Set data.columns.options")
            is_beside = found.columns and names.is_exact(names.bare(key))
            if is_beside or name in names.OPTIONS or names.distractors([key]) or names.UNNAMED.fullmatch(key):
                return "option"
        suggestive, labelled = names.LIKE_AN_ANSWER.search(key), bool(answer.labels)
        is_open = not (columns.label or found.marked) and self.config.labels != "ignore"
        if is_open and (suggestive or not (labelled or key in self._no_answers)):
            self._no_answers.add(key)  # one with an ordinary name is judged by its first value
            fits = named_options(value, found)
            if suggestive and fits and not labelled:
                raise Ambiguous(f"{shown(key)} may hold the answer. Set data.columns.label to it, or to - if not")
            if fits if labelled else suggestive or fits.keys() & {"letter", "text"}:
                return "answer"
        if columns.context or suggestive or key in self._doubts or names.EXPLANATION.search(name):
            return None
        if name in _PARTS and not columns.question:
            return "passage"
        if question.context or ("question" in name and _is_reworded(value, question.question)):
            return None
        parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
        texts = (part.strip()[:2000] for part in islice(parts, 100) if isinstance(part, str))
        prose = next(filter(_PROSE.match, texts), None)
        return prose and ("leak" if answer.is_stated_in(prose) else "passage")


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


def _is_reworded(value: Any, asked: str) -> bool:
    words = set(str(value).lower().split())
    return len(words.intersection(asked.lower().split())) > len(words) / 2
