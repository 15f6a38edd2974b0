"""A file's questions as `mcreason data show` prints them."""

from collections.abc import Iterator
from typing import Any

from mcreason.data.columns.values import as_saved, is_empty
from mcreason.data.parsing import Entry
from mcreason.data.sources import Source

OWN_KEYS = ("id", "context", "question", "options", "label", "evidence")


def json_rows(source: Source, keep_columns: bool) -> Iterator[dict[str, Any]]:
    for entry in source.entries():
        yield entry.question.to_json() | (_other_columns(entry) if keep_columns else {})


def _other_columns(entry: Entry) -> dict[str, Any]:
    """The filled ones, under the user's headers. One that has a name of ours gets `original` in front."""
    headers = {" ".join(str(header).lower().split()): header for header in entry.cells}
    columns = {name: values[0] if len(values) == 1 else values for name, values in entry.question.fields.items()}
    columns |= {name: as_saved(entry.cells[headers[name]]) for name in (*columns, *entry.other) if name in headers}
    return {
        f"original {headers.get(name, name)}" if name in OWN_KEYS else headers.get(name, name): value
        for name, value in columns.items()
        if not is_empty(value)
    }
