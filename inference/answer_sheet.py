"""The user's own table with the model's answers beside it, as CSV or as a workbook."""

import json
import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from itertools import chain
from typing import TYPE_CHECKING, Any, BinaryIO

from mcreason.common.errors import UserError
from mcreason.data.columns.values import SheetValue, Unreadable, as_saved
from mcreason.data.parsing import Entry
from mcreason.data.sources import Source
from mcreason.inference.citations import as_cell
from mcreason.inference.scoring import credit

if TYPE_CHECKING:
    from mcreason.inference.answering import Answer

MAX_ROWS, MAX_COLUMNS, MAX_CELL_CHARACTERS = 1_048_576, 16_384, 32_767
"""Excel's limits."""
MAX_EXACT = 10**15
"""Excel keeps 15 digits of a number."""

# What XML cannot hold is written as _x000B_, and so is the underscore of a text that already looks like that.
_TO_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


class UserTable:
    def __init__(self, source: Source, workbook: bool) -> None:
        """A pass over the file, which finds its columns, and what a workbook cannot hold, before any weights load."""
        self.source, self.workbook = source, workbook
        columns: dict[str, None] = {}
        self.labelled = False
        for number, (cells, entry) in enumerate(self.all_rows(), start=2):
            columns.update(dict.fromkeys(cells))
            self.labelled |= bool(entry and entry.question.label is not None)
            if workbook and (excess := _excess(number, len(columns), cells)):
                place = entry.place if entry else "in a row that is left out"
                raise UserError(f"{source.title}, {place}: a workbook holds at most {excess}. Write CSV instead.")
        self.columns = list(columns)

    def all_rows(self) -> Iterator[tuple[dict[str, Any], Entry | None]]:
        """Yield (cells, entry) in the file's order. A row that `data.bad_rows=skip` leaves out has no entry."""
        left_out: list[dict[str, Any]] = []
        for entry in chain(self.source.entries(left_out.append), [None]):
            yield from ((cells, None) for cells in left_out)
            left_out.clear()
            if entry:
                yield entry.cells, entry

    def header_with(self, added: Sequence[str]) -> list[str]:
        """If the file has the results of an earlier command, they stay, and the new columns are numbered."""
        taken, names, number = {name.strip().lower() for name in self.columns}, added, 1
        while taken.intersection(names):
            number += 1
            names = [f"{name} (run {number})" for name in added]
        return [*self.columns, *names]

    def cells(self, written: dict[str, Any]) -> list[object]:
        cells = [_cell(written.get(name)) for name in self.columns]
        return cells if self.workbook else list(map(as_saved, cells))


class AnswerSheet(UserTable):
    def __init__(
        self, source: Source, scoring: str | None, workbook: bool, abstains: bool, cites: bool = False
    ) -> None:
        super().__init__(source, workbook)
        self.scoring, self.abstains, self.cites = scoring, abstains, cites

    def header(self) -> list[str]:
        added = ["predicted", "predicted_text", "probability"]
        if self.labelled:
            added.append("is_right")
        if self.scoring:
            added.append("scoring")
        added.append("cut")
        if self.abstains:
            added.append("abstained")
        if self.cites:
            added.append("sources")
        return self.header_with(added)

    def rows(self, answers: Iterable["Answer"]) -> Iterator[Sequence[object]]:
        """A row that is left out keeps its place, with no answer, so that the sheet lines up with the user's."""
        yield (header := self.header())
        answers = iter(answers)
        for written, row in self.all_rows():
            if not row:
                yield self.cells(written) + [None] * (len(header) - len(self.columns))
                continue
            answer = next(answers)
            chosen, label = answer.prediction, row.question.label
            cells = [*self.cells(written), row.keys[chosen], row.question.options[chosen], answer.probabilities[chosen]]
            if self.labelled:
                cells.append(None if label is None else _mark(credit(answer.probabilities, label)))
            if self.scoring:
                cells.append(self.scoring)
            cells += [", ".join(answer.cut) or None, *[answer.abstained] * self.abstains]
            if self.cites:
                cited = as_cell(answer.sources or (), chosen)
                cells.append((_fitted(cited) if self.workbook else cited) or None)
            yield cells
        if next(answers, None):  # which also lets the answering run to its end
            raise ValueError("there are more answers than questions")


def _fitted(lines: str) -> str:
    """As many whole lines as a workbook's cell holds."""
    while len(_escaped(lines)) > MAX_CELL_CHARACTERS:
        lines = lines[: MAX_CELL_CHARACTERS - 1].removesuffix("\n…").rpartition("\n")[0] + "\n…"
    return lines


def _mark(share: float) -> bool | str:
    return "tie" if 0 < share < 1 else share == 1


def _excess(rows: int, columns: int, cells: dict[str, Any]) -> str | None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS - 8:
        return f"{MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns"
    for name, value in cells.items():
        if isinstance(text := _cell(value), str) and len(_escaped(text)) > MAX_CELL_CHARACTERS:
            return f"{MAX_CELL_CHARACTERS:,} characters in a cell, and {name!r} has more"
    return None


def _cell(value: Any) -> object:
    """What a cell cannot hold as it is becomes text. A cell from a sheet stays as it is."""
    if isinstance(value, SheetValue | Unreadable):
        return value
    if isinstance(value, Decimal) and value.is_finite() and len(value.as_tuple().digits) <= 15:
        return value
    if isinstance(value, float):
        return None if math.isnan(value) else value if math.isfinite(value) else str(value)
    if isinstance(value, int):
        return value if abs(value) < MAX_EXACT else str(value)
    if isinstance(value, datetime | time) and value.tzinfo:
        return value.isoformat()
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return value if value is None or isinstance(value, date | time) else str(value)


def _escaped(text: str) -> str:
    return _TO_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", text.replace("\r\n", "\n"))


def write_workbook(
    file: BinaryIO, rows: Iterable[Sequence[object]], title: str = "answers", summary: Collection[Sequence[str]] = ()
) -> None:
    """One sheet, whose first row is its header, and a second if there are rows of `summary`."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ERROR_CODES
    from openpyxl.styles import Font

    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet(title)
    sheet.freeze_panes = "A2"

    def stored(value: object, bold: bool) -> object:
        saved = as_saved(value)
        if isinstance(saved, float):
            cell = WriteOnlyCell(sheet, repr(saved))  # openpyxl would round it to 16 digits
            cell.data_type = "n"
        elif isinstance(saved, str) and not (isinstance(value, Unreadable) and saved in ERROR_CODES):
            cell = WriteOnlyCell(sheet, _escaped(saved))
            cell.data_type = "s"  # openpyxl takes "=..." for a formula, and "#N/A" for an error
            if saved.lstrip().startswith(("=", "+", "-", "@")):
                cell.quotePrefix = True  # so that it stays text when it is edited
        else:
            cell = WriteOnlyCell(sheet, saved)
        if isinstance(value, SheetValue):
            cell.number_format = value.number_format
        if bold:
            cell.font = Font(bold=True)
        return cell

    try:
        for number, row in enumerate(rows):
            sheet.append([stored(value, bold=number == 0) for value in row])
    except BaseException:
        sheet.close()  # its half-written XML would otherwise raise again when it is collected
        raise
    if summary:
        sheet = workbook.create_sheet("summary")
        for row in summary:
            sheet.append([stored(value, bold=False) for value in row])
    workbook.save(file)
