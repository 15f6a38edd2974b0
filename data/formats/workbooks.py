"""The rows of an Excel workbook, with each cell as the sheet shows it."""

import logging
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from itertools import count
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils.cell import coordinate_to_tuple
from openpyxl.utils.escape import unescape

from mcreason.common.errors import UserError
from mcreason.data.columns.nesting import choose_lists
from mcreason.data.columns.rows import MAX_FIELDS, MAX_PACKING, SMALL, BadRow, Row
from mcreason.data.columns.values import SheetValue, Unreadable, text
from mcreason.data.config import FileConfig
from mcreason.data.formats.tables import Cells, has_header, table_rows

MAX_UNPACKED = 500_000_000
MAX_ROWS = 1_048_576
"""Excel's own limit."""

log = logging.getLogger(__name__)

_MERGE = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]{1,3}\d{1,7}):([A-Z]{1,3}\d{1,7})"')
_NO_RESULT = re.compile(
    rb'<c r="([A-Z]{1,3}\d{1,7})"(?![^<>]*t="str")[^<>]*><f\b[^<>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)
_AROUND = r'((?:"[^"]*"|\\.|[_*].|\[[^\]]*\]|[^#0?"\\\[_*])*+)'
_DIGITS = re.compile(rf"{_AROUND}([#0,]+)(?:\.([0#]+))?(,*){_AROUND}")
_FRACTION = re.compile(rf"{_AROUND}([#0]+\\? )?[?#]+/([?#]+|[1-9]\d*){_AROUND}")
_GENERAL = re.compile(r"(.*?)General(.*)")
_DECORATION = re.compile(r'"([^"]*)"|\\(.)|\[\$([^\]-]*)[^\]]*\]|\[[^\]]*\]|[_*].')
_PART_OF_A_DATE = re.compile(r"d+\\?[-/. ]m+|m+\\?[-/. ][dy]+")


Place = tuple[int, int]
"""A cell's row and column."""


def workbook_rows(path: Path, config: FileConfig, name: str) -> Iterator[Row]:
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            _check_archive(archive, path.stat().st_size, name)
            with warnings.catch_warnings(action="ignore"):  # about styles and extensions, none of which is read
                book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            with closing(book):
                for sheet in _chosen(book, config, name):
                    with archive.open(sheet._worksheet_path) as source:
                        merged, uncomputed = _scan(source)
                    yield from table_rows(_cells(sheet, merged, uncomputed, name), config, "sheet")
    except (BadRow, UserError):
        raise
    except Exception as error:  # openpyxl lets through whatever a damaged part causes
        raise UserError(f"{name} is a damaged workbook ({str(error)[:200]}). Save it again from Excel.") from error


def _check_archive(archive: zipfile.ZipFile, packed: int, name: str) -> None:
    if "imsmanifest.xml" in archive.namelist():
        raise UserError(f"{name} is a QTI package, which is not supported. Save the questions as a table.")
    if "xl/workbook.xml" not in archive.namelist():
        raise UserError(f"{name} is a zip file but no .xlsx workbook. Unpack it, or save it as .xlsx or CSV.")
    # zipfile reads no further than the size that an entry declares.
    size = sum(entry.file_size for entry in archive.infolist() if not entry.filename.startswith("xl/media/"))
    if size > min(MAX_UNPACKED, max(SMALL, MAX_PACKING * packed)):
        limit = f"{MAX_UNPACKED:,} or {MAX_PACKING} times its size"
        raise UserError(f"{name} unpacks to {size:,} bytes, and the limit is {limit}. Save it as CSV.")


def _chosen(book: Any, config: FileConfig, name: str) -> list[Any]:
    sheets = book.worksheets
    for sheet in sheets:
        sheet.reset_dimensions()  # some programs write wrong ones, which would hide rows
    if config.sheet in (None, "*"):
        sheets = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
        tables = [sheet for sheet in sheets if has_header(_cells(sheet, {}, set(), None), config)]
        sheets = tables or sheets[:1]
    try:
        return [book[title] for title in choose_lists([sheet.title for sheet in sheets], config.sheet)]
    except ValueError as error:
        raise UserError(f"{name}: of its sheets, {error}.") from error


def _scan(source: Any) -> tuple[dict[Place, int], set[Place]]:
    """Return (each merged range's last row, formulas with no result), which openpyxl omits when it streams."""
    merged, uncomputed, held = {}, set[Place](), b""
    while piece := source.read(1 << 20):
        held = held[-(1 << 14) :] + piece
        for first, last in _MERGE.findall(held) if b"mergeCell" in held else ():
            merged[coordinate_to_tuple(first.decode())] = coordinate_to_tuple(last.decode())[0]
        if b"<f" in held:
            uncomputed.update(coordinate_to_tuple(cell.decode()) for cell in _NO_RESULT.findall(held))
    return merged, uncomputed


def _cells(sheet: Any, merged: dict[Place, int], uncomputed: set[Place], name: str | None) -> Iterator[Cells]:
    """A cell that is merged downward is repeated in each of its rows. Warns only if it is given the file's name."""
    spread: dict[int, tuple[int, Any]] = {}
    rows = sheet.iter_rows()
    for number in count(1):
        with warnings.catch_warnings(action="ignore"):  # the extensions come after the last row
            if (row := next(rows, None)) is None:
                return
        place = f"sheet {sheet.title!r}, row {number}"
        if number > MAX_ROWS:
            raise BadRow(place, f"the sheet has more rows than the limit of {MAX_ROWS:,}")
        values: list[Any] = []
        for column, cell in enumerate(row[: MAX_FIELDS + 1], start=1):
            values.append("" if cell.value is None else _shown(cell))
            if (number, column) in uncomputed:
                values[-1] = Unreadable("a formula that was saved without its result (save the file from Excel)")
            if name and isinstance(cell.value, date) and _PART_OF_A_DATE.fullmatch(cell.number_format):
                cause = "is a date, read as %s. If it was typed as a fraction or a range, format it as text"
                log.warning(f"%s, %s: column %d {cause}.", name, place, column, values[-1])
                name = None
            if last := merged.get((number, column)):
                spread[column] = last, values[-1]
        spread = {column: held for column, held in spread.items() if held[0] >= number}
        # A row with nothing of its own is only the lower part of a tall one.
        if any(value != "" for value in values):
            for column, (_, value) in spread.items():
                values += [""] * (column - len(values))
                values[column - 1] = value
            while values[-1] == "" and len(values) > 1:
                values.pop()
            yield place, values


def _shown(cell: Any) -> str | Unreadable:
    value = cell.value
    if cell.data_type == "e":
        return Unreadable(f"Excel's error {value}", value)
    if isinstance(value, str):
        return unescape(value).replace("\r\n", "\n") if "_x" in value or "\r" in value else value
    if isinstance(value, time | timedelta):
        shown = SheetValue(_time(value, cell.number_format.lower()))
    elif isinstance(value, bool):
        shown = SheetValue(str(value).upper())
    elif isinstance(value, int | float):
        shown = SheetValue(_number(value, cell.number_format))
    else:
        shown = SheetValue(text(value, "a cell"))
    shown.number_format = cell.number_format
    shown.value = value.date() if isinstance(value, datetime) and value.time() == time() else value
    return shown


def _time(value: time | timedelta, format: str) -> str:
    """Excel also makes times of ratios such as `3:10` and `25:30`."""
    if isinstance(value, time):
        value = timedelta(hours=value.hour, minutes=value.minute, seconds=value.second)
    minutes, seconds = divmod(round(value.total_seconds()), 60)
    if "h" not in format:
        return f"{minutes:02}:{seconds:02}"
    hours, minutes = divmod(minutes, 60)
    half = (" AM" if hours % 24 < 12 else " PM") if "am/pm" in format else ""
    hours = (hours - 1) % 12 + 1 if half else hours
    clock = f"{hours:0{2 if 'hh' in format else 1}}:{minutes:02}"
    return f"{clock}:{seconds:02}{half}" if "ss" in format else f"{clock}{half}"


def _number(value: float, format: str) -> str:
    """Excel stores `50%`, `$1.50` and `1/2` as bare numbers, and the rest in the cell's format."""
    format = format[:255].split(";")[0]
    sign, size = "-" if value < 0 else "", abs(value)
    if found := _FRACTION.fullmatch(format):
        digits = _fraction(size, found[3], mixed=bool(found[2]))
    elif found := _DIGITS.fullmatch(format):
        percent = "%" in _DECORATION.sub("", found[5])
        thousands = len(found[2]) - len(found[2].rstrip(",")) + len(found[4])
        digits = _decimal(Decimal(f"{size:.15g}").scaleb(2 * percent - 3 * thousands), found[2], found[3] or "")
    else:
        found, digits = _GENERAL.fullmatch(format), str(size) if isinstance(size, int) else f"{size:.15g}"
    around = (found[1], found.groups()[-1]) if found else ("", "")
    before, after = (_DECORATION.sub(lambda mark: "".join(filter(None, mark.groups())), part) for part in around)
    return f"{sign}{before}{digits}{after}".strip()


def _fraction(size: float, below: str, mixed: bool) -> str:
    """`below` is the denominator, or stands for any."""
    denominator = int(below) if below.isdigit() else Fraction(size).limit_denominator(999).denominator
    numerator = round(size * denominator)
    whole, part = divmod(numerator, denominator) if mixed or denominator == 1 else (0, numerator)
    return f"{whole or ''} {part}/{denominator}".strip() if part else str(whole)


def _decimal(exact: Decimal, whole: str, decimals: str) -> str:
    rounded = exact.quantize(Decimal(10) ** -len(decimals), context=Context(prec=999, rounding=ROUND_HALF_UP))
    digits, _, fraction = format(rounded, ",f" if "," in whole.rstrip(",") else "f").partition(".")
    fraction = fraction.rstrip("0").ljust(decimals.count("0"), "0")
    return f"{digits.zfill(whole.count('0'))}.{fraction}".removesuffix(".")
