"""`data.bad_rows=skip`."""

import json

import pytest
from question_schemas import lines

import mcreason
from mcreason.common.errors import UserError
from mcreason.training.runs.resolve import resolve_recipe
from support import command

SKIP = {"data.bad_rows": "skip"}
FISH = {"question": "Which is a fish?", "choices": ["Carp", "Hare"], "answer": "a"}
GRAIN = {"question": "Which is a grain?", "choices": ["Plum", "Rye"], "answer": "b"}
TABLE = "question,A,B,answer\nWhich is a fish?,Carp,Hare,A\n{}\nWhich is a grain?,Plum,Rye,B\n"
OTHER_KINDS = [
    {"question": "How many days has a week?", "choices": [], "answer": "7"},
    {"question": "What is fluorine's symbol?", "answer": "F"},
    {"question": "Describe an owl.", "choices": None},
    FISH | {"answer": ["a", "b"]},
    FISH | {"answer": "AB"},
    {"question": "Which?", "choices": [{"text": text, "correct": True} for text in "xy"]},
]


@pytest.fixture
def write(tmp_path):
    def write(content, name="exam"):
        (path := tmp_path / name).write_text(content if isinstance(content, str) else lines(content))
        return path

    return write


def keys(questions):
    return [(question.id, question.options[question.label]) for question in questions]


@pytest.mark.parametrize("other", OTHER_KINDS, ids=str)
@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_row_of_another_kind_is_refused_or_left_out(write, caplog, other, place):
    rows = [FISH, GRAIN]
    rows.insert(place, other)
    expected = list(zip("123".replace(str(place + 1), ""), ["Carp", "Rye"], strict=True))
    for given, where in (write(rows), f"exam, line {place + 1}"), (rows, f"row {place + 1}"):
        with pytest.raises(UserError, match=f"{where}: .*data.bad_rows=skip"):
            mcreason.read(given)
        caplog.clear()
        assert keys(mcreason.read(given, SKIP)) == expected
        [warning] = caplog.messages
        assert f"{where} is left out: " in warning
        assert [q.id for q in mcreason.read(given, SKIP | {"data.labels": "ignore"})] == [id_ for id_, _ in expected]


@pytest.mark.parametrize("row", ["How many?,,,7", "How many?,7", "Which?,x,y,A;B", "Part 2,,,", "Which?,x,y,z,C"])
def test_in_a_table(write, caplog, row):
    assert keys(mcreason.read(write(TABLE.format(row)), SKIP)) == [("1", "Carp"), ("3", "Rye")]
    assert "exam, line 3 is left out" in caplog.text


def test_every_row_is_listed_and_ids_name_their_file(write, tmp_path, caplog):
    write([FISH, *OTHER_KINDS * 3, GRAIN], "a")
    write([OTHER_KINDS[0], FISH], "b")
    assert [question.id for question in mcreason.read(tmp_path, SKIP)] == ["a:1", "a:20", "b:2"]
    assert len(caplog.records) == 19


def test_rows_after_a_bad_one_still_decide_how_the_file_is_read(write):
    rows = [FISH | {"choices": ["A. x", "B. y"], "answer": label} for label in (1, 7, 2)]
    assert keys(mcreason.read(write([OTHER_KINDS[0], *rows]), SKIP)) == [("2", "x"), ("4", "y")]


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        ([FISH | {"answer": label} for label in (0, 1, 2)], {}, "line 3: .*makes each label"),
        ([FISH | {"answer": label} for label in (1, 0)], {"data.labels": "from1"}, "line 2: .*makes each label"),
        ([FISH | {"choices": ["A. x", "B. y"]}] * 2 + [FISH], {}, "line 1: .*data.prefixes"),
        ([FISH, FISH | {"option_c": "Cod"}], {}, "line 2: .*data.columns.options"),
        ([{"question": "Which?", "Wahl": ["x", "y"]}] * 3, {}, "line 1: .*data.columns.options.*No other row"),
    ],
)
def test_a_doubt_about_the_file_is_not_settled_by_leaving_rows_out(write, caplog, rows, settings, message):
    with pytest.raises(UserError, match=message) as caught:
        mcreason.read(write(rows), SKIP | settings)
    assert "bad_rows" not in str(caught.value) and "left out" not in caplog.text


def test_a_run_remembers_how_its_files_are_read(job, tmp_path):
    rows = [f"é{n},Which is word {n}?,owl,oak,{'AB'[n % 2]}" for n in range(8)] + ["é8,How many?,,,7"]
    (path := tmp_path / "exam.csv").write_text("\n".join(["id,question,A,B,answer", *rows]), "cp1252")
    settings = SKIP | {"data.encoding": "cp1252"}
    job |= settings | {"data.train": path, "data.dev": path, "data.dev_limit": None, "train.max_steps": 1}
    job.train()
    [predictions] = tmp_path.rglob("dev*predictions.jsonl")
    run = predictions.parent
    assert [f'"é{n}"' in predictions.read_text("utf-8") for n in range(9)] == [True] * 8 + [False]
    data = resolve_recipe(str(run)).data
    assert (data.bad_rows, data.encoding) == ("skip", "cp1252")
    words = [f"{key}={value}" for key, value in settings.items()]
    assert '"é7"' in command("predict", run, path, *words)
    scores = json.loads(command("evaluate", run, path, *words, "--json"))
    assert (scores["count"], scores["bad_rows"]) == (8, 1)
    assert json.loads((run / "summary.json").read_text())["bad_rows"] == {"train": 1, "dev": 1}
    assert len(mcreason.load(run).predict(path, settings)) == 8


def test_data_check_counts_the_rows_that_are_left_out(write, tmp_path):
    words = write([FISH, *OTHER_KINDS, GRAIN]), "data.bad_rows=skip", f"model.backbone={tmp_path / 'none'}"
    assert json.loads(command("data", "check", *words, "--json"))["bad_rows"] == 6
    assert "bad rows    6 left out" in command("data", "check", *words)
