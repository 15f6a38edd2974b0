"""Half of a character, which JSON, a workbook, Python and a file's name can each hold, and UTF-8 cannot."""

import csv
import json
import os

import openpyxl
import pytest

import mcreason
from mcreason.common.errors import UserError
from mcreason.launch.processes import results_stream
from mcreason.training.evidence import corpora
from support import command

HALF = "x\ud83d"
ROW = {"id": "q", "context": "An owl.", "question": "Why?", "options": ["a", "b"], "label": 0}
PARTS = [
    *({key: HALF} for key in ("id", "context", "question")),
    {"options": ["a", HALF]},
    {"evidence": [HALF]},
    {"option_evidence": [[], [HALF]]},
]


@pytest.mark.parametrize(
    "part", [*PARTS, {"options": {"A": "a", "B": HALF}}, {"options": json.dumps(["a", HALF])}], ids=ascii
)
def test_in_a_row_it_is_refused_with_its_place(tmp_path, part):
    (path := tmp_path / "exam").write_text(json.dumps(ROW | part))
    for given in path, ROW | part:
        with pytest.raises(UserError, match="(line|row) 1: .*half of a character") as caught:
            mcreason.read(given)
        assert str(caught.value).isascii()


@pytest.mark.parametrize("part", PARTS, ids=ascii)
def test_a_question_cannot_be_made_with_one(part):
    with pytest.raises(ValueError, match="half of a character"):
        mcreason.Question(**ROW | part)


def test_both_halves_in_a_workbook_or_a_list_in_a_cell_are_one_character(tmp_path):
    book = openpyxl.Workbook()
    for row in ["question", "options"], ["_xD83E__xDD89_?", r"['\ud83e\udd89', 'b']"]:
        book.active.append(row)
    book.save(path := tmp_path / "exam.xlsx")
    assert [(each.question, each.options) for each in mcreason.read(path)] == [("🦉?", ("🦉", "b"))]


@pytest.fixture
def folder(tmp_path):
    """Its rows have one outside the question, and a file's name is not UTF-8."""
    (folder := tmp_path / "exam").mkdir()
    rows = [ROW | {"context": f"Owl {n}.", "topic": HALF, HALF: 1, "more": {HALF: [HALF]}} for n in range(3)]
    for name in "a.jsonl", os.fsdecode(b"caf\xe9.jsonl"):
        (folder / name).write_text("\n".join(map(json.dumps, rows)))
    return folder


def test_elsewhere_it_is_shown_as_the_replacement_character(trained, folder, tmp_path):
    run = trained()
    command("predict", run, folder, "-o", sheet := tmp_path / "answers.csv", "--keep-columns")
    assert next(csv.DictReader(sheet.read_text(encoding="utf-8-sig").splitlines()))["x\ufffd"] == "1"
    command("predict", run, folder, "-o", book := tmp_path / "answers.xlsx")
    assert "x\ufffd" in [cell.value for cell in openpyxl.load_workbook(book).active[2]]
    by = json.loads(command("evaluate", run, folder, "--by", "topic", "--by", "file", "--json"))["by"]
    assert (list(by["topic"]), list(by["file"])) == (["x\ufffd"], ["a.jsonl", "caf\ufffd.jsonl"])
    assert json.loads(command("data", "show", folder, "--keep-columns").splitlines()[-1])["more"] == {
        "x\ufffd": ["x\ufffd"]
    }


def test_a_file_whose_name_is_not_utf_8_is_trained_on_and_named(job, folder, capfd):
    job |= {"data.train": folder, "data.dev": max(folder.iterdir()), "train.max_steps": 1}
    assert job.train() == job.train()
    with results_stream() as results:
        print(max(folder.iterdir()).name, file=results)
    assert capfd.readouterr().out == "caf\\udce9.jsonl\n"


def test_in_an_explanation_it_is_refused(tmp_path):
    (path := tmp_path / "cose.jsonl").write_text(json.dumps({"id": "q", "explanation": HALF}))
    with pytest.raises(UserError, match="line 1: .*half of a character"):
        corpora.read_explanations(path)
