import openpyxl
import pyarrow
import pytest
from pyarrow import parquet

from books import read, texts
from mcreason.common.errors import UserError

SENTENCES = ["Owls sleep in trees.", "Fish, not owls, live in the sea."]
OWLS, FISH = SENTENCES


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("corpus.csv", f'text,source\n{OWLS},wiki-17\n"{FISH}",book-3\n'),
        ("corpus.csv", f"\ufeffOur facts\r\n\r\nPage;Sentence;Note\r\n1;{OWLS}\r\n;;\r\n2;{FISH};x\r\n3;;y\r\n"),
        ("corpus.csv", f"text\n{OWLS}\n{FISH}\n"),
        ("corpus.csv", f'{OWLS}\n"{FISH}"\n'),
        ("corpus.tsv", f'id\ttext\n1\t"Owls sleep\nin trees."\n2\t{FISH}\n'),
        ("corpus.txt", f"id\tlanguage_id\ttext\n1\ten\t{OWLS}\n2\tfr\tLe hibou dort.\n3\ten\t{FISH}\n"),
        ("corpus.jsonl", f'{{"id":1,"text":"{OWLS}","url":"http://x.example/1"}}\n{{"text":"\\u0046{FISH[1:]}"}}\n'),
        ("corpus.txt", f'{{"Content": "{OWLS}"}}\n{{"Content": null}}\n{{"Content": "{FISH}"}}\n'),
        ("corpus.json", f'[\n{{"title": "Animals", "text": ["{OWLS}", "{FISH}"]}}\n]'),
    ],
)
def test_a_tables_text_column_is_read_and_nothing_else(tmp_path, name, content):
    assert read(tmp_path, name, content) == SENTENCES


def test_parquet(tmp_path):
    parquet.write_table(pyarrow.table({"id": [1, 2, 3], "text": [OWLS, None, FISH]}), tmp_path / "corpus.parquet")
    assert texts(tmp_path / "corpus.parquet") == SENTENCES


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_every_sheet_with_text_is_read_and_the_others_are_told_of(tmp_path, caplog):
    sheets = {
        "birds": [["Our facts"], [], ["Page", "Text"], [1, OWLS]],
        "marks": [["Ann", 3]],
        "fish": [["text"], [FISH]],
    }
    sheets["about"] = [["Exported on Monday"]]
    assert texts(workbook(tmp_path / "corpus.xlsx", **sheets)) == SENTENCES
    assert "left out sheet 'marks', sheet 'about'" in caplog.text
    assert texts(workbook(tmp_path / "list.xlsx", facts=[[OWLS], [FISH]])) == SENTENCES
    with pytest.raises(UserError, match="marks.xlsx has no column named `text`: its first row has 'Ann', '3'"):
        texts(workbook(tmp_path / "marks.xlsx", marks=sheets["marks"]))
    with pytest.raises(UserError, match="row 2: the text is Excel's error #N/A"):
        texts(workbook(tmp_path / "error.xlsx", one=[["text"], ["#N/A"]]))


def test_a_long_cell_is_split_and_a_row_without_the_field_is_told_of(tmp_path, caplog):
    content = f'{{"text": "{" ".join(SENTENCES * 50)}"}}\n{{"txet": "Lost."}}\n'
    assert read(tmp_path, "corpus.jsonl", content) == SENTENCES * 50
    assert "1 rows have no `text`, the first at line 2" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.csv",
            "term,meaning\nowl,a bird\n",
            "a.csv has no column named `text`: its first row has 'term', 'meaning'",
        ),
        ("a.jsonl", '{"meaning": "a bird"}\n', "a.jsonl has no column named `text`"),
        ("a.csv", f"text,source\n{FISH},book\n", "a.csv, line 2: the row has 4 cells, and the header has 2"),
        ("a.jsonl", '{"text": "Fine."}\n{"text": {"en": 1}}\n', "a.jsonl, line 2: the text must be a string"),
        ("a.jsonl", '{"text": "Half \\ud83d"}\n', "a.jsonl, line 1: .*half of a character"),
        ("a.jsonl", '{"text": "Fine."}\n{"text": \n', "a.jsonl, line 2: this is not valid JSON"),
        ("a.jsonl", '{"text": "Café."}'.encode("cp1252"), "a.jsonl, line 1: this is not UTF-8 text. Save it as UTF-8"),
        ("a.xlsx", "text\nFine.\n", "a.xlsx is damaged, or is no XLSX file"),
    ],
)
def test_a_bad_table_is_refused_with_its_row(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, name, content)
