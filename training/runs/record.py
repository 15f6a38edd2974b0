"""Reading `run.json`: the settings and the input with which a run began. This module does not load torch."""

from pathlib import Path
from typing import Any, NamedTuple

from mcreason.common.errors import DamagedFile
from mcreason.common.files import read_json
from mcreason.training.runs.migrations import upgrade_settings
from mcreason.training.runs.names import CONFIG, RECORD


class RunRecord(NamedTuple):
    settings: dict[str, Any]
    """Flat, with every key of today's."""
    digests: dict[str, str]
    commits: dict[str, str]
    """For each backbone from the Hub, by its name."""


def read_record(folder: Path) -> RunRecord | None:
    """Return None if the record is missing or damaged, which the run itself reports."""
    try:
        content = read_json(folder / RECORD)
        return RunRecord(
            upgrade_settings(content["settings"]), dict(content.get("data", {})), dict(content.get("commits", {}))
        )
    except (DamagedFile, OSError, KeyError, AttributeError, TypeError, ValueError):
        return None


def stored_settings(folder: Path) -> dict[str, Any] | None:
    return record.settings if (record := read_record(folder)) else None


def has_begun(folder: Path) -> bool:
    """Whether the folder holds more than a run's settings, which can then no longer change."""
    return any(path.name not in (RECORD, CONFIG) for path in folder.glob("[!.]*"))


def settings_in_force(output: str) -> dict[str, Any] | None:
    """Return the settings of the run in `output`, if it has begun."""
    folder = Path(output).expanduser()
    return stored_settings(folder) if has_begun(folder) else None
