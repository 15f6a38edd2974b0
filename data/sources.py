"""From what the user names (files, folders, patterns, a pipe or data sets) to questions."""

import hashlib
import json
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple

from mcreason.common.errors import UserError
from mcreason.common.files import atomic_write, cache_folder
from mcreason.common.question import Question, whole_characters
from mcreason.data.config import FileConfig
from mcreason.data.datasets import everyday
from mcreason.data.datasets.download import catalog_entry, resolve
from mcreason.data.file_set import FileSet, generator_of
from mcreason.data.formats import pipes
from mcreason.data.formats.own import read_own
from mcreason.data.parsing import Entry, FileParser, LeftOut


class Subset(NamedTuple):
    positions: frozenset[int]
    """Of the questions to keep, counted from 0."""
    title: str


@dataclass(frozen=True)
class Source:
    """Questions that can be read any number of times, and are never all in memory."""

    name: str
    """A file, a folder, a pattern, `-` for standard input, `NAME:SPLIT`, or `hf:OWNER/NAME[:CONFIG]:SPLIT`."""
    limit: int | None = None
    mend: bool = True
    evidence: bool = True
    """Keep the evidence that the file has."""
    config: FileConfig = field(default_factory=FileConfig)
    more: tuple[str, ...] = ()
    """Further names, whose questions follow."""
    subset: Subset | None = None
    strict: bool = False
    """The file is one that mcreason wrote."""
    files: FileSet = field(default_factory=FileSet, compare=False, repr=False)
    """The names that it is read together with, its own among them. By default they are only its own."""

    def __post_init__(self) -> None:
        if not {self.name, *self.more} <= set(self.files.names):
            object.__setattr__(self, "files", FileSet(self.name, *self.more))

    def __iter__(self) -> Iterator[Question]:
        return (entry.question for entry in self.entries())

    def labelled(self) -> Iterator[Question]:
        for question, place, *_ in self.entries():
            if question.label is None:
                cause = f"the question (id {question.id}) has no label, and one is needed"
                ignored = self.config.labels == "ignore"
                remedy = "data.labels is ignore" if ignored else "data.columns.label names its column"
                raise UserError(f"{replace(self, subset=None).title}, {place}: {cause} ({remedy})")
            yield question

    @property
    def title(self) -> str:
        """What messages call it."""
        return self.subset.title if self.subset else " + ".join(map(pipes.title_of, (self.name, *self.more)))

    def data_set(self) -> str | None:
        """The public data set whose schema the first file has."""
        return next((parser.schema.data_set for parser in self._parsers(self.name) if parser.first()), None)

    def account(self) -> dict[str, Any] | None:
        """How the first file is read; None for generated questions."""
        return next((parser.account() for parser in self._parsers(self.name)), None)

    def bad_rows(self) -> int:
        """How many rows `data.bad_rows=skip` leaves out, which a score of the others does not show."""
        counter = count()
        deque(self.entries(lambda _: next(counter)) if self.config.bad_rows == "skip" else (), maxlen=0)
        return next(counter)

    def _parsers(self, name: str) -> list[FileParser]:
        return [] if self.strict else self.files.parsers(name, self.config)

    def entries(self, left_out: LeftOut | None = None) -> Iterator[Entry]:
        """Each question with the row that it was read from."""
        names = self.name, *self.more
        self.files.check_unchanged(() if self.strict else names)
        files = [file for name in names for file in self._by_file(name, left_out)]
        entries = files[0][1] if len(files) == 1 else _joined(files)
        if self.subset:
            entries = (entry for position, entry in enumerate(entries) if position in self.subset.positions)
        for entry in islice(entries, self.limit):
            dropped = not self.evidence and (entry.question.evidence or entry.question.option_evidence)
            yield entry._replace(question=entry.question.without_evidence()) if dropped else entry
        self.files.check_unchanged(() if self.strict else names)

    def _by_file(self, name: str, left_out: LeftOut | None) -> list[tuple[str, Iterator[Entry]]]:
        """Each file's name and questions."""
        if parsers := self._parsers(name):
            return [(name if catalog_entry(name) else one.name, one.entries(self.mend, left_out)) for one in parsers]
        generate = generator_of(name)
        questions = generate(None if self.subset else self.limit) if generate else read_own(Path(name))
        if self.config.labels == "ignore":
            questions = (replace(question, label=None) for question in questions)
        entries = (
            Entry(question, f"question {number}", question.to_json(), tuple(range(len(question.options))), (), number)
            for number, question in enumerate(questions, start=1)
        )
        return [(name, entries)]


def _joined(files: list[tuple[str, Iterator[Entry]]]) -> Iterator[Entry]:
    """An id that is only a row's number, or that an earlier file has, gets its file's name in front."""
    earlier: set[str] = set()
    for name, entries in files:
        short, own = whole_characters(Path(name).name), set()
        for entry in entries:
            id_ = f"{short}:{entry.number}" if entry.question.id == str(entry.number) else entry.question.id
            while id_ in earlier:
                id_ = f"{short}:{id_}"
            own.add(id_)
            question = replace(entry.question, id=id_, fields={"file": (short,), **entry.question.fields})
            yield entry._replace(question=question, place=f"{name}, {entry.place}")
        earlier |= own


def corpus_file(name: str) -> Path:
    """The file for a setting that names sentences, explanations or triples."""
    data_set, _, split = name.partition(":")
    if data_set != "everyday" or split not in everyday.CORPORA:
        return resolve(name)
    path = cache_folder() / "data" / data_set / f"{split}.txt"
    with atomic_write(path) as aside:
        aside.write_text(everyday.CORPORA[split], encoding="utf-8")
    return path


def content_digest(questions: Iterable[Question]) -> str:
    """The same for the same questions, in whatever file and format."""
    digest = hashlib.sha256()
    for question in questions:
        fields = (question.id, question.context, question.question, question.options, question.label, question.evidence)
        digest.update(json.dumps(fields).encode())
        if any(question.option_evidence):
            digest.update(json.dumps(question.option_evidence).encode())
    return digest.hexdigest()
