"""The parser on the published files, against the plainest possible parse of each."""

import csv
import hashlib
import json
import re
from functools import partial

import pytest
from question_schemas import read_questions

from mcreason.data.columns.schemas import SCHEMAS
from mcreason.data.config import FileConfig
from mcreason.data.datasets.catalog import DATA_SETS
from mcreason.data.formats.detection import read_rows
from mcreason.data.parsing import FileParser
from mcreason.data.sources import Source

COUNTS = {
    "reclor/train.json": 4638,
    "reclor/val.json": 500,
    "reclor/test.json": 1000,
    "logiqa/Train.first2000.txt": 2000,
    "logiqa/Eval.txt": 651,
    "logiqa2/dev.txt": 1569,
    "openbookqa/train.jsonl": 4957,
    "openbookqa/dev.jsonl": 500,
    "cosmosqa/train.csv": 2011,
    "cosmosqa/valid.csv": 494,
    "cosmosqa/test.jsonl": 2,
    "commonsenseqa/train_rand_split.jsonl": 9741,
    "commonsenseqa/dev_rand_split.jsonl": 1221,
    "commonsenseqa/test_rand_split_no_answers.jsonl": 1140,
}


def gold_options(path):
    text = path.read_text(encoding="utf-8")
    if path.parent.name == "reclor":
        return [row["answers"][row["label"]] if "label" in row else None for row in json.loads(text)]
    if path.suffix == ".csv":
        return [row["answer" + row["label"]] for row in csv.DictReader(text.split("\n"))]
    if path.parent.name == "logiqa":
        records = [record.split("\n") for record in text.strip().split("\n\n")]
        return [re.sub(rf"(?i)^{r[0]}[. ]", "", r[3 + "abcd".index(r[0])]).strip() for r in records]
    rows = [json.loads(line) for line in text.strip().split("\n")]
    if path.parent.name == "logiqa2":
        return [row["options"][row["answer"]] for row in rows]
    if path.parent.name in ("commonsenseqa", "openbookqa"):
        return [{c["label"]: c["text"] for c in row["question"]["choices"]}.get(row.get("answerKey")) for row in rows]
    return [None] * len(rows)


@pytest.mark.parametrize("file", COUNTS)
def test_count_and_gold_options(public_data, caplog, file):
    path = public_data / file
    questions = list(read_questions(path, mend=False))
    assert Source(str(path)).data_set() == path.parent.name
    assert len(questions) == COUNTS[file]
    assert {len(q.options) for q in questions} == {5 if "commonsenseqa" in file else 4}
    assert [None if q.label is None else q.options[q.label] for q in questions] == gold_options(path)
    assert not caplog.records


@pytest.mark.parametrize("file", [file for file in COUNTS if "rain" not in file])
def test_the_declared_schema_reads_what_the_path_does(public_data, caplog, file):
    path = public_data / file
    parser = FileParser(file, partial(read_rows, path, name=file), FileConfig(), SCHEMAS[path.parent.name])
    declared = [entry.question for entry in parser.entries()]
    assert [(q, q.fields) for q in declared] == [(q, q.fields) for q in read_questions(path)]
    assert not caplog.records


def test_always_d_on_logiqa(public_data):
    questions = list(read_questions(public_data / "logiqa/Eval.txt"))
    assert round(100 * sum(q.label == 3 for q in questions) / len(questions), 1) == 41.5


def text_of(paths, mend):
    questions = (question for path in paths for question in read_questions(path, mend=mend))
    return "\n".join(text for q in questions for text in (q.context, q.question, *q.options))


def test_mending_reclor_changes_only_spaces_and_therefore(public_data):
    paths = [public_data / "reclor" / file for file in DATA_SETS["reclor"].files.values()]
    raw, mended = text_of(paths, False), text_of(paths, True)
    assert len(re.findall(r"\b[Tt]herefore\b", mended)) == 1323
    assert not re.search(r"\w' s\b|\d, 000|\d\. \d|U\. S\.", mended)
    assert mended.replace(" ", "") == re.sub("(?<=[Tt])t(?=herefore)", "", raw).replace(" ", "")


def test_mending_logiqa_changes_only_spaces(public_data):
    paths = [public_data / "logiqa/Eval.txt"]
    raw, mended = text_of(paths, False), text_of(paths, True)
    assert re.search(r"[a-z]\.[A-Z][a-z]", raw)
    assert not re.search(r"[a-z]\.[A-Z][a-z]", mended)
    assert mended.replace(" ", "") == raw.replace(" ", "")


@pytest.mark.parametrize("name", ["commonsenseqa", "cos-e"])
def test_the_catalog_has_the_published_checksums(public_data, name):
    files = DATA_SETS[name].files
    found = {split: hashlib.sha256((public_data / name / files[split]).read_bytes()).hexdigest() for split in files}
    assert found == DATA_SETS[name].sha256


def test_logiqa2_has_its_reasoning_types(public_data):
    path = public_data / "logiqa2/dev.txt"
    types = [json.loads(line).get("type") or {} for line in path.read_text(encoding="utf-8").strip().split("\n")]
    expected = [tuple(name for name, flag in each.items() if flag) for each in types]
    assert [question.fields.get("type", ()) for question in read_questions(path)] == expected
    assert max(map(len, expected)) > 1
