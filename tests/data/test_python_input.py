import numpy as np
import pandas as pd
import pytest

import mcreason

SPECIES = ["A. niger", "B. subtilis"]


@pytest.mark.parametrize(
    "options", [SPECIES, SPECIES[::-1], ["(A) red", "(B) blue"], ["1. FC Köln", "2. Liga"], [" x", "y\n"]]
)
@pytest.mark.parametrize("count", [1, 20])
def test_a_list_of_options_comes_back_as_sent(options, count, caplog):
    for sent in options, tuple(options), np.array(options):
        rows = [{"question": "Which?", "choices": sent}] * count
        nested = {"passage": "A story.", "questions": rows}
        for given in rows, pd.DataFrame(rows), nested:
            assert [list(question.options) for question in mcreason.read(given)] == [options] * count
    assert not caplog.records


def test_initials_stay_in_columns_and_mappings_unless_many_questions_have_them():
    keyed = dict(zip("AB", SPECIES, strict=True))
    for row in {"question": "Which?", **keyed}, {"question": "Which?", "options": keyed}:
        assert list(mcreason.read(row)[0].options) == SPECIES
        assert mcreason.read([row] * 3)[0].options == ("niger", "subtilis")
    assert mcreason.read({"question": "Which?", "options": "A. red\nB. blue"})[0].options == ("red", "blue")


def test_prefixes_still_name_the_answer_and_can_be_removed():
    row = {"question": "Which?", "options": ["(B) red", "(A) blue"], "answer": "A"}
    for settings, answer in (None, "(A) blue"), ({"data.prefixes": "remove"}, "blue"):
        [question] = mcreason.read(row, settings)
        assert question.options[question.label] == answer
