"""The files that a folder or a pattern stands for."""

import glob
import logging
import os
import re
from pathlib import Path

from mcreason.common.checksums import checksum
from mcreason.common.errors import UserError
from mcreason.data.datasets.catalog import DATA_SETS

log = logging.getLogger(__name__)

MAX_FILES = 100_000

_NOT_QUESTIONS = re.compile(r"\.|~\$|__MACOSX|(readme|licen[cs]e)\b|desktop\.ini|.*-labels\.(lst|txt)$", re.I)
_SPLIT = re.compile(r"(?<![a-z])(train|dev|val(?:id|idation)?|test)(?![a-z ]|[-_ ]?\d{1,2}\b)", re.I)


def files_in(name: str) -> list[Path] | None:
    """Return a folder's or a pattern's files in natural order (`2` before `10`), or None for any other name."""
    path = os.path.expanduser(name)
    if os.path.isdir(path) and name.lower() not in DATA_SETS:
        files = _under(Path(path))
        splits = {found[1].lower() for file in files for found in _SPLIT.finditer(str(file.relative_to(path)))}
        if len(splits) > 1:
            raise UserError(
                f"{name} holds several splits ({', '.join(sorted(splits))}). Name one file or folder in it, or a "
                f"pattern such as '{Path(name, '*' + min(splits) + '*')}'; '{Path(name, '*')}' reads them all."
            )
    elif is_pattern(path):
        matches = [Path(match) for match in glob.iglob(path, recursive=True)]
        kept = [match for match in matches if _is_input(match)]
        files = list({file for match in kept for file in (_under(match) if match.is_dir() else [match])})
    else:
        return None
    if not 0 < len(files) <= MAX_FILES:
        raise UserError(f"{name} has {f'more files than the limit of {MAX_FILES:,}' if files else 'no files'}.")
    return sorted(files, key=lambda file: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)), file))


def _under(folder: Path) -> list[Path]:
    files: list[Path] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not _NOT_QUESTIONS.match(name)]
        files += filter(_is_input, (Path(parent, name) for name in names))
        if len(files) > MAX_FILES:
            break
    return files


def is_pattern(path: str) -> bool:
    return not os.path.exists(path) and bool(re.search(r"[*?]|\[.+\]", path))


def _is_input(path: Path) -> bool:
    if is_own_output(path):
        log.warning("%s is left out: it is an earlier command's output", path)
        return False
    return not _NOT_QUESTIONS.match(path.name)


def mark_as_output(path: Path) -> None:
    """Keep a file out of every folder and pattern, for as long as nobody edits it."""
    _mark(path).write_text(checksum(path))


def is_own_output(path: Path) -> bool:
    return os.path.isfile(mark := _mark(path)) and path.is_file() and mark.read_bytes() == checksum(path).encode()


def _mark(path: Path) -> Path:
    folder, name = os.path.split(os.path.realpath(path))
    return Path(folder, f".{name}.mcreason-output")
