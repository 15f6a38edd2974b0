"""The tutorial on documents as it is written, with tiny models."""

import re
import shlex

import openpyxl

from support import ROOT, command

TEXT = (ROOT / "docs/documents.md").read_text()


def block(language):
    (found,) = re.findall(rf"```{language}\n(.*?)```", TEXT, re.DOTALL)
    return found


def test_a_pdf_and_a_spreadsheet_become_answers_with_their_sources(backbone, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(block("python"), {})
    _, verb, _, *words = shlex.split(block("sh").replace("\\\n", ""))
    command(verb, backbone("nli-deberta-v2"), *words, "--retrieval", "bm25")  # random embeddings would find nothing

    header, *rows = openpyxl.load_workbook("answers.xlsx").active.values
    shown = re.findall(r"^\| (.+) \| (.+ \[handbook.pdf, page \d\]) \|$", TEXT, re.M)
    assert len(rows) == len(shown) == 2
    for row, (answer, sources) in zip((dict(zip(header, row, strict=True)) for row in rows), shown, strict=True):
        assert (row[row["answer"]], row["sources"]) == (answer, sources)
        assert row["predicted_text"] == row[row["predicted"]]
