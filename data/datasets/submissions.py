"""Predictions in the form that each data set's leaderboard takes."""

import csv
import re
from collections.abc import Iterable, Sequence
from io import BytesIO
from itertools import chain
from pathlib import Path
from string import ascii_uppercase
from typing import TextIO

import numpy as np

from mcreason.common.errors import UserError
from mcreason.common.files import atomic_write


def write_submission(data_set: str | None, ids: Iterable[str], predictions: Iterable[int], folder: Path) -> Path:
    """Write `submission.npy` for ReClor and `submission.csv` otherwise. Predictions are indexes, in file order."""
    target = folder / ("submission.npy" if data_set == "reclor" else "submission.csv")
    try:
        with atomic_write(target) as aside, aside.open("w", encoding="utf-8", newline="") as file:
            submit(data_set, zip(ids, predictions, strict=True), file)
    except OSError as error:
        raise UserError(f"{target} cannot be written: {error}") from error
    return target


def submit(data_set: str | None, rows: Iterable[tuple[str, int]], file: TextIO) -> None:
    if data_set == "reclor":
        content = BytesIO()  # NumPy cannot write to a pipe
        np.save(content, np.fromiter((index for _, index in rows), np.int64), allow_pickle=False)
        file.buffer.write(content.getvalue())
    elif data_set in ("commonsenseqa", "openbookqa"):
        write_csv(file, ((id_, _letter(id_, index)) for id_, index in rows))
    else:
        write_csv(file, chain([("id", "label")], rows))


def spreadsheet_text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@")) else text


def _letter(id_: str, index: int) -> str:
    if not 0 <= index < len(ascii_uppercase):
        raise UserError(f"Question {id_}: the submission has no letter for option {index}.")
    return ascii_uppercase[index]


def write_csv(file: TextIO, rows: Iterable[Sequence[object]]) -> None:
    plain = csv.writer(file, lineterminator="\n")
    quoted = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for row in rows:
        cells = [spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row]
        # With "\n" as the line's end, csv would leave a lone "\r" unquoted. A spreadsheet may split at ; or a tab.
        (quoted if re.search("[\r;\t]", "".join(map(str, cells))) else plain).writerow(cells)
