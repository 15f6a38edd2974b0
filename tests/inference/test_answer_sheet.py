import csv
import io
import json
from datetime import datetime, time, timedelta

import openpyxl
import pytest

import mcreason
from mcreason.common.errors import UserError
from support import command, json_lines

HEADER = ["No.", "Question", "A", "B", "C", "Key", "Added On", "Notes"]
ADDED = ["predicted", "predicted_text", "probability", "is_right", "cut"]
ROWS = [
    ["007", "Which is a bird?", "=1+1", "=owl()", "=SUM(A1)", "B", datetime(2020, 1, 2), "#N/A"],
    ["008", "Which is a tree?", "oak", "owl", "cat", None, None, 2.5],
    ["009", "Which is a pet?", "oak", "owl", "cat", "C", None, "@home"],
]


def save_workbook(path, rows):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    for row in workbook.active.iter_rows():
        for cell in row:
            if isinstance(cell.value, str):
                cell.data_type = "s"
    workbook.save(path)
    return path


def values(path):
    return [list(row) for row in openpyxl.load_workbook(path).active.values]


@pytest.fixture
def bank(tmp_path):
    return save_workbook(tmp_path / "bank.xlsx", [HEADER, *ROWS])


def test_a_sheet_comes_back_with_its_answers(trained, bank, tmp_path):
    command("predict", trained(), bank, "-o", output := tmp_path / "answers.xlsx")
    header, *rows = values(output)
    assert header == HEADER + ADDED
    for row, given, answer in zip(rows, ROWS, json_lines(command("predict", trained(), bank)), strict=True):
        chosen = answer["prediction"]
        right = given[5] and given[5] == "ABC"[chosen]
        assert row == [
            *given,
            "ABC"[chosen],
            given[2 + chosen],
            pytest.approx(max(answer["probabilities"])),
            right,
            None,
        ]
    cells = [cell for row in openpyxl.load_workbook(output).active.iter_rows() for cell in row]
    assert {cell.data_type for cell in cells if isinstance(cell.value, str)} == {"s"}

    assert mcreason.read(output) == mcreason.read(bank)
    command("predict", trained("cegi"), output, "-o", again := tmp_path / "again.xlsx")
    assert values(again)[0] == header + [f"{name} (run 2)" for name in ADDED]
    assert [row[: len(header)] for row in values(again)[1:]] == rows


@pytest.mark.parametrize(
    ("keys", "names"),
    [(("1", "3"), "123"), (("0", "2"), "012"), (("C", "A"), "ABC"), (("oak", "cat"), ("oak", "owl", "cat"))],
)
def test_the_answer_is_written_as_the_key_is(trained, tmp_path, keys, names):
    lines = ["Question,A,B,C,Key,Own", *(f"Which of {key}?,oak,owl,cat,{key},=2*2" for key in keys)]
    (file := tmp_path / "bank.csv").write_text("\n".join(lines))
    chosen = [row["prediction"] for row in json_lines(command("predict", trained(), file))]
    rows = list(csv.DictReader(io.StringIO(command("predict", trained(), file, "--keep-columns"))))
    assert [row["predicted"] for row in rows] == [names[index] for index in chosen]
    assert [row["is_right"] for row in rows] == [str(row["predicted"] == row["Key"]) for row in rows]
    assert rows[0]["Own"] == "'=2*2"


def test_a_key_that_cannot_be_read_costs_only_the_marks(trained, tmp_path):
    (file := tmp_path / "bank.csv").write_text("Question,A,B,C,Key\nOne?,x,y,z,1\nTwo?,x,y,z,2\n")
    header, first, _ = csv.reader(io.StringIO(command("predict", trained(), file, "--keep-columns")))
    assert header == ["Question", "A", "B", "C", "Key", *ADDED[:3], "cut"] and first[5] in "ABC"


def test_what_a_cell_cannot_hold_is_kept_as_text_or_refused(trained, tmp_path):
    row = {"question": "Which?", "options": ["é", "b"], "serial": 10**17 + 1, "memo": "bell\x07 _x0041_"}
    (file := tmp_path / "bank.jsonl").write_text(json.dumps(row))
    command("predict", trained(), file, "-o", output := tmp_path / "answers.xlsx")
    assert values(output)[1][:3] == ["Which?", '["é", "b"]', "100000000000000001"]
    assert mcreason.read(output)[0].fields["memo"] == (row["memo"],)
    earlier = output.read_bytes()
    file.write_text(json.dumps(row | {"memo": "x" * 40_000}))
    with pytest.raises(UserError, match="line 1: a workbook holds at most 32,767 characters"):
        command("predict", trained(), file, "-o", output)
    assert output.read_bytes() == earlier
    with pytest.raises(UserError, match="is for csv and xlsx"):
        command("predict", trained(), file, "--keep-columns", "--format", "jsonl")


def test_evaluate_skips_unlabelled_rows_and_names_the_first(trained, bank, tmp_path, caplog):
    scores = json.loads(command("evaluate", trained(), bank, "--json"))
    assert (scores["count"], scores["unlabelled"]) == (2, 1)
    assert "skipping 1 without a label" in caplog.text and "row 3" in caplog.text
    assert "skipped 1 without a label" in command("evaluate", trained(), bank)
    with pytest.raises(UserError, match="row 2.*no label"):
        command("evaluate", trained(), save_workbook(tmp_path / "none.xlsx", [HEADER, ROWS[1]]))


def test_cells_keep_their_value_type_and_format(trained, tmp_path):
    cells = [
        (1234.5678, "0.00"),
        (-5, "#,##0;[Red]-#,##0"),
        (0.125, "0%"),
        (0.75, "# ?/?"),
        (12345678901234567, "General"),
        (True, "General"),
        (time(9, 30, 15), "h:mm"),
        (timedelta(hours=25, minutes=30), "[h]:mm"),
        (datetime(2020, 1, 2, 3, 4), "d-mmm-yy"),
        ("#DIV/0!", "General"),
    ]
    book = openpyxl.Workbook()
    book.active.append(["Question", "A", "B", "Own"])
    for number, (value, number_format) in enumerate(cells, start=2):
        book.active.append([f"Which is {number}?", 0.5, -1, value])
        book.active.cell(number, 2).number_format, book.active.cell(number, 4).number_format = "0%", number_format
    book.save(file := tmp_path / "bank.xlsx")
    command("predict", trained(), file, "-o", output := tmp_path / "answers.xlsx")

    def stored(path):
        rows = openpyxl.load_workbook(path).active.iter_rows(max_col=4)
        return [[(cell.value, cell.data_type, cell.number_format) for cell in row] for row in rows]

    assert stored(output) == stored(file)
    assert mcreason.read(output)[0].options == ("50%", "-1")
    rows = list(csv.DictReader(io.StringIO(command("predict", trained(), file, "--keep-columns"))))
    assert [rows[index]["Own"] for index in (0, 1, 2, 9)] == ["1234.5678", "-5", "0.125", "#DIV/0!"]
    (file := tmp_path / "bank.jsonl").write_text(json.dumps({"question": "?", "options": ["a", "b"], "x": 0.1 + 0.2}))
    command("predict", trained(), file, "-o", output)
    assert values(output)[1][2] == 0.1 + 0.2


def test_a_signed_number_is_no_formula(trained, tmp_path):
    (file := tmp_path / "bank.csv").write_text("question,A,B,answer\nWhat is 2-7?,-5,+5.0,-5\nSuffix?,-ing,-2+3,-ing\n")
    _, numbers, formulas = csv.reader(io.StringIO(command("predict", trained(), file, "--keep-columns")))
    assert numbers[1:4] == ["-5", "+5.0", "-5"] and {*numbers[4:6]} < {"-5", "+5.0"}
    assert formulas[1:4] == ["'-ing", "'-2+3", "'-ing"]


@pytest.mark.parametrize("suffix", ["xlsx", "csv"])
def test_rows_that_are_left_out_keep_their_places(trained, bank, tmp_path, suffix):
    open_row, several = ["1", "How many?", None, None, None, "7"], ["2", "Which?", "oak", "owl", "cat", "A, B"]
    mixed = save_workbook(tmp_path / "mixed.xlsx", [HEADER, open_row, ROWS[0], several, *ROWS[1:], open_row])
    sheets = []
    for given in bank, mixed:
        output = tmp_path / f"answers.{suffix}"
        command("predict", trained(), given, "data.bad_rows=skip", "--keep-columns", "-o", output)
        is_csv = suffix == "csv"
        sheets.append(list(csv.reader(output.read_text("utf-8-sig").splitlines())) if is_csv else values(output))
    plain, found = sheets
    assert [found[number] for number in (0, 2, 4, 5)] == plain
    left_out = [[cell or None for cell in found[number]] for number in (1, 3, 6)]
    assert left_out == [row + [None] * (2 + len(ADDED)) for row in (open_row, several, open_row)]
