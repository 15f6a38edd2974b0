"""Predictions in the form that each data set's leaderboard takes."""

import csv
from collections.abc import Iterable
from pathlib import Path
from string import ascii_uppercase

import numpy as np

from mcreason.modeling.errors import UserError
from mcreason.modeling.files import written_aside


def write_submission(data_set: str | None, ids: Iterable[str], predictions: Iterable[int], folder: Path) -> Path:
    """Write `submission.npy` for ReClor and `submission.csv` otherwise. Predictions are indexes, in file order."""
    rows = [(id_, int(prediction)) for id_, prediction in zip(ids, predictions, strict=True)]
    target = folder / ("submission.npy" if data_set == "reclor" else "submission.csv")
    try:
        with written_aside(target) as aside:
            if data_set == "reclor":
                with aside.open("wb") as file:
                    np.save(file, np.array([index for _, index in rows], dtype=np.int64), allow_pickle=False)
            elif data_set == "commonsenseqa":
                _write_csv(aside, [(id_, _letter(id_, index)) for id_, index in rows])
            else:
                _write_csv(aside, [("id", "label"), *rows])
    except OSError as error:
        raise UserError(f"{target} cannot be written: {error}") from error
    return target


def spreadsheet_text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@")) else text


def _letter(id_: str, index: int) -> str:
    if not 0 <= index < len(ascii_uppercase):
        raise UserError(f"Question {id_}: a CommonsenseQA submission has no letter for option {index}.")
    return ascii_uppercase[index]


def _write_csv(path: Path, rows: Iterable[tuple[str, object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        plain = csv.writer(file, lineterminator="\n")
        quoted = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL)
        for id_, label in rows:
            # With "\n" as the line's end, csv would leave a lone "\r" unquoted.
            (quoted if "\r" in id_ else plain).writerow((spreadsheet_text(id_), label))
