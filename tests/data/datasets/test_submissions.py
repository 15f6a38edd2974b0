import csv

import numpy as np
import pytest

from mcreason.common.errors import UserError
from mcreason.data.datasets.submissions import write_submission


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
    formulas, plain = ["=1+1", "+1", "-1", "@x", " =1", "\t1"], ['a,"b"', "c\r=1", "d\ne", "é"]
    path = write_submission(None, formulas + plain, [0] * 10, tmp_path)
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
