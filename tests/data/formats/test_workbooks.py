import io
import zipfile
from datetime import datetime, time, timedelta

import openpyxl
import pytest
import question_schemas
from question_schemas import read_questions

from mcreason.common.errors import UserError
from mcreason.data.config import FileConfig

HEADER = ["Passage", "Question", "A", "B", "Answer"]


def book_of(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


@pytest.fixture
def path(tmp_path):
    return tmp_path / "exam.xlsx"


@pytest.fixture
def read(path):
    def read(book, **settings):
        book.save(path)
        return list(read_questions(path, FileConfig(**settings)))

    return read


@pytest.mark.parametrize(
    ("value", "format", "expected"),
    [
        (0, "General", "0"),
        (12.0, "General", "12"),
        (0.1 + 0.2, "General", "0.3"),
        (0.5, "0%", "50%"),
        (0.0725, "0.0%", "7.3%"),
        (-1234.5, '"$"#,##0.00;[Red]-0', "-$1,234.50"),
        (3, "#,##0.00\\ [$€-407]", "3.00 €"),
        (1.5, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\)', "$1.50"),
        (2.5, '0.## "kg"', "2.5 kg"),
        (7, "000", "007"),
        (1.75, "# ?/?", "1 3/4"),
        (6e23, "0.00E+00", "6e+23"),
        (True, "General", "TRUE"),
        (datetime(1969, 7, 20), "dd/mm/yyyy", "1969-07-20"),
        (time(9, 30), "h:mm", "9:30"),
        (time(21, 5), "hh:mm AM/PM", "09:05 PM"),
        (timedelta(hours=25, minutes=30), "[h]:mm", "25:30"),
        (0.5, "?/8", "4/8"),
        (1_500_000, '0.0,, "million"', "1.5 million"),
        (12, 'General "cm"', "12 cm"),
        ("one_x000D_\ntwo", "General", "one\ntwo"),
    ],
)
def test_a_cell_reads_as_the_sheet_shows_it(read, caplog, value, format, expected):
    book = book_of(Exam=[HEADER, [None, "Which?", "x", value, "B"]])
    book["Exam"]["D2"].number_format = format
    assert read(book)[0].options == ("x", expected)
    assert not caplog.records


def test_a_fraction_that_excel_took_for_a_date_is_reported(read, caplog):
    book = book_of(Exam=[HEADER, [None, "Which?", "x", datetime(2024, 1, 2), "B"]])
    book["Exam"]["D2"].number_format = "d-mmm"
    read(book)
    assert "row 2: column 4 is a date, read as 2024-01-02" in caplog.text


def test_a_merged_passage_belongs_to_each_of_its_rows(read):
    rows = [[passage, "Which?", "x", "y", "A"] for passage in ("Owls.", None, None, None, "Larks.", None)]
    book = book_of(Exam=[["Spring exam"], HEADER, *rows])
    for cells in "A1:E1", "A3:A5", "A7:A9":
        book["Exam"].merge_cells(cells)
    assert [q.context for q in read(book)] == ["Owls."] * 3 + ["", "Larks.", "Larks."]


def test_a_header_of_two_merged_rows(read):
    book = book_of(Exam=[["Question", "Options", None, "Answer"], [None, "A", "B"], ["Which?", "x", "y", "B"]])
    for cells in "A1:A2", "B1:C1", "D1:D2":
        book["Exam"].merge_cells(cells)
    assert [(q.options, q.label) for q in read(book)] == [(("x", "y"), 1)]


def test_sheets(read):
    sheets = {name: [HEADER, [None, name, "x", "y", "A"]] for name in ("Spring", "Autumn")}
    book = book_of(Notes=[["Read each question twice."]], **sheets)
    with pytest.raises(UserError, match="'Spring', 'Autumn' each hold questions. Set data.sheet"):
        read(book)
    with pytest.raises(UserError, match="data.sheet is 'Winter', but there is only 'Notes', 'Spring', 'Autumn'"):
        read(book, sheet="Winter")
    assert [q.question for q in read(book, sheet="autumn")] == ["Autumn"]
    assert [(q.id, q.question) for q in read(book, sheet="*")] == [("1", "Spring"), ("2", "Autumn")]
    book["Spring"].sheet_state = "hidden"
    assert [q.question for q in read(book)] == ["Autumn"]


@pytest.mark.parametrize(("cell", "cause"), [("=1+1", "saved without its result"), ("#NAME?", "Excel's error #NAME")])
def test_a_lost_value_matters_only_in_the_question(read, cell, cause):
    row = [None, "Which?", "x", "y", "A", cell]
    assert read(book_of(Exam=[[*HEADER, "Points"], row]))[0].options == ("x", "y")
    with pytest.raises(UserError, match=f"exam.xlsx, sheet 'Exam', row 2: .*{cause}"):
        read(book_of(Exam=[[*HEADER, "C"], row]))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"<sheetData>", b"<sheetData>" + b" " * 20_000_000, "unpacks to 20,.* and the limit is"),
        (b"</sheetData>", b"", "is a damaged workbook"),
        (b'<row r="2"', b'<row r="2000000000"', "more rows than the limit"),
    ],
    ids=["bomb", "damaged", "far row"],
)
def test_a_bad_workbook(path, read, old, new, message):
    read(book_of(Exam=[HEADER, [None, "Which?", "x", "y", "A"]]))
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content.replace(old, new))
    with pytest.raises(UserError, match=message):
        list(read_questions(path))


@pytest.mark.parametrize(
    "extension", ["CCE6A557-97BC-4b89-ADB6-D9C93CAAB3DF", "78C0D931-6437-407d-A8EE-F0AAD7539E65", "unknown"]
)
def test_a_sheets_extensions_give_no_warning(tmp_path, recwarn, extension):
    plain = zipfile.ZipFile(io.BytesIO(question_schemas.workbook([{"question": "Which?", "A": "x", "B": "y"}])))
    ending = f'<extLst><ext uri="{{{extension}}}"/></extLst></worksheet>'.encode()
    with zipfile.ZipFile(path := tmp_path / "exam.xlsx", "w") as extended:
        for name in plain.namelist():
            extended.writestr(name, plain.read(name).replace(b"</worksheet>", ending))
    assert len(list(question_schemas.read_questions(path))) == 1
    assert not [warning for warning in recwarn if warning.category is UserWarning]
