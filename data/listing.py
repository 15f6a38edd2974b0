"""The files that a folder or a pattern stands for."""

import glob
import os
import re
from pathlib import Path

from mcreason.common.errors import UserError
from mcreason.data.datasets.catalog import DATA_SETS

MAX_FILES = 100_000

_NOT_QUESTIONS = re.compile(r"\.|~\$|__MACOSX|(readme|licen[cs]e)\b|desktop\.ini|.*-labels\.(lst|txt)$", re.I)
_SPLIT = re.compile(r"(?<![a-z])(train|dev|val(?:id|idation)?|test)(?![a-z ]|[-_ ]?\d{1,2}\b)", re.I)


def files_in(name: str) -> list[Path] | None:
    """In order of their paths, with `2` before `10`. None if the name is neither a folder nor a pattern."""
    path = os.path.expanduser(name)
    if os.path.isdir(path) and name.lower() not in DATA_SETS:
        files = _under(Path(path))
        splits = {found[1].lower() for file in files for found in _SPLIT.finditer(str(file.relative_to(path)))}
        if len(splits) > 1:
            raise UserError(
                f"{name} holds several splits ({', '.join(sorted(splits))}). Name one file or folder in it, or a "
                f"pattern such as '{Path(name, '*' + min(splits) + '*')}'; '{Path(name, '*')}' reads them all."
            )
    elif not os.path.exists(path) and re.search(r"[*?]|\[.+\]", path):
        matches = [Path(match) for match in glob.iglob(path, recursive=True)]
        kept = [match for match in matches if not _NOT_QUESTIONS.match(match.name)]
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
        files += [Path(parent, name) for name in names if not _NOT_QUESTIONS.match(name)]
        if len(files) > MAX_FILES:
            break
    return files
