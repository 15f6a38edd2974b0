import csv
from dataclasses import replace

import numpy as np
import pytest

from mcreason.common.errors import UserError
from mcreason.common.question import Question
from mcreason.data.datasets.submissions import LEADERBOARDS, why_not_accepted, write_submission
from mcreason.data.sources import Source


def test_reclor_takes_an_array_in_order(tmp_path):
    path = write_submission("reclor", ["b", "a", "c"], np.array([3, 0, 2]), tmp_path / "new")
    saved = np.load(path, allow_pickle=False)
    assert (path.name, saved.dtype.kind, saved.tolist()) == ("submission.npy", "i", [3, 0, 2])
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("data_set", "content"),
    [
        ("commonsenseqa", b"x##1,D\ny,A\n"),
        *[(name, b"id,label\nx##1,3\ny,0\n") for name in ("cosmosqa", "logiqa", None)],
    ],
)
def test_csv_submissions(tmp_path, data_set, content):
    assert write_submission(data_set, ["x##1", "y"], [3, 0], tmp_path).read_bytes() == content


def test_ids_stay_text(tmp_path):
    formulas, plain = (
        ["=1+1", "+1+1", "-1-A1", "@x", " =1", "\t1"],
        ['a,"b"', "c\r=1", "d\ne", "é", "-1", "+2.5", "-1,5e-3", "-5%", "-"],
    )
    path = write_submission(None, formulas + plain, [0] * 15, tmp_path)
    with path.open(encoding="utf-8", newline="") as file:
        assert [row["id"] for row in csv.DictReader(file)] == [f"'{id_}" for id_ in formulas] + plain


def test_a_missing_prediction_writes_nothing(tmp_path):
    with pytest.raises(ValueError, match="shorter"):
        write_submission(None, ["a", "b"], [0], tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_folder_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="cannot be written"):
        write_submission(None, ["a"], [0], tmp_path / "file")


@pytest.mark.parametrize("data_set", LEADERBOARDS)
def test_only_a_whole_test_split_is_accepted(data_set):
    count, options = LEADERBOARDS[data_set]
    whole = [Question(f"test_{number}", "", "Which?", tuple("abcde"[:options])) for number in range(count)]
    assert why_not_accepted(data_set, whole) is None and why_not_accepted(None, whole[:40]) is None
    assert "these are 40" in why_not_accepted(data_set, whole[:40])
    assert f"these are {count + 1:,}" in why_not_accepted(data_set, [*whole, replace(whole[0], id="more")])
    assert "test_0 has 2" in why_not_accepted(data_set, [replace(whole[0], options=("a", "b")), *whole[1:]])
    assert "twice" in why_not_accepted(data_set, [replace(each, id="same") for each in whole])
    for others in whole[::-1], [replace(each, id=each.id.replace("test", "train")) for each in whole]:
        assert bool(why_not_accepted(data_set, others)) == (data_set == "reclor")


def test_the_published_test_splits_are_accepted(public_data):
    for file in "reclor/test.json", "commonsenseqa/test_rand_split_no_answers.jsonl":
        assert why_not_accepted(file.partition("/")[0], Source(str(public_data / file))) is None
