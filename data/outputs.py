"""The guard on all that a command writes: an output never replaces an input, and never becomes one."""

import filecmp
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from glob import escape, iglob
from pathlib import Path
from typing import TextIO

from mcreason.common.errors import UserError
from mcreason.common.files import atomic_write, cache_folder
from mcreason.data.formats import pipes
from mcreason.data.formats.label_files import label_files
from mcreason.data.listing import files_in, is_own_output, is_pattern, mark_as_output

Input = str | Path
"""A `str` is a file, a folder, a pattern, `-` or `NAME:SPLIT`, as the user gave it. A `Path` is a model's folder."""

_NO_PART_OF_A_MODEL = (".html", ".csv", ".xlsx", ".npy")
"""At the top of its folder, or of its run's."""
_WRITTEN_BY_A_RUN = ("a.json", "a.jsonl", "a.yaml", "a.md")


def check_output(output: Path, inputs: Iterable[Input]) -> None:
    """Refuse to write a file that is one of the inputs, however either path is spelt."""
    if output.is_dir():
        raise UserError(f"the output {output} is a folder. Name a file.")
    if output.exists() and not output.is_file():  # a pipe or a device holds nothing to lose
        return
    real = os.path.realpath(output)
    for name in inputs:
        if _was_piped(output, name) or any(_is_same(file, output, real) for file in _files_of(name)):
            origin = pipes.title_of(str(name))
            raise UserError(f"the output {output} would overwrite an input, from {origin}. Give another output.")


def check_output_folder(output: Path, inputs: Iterable[str]) -> None:
    """Refuse a folder for a run's many files if an input lies in it, or if they would be read as input."""
    real = os.path.realpath(output)
    for name in inputs:
        if any(_would_read(name, output / file) for file in _WRITTEN_BY_A_RUN):
            raise UserError(f"the output {output} lies in {name}, and would be read as input. Give another.")
        path = os.path.expanduser(name)
        for file in iglob(path if is_pattern(path) else escape(path), recursive=True):
            if Path(os.path.realpath(file)).is_relative_to(real):
                raise UserError(f"the output {output} holds the input {file}, and could overwrite it. Move either.")


@contextmanager
def write_output(output: Path, inputs: Sequence[Input]) -> Iterator[TextIO]:
    """Check `output`, and yield a file that replaces it once the block has ended well."""
    check_output(output, inputs)
    if output.exists() and not output.is_file():  # a pipe or a device must stay itself
        with output.open("w", encoding="utf-8", newline="") as file:
            yield file
        return
    real = Path(os.path.realpath(output))  # `resolve` raises on a loop of links
    with atomic_write(real) as aside, aside.open("w", encoding="utf-8", newline="") as file:
        yield file
    if any(_would_read(name, output) for name in inputs):
        mark_as_output(output)


def _files_of(name: Input) -> Iterator[Path]:
    """The files behind a name. A label file counts even before it exists, as it would be read from then on."""
    if isinstance(name, Path):
        for path in name.rglob("*"):
            if not (path.parent == name and path.suffix in _NO_PART_OF_A_MODEL or is_own_output(path)):
                yield path
    elif name in pipes.STANDARD_INPUT:
        yield Path("/dev/stdin")
    else:
        if ":" in name:  # a data set, whose files may have taken a password to get
            yield from cache_folder().glob("data/*/*")
        for path in files_in(name) or [Path(name).expanduser()]:
            yield from (path, *label_files(path))


def _was_piped(output: Path, name: Input) -> bool:
    """Whether standard input came from `output`. Contents are compared, as `cat FILE |` hides the file itself."""
    if name not in pipes.STANDARD_INPUT or not output.exists():
        return False
    return filecmp.cmp(pipes.copy_of("-").path, output, shallow=False)


def _is_same(file: Path, output: Path, real_output: str) -> bool:
    return file.samefile(output) if file.exists() and output.exists() else os.path.realpath(file) == real_output


def _would_read(name: Input, path: Path) -> bool:
    """Whether a file at `path` would belong to this folder or pattern."""
    given = os.path.expanduser(name)
    if os.path.isdir(given):
        pattern = escape(os.path.realpath(given))
    elif is_pattern(given):
        parts = Path(given).parts
        fixed = next(index for index, part in enumerate(parts) if escape(part) != part)
        pattern = os.path.join(escape(os.path.realpath(Path(*parts[:fixed]))), *parts[fixed:])
    else:
        return False
    places = os.path.realpath(path), os.path.join(os.path.realpath(path.parent), path.name)  # it may be a link
    return any(_matches(Path(pattern).parts, Path(place).parts) for place in places)


def _matches(pattern: Sequence[str], parts: Sequence[str]) -> bool:
    """Whether the glob matches the path or one of its parents, as a folder that matches is read whole."""
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_matches(pattern[1:], parts[start:]) for start in range(len(parts)))
    return bool(parts) and fnmatchcase(parts[0], pattern[0]) and _matches(pattern[1:], parts[1:])
