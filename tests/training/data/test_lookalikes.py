"""Files in which one thing looks like another: each is read rightly, or refused with the cause."""

import json

import pytest

from mcreason.modeling.errors import UserError
from mcreason.training.data.readers import read_questions

ASKED = {"question": "Which?"}
EXAMPLE = {"question": "An example?", "choices": ["v", "w"], "answer": "A"}


@pytest.fixture
def read(tmp_path):
    def read(content):
        (path := tmp_path / "questions").write_text(content if isinstance(content, str) else json.dumps(content))
        return list(read_questions(path))

    return read


@pytest.mark.parametrize(
    "content",
    [
        ASKED | {"choices": "1) x 2) y", "answer": "2) y"},
        ASKED | {"choices": ["F. x", "G. y", "H. z", "J. w"], "answer": "G"},
        ASKED | {"target_scores": {"y": 1, "x": 0}},
        ASKED | {"choices": [{"label": "k9", "text": "x"}, {"label": "c2", "text": "y"}], "answer": "c2"},
        ASKED | {"distractor": "x", "solution": "First, think.", "answer": "y"},
        {"query": "Which?", "choices": ["x", "y"], "answer": "B", "examples": [EXAMPLE]},
        "| question | A | B | answer |\n|---|:-:|---|---|\n| Which? | x | y | B |\n",
        "{Draft} list\nquestion,A,B,answer\nWhich?,x,y,B\n",
        "Name:,Ada,Date:,May\nquestion,A,B,answer\nWhich?,x,y,B\n",
        "Exam\nquestion,A,B,answer\nWhich?,x,y,B\nExam\nquestion,A,B,answer\n",
    ],
    ids=str,
)
def test_the_answer_is_y(read, content):
    [question] = read(content)
    assert question.question == "Which?" and "x" in question.options and question.options[question.label] == "y"


def test_a_hash_names_the_id(read):
    assert read("Question #,Question,A,B\n7,Which?,x,y")[0].id == "7"


def test_a_long_title_may_be_the_passage(read, caplog):
    read("Every owl here is grey. " * 10 + "\nquestion,A,B\nWhich?,x,y")
    assert "'above the header' may hold the passage" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("question,A,B,answer\nWhich?,x,y,B\nquestion,B,A,answer\n", "line 3: this is the header again"),
        ('question\tA\tB\n"Hi means?\tx\ty\nWhat is 2"\tx\ty\n', "line 2: .*quotation"),
        ("question,options\nWhich?,P(A|B) or P(B|A)", "line 2: .*data.separator"),
        (ASKED | {"distractor": "x", "answer": "y", "gold": "z"}, "data.columns.label"),
        ({"questions": [EXAMPLE], "practice": [EXAMPLE]}, "data.sheet"),
    ],
    ids=str,
)
def test_what_could_be_misread_is_refused(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)
