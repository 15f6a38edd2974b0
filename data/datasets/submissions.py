"""Predictions in the form that each data set's leaderboard takes."""

import csv
import re
from collections.abc import Iterable, Sequence
from io import BytesIO
from itertools import chain
from pathlib import Path
from string import ascii_uppercase
from typing import TextIO

from mcreason.common.errors import UserError
from mcreason.common.files import atomic_write
from mcreason.common.question import Question

LEADERBOARDS = {"reclor": (1000, 4), "cosmosqa": (6963, 4), "commonsenseqa": (1140, 5), "openbookqa": (500, 4)}
"""The questions in each one's test split, and their options."""

_RECLOR_ID = re.compile(r"(?:.*:)?((?:train|val|test)_\d+)")
_NUMBER = re.compile(r" *[-+][$€£]?(\d[\d,.]*+|\.\d++)([eE][-+]?\d++)?%? *|-+", re.ASCII)


def why_not_accepted(data_set: str | None, questions: Iterable[Question]) -> str | None:
    """Why the data set's leaderboard would refuse answers to these questions, or score them against others."""
    if data_set not in LEADERBOARDS:
        return None
    count, options = LEADERBOARDS[data_set]
    wanted = f"{data_set}'s leaderboard takes answers to the {count:,} questions of {data_set}:test"
    ids: set[str] = set()
    total, fault = 0, None
    for total, question in enumerate(questions, start=1):
        own_id = _RECLOR_ID.fullmatch(question.id) if data_set == "reclor" else None
        if fault:
            continue
        if len(question.options) != options:
            fault = f"which have {options} options, and question {question.id} has {len(question.options)}"
        elif own_id and own_id[1] != f"test_{total - 1}":  # its array has no ids, so only the order tells
            fault = f"in their order, and question {total} here is {question.id}, not test_{total - 1}"
        elif question.id in ids:
            fault = f"each once, and the id {question.id} is here twice"
        ids.add(question.id)
    if total != count:
        return f"{wanted}, and these are {total:,}"
    return f"{wanted}, {fault}" if fault else None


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
        import numpy as np  # `--help` imports this module

        content = BytesIO()  # NumPy cannot write to a pipe
        np.save(content, np.fromiter((index for _, index in rows), np.int64), allow_pickle=False)
        file.buffer.write(content.getvalue())
    elif data_set in ("commonsenseqa", "openbookqa"):
        write_csv(file, ((id_, ascii_uppercase[index]) for id_, index in rows))
    else:
        write_csv(file, chain([("id", "label")], rows))


def spreadsheet_text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula. A signed number or a dash is none."""
    risky = text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if risky and not _NUMBER.fullmatch(text) else text


def write_csv(file: TextIO, rows: Iterable[Sequence[object]]) -> None:
    plain = csv.writer(file, lineterminator="\n")
    quoted = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for row in rows:
        cells = [spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row]
        # With "\n" as the line's end, csv would leave a lone "\r" unquoted. A spreadsheet may split at ; or a tab.
        (quoted if re.search("[\r;\t]", "".join(map(str, cells))) else plain).writerow(cells)
