"""Files in which one thing looks like another: each is read rightly, or refused with the cause."""

import json

import pytest
from question_schemas import read_questions

from mcreason.common.errors import UserError
from mcreason.common.question import Question
from mcreason.data.config import FileConfig
from mcreason.data.parsing import questions_from

ASKED = {"question": "Which?"}
EXAMPLE = {"question": "An example?", "choices": ["v", "w"], "answer": "A"}


@pytest.fixture
def read(tmp_path):
    def read(content, **settings):
        (path := tmp_path / "questions").write_text(content if isinstance(content, str) else json.dumps(content))
        return list(read_questions(path, FileConfig(**settings)))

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


@pytest.mark.parametrize(
    "options",
    [
        ["A small owl", "B is taller", "C is not"],
        ["A.D. 70", "B.C. 70"],
        ["1.5", "2.5", "3.5"],
        ["1:30", "2:30"],
        ["(a) only", "(b) only", "(c) and (a)"],
        ["A. Lincoln", "B. Franklin", "J. Adams"],
        ["(A)", "(B)"],
        ["A) red", "green"],
    ],
)
def test_what_only_looks_like_a_prefix_stays(options):
    assert list(next(questions_from([{"question": "Which?", "choices": options}])).options) == options


def test_initials_out_of_order_are_ambiguous():
    rows = [{"question": "Which?", "choices": ["B. subtilis", "A. niger"], "answer": "A"}]
    with pytest.raises(UserError, match="row 1: .*data.prefixes=remove or data.prefixes=keep"):
        next(questions_from(rows))
    for prefixes, gold in ("keep", "B. subtilis"), ("remove", "niger"):
        [question] = questions_from(rows, FileConfig(prefixes=prefixes))
        assert question.options[question.label] == gold


def test_options_in_one_cell(read):
    assert read('question,options\nWhy?,"a ) 38 , b ) 2,500 , c ) none"')[0].options == ("38", "2,500", "none")
    with pytest.raises(UserError, match="line 2: .*data.separator"):
        read("question,options\nWhy?,x; y")
    assert read("question,options\nWhy?,x; y", separator=";")[0].options == ("x", "y")


def test_tables_as_people_type_them(read):
    expected = [Question("1", "", '"Hi" means?', ("x", "y", "z"), 2), Question("2", "", "Why?", ("x", "y"), 0)]
    assert read('Question\tAnswer\tA\tB\tC\n"Hi" means?\tc\tx\ty\tz\nWhy?\ta\t x \ty\n') == expected
    rows = '"""Hi"" means?",x,y,z,C\nWhy?,x,y,,A\n'
    assert read("Question,Options,,,Answer\n,A,B,C,\n" + rows) == expected
    assert read('Question,Option,Option,Option,"Correct\nanswer"\n' + rows) == expected


def test_a_blank_passage_may_be_the_one_above(read, caplog):
    saved = "passage,question,A,B\nOwls.,Who?,x,y\n,Why?,x,y\n"
    assert [q.context for q in read(saved, blank_context="above")] == ["Owls.", "Owls."]
    assert [q.context for q in read(saved, blank_context="empty")] == ["Owls.", ""]
    assert not caplog.records
    assert [q.context for q in read(saved)] == ["Owls.", ""]
    assert "line 3: the passage is blank" in caplog.text and "data.blank_context=above" in caplog.text


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ("passage,story,question,A,B\nOwls.,Larks.,Who?,x,y", "may each hold the passage.*data.columns.context"),
        ("question,question text,A,B\n1,Who?,x,y", "may each hold the question.*data.columns.question"),
        ("question,A,B,answer 1,answer 2\nWho?,x,y,v,w", "may be the options.*data.columns.options"),
        ("context,kind,A,B\nOwls.,Who?,x,y", "no 'question'.*data.columns.question"),
        ("question,A,B,C,answer\nWho?,x,,z,C", "one of the options is empty"),
        ("question,option 1,option 2,option 4\nWho?,x,y,z", "'option 4' may hold an option"),
    ],
)
def test_columns_in_doubt_are_refused(read, saved, message):
    with pytest.raises(UserError, match=f"line 2: .*{message}"):
        read(saved)
