"""Labels in a file beside the questions, one on a line, as in Social IQa and PIQA."""

from collections.abc import Iterator
from pathlib import Path

from mcreason.common.errors import UserError
from mcreason.data.columns import names
from mcreason.data.columns.rows import Row, in_file
from mcreason.data.config import FileConfig
from mcreason.data.formats.detection import read_lines, read_rows


def label_files(path: Path) -> list[Path]:
    """Where the labels of this file of questions may be."""
    stem = Path(path.name.removesuffix(".gz")).stem
    return [path.parent / f"{stem}-labels.{suffix}" for suffix in ("lst", "txt")]


def labelled_rows(path: Path, config: FileConfig, name: str) -> Iterator[Row]:
    """The rows of `dev.jsonl`. One that has no label takes its line of `dev-labels.lst` or `.txt`, if that is there."""
    beside = list(filter(Path.is_file, label_files(path)))
    if not beside or config.labels == "ignore" or config.columns.label:
        yield from read_rows(path, config, name)
        return
    with in_file(beside[0]):
        labels = iter([line.strip() for _, line in read_lines(beside[0], config.encoding) if line.strip()])
    for row in read_rows(path, config, name):
        if (label := next(labels, None)) is None:
            raise UserError(f"{beside[0]} has fewer labels than {name} has rows: they end before {row.place}.")
        added = {} if names.among(row.fields, names.LABEL) else {"label": label}
        place = f"{row.place} (with its label in {beside[0].name})" if added else row.place
        yield Row(place, row.fields | added, row.format, (row.cells or row.fields) | added, row.fault)
    if next(labels, None):
        raise UserError(f"{beside[0]} has more labels than {name} has rows.")
