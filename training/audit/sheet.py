"""The audit's output: the user's own rows, most suspect first, with what the audit found."""

from collections.abc import Mapping, Sequence
from typing import Any, TextIO

from mcreason.common.errors import UserError
from mcreason.common.json_text import json_line
from mcreason.data.bank_summary import Duplicate
from mcreason.data.columns.values import is_empty
from mcreason.data.datasets.submissions import write_csv
from mcreason.data.parsing import Entry
from mcreason.data.show import json_rows
from mcreason.data.sources import Source
from mcreason.inference.answer_sheet import UserTable, write_workbook
from mcreason.inference.scoring import FLAG_SEPARATOR
from mcreason.training.audit.flags import OPTIONS_ONLY, WHOLE, Opinion, flags_of

COLUMNS = ("flags", "key_probability", "suggested", "suggested_text", "duplicate", "subset", "place", "note")


class AuditSheet:
    def __init__(self, source: Source, suffix: str) -> None:
        """It holds the rows, so that the sheet is of the bank that was judged, whatever becomes of its file."""
        if suffix not in (".xlsx", ".csv", ".jsonl"):
            raise UserError("the output's name must end in .xlsx, .csv or .jsonl")
        self.entries = list(source.entries())
        if source.config.blank_context == "above" and (read := source.account()):
            self.entries = [_with_passage(entry, read["columns"].get("context", [])) for entry in self.entries]
        self.table = None if suffix == ".jsonl" else UserTable(source, workbook=suffix == ".xlsx")
        self.records = [] if self.table else list(json_rows(source, keep_columns=True))

    def write(self, file: TextIO, found: Sequence[dict[str, Any]], summary: Mapping[str, str]) -> None:
        """`found` has each question's `findings`. Only a workbook has room for the summary."""
        order = sorted(range(len(found)), key=lambda index: found[index]["key_probability"])
        if not self.table:
            file.writelines(json_line(self.records[index] | found[index]) + "\n" for index in order)
            return
        rows: list[list[Any]] = [self.table.header_with(COLUMNS)]
        for entry, each in ((self.entries[index], found[index]) for index in order):
            own = {"flags": FLAG_SEPARATOR.join(each["flags"]) or None, "suggested": entry.keys[each["suggested"]]}
            rows.append([*self.table.cells(entry.cells), *map((each | own).get, COLUMNS)])
        if self.table.workbook:
            write_workbook(file.buffer, rows, "audit", summary.items())
        else:
            write_csv(file, rows)

    def findings(
        self, index: int, opinions: Mapping[str, Opinion], duplicate: Duplicate | None, note: str
    ) -> dict[str, Any]:
        """Return the `COLUMNS` of one question, as JSON Lines have them."""
        question, mean = self.entries[index].question, opinions[WHOLE].rows[index].mean(0)
        flags, twin_words = flags_of(question, index, opinions), None
        if duplicate:
            twin, verdict = self.entries[duplicate.twin], "disagree" if duplicate.keys_disagree else "agree"
            twin_words = f"{twin.question.id} at {twin.place}: the keys {verdict}"
            flags.append("duplicate")
        # In a tie, as between two equal options, the key stands.
        suggested = max(range(len(mean)), key=lambda option: (mean[option], option == question.label))
        return {
            "flags": flags,
            "key_probability": float(f"{mean[question.label]:.4g}"),
            "suggested": suggested,
            "suggested_text": question.options[suggested],
            "duplicate": twin_words,
            "subset": "EASY" if OPTIONS_ONLY in flags else "HARD",
            "place": self.entries[index].place,
            "note": note,
        }


def _with_passage(entry: Entry, columns: Sequence[str]) -> Entry:
    """Fill in a blank that stands for the passage above, since sorting puts another row there."""
    blank = [name for name, cell in entry.cells.items() if " ".join(name.lower().split()) in columns and is_empty(cell)]
    return entry._replace(cells=entry.cells | dict.fromkeys(blank, entry.question.context))
