"""The files behind the names that a user gives: paths, folders, patterns, pipes and data sets."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from mcreason.common.checksums import checksum
from mcreason.common.errors import UserError
from mcreason.common.question import Question
from mcreason.data.columns.rows import Row
from mcreason.data.columns.schemas import SCHEMAS, Schema
from mcreason.data.config import FileConfig
from mcreason.data.conventions import agreed
from mcreason.data.datasets import everyday, logic
from mcreason.data.datasets.download import catalog_entry, resolve
from mcreason.data.formats import pipes
from mcreason.data.formats.label_files import labelled_rows
from mcreason.data.listing import files_in
from mcreason.data.parsing import FileParser

GENERATED = {"logic": logic, "everyday": everyday}


class _File(NamedTuple):
    title: str
    rows: Callable[[FileConfig], Iterator[Row]]
    schema: Schema | None = None
    check_unchanged: Callable[[], None] = lambda: None


class FileSet:
    """Names that are read together. Each is opened once, on first use, and all are parsed by one convention."""

    def __init__(self, *names: str) -> None:
        self.names = names
        self._parsers: dict[str, dict[str, list[FileParser]]] = {}

    def parsers(self, name: str, config: FileConfig) -> list[FileParser]:
        """One for each of the name's files. Generated questions have none."""
        if (key := repr(config)) not in self._parsers:
            alone = []
            for files in self._files.values():
                warned: set[str] = set()
                alone += [FileParser(file.title, file.rows, config, file.schema, warned) for file in files]
            together = iter(agreed(alone))
            self._parsers[key] = {each: [next(together) for _ in files] for each, files in self._files.items()}
        return self._parsers[key][name]

    def check_unchanged(self, names: Iterable[str]) -> None:
        """What is learnt from a file, and what a run stores under its digest, holds only while it stays the same."""
        for file in (file for name in names for file in self._files[name]):
            file.check_unchanged()

    @cached_property
    def _files(self) -> dict[str, list[_File]]:
        return {name: _open(name) for name in dict.fromkeys(self.names)}


def check_exists(name: str) -> None:
    """Raise `UserError` unless the name is a file or a known data set. Nothing is read or downloaded."""
    if not (generator_of(name) or _is_on_hub(name) or pipes.is_pipe(name) or files_in(name) or catalog_entry(name)):
        resolve(name)


def generator_of(name: str) -> Callable[[int | None], Iterator[Question]] | None:
    """If the name is that of generated questions: a function from their number to them."""
    data_set, _, split = name.partition(":")
    if data_set not in GENERATED or os.path.exists(name):
        return None
    if split not in GENERATED[data_set].COUNTS:
        raise UserError(f"{data_set} has no split {split!r}; it has {', '.join(GENERATED[data_set].COUNTS)}")
    return partial(GENERATED[data_set].generate, split)


def _is_on_hub(name: str) -> bool:
    return name.startswith("hf:") and not os.path.exists(name)


def _open(name: str) -> list[_File]:
    if generator_of(name):
        return []
    if _is_on_hub(name):
        from mcreason.data.formats.arrow import hub_rows, open_hub

        data_set = open_hub(name)
        return [_File(name, lambda _: hub_rows(data_set))]
    if pipes.is_pipe(name):
        title = pipes.title_of(name)
        copy = pipes.copy_of(name)
        return [_File(title, lambda config: labelled_rows(copy.path, config, title))]
    if paths := files_in(name):
        return [_pinned(path, str(path)) for path in paths]
    if entry := catalog_entry(name):
        if entry[0] not in SCHEMAS or entry[1] == "book":
            raise UserError(f"{name} holds no questions; evidence is made from it.")
        return [_pinned(path := resolve(name), str(path), SCHEMAS[entry[0]])]
    return [_pinned(resolve(name), name)]


def _pinned(path: Path, title: str, schema: Schema | None = None) -> _File:
    checksums: dict[tuple[int, int], str] = {}

    def check_unchanged() -> None:
        try:
            status = path.stat()
            if (version := (status.st_mtime_ns, status.st_size)) not in checksums:
                checksums[version] = checksum(path) if path.is_file() else ""
        except OSError as error:
            raise UserError(f"{title} cannot be read: {error.strerror}.") from error
        if checksums[version] != next(iter(checksums.values())):
            raise UserError(f"{title} has changed since it was first read. Restore it, and run again.")

    check_unchanged()
    return _File(title, partial(labelled_rows, path, name=title), schema, check_unchanged)
