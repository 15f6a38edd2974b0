import gzip
import io
import json
import os
import sys
import tracemalloc
from collections import deque
from dataclasses import replace

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from mcreason.common.errors import DamagedFile, UserError
from mcreason.common.question import Question
from mcreason.data.columns.values import as_saved
from mcreason.data.config import Columns, FileConfig
from mcreason.data.formats import pipes
from mcreason.data.sources import Source
from support import command, json_lines

TABLE = b"question,A,B,answer\nWho?,x,y,1\nWhy?,x,y,2\n"
ROWS = [{"question": "Who?", "choices": ["x", "y", "z"], "answer": 1}]


def as_parquet(table):
    file = io.BytesIO()
    parquet.write_table(table, file, compression="zstd")
    return file.getvalue()


def answers(source):
    return [(question.question, question.label) for question in source]


@pytest.fixture
def stdin(monkeypatch):
    return lambda content: monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))


PARQUET = as_parquet(pa.table({"question": ["Who?", "Why?"], "choices": [["x", "y"]] * 2, "answer": [1, 2]}))


@pytest.mark.parametrize("content", [TABLE, gzip.compress(TABLE), PARQUET], ids=["CSV", "gzip", "Parquet"])
def test_a_pipe_can_be_read_again(stdin, content):
    stdin(content)
    read, write = os.pipe()
    with open(write, "wb") as pipe:
        pipe.write(content)
    with open(read):
        for source in Source("-"), Source(f"/dev/fd/{read}"):
            assert pipes.is_pipe(source.name)
            assert answers(source) == answers(source) == [("Who?", 0), ("Why?", 1)]
            assert answers(replace(source, limit=1)) == [("Who?", 0)]


def test_messages_name_standard_input(stdin, monkeypatch):
    stdin(TABLE + b"How?,x,y,7\n")
    with pytest.raises(UserError, match="^standard input, line 4: "):
        list(Source("-"))
    stdin(TABLE)
    monkeypatch.setattr(pipes, "MAX_BYTES", 10)
    with pytest.raises(UserError, match="^standard input is longer than the limit"):
        list(Source("-"))


def test_commands_take_the_schema(tmp_path):
    (path := tmp_path / "exam.csv").write_text("Frage;eins;zwei;drei;Lösung\nWer?;x;y;z;1\n", encoding="utf-8")
    names = "data.columns.question=Frage", "data.columns.options=[eins,zwei,drei]", "data.columns.label=Lösung"
    [row] = json_lines(command("data", "show", path, *names, "data.labels=from1"))
    assert row == {"id": "1", "context": "", "question": "Wer?", "options": ["x", "y", "z"], "label": 0}


def test_a_named_data_set_ignores_the_schema(tmp_path, monkeypatch):
    monkeypatch.setenv("MCREASON_CACHE", str(tmp_path))
    (path := tmp_path / "data/reclor/val.json").parent.mkdir(parents=True)
    path.write_text(json.dumps([{"question": "Who?", "answers": ["x", "y"], "label": 1, "id_string": "val_0"}]))
    for name in "reclor:dev", "logic:dev":
        plain = list(Source(name, 5))
        assert list(Source(name, 5, config=FileConfig(columns=Columns(question="Frage"), labels="from1"))) == plain
        assert list(Source(name, 5, config=FileConfig(labels="ignore"))) == [replace(q, label=None) for q in plain]


def test_a_folder_laid_out_as_a_hub_repository(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    card = "---\nconfigs:\n"
    for config, kind in {"letters": "parquet", "digits": "parquet", "table": "csv"}.items():
        card += f"- config_name: {config}\n  data_files:\n  - split: test\n    path: {config}.{kind}\n"
    for name in "exam", "table", "script":
        (tmp_path / name).mkdir()
    (tmp_path / "exam/README.md").write_text(card.partition("- config_name: table")[0] + "---\n")
    for config, classes in {"letters": "ABC", "digits": "123"}.items():
        rows = datasets.Dataset.from_list([ROWS[0] | {"level": 1}, ROWS[0] | {"answer": -1, "level": 0}])
        rows = rows.cast_column("answer", datasets.ClassLabel(names=list(classes)))
        rows = rows.cast_column("level", datasets.ClassLabel(names=["easy", "hard"]))
        rows.to_parquet(file := tmp_path / f"exam/{config}.parquet")
        for name in f"hf:{tmp_path}/exam:{config}:test", str(file):
            assert [(q.label, q.fields["level"]) for q in Source(name)] == [(1, ("hard",)), (None, ("easy",))]

    (tmp_path / "table/test.csv").write_text("question,A,B,C,answer\nWho?,x,y,None,A\n")
    assert [q.options for q in Source(f"hf:{tmp_path}/table:test")] == [("x", "y", "None")]

    (tmp_path / "script/script.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    for name in "exam:letters:train", "exam:test", "script:test":
        with pytest.raises(UserError, match="cannot be loaded"):
            list(Source(f"hf:{tmp_path}/{name}"))
    assert not (tmp_path / "ran").exists()
    with pytest.raises(UserError, match="must be hf:OWNER/NAME:SPLIT"):
        list(Source("hf:exam"))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gzip.compress(TABLE + (b" " * 9999 + b"\n") * 3000), "unpacks to over the limit of 500 times"),
        (lambda: gzip.compress(TABLE)[:-12], "is a damaged gzip file"),
        (lambda: gzip.compress(PARQUET), "is packed twice"),
        (lambda: PARQUET[:-9], "is a damaged Parquet file"),
        (lambda: as_parquet(pa.table({"question": ["x" * 9_000_000]})), "longer than the limit"),
        (lambda: b"\xd0\xcf\x11\xe0" + bytes(99), "old .xls workbook"),
        (lambda: TABLE.decode().encode("utf-16")[:-1] + b"\xd8\xff", "not UTF-8"),
        (lambda: b'{"questions": [' * 9 + json.dumps(ROWS[0]).encode() + b"]}" * 9, "nested more than 8 deep"),
    ],
)
def test_a_file_that_is_damaged_or_past_a_limit(tmp_path, make, message):
    (path := tmp_path / "exam").write_bytes(make())
    with pytest.raises(UserError, match=message):
        list(Source(str(path)))


@pytest.mark.parametrize("format", ["JSON Lines", "CSV"])
def test_memory_does_not_grow_with_the_file(tmp_path, format):
    def peak(count):
        rows = [ROWS[0] | {"context": "word " * 2000}] * count + [ROWS[0] | {"answer": 0}]
        table = "context,question,A,B,answer\n" + "".join(
            f"{row.get('context')},Who?,x,y,{row['answer']}\n" for row in rows
        )
        (path := tmp_path / "exam").write_text(table if format == "CSV" else "\n".join(map(json.dumps, rows)))
        tracemalloc.start()
        deque(Source(str(path)), maxlen=0)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(500) < 1.5 * peak(50)


@pytest.mark.parametrize("limit", [None, 1])
def test_a_file_that_changes_between_passes_or_during_one_is_refused(tmp_path, limit):
    (path := tmp_path / "exam.csv").write_bytes(TABLE)
    source = Source(str(path), limit)
    next(during := iter(source))
    path.write_bytes(TABLE + b"How?,x,y,1\n")
    for questions in during, replace(source, mend=False):
        with pytest.raises(UserError, match="exam.csv has changed"):
            list(questions)
    path.write_bytes(TABLE)
    assert answers(source)[0] == ("Who?", 0)


def write_all(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))


def test_a_folder_as_race_comes(tmp_path):
    def passage(name):
        return {"id": name, "article": "Owls.", "questions": ["Who?"], "options": [["x", "y"]], "answers": ["B"]}

    files = {f"test/{level}/{n}.txt": passage(f"{level}{n}") for level in ("middle", "high") for n in (10, 2)}
    write_all(tmp_path, files | {"test/README.md": "RACE", "test/.DS_Store": "", "train/high/1.txt": passage("t")})
    ids = ["high2-1", "high10-1", "middle2-1", "middle10-1"]
    assert [(q.id, q.label) for q in Source(str(tmp_path / "test"))] == [(id_, 1) for id_ in ids]
    assert [q.id for q in Source(f"{tmp_path}/test/*/2.txt")] == ids[::2]
    with pytest.raises(UserError, match=r"holds several splits \(test, train\)"):
        list(Source(str(tmp_path)))


def test_a_folder_as_mmlu_comes(tmp_path):
    write_all(tmp_path, {"algebra_dev.csv": "Who?,w,x,y,z,B\n", "botany_dev.csv": "Why?,w,x,y,z,D\n"})
    found = [(q.id, q.options, q.label, q.fields["file"]) for q in Source(str(tmp_path))]
    options = tuple("wxyz")
    assert found == [
        ("algebra_dev.csv:1", options, 1, ("algebra_dev.csv",)),
        ("botany_dev.csv:1", options, 3, ("botany_dev.csv",)),
    ]
    write_all(tmp_path, {"chess_dev.csv": "7,How?,w,x,y,z,D\n"})
    with pytest.raises(UserError, match="chess_dev.csv, line 1: the table has no header"):
        list(Source(str(tmp_path)))


@pytest.mark.parametrize(
    ("row", "labels", "expected"),
    [
        ({"context": "Al ran.", "question": "Why?", "answerA": "x", "answerB": "y", "answerC": "z"}, "3\n1\n", [2, 0]),
        ({"goal": "Why?", "sol1": "x", "sol2": "y"}, "\ufeff1\r\n0\r\n\r\n", [1, 0]),
    ],
    ids=["Social IQa", "PIQA"],
)
def test_labels_in_a_file_beside_the_questions(tmp_path, row, labels, expected):
    write_all(tmp_path, {"dev.jsonl": f"{json.dumps(row)}\n" * 2, "dev-labels.lst": labels})
    for name in tmp_path / "dev.jsonl", tmp_path:
        assert [q.label for q in Source(str(name)).labelled()] == expected
    for wrong in "0\n", "0\n1\n0\n":
        write_all(tmp_path, {"dev-labels.lst": wrong})
        with pytest.raises(UserError, match="dev-labels.lst has (more|fewer) labels than .*dev.jsonl has rows"):
            list(Source(str(tmp_path)))
    assert len(list(Source(str(tmp_path), config=FileConfig(labels="ignore")))) == 2
    write_all(tmp_path, {"dev-labels.lst": "0\n7\n"})
    with pytest.raises(UserError, match=r"dev.jsonl, line 2 \(with its label in dev-labels.lst\): the label '7'"):
        list(Source(str(tmp_path)))


def test_our_own_files_are_read_exactly(tmp_path):
    question = Question("", "", " Why? ", ("A. x", "B. y", ""), 2, ("[1]",), option_evidence=(("One.",), (), ()))
    line = json.dumps(question.to_json() | {"evidence_sources": ["given"]}) + "\n"
    (path := tmp_path / "evidence.jsonl").write_text(line)
    assert list(Source(str(path), strict=True)) == [question]
    assert list(Source(str(path), strict=True, evidence=False)) == [question.without_evidence()]
    assert list(Source(str(path), config=FileConfig(prefixes="keep"))) == [replace(question, id="1")]
    for bad in line[:-9], line.replace('"label": 2', '"label": "2"'), line.replace('"label": 2', '"label": 3'):
        path.write_text(line + bad)
        with pytest.raises(DamagedFile, match="evidence.jsonl.* line 2"):
            list(Source(str(path), strict=True))


@pytest.mark.parametrize(
    ("labels", "keys"),
    [([None, "B"], ("A", "B")), ([None, 2], (1, 2)), ([None, 0], (0, 1)), ([None, "x"], ("x", "y"))],
)
def test_each_question_comes_with_its_row_and_the_keys_of_its_file(tmp_path, labels, keys):
    header = ["Points", "Question", "Option A", "Option B", "Correct Answer"]
    book = openpyxl.Workbook()
    for row in ["Spring exam"], header, [], *([2.5, "Who?", "x", "y", label] for label in labels):
        book.active.append(row)
    book.save(path := tmp_path / "exam.xlsx")
    first, second = Source(str(path)).entries()
    assert (first.place, first.keys, second.keys) == ("sheet 'Sheet', row 4", keys, keys)
    assert [(name, as_saved(cell)) for name, cell in second.cells.items()] == list(
        zip(header, [2.5, "Who?", "x", "y", labels[1]], strict=True)
    )
    with pytest.raises(UserError, match="exam.xlsx, sheet 'Sheet', row 4: .*has no label"):
        list(Source(str(path)).labelled())


def test_show_can_keep_the_other_columns(tmp_path):
    (path := tmp_path / "exam.csv").write_text("Topic,Question,A,B,Key,Label,Note\nOwls,Who?,x,y,B,hard,\n")
    [row] = json_lines(command("data", "show", path, "data.columns.label=Key", "--keep-columns"))
    own = {"id": "1", "context": "", "question": "Who?", "options": ["x", "y"], "label": 1}
    assert row == own | {"Topic": "Owls", "original Label": "hard"}


def test_kept_columns_may_be_nested_and_read_back_as_the_same_question(tmp_path):
    row = ROWS[0] | {"Label": "C", "Source": {"page": 7}}
    (path := tmp_path / "exam.json").write_text(json.dumps([row]))
    shown = command("data", "show", path, "data.columns.label=answer", "data.labels=from0", "--keep-columns")
    assert json.loads(shown)["Source"] == {"page": 7}
    path.write_text(shown)
    assert answers(Source(str(path))) == [("Who?", 1)]
