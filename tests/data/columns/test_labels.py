from itertools import count, islice

import pytest

from mcreason.common.errors import UserError
from mcreason.data.columns.labels import LOOK_AHEAD
from mcreason.data.columns.rows import Row
from mcreason.data.config import Columns, FileConfig
from mcreason.data.parsing import FileParser, questions_from

WORDS, NUMBERS, LETTERS = ["red", "green", "blue"], ["2", "1", "3"], ["B", "A", "C"]


def rows(labels, options=WORDS):
    return [{"question": "Which?", "choices": options, "answer": label} for label in labels]


def labels_of(given, **settings):
    return [question.label for question in questions_from(given, FileConfig(**settings))]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (rows([1, 2, 0]), [1, 2, 0]),
        (rows([1, 2, 3]), [0, 1, 2]),
        (rows([1] * 2 * LOOK_AHEAD + [3]), [0] * 2 * LOOK_AHEAD + [2]),
        (rows(["1.0", "", None, float("nan"), " 3 "]), [0, None, None, None, 2]),
        (rows([-1, -1]), [None, None]),
        (rows(["b", "(C)", "A.", "Option B"]), [1, 2, 0, 1]),
        (rows(["Green.", " blue"]), [1, 2]),
        (rows([True, False], ["False", "True"]), [1, 0]),
        (rows(["co"], ["Co", "CO", "co"]), [2]),
        (rows([1], NUMBERS) + rows([7.0], [5, 7]), [1, 1]),
        (rows([3], NUMBERS), [2]),
        (rows([-1, 5], ["5", "-1"]), [1, 0]),
        (rows(["A"], LETTERS) + rows(["C"]), [0, 2]),
        (rows([2], {"1": "x", "2": "y", "3": "z"}), [1]),
        (rows(["G"], {"F": "x", "G": "y"}), [1]),
        (rows(["A", "B", "blue"]), [0, 1, 2]),
        (rows([True], ["False", "True"]) + rows([3, 1]), [1, 2, 0]),
        (rows(["C"]) + rows(["T", "F", "yes"], ["True", "False"]), [2, 0, 1, 0]),
        (rows(["Not given"], ["True", "False", "Not given"]) + rows([0]), [2, 0]),
        (rows([0], "(B) y\n(A) x"), [1]),
        ([row | {"label": 2} for row in rows(["green"])], [1]),
    ],
)
def test_labels_are_read_in_the_one_way_that_fits_every_row(given, expected):
    assert labels_of(given) == expected


@pytest.mark.parametrize(
    ("given", "settled"),
    [
        (rows([1, 2]), {"from0": [1, 2], "from1": [0, 1]}),
        (rows([3, 1], NUMBERS), {"from1": [2, 0], "text": [2, 1]}),
        (rows(["C", "A"], LETTERS), {"letter": [2, 0], "text": [2, 1]}),
        (rows(["No"], ["Yes", "No"]) + rows([1, 2]), {"from0": [1, 1, 2], "from1": [1, 0, 1]}),
        (rows([0], ["1", "0"]), {"from0": [0], "text": [1]}),
    ],
)
def test_ambiguous_labels_need_a_setting(given, settled):
    with pytest.raises(UserError, match=" or ".join(f"data.labels={setting}" for setting in settled)):
        next(questions_from(given))
    for setting, expected in settled.items():
        assert labels_of(given, labels=setting) == expected
    assert labels_of(given, labels="ignore") == [None] * len(given)


@pytest.mark.parametrize("labels", [[0, 1, 3], [3, 1, 0], ["A", "B", 3], [0, 1, -1]])
def test_mixed_labels_are_refused_before_the_first_question(labels):
    with pytest.raises(UserError, match="row 3: .* at row 1 makes each label .*data.labels"):
        next(questions_from(rows(labels)))


def test_where_some_labels_are_texts_a_number_may_be_one_too():
    given = rows([3, "green"]) + rows([1], NUMBERS)
    with pytest.raises(UserError, match="row 3: .*data.labels=from1 or data.labels=text"):
        labels_of(given)
    assert labels_of(given, labels="from1") == [2, 1, 0]


def test_a_late_label_that_does_not_fit_is_refused():
    with pytest.raises(UserError, match=f"row {2 * LOOK_AHEAD + 1}: the label 3 in 'answer' is out of range"):
        labels_of(rows([0] * 2 * LOOK_AHEAD + [3]))
    with pytest.raises(UserError, match="row 1: .*but data.labels=from1 makes"):
        labels_of(rows([0]), labels="from1")


def test_two_answers_must_agree():
    given = [row | {"gold": "red"} for row in rows(["A", "B"])]
    with pytest.raises(UserError, match="row 2: .*name different options. Set data.columns.label"):
        labels_of(given)
    assert labels_of(given, columns=Columns(label="gold")) == [0, 0]
    assert labels_of(given, labels="ignore") == [None, None]


def test_one_option_may_be_marked():
    given = [{"question": "Which?", "choices": [{"text": text, "correct": True} for text in WORDS]}]
    with pytest.raises(UserError, match="row 1: one option"):
        labels_of(given)
    assert labels_of(given, labels="ignore") == [None]


def test_our_own_schema_counts_from_0(caplog):
    loose = {"question": "Which?", "options": NUMBERS, "label": 1}
    assert labels_of([loose | {"id": "1", "context": ""}]) == [1]
    assert not caplog.records
    assert labels_of([loose | {"options": WORDS}]) == [1]
    assert "no row shows that it is. Set data.labels=from0 or data.labels=from1" in caplog.text
    assert labels_of([loose | {"options": WORDS, "label": 3}]) == [2]
    assert "is counted from 1" in caplog.text


def test_labels_are_decided_once_and_from_no_more_rows_than_it_takes():
    read = []

    def endless(config):
        for number in count():
            read.append(number)
            yield Row(f"row {number}", rows([number % 3])[0], "record")

    parser = FileParser("rows", endless, FileConfig())
    assert [entry.question.label for entry in islice(parser.entries(), 3)] == [0, 1, 2]
    assert len(read) == LOOK_AHEAD + 3
    next(parser.entries())
    assert len(read) == LOOK_AHEAD + 4
