"""Where the cache is, and writing so that a stopped job leaves nothing half made."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mcreason.modeling.errors import UserError


def cache_folder() -> Path:
    """Downloads, features and indexes. Anything in it can be made again."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "mcreason"
    return Path(os.environ.get("MCREASON_CACHE") or default).expanduser()


@contextmanager
def written_aside(target: Path) -> Iterator[Path]:
    """Yield a path beside `target` for a file or folder, and move it into place once the block has ended well."""
    target.parent.mkdir(parents=True, exist_ok=True)
    aside = target.with_name(f".{target.name}.{os.getpid()}.partial")
    old = target.with_name(f".{target.name}.old")
    _remove(aside)
    try:
        yield aside
        if target.is_dir():
            _remove(old)
            target.rename(old)
        aside.replace(target)
        _remove(old)
    finally:
        _remove(aside)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    with written_aside(path) as aside:
        aside.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Read the JSON file that describes a stored format, refusing a `format_version` above `newest`."""
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        version = int(content["format_version"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is missing or damaged: {error}") from error
    if version > newest:
        raise UserError(f"{path} has format version {version}; this mcreason reads up to {newest}. Upgrade mcreason.")
    return content
