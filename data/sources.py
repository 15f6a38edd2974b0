"""From what the user names (files, folders, patterns, a pipe or data sets) to questions."""

import hashlib
import json
import os
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from mcreason.common.checksums import checksum
from mcreason.common.errors import UserError
from mcreason.common.files import atomic_write, cache_folder
from mcreason.common.question import Question
from mcreason.data.columns.schemas import SCHEMAS
from mcreason.data.columns.values import as_saved
from mcreason.data.config import FileLayout
from mcreason.data.conventions import agree
from mcreason.data.datasets import everyday, logic
from mcreason.data.datasets.download import catalog_entry, resolve
from mcreason.data.formats import pipes
from mcreason.data.formats.own import read_own
from mcreason.data.listing import files_in
from mcreason.data.parsing import Entry, FileParser

GENERATED = {"logic": logic, "everyday": everyday}

T = TypeVar("T")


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
    config: FileLayout = field(default_factory=FileLayout)
    more: tuple[str, ...] = ()
    """Further names, whose questions follow."""
    subset: Subset | None = None
    strict: bool = False
    """The file is one that mcreason wrote."""
    pinned: bool = False
    """Refuse a file that has changed since it was first read. A run stores its work under that content's digest."""
    _kept: dict[Hashable, Any] = field(default_factory=dict, compare=False, repr=False)
    """What is done once, also for the copies that `replace` makes: copying a pipe, and deciding on the labels."""

    def __iter__(self) -> Iterator[Question]:
        return (entry.question for entry in self._entries())

    def entries(self) -> Iterator[Entry]:
        """Each question with the row that it was read from."""
        for entry in self._entries():
            yield entry._replace(cells={header: as_saved(cell) for header, cell in entry.cells.items()})

    def labelled(self) -> Iterator[Question]:
        for question, place, *_ in self._entries():
            if question.label is None:
                cause = f"the question (id {question.id}) has no label, and one is needed"
                remedy = (
                    "data.labels is ignore" if self.config.labels == "ignore" else "data.columns.label names its column"
                )
                raise UserError(f"{replace(self, subset=None).title}, {place}: {cause} ({remedy})")
            yield question

    @property
    def title(self) -> str:
        """What messages call it."""
        if self.subset:
            return self.subset.title
        return "standard input" if self.name in pipes.STANDARD_INPUT else " + ".join((self.name, *self.more))

    def parts(self) -> list["Source"]:
        """The whole of each name."""
        return [replace(self, name=name, more=(), subset=None, limit=None) for name in (self.name, *self.more)]

    def data_set(self) -> str | None:
        """The public data set whose schema the first file has."""
        parsers = self.parts()[0].parsers()
        return parsers[0].first()[0].data_set if parsers else None

    def account(self) -> dict[str, Any] | None:
        """How the first file is read; None for generated questions."""
        parsers = self.parts()[0].parsers()
        return parsers[0].account() if parsers else None

    def is_pipe(self) -> bool:
        """Then only this process can read it, from a copy."""
        return ("copy", self.name) in self._kept or pipes.is_pipe(self.name)

    def check_exists(self) -> None:
        """Reads and downloads nothing."""
        for part in self.parts():
            found = part._generator() or part._is_on_hub() or part.is_pipe() or part._files()
            if not found and not catalog_entry(part.name):
                resolve(part.name)

    def parsers(self) -> list[FileParser]:
        """One for each file."""
        if self.more:
            return [parser for part in self.parts() for parser in part.parsers()]
        if self.strict or self._generator():
            return []
        name, config = self.parts()[0].title, self.config
        if self._is_on_hub():
            from mcreason.data.formats.arrow import hub_rows, open_hub

            rows = partial(hub_rows, self._once(("hub", name), partial(open_hub, name)))
            return [self._once((name, repr(config)), partial(FileParser, name, rows, config))]
        if self.is_pipe():
            return [self._reading(self._once(("copy", self.name), partial(pipes.copy_of, self.name, name)).path, name)]
        if files := self._files():
            parsers = [self._reading(path, str(path)) for path in files]
            for parser in parsers:
                parser.warned = parsers[0].warned
            return parsers
        if entry := catalog_entry(self.name):
            if entry[0] not in SCHEMAS or entry[1] == "book":
                raise UserError(f"{self.name} holds no questions; evidence is made from it.")
            path = self._once(("catalog", entry), partial(resolve, self.name))
            return [self._reading(path, str(path), entry[0])]
        return [self._reading(resolve(self.name), name)]

    def _reading(self, path: Path, name: str, data_set: str | None = None) -> FileParser:
        try:
            status = path.stat()
        except OSError as error:
            raise UserError(f"{name} cannot be read: {error.strerror}.") from error
        if self.pinned and path.is_file():
            content = self._once(("checksum", path, status.st_mtime_ns, status.st_size), partial(checksum, path))
            if self._once(("pinned", path), lambda: content) != content:
                raise UserError(f"{name} has changed since this run first read it. Restore it, and run again.")
        key = path, status.st_mtime_ns, status.st_size, repr(self.config), data_set
        return self._once(key, partial(FileParser.of_file, path, self.config, name, SCHEMAS.get(data_set)))

    def _entries(self) -> Iterator[Entry]:
        parsers = self.parsers()
        self._once(("agreed", *parsers), partial(agree, parsers))
        files = [file for part in self.parts() for file in part._by_file(None if self.subset else self.limit)]
        entries = files[0][1] if len(files) == 1 else _joined(files)
        if self.subset:
            entries = (entry for position, entry in enumerate(entries) if position in self.subset.positions)
        for entry in islice(entries, self.limit):
            has_evidence = entry.question.evidence or entry.question.option_evidence
            dropped = has_evidence and not self.evidence
            yield entry._replace(question=entry.question.without_evidence()) if dropped else entry
        if self.pinned:
            self.parsers()  # it may have changed during this pass

    def _by_file(self, count: int | None) -> list[tuple[str, Iterator[Entry]]]:
        """Each file's name and questions. `count` is how many to generate."""
        if generator := self._generator():
            questions = generator(count)
        elif self.strict:
            questions = read_own(Path(self.name))
        else:
            named = self.name if not self._files() else None
            return [(named or parser.name, parser.entries(self.mend)) for parser in self.parsers()]
        if self.config.labels == "ignore":
            questions = (replace(question, label=None) for question in questions)
        entries = (
            Entry(question, f"question {number}", question.to_json(), tuple(range(len(question.options))))
            for number, question in enumerate(questions, start=1)
        )
        return [(self.name, entries)]

    def _generator(self) -> Callable[[int | None], Iterator[Question]] | None:
        data_set, _, split = self.name.partition(":")
        if data_set not in GENERATED or os.path.exists(self.name):
            return None
        if split not in GENERATED[data_set].COUNTS:
            raise UserError(f"{data_set} has no split {split!r}; it has {', '.join(GENERATED[data_set].COUNTS)}")
        return partial(GENERATED[data_set].generate, split)

    def _is_on_hub(self) -> bool:
        return self.name.startswith("hf:") and not os.path.exists(self.name)

    def _files(self) -> list[Path] | None:
        return None if self._is_on_hub() else self._once(("files", self.name), partial(files_in, self.name))

    def _once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]


def _joined(files: list[tuple[str, Iterator[Entry]]]) -> Iterator[Entry]:
    """An id that is only a row's number, or that an earlier file has, gets its file's name in front."""
    earlier: set[str] = set()
    for name, entries in files:
        short, own = Path(name).name, set()
        for number, entry in enumerate(entries, start=1):
            question = entry.question
            id_ = f"{short}:{number}" if question.id == str(number) else question.id
            while id_ in earlier:
                id_ = f"{short}:{id_}"
            own.add(id_)
            question = replace(question, id=id_, fields={"file": (short,), **question.fields})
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
