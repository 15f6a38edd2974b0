"""What is decided once for a file, or once for a run, and the schemas that are refused by name."""

import gzip
import json

import openpyxl
import pandas as pd
import pytest

import mcreason
from mcreason.common.errors import UserError
from mcreason.data.config import Columns, DataConfig, FileConfig
from mcreason.data.formats import detection
from mcreason.data.sources import Source
from mcreason.data.splits import sources_of

INITIALS = "Which is a bacterium?,A. niger,B. subtilis,C. albicans,B\n"
PLAIN = "Which is a plant?,a mould,a fern,a virus,B\n"
HEADER = "question,A,B,C,answer\n"


@pytest.fixture
def write(tmp_path):
    def write(content, name="questions"):
        if not isinstance(content, str | bytes):
            content = "".join(json.dumps(row) + "\n" for row in content)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(tmp_path / name)

    return write


@pytest.fixture
def read(write):
    return lambda content, **settings: list(Source(write(content), config=FileConfig(**settings)))


@pytest.fixture
def run_labels(write):
    def run_labels(train, dev, options="options"):
        def rows(labels):
            return [{"id": "q", "context": "", "question": "?", options: list("wxyz"), "label": n} for n in labels]

        sources = sources_of(DataConfig(train=write(rows(train), "train"), dev=write(rows(dev), "dev")))
        return [[question.label for question in source] for source in sources.values()]

    return run_labels


@pytest.mark.parametrize("options", ["options", "choices"])
def test_a_run_counts_its_labels_one_way(run_labels, options):
    assert run_labels([1, 4, 2], [1, 3, 2], options) == [[0, 3, 1], [0, 2, 1]]
    assert run_labels([1, 3, 2], [1, 4], options) == [[0, 2, 1], [0, 3]]
    assert run_labels([0, 3], [1, 2], options) == [[0, 3], [1, 2]]
    assert run_labels([1, 4], ["A", "C"], options) == [[0, 3], [0, 2]]


def test_a_run_stops_if_its_files_count_differently(run_labels):
    with pytest.raises(UserError, match=r"from 0 in one file \(the label 0 at line 1 of .*dev\) and from 1 in another"):
        run_labels([1, 4], [0, 2])


def test_initials_stay_in_a_file_without_prefixes(read, caplog):
    assert read(HEADER + INITIALS + PLAIN * 2)[0].options == ("A. niger", "B. subtilis", "C. albicans")
    assert "line 2" in caplog.text and "data.prefixes" in caplog.text
    assert read(HEADER + INITIALS + PLAIN * 2, prefixes="remove")[0].options[0] == "niger"


def test_a_file_too_short_to_show_its_prefixes_goes_by_the_run(write):
    def first_dev_option(train, dev):
        sources = sources_of(DataConfig(train=write(HEADER + train, "train"), dev=write(HEADER + dev, "dev")))
        return next(iter(sources["dev"])).options[0]

    assert first_dev_option(PLAIN * 5, INITIALS) == "A. niger"
    assert first_dev_option(INITIALS * 5, INITIALS) == "niger"
    assert first_dev_option(PLAIN * 5, INITIALS * 3) == "niger"


def test_rows_that_disagree_about_prefixes(read):
    with pytest.raises(UserError, match="line 2: .*2 of the first 3 .*data.prefixes=remove or data.prefixes=keep"):
        read(HEADER + INITIALS * 2 + PLAIN)
    assert read(HEADER + INITIALS * 19 + PLAIN)[0].options[0] == "niger"
    assert read(HEADER + "Which?,(A) x,(B) y,(C) z,A\n" + PLAIN * 2)[0].options == ("x", "y", "z")


@pytest.mark.parametrize("cell", ["x > 1|-1 < |x| < 1|x < 0", "a|b | c"])
def test_a_bar_inside_an_option(read, cell):
    with pytest.raises(UserError, match="line 2: .*data.separator"):
        read(f"question,options,answer\nWhich?,{cell},B\nWhich?,1|2|3,B\n")


def test_bars_that_give_rows_different_numbers_of_options(read, caplog):
    saved = "question,options\nWhich?,1|2|3\nWhich?,2|x|+1|y|z\n"
    read(saved, separator="|")
    assert not caplog.records
    read(saved)
    assert "line 3: bars split this cell into 5 options, and an earlier one into 3" in caplog.text


def test_options_that_are_0_and_1_are_no_scores(read):
    [question] = read([{"question": "What is 1 times 1?", "options": {"A": 0, "B": 1, "C": 0}}])
    assert (question.options, question.label) == (("0", "1", "0"), None)
    [question] = read([{"question": "Which?", "options": {"x": 0, "y": 1, "z": 0}}])
    assert (question.options, question.label) == (("x", "y", "z"), 1)


def test_a_guessed_id_that_repeats_gives_way_to_row_numbers(read, caplog):
    saved = "question_number,question,A,B\n1,What is red?,x,y\n1,Who barks?,x,y\n"
    assert [q.id for q in read(saved, columns=Columns(id="question_number"))] == ["1", "1"]
    assert not caplog.records
    assert [(q.id, q.fields) for q in read(saved)] == [(id_, {"question_number": ("1",)}) for id_ in "12"]
    assert "'question_number' repeats" in caplog.text


def test_an_item_number_is_the_id(read):
    assert read("Item #,Question,A,B\nCS-001,Which?,x,y\n")[0].id == "CS-001"


def test_html_entities(read, caplog):
    row = {"question": "Is &quot;R&D&quot; a&copy?", "correct_answer": "It&#039;s", "incorrect_answers": ["x &amp; y"]}
    [question] = read([{"results": [row]}], html_entities="decode")
    assert question.question == 'Is "R&D" a&copy?'
    assert (question.options[question.label], question.options[1 - question.label]) == ("It's", "x & y")
    assert read([row], html_entities="keep")[0].question == row["question"] and not caplog.records
    assert read([row])[0].question == row["question"]
    assert "'&quot;'" in caplog.text and "data.html_entities=decode" in caplog.text


def test_a_row_that_holds_only_its_number_is_empty(read):
    header = "No,Question,A,B,Answer\n1,Which?,x,y,B\n"
    assert len(read(header + "2,,,,\n3\n")) == 1
    with pytest.raises(UserError, match="line 3"):
        read(header + ",7,,,\n")


def test_a_template_with_remarks_in_its_header(tmp_path):
    book = openpyxl.Workbook()
    options = [f"Answer {number} - max 75 characters" for number in "1234"]
    header = [None, "Question - max 120 characters", *options, "Time limit (sec)", "Correct answer(s) - choose one"]
    fruit = [1, "Which is a fruit?", "Brick", "Plum", "Sock", "Nail", 20, 2]
    for row in [None, "My quiz"], header, fruit, [2, "Which floats?", "Anvil", "Coin", "Key", "Cork", 20, 4], [3]:
        book.active.append(row)
    book.save(path := tmp_path / "quiz.xlsx")
    for config in FileConfig(), FileConfig(columns=Columns(question=header[1], options=options)):
        assert [q.options[q.label] for q in Source(str(path), config=config)] == ["Plum", "Cork"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            [{"question": "Which?", "answers": {"a": "x", "b": "y", "c": "z"}, "correct_answers": ["a", "c"]}],
            "several right answers are not supported",
        ),
        (HEADER + 'Which?,x,y,z,"A, C"\n', "several right answers are not supported"),
        (
            [{"note": "x", "examples": [{"input": "Which?\nOptions:\n(A) Brick\n(B) Plum", "target": "(B)"}]}],
            "the options are inside 'input'",
        ),
        ("Which is a fruit?\nA. Brick\nB. Plum\nANSWER: B\n", "Aiken format, which is not supported"),
    ],
)
def test_what_is_not_supported_is_named(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)


@pytest.mark.parametrize("filler", [b"\n", b",,,,\n"])
@pytest.mark.parametrize(("level", "most_lines"), [(9, 0), pytest.param(1, 2_300_000, marks=pytest.mark.slow)])
def test_a_gzip_of_empty_rows_is_refused_long_before_its_end(read, monkeypatch, filler, level, most_lines):
    """Level 1 stays within the limit on packing, so two passes each stop at the limit on empty lines."""
    checked, check = [0], detection.check_text

    def counting(*line):
        checked[0] += 1
        check(*line)

    monkeypatch.setattr(detection, "check_text", counting)
    content = gzip.compress((HEADER + PLAIN).encode() + filler * (20_000_000 // len(filler)), level)
    with pytest.raises(UserError, match="the limit of"):
        read(content)
    assert checked[0] <= most_lines


@pytest.mark.parametrize("form", [list, pd.DataFrame])
def test_rows_from_python_are_mended_only_if_asked(form):
    rows = form([{"context": "Ttherefore it is.", "question": "Why?", "answers": ["x", "y"], "id_string": "val_0"}])
    assert mcreason.read(rows)[0].context == "Therefore it is."
    assert mcreason.read(rows, mend=False)[0].context == "Ttherefore it is."
