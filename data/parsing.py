"""Questions from the rows of one file. A file is recognised by what it holds, never by its name."""

import html
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any, NamedTuple

from mcreason.common.errors import UserError
from mcreason.common.question import Question
from mcreason.data.columns import names
from mcreason.data.columns.drafts import Draft, Drafter, Opening, flattened
from mcreason.data.columns.labels import BY_SCHEMA, LOOK_AHEAD, MEANINGS, Decision, LabelColumn, decide, survey
from mcreason.data.columns.nesting import single_rows
from mcreason.data.columns.options import has_prefixes, without_mistyped_prefixes
from mcreason.data.columns.rows import Ambiguous, BadRow, Row, at, in_file, row_of
from mcreason.data.columns.schemas import Schema, schema_of
from mcreason.data.columns.values import as_json, listed, writable
from mcreason.data.config import ABSENT, FileConfig

MAX_WARNINGS = 10

log = logging.getLogger(__name__)

LeftOut = Callable[[dict[str, Any]], object]
"""Is given the cells of each row that `data.bad_rows=skip` leaves out, before the next question is read."""

_ENTITY = re.compile(r"&(?:#\d{1,7}|#[xX][\da-fA-F]{1,6}|[A-Za-z]\w{1,30});")


class Entry(NamedTuple):
    question: Question
    place: str
    """Where the user finds it, such as `line 7`."""
    cells: dict[str, Any]
    """The whole row, under the user's own headers."""
    keys: tuple[str | int, ...]
    """For each option, what the file's label would hold if that one were right."""
    other: Sequence[str] = ()
    """The names, in lower case, of the row's fields that are no part of the question."""
    number: int = 0
    """The row's number in its file, from 1. Rows that are left out count."""


@dataclass(eq=False)
class FileParser:
    """Parses one file's rows, any number of times. What it learns about the whole file, it learns once."""

    name: str
    raw_rows: Callable[[FileConfig], Iterator[Row]]
    config: FileConfig
    declared: Schema | None = None
    """With a data set's schema, nothing is guessed."""
    warned: set[str] = field(default_factory=set)
    """The subjects that have had their warning, which the files of a folder share."""
    from_python: bool = False
    """The rows are a program's, which gets a list of options back as it sent it."""
    agreed_opening: Opening | None = None
    agreed_labels: dict[str, LabelColumn] | None = None
    """What the files that are read together show, in place of what this one does alone."""

    def __post_init__(self) -> None:
        self.config = self.declared.config(self.config) if self.declared else self.config
        self._listed = 0

    def entries(self, mend: bool = True, left_out: LeftOut | None = None) -> Iterator[Entry]:
        """`mend` repairs the known damage in ReClor's and LogiQA's text."""
        with in_file(self.name):
            self._check_columns()
            if self.config.bad_rows == "skip":
                self.first()  # if no row is good, one error says why
            for question, answer, roles, row, number in self._drafts(left_out or (lambda _: None)):
                with at(row.place):
                    decision = self._decision if roles.label and not roles.distractors else Decision()
                    if self.config.labels != "ignore" and (answer.labels or answer.options.marked):
                        label = decision.label(answer, self.config.labels, partial(self._warn, row.place))
                        question = replace(question, label=label)
                    if mend and self.schema.mend:
                        question = _edited(question, self.schema.mend)
                    question = self._without_entities(question, row.place)
                meaning = next(iter(decision.meanings.values()), [self.config.labels])[0]
                keys = answer.options.named_as("text" if roles.distractors else meaning)
                yield Entry(question, row.place, writable(row.cells or row.fields), keys, writable(roles.rest), number)

    def first(self) -> Draft:
        """The first question. Reading it also finds the file's `schema`."""
        with in_file(self.name):
            return next(self._drafts())

    def account(self) -> dict[str, Any]:
        """Which field of the first row became what, and what the labels are taken for."""
        draft, labels = self.first(), {}
        if self.config.labels != "ignore" and draft.roles.distractors:
            labels = {draft.roles.label[0]: "the right option, shuffled in among the others"}
        elif self.config.labels == "auto":
            for name, meanings in self._decision.meanings.items():
                labels[name] = f"{' or '.join(MEANINGS[m] for m in meanings)}, going by {self._decision.reasons[name]}"
        elif self.config.labels != "ignore":
            reason = "the data set" if self.declared else "data.labels"
            labels = dict.fromkeys(draft.roles.label, f"{MEANINGS[self.config.labels]}, going by {reason}")
        columns = {"other" if role == "rest" else role: keys for role, keys in vars(draft.roles).items() if keys}
        return {"data_set": self.schema.data_set, "first_row": draft.row.place, "columns": columns, "labels": labels}

    def _without_entities(self, question: Question, place: str) -> Question:
        if self.config.html_entities == "decode":
            return _edited(question, partial(_ENTITY.sub, lambda entity: html.unescape(entity[0])))
        found = _ENTITY.search(" ".join((question.context, question.question, *question.options)))
        is_open = self.config.html_entities == "auto" and not self.schema.data_set
        if found and is_open and html.unescape(found[0]) != found[0]:
            remedy = "Set data.html_entities=decode, or data.html_entities=keep"
            self._warn(place, "entities", f"{found[0]!r} looks like HTML, and is read as it stands. {remedy}")
        return question

    @cached_property
    def label_columns(self) -> dict[str, LabelColumn]:
        """What the rows leave open about their labels."""
        return survey(draft.answer for draft in self._drafts()) if self.config.labels == "auto" else {}

    @cached_property
    def _decision(self) -> Decision:
        columns = self.agreed_labels or self.label_columns
        decision, remedy = decide(columns), "Set data.labels=from0 or data.labels=from1"
        for name, meanings in decision.meanings.items():
            schema, place, reason = self.schema, columns[name].place, decision.reasons[name]
            if schema.is_loose and reason == BY_SCHEMA:
                cause = f"{name!r} is counted from 0, as is usual in files of this schema, but no row shows that it is"
                self._warn(place, "counting", f"{cause}. {remedy}")
            elif schema.usual.get(name) == "from0" and meanings == ["from1"]:
                cause = f"{name!r} is counted from 1, since {reason} is out of range from 0"
                self._warn(place, "counting", f"{cause}, though files of this schema count from 0. {remedy}")
        return decision

    @cached_property
    def opening(self) -> Opening:
        drafts: list[Draft] = []
        raw = replace(self, config=replace(self.config, prefixes="keep", labels="ignore"), agreed_opening=Opening())
        with suppress(BadRow):  # A bad row is reported when it is reached.
            drafts.extend(islice(raw._drafts(), LOOK_AHEAD))
        others = [draft.answer.options for draft in drafts if not has_prefixes(draft.answer.options)]
        if len(others) <= len(drafts) / 2:
            others = [each for each in others if not without_mistyped_prefixes(each.texts)]
        return Opening(len(drafts), len(drafts) - len(others), len({each.question.id for each in drafts}) < len(drafts))

    def _rows(self) -> Iterator[Row]:
        return (single for row in self.raw_rows(self.config) for single in single_rows(row, self.config))

    def _drafts(self, left_out: LeftOut | None = None) -> Iterator[Draft]:
        """Only a pass with `left_out` gives warnings."""
        rows = self._rows()
        if (first := next(rows, None)) is None:
            raise UserError(f"{self.name} holds no questions.")
        self.schema = self.declared or schema_of(first)
        warn = self._warn if left_out else lambda *_: None
        drafter = Drafter(self.schema, self.config, warn, lambda: self.agreed_opening or self.opening, self.from_python)
        draft = cause = None
        for number, row in enumerate(chain([first], rows), start=1):
            try:
                yield (draft := drafter(row, number))
            except Ambiguous as error:
                raise BadRow(row.place, error) from error
            except ValueError as error:
                if self.config.bad_rows != "skip":
                    raise BadRow(row.place, f"{error}. data.bad_rows=skip leaves such rows out") from error
                cause = cause or error
                if left_out:
                    left_out(writable(row.cells or row.fields))
                    if number > self._listed:
                        self._listed = number
                        log.warning("%s, %s is left out: %s.", self.name, row.place, error)
        if not draft:
            raise BadRow(first.place, f"{cause}. No other row is a question either")

    def _check_columns(self) -> None:
        """A column that a setting names must be in some row, but a test file may lack the label's."""
        columns, first = self.config.columns, None
        roles = [role for role in vars(columns) if role != "label" or self.config.labels != "ignore"]
        missing = [(role, name) for role in roles for name in columns.named(role) if name != ABSENT]
        for row in self._rows() if missing and not self.declared else ():
            first = first or row
            with at(row.place):
                keys = list(flattened(row.fields))
            missing = [(role, name) for role, name in missing if not names.called(keys, name)]
            if not missing or row.format == "csv":
                break
        if first is None:
            return
        for role, name in missing:
            cause = f"data.columns.{role} names {name!r}, but there is only {listed(first.fields)}"
            if role != "label":
                raise BadRow(first.place, cause)
            self._warn(first.place, "no label", f"{cause}. The questions are read without labels")

    def _warn(self, place: str, subject: str, words: str) -> None:
        if subject not in self.warned and len(self.warned) < MAX_WARNINGS:
            self.warned.add(subject)
            log.warning("%s, %s: %s.", self.name, place, words)


def _edited(question: Question, edit: Callable[[str], str]) -> Question:
    context, asked, *options = map(edit, (question.context, question.question, *question.options))
    return replace(question, context=context, question=asked, options=tuple(options))


def questions_from(rows: Iterable[Any], config: FileConfig | None = None, *, mend: bool = True) -> Iterator[Question]:
    """Questions from mappings in any of the schemas that files have."""
    held = [*enumerate(rows, start=1)]

    def numbered(_: FileConfig) -> Iterator[Row]:
        return (row_of(f"row {number}", as_json(row), "record") for number, row in held)

    parser = FileParser("the questions", numbered, config or FileConfig(), from_python=True)
    return (entry.question for entry in (parser.entries(mend) if held else ()))
