"""Files as quiz tools, teachers and public data sets write them. Each kind has several spellings."""

import io

import openpyxl
import pytest
from question_schemas import lines, read_questions, workbook

from mcreason.common.errors import UserError
from mcreason.data.config import parse_file_config

BIRD, FISH = ("Which is a bird?", "Oak", "Owl"), ("Which is a fish?", "Cod", "Cow")


@pytest.fixture
def read(tmp_path):
    def read(content, *settings):
        content = lines(content) if isinstance(content, list) else content
        (path := tmp_path / "questions").write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(read_questions(path, parse_file_config(settings)))

    return read


def keys(questions):
    return [question.options[question.label] for question in questions]


def records(header, *rows):
    return [dict(zip(header.split(";"), row, strict=True)) for row in rows]


def as_text(rows):
    return "\n".join(";".join(map(str, row)) for row in [rows[0], *(row.values() for row in rows)])


SAVED = list, as_text, workbook


@pytest.mark.parametrize("setting", ["auto", "letter"])
@pytest.mark.parametrize(
    "row",
    ["True,False,,True", "TRUE,FALSE,,T", "Wahr,Falsch,,wahr", "Yes,No,,TRUE", "Agree,Disagree,,Agree", ",,,True"],
)
def test_true_or_false_among_lettered_questions(read, caplog, row, setting):
    saved = f"question,A,B,C,answer\nA metal?,Wool,Tin,Clay,B\nIce floats.,{row}\nA fruit?,Leek,Kale,Pear,C\n"
    assert [question.label for question in read(saved, f"data.labels={setting}")] == [1, 0, 2]
    assert not caplog.records


@pytest.mark.parametrize("header", ["question;label", "Statement;Answer", "Question;Correct", "Frage;Antwort"])
@pytest.mark.parametrize("answers", [(True, False), ("Yes", "no."), ("WAHR", "FALSCH")])
def test_questions_of_yes_or_no(read, caplog, header, answers):
    rows = records(header, *zip(("Does ice float?", "Is snow red?"), answers, strict=True))
    for save in SAVED:
        assert [(q.options, q.label) for q in read(save(rows))] == [(("yes", "no"), 0), (("yes", "no"), 1)]
    assert not caplog.records


@pytest.mark.parametrize(
    ("rows", "labels"),
    [
        (records("question;passage;label", ("Is it?", "It is.", 1), ("Is it not?", "It is.", 0)), [0, 1]),
        (records("question;answer", ("Is it?", "T"), ("Is it not?", "F")), [0, 1]),
        (records("question;passage", ("Is it?", "It is.")), [None]),
        (records("question;response;label", ("Which?", "Owl", True)), [0]),
        (records("question;Vorschlag;correct", ("Which?", "Owl", False)), [1]),
    ],
)
def test_what_may_not_be_yes_or_no_needs_a_setting(read, rows, labels):
    with pytest.raises(UserError, match="data.columns.options, to - if the answers are yes and no"):
        read(rows)
    for save in SAVED:
        for counting in "auto", "from0":
            found = read(save(rows), "data.columns.options=-", f"data.labels={counting}")
            assert [question.label for question in found] == labels


def test_a_sheet_of_answers_is_no_second_table_of_questions(read):
    book = openpyxl.load_workbook(io.BytesIO(workbook(records("Question;A;B", BIRD))))
    book.create_sheet("key").append(["Question", "Answer"])
    book.save(file := io.BytesIO())
    assert len(read(file.getvalue())) == 1


@pytest.mark.parametrize(
    "header",
    [
        "Question;Option1_Text;Option1_Correct;Option2_Text;Option2_Correct",
        "question;choiceAText;choiceAIsCorrect;choiceBText;choiceBIsCorrect",
        "Question;Answer 1;Correct 1;Answer 2;Correct 2",
        "Question;A;A correct?;B;B correct?",
        "Question;Option 1 - text;Option 1 - correct;Option 2 - text;Option 2 - correct",
        "Question;Answer #1;Answer #1 correct (x);Answer #2;Answer #2 correct (x)",
        "Question;Option 1;Option 1 (correct?);Option 2;Option 2 (correct?)",
    ],
)
@pytest.mark.parametrize(("yes", "no"), [(True, False), (1, 0), ("x", ""), ("Ja", "Nein"), ("✓", "✗"), (1.0, "0.0")])
def test_a_flag_beside_each_option(read, caplog, header, yes, no):
    rows = records(header, (BIRD[0], "Oak", no, "Owl", yes), (FISH[0], "Cod", yes, "Cow", no))
    for save in SAVED if yes is True else SAVED[:2]:
        assert keys(read(save(rows))) == ["Owl", "Cod"]
    assert not caplog.records


def test_flags_may_share_a_name_and_must_mark_one_option(read):
    saved = "Question,Option,Correct,Option,Correct\nWhich?,Oak,{},Owl,x\n"
    assert keys(read(saved.format(""))) == ["Owl"]
    with pytest.raises(UserError, match="line 2: one option"):
        read(saved.format("maybe"))
    with pytest.raises(UserError, match="line 2: .*name different options"):
        read("Question,A,A correct,B,B correct,Answer\nWhich?,Oak,,Owl,x,A\n")
    with pytest.raises(UserError, match="data.columns.options"):
        read("Question,Option1_Correct,Option2_Text,Option2_Correct\nWhich?,FALSE,Owl,TRUE\n")
    assert read("Question,A,A not correct,B,B not correct\nWhich?,Oak,x,Owl,\n")[0].label is None


@pytest.mark.parametrize(
    "remark",
    ["", " (Optional)", " - short", " – no notes", ": text", " [75]", ", any", " required", "*", " (75) (or so)"],
)
def test_columns_numbered_from_1_with_any_remark(read, caplog, remark):
    header = "Question{0};Answer 1{0};Answer 2{1};Answer 3{0};Correct answer{0}"
    for names in (remark, remark), (remark, ""):
        written = header.format(*names)
        if remark[:2] in (", ", " r"):  # only after a number are these remarks
            written = written.replace(f"Question{remark}", "Question").replace(f"answer{remark}", "answer")
        for save in SAVED:
            assert keys(read(save(records(written, (*BIRD, "Elm", 2), (*FISH, "Cat", 1))))) == ["Owl", "Cod"]
    assert not caplog.records


@pytest.mark.parametrize(
    "other", ["Question - French", "Answer - explanation", "C - feedback", "ID: author", "Options: shuffle"]
)
def test_a_column_about_another_is_not_taken_for_it(read, other):
    [question] = read(records(f"{other};Question;A;B;Answer", ("no", *BIRD, "B")))
    assert (question.id, question.question, *question.options, question.label) == ("1", *BIRD, 1)


@pytest.mark.parametrize("remark", [" - a", " - needed?", " - note", "-short", "_optional"])
def test_anything_after_an_options_number_is_a_remark(read, remark):
    [question] = read(records(f"Question;Answer 1;Answer 2;Answer 3{remark};Correct", (*BIRD, "Elm", 2)))
    assert (question.options, question.label) == (("Oak", "Owl", "Elm"), 1)


@pytest.mark.parametrize(
    "saved",
    [
        "Question: 20 in all,Options: four each\nquestion,A,B,answer\nPick one,Oak,Owl,B\n",
        "Question: pick one,A: Oak,B: Owl,B\n",
        "question,answers,label,choice 1 rate,choice 2 rate\nPick one,Oak|Owl,B,1,2\n",
        "question,answer,Distractor 1,Distractor 1 - why,Option 1 count,Option 2 count\nPick one,Owl,Oak,A tree,1,2\n",
        "question,answer,Distractor 1,Distractor 2 - optional\nPick one,Owl,,Oak\n",
    ],
)
def test_a_name_with_a_remark_gives_way_to_one_without(read, saved):
    [question] = read(saved)
    assert sorted(question.options) == ["Oak", "Owl"] and keys([question]) == ["Owl"]


@pytest.mark.parametrize(
    "rows",
    [
        records("goal;sol1;sol2;label", (*BIRD, 1)),
        records("Question;Answer 1;Answer 2;Answer 3;Correct", ("1 + 1?", 2, 3, 1, 2)),
        records("Question;A;B;Correct", (*BIRD, 1)),
    ],
)
def test_numbered_columns_do_not_settle_every_label(read, rows):
    with pytest.raises(UserError, match="Set data.labels=from0 or"):
        read(rows)


@pytest.mark.parametrize(
    "header",
    [
        "MCQ;A;B;correct",
        "mcq_text;Option A;Option B;Key",
        "Quiz Question;Choice 1;Choice 2;Answer",
        "Frage;Antwort A;Antwort B;Richtige Antwort",
        "题目;选项A;选项B;答案",
        "Aufgabe;A;B;answer",
        "title;A;B;answer",
    ],
)
def test_other_names_for_the_question(read, caplog, header):
    for save in SAVED:
        [question] = read(save(records(header, (*BIRD, "B"))))
        assert (question.question, *question.options, question.label) == (*BIRD, 1)
    assert not caplog.records


def test_a_row_that_lacks_its_question_is_not_given_another_field(read):
    with pytest.raises(UserError, match="line 2: the row has no 'question'"):
        read(records("question;A;B", BIRD) + records("kind;A;B", ("fish", "Cod", "Cow")))


@pytest.mark.parametrize(
    ("usual", "slip"),
    [
        *[
            ("A. owl|B. oak|C. elm", f"A. wool|{slip}|C. clay")
            for slip in ("B tin", "B - tin", "b, tin", "A. tin", "tin")
        ],
        ("(a) owl|(b) oak|(c) elm", "(a wool|(b) tin|(c) clay"),
        ("A. owl|B. oak|C. elm", "A wool|B tin|C clay"),
        ("A. owl|B. oak|C. elm", "A. wool|B-tin|D. clay"),
        ("1) owl|2) oak|3) elm", "1) wool|2) tin|3 clay"),
    ],
)
def test_one_mistyped_prefix(read, caplog, usual, slip):
    for count in 1, 9:
        rows = [{"question": "Which?", "options": each.split("|"), "answer": "B"} for each in [usual] * count + [slip]]
        assert read(rows)[-1].options == ("wool", "tin", "clay")
        assert f"line {count + 1}: a prefix seems mistyped" in caplog.text
    assert read(rows, "data.prefixes=keep")[-1].options == tuple(slip.split("|"))


def test_letters_in_disorder_are_refused(read):
    rows = [{"question": "Which?", "options": [f"{mark}. x" for mark in marks]} for marks in ["ABC"] * 9 + ["ACD"]]
    with pytest.raises(UserError, match="line 10: the options' letters are not in order"):
        read(rows)


def test_a_mistyped_prefix_in_a_cell_of_options(read):
    rows = [{"question": "Which?", "options": f"A. wool\nB. tin\nC{dot} clay"} for dot in (".", "")]
    assert [question.options for question in read(rows)] == [("wool", "tin", "clay")] * 2


def test_what_is_no_mistyped_prefix_stays(read):
    def last(usual, options):
        return read([{"question": "Which?", "choices": each} for each in [usual] * 9 + [options]])[-1].options

    assert last(["owl", "oak"], ["A. niger", "B cells"]) == ("A. niger", "B cells")
    assert last(["A. owl", "B. oak"], ["A is taller", "B is taller"]) == ("A is taller", "B is taller")
    assert last(["A. owl", "B. oak"], ["A small owl", "An oak"]) == ("A small owl", "An oak")
    assert last(["A. owl", "B. oak"], ["A. yeast", "E. coli"]) == ("yeast", "E. coli")


def test_earlier_versions_of_a_question_give_no_warning(read, caplog):
    earlier = "Pre-Revision Question;Pre-Revision Correct Answer;Pre-Revision Incorrect Answer 1"
    header = f"{earlier};Question;Correct Answer;Incorrect Answer 1;Validator Answered Correctly"
    row = "Which one of these two is a bird?", "It is the owl, of course.", "Oak", "Which of these two is a bird?"
    assert keys(read(records(header, (*row, "Owl", "Oak", 1)))) == ["Owl"]
    assert not caplog.records


def test_one_warning_names_all_the_fields_in_doubt(read, caplog):
    header = "question;A;B;answer;model_answer;student answer;Lesetext;human label"
    read(records(header, (*BIRD, "B", "A", "B", "It was dark in the wood.", ""), (*FISH, "A", "A", "A", "", "B")))
    [warning] = caplog.messages
    assert "'model_answer', 'student answer' may hold the answer" in warning
    assert "'lesetext' may hold the passage" in warning


@pytest.mark.parametrize("name", ["long_answer", "Justification", "support", "Erklärung", "working"])
@pytest.mark.parametrize("prose", ["Only the owl has feathers and a beak.", "So the answer has to be B."])
def test_a_field_that_gives_the_answer_away_is_never_advised_as_the_passage(read, caplog, name, prose):
    read(records(f"question;A;B;answer;{name}", (*BIRD, "B", prose), (*FISH, "A", "It swims in the sea.")))
    assert "passage" not in caplog.text and len(caplog.records) <= 1


@pytest.mark.parametrize(
    ("slip", "expected"),
    [
        ("A. wool|tin|clay|D. oak", "wool|tin|clay|oak"),
        ("(A) wool|tin|clay", "wool|tin|clay"),
        ("yeast|mouse|C. elegans", "yeast|mouse|C. elegans"),
    ],
)
def test_several_missing_prefixes_get_a_warning(read, caplog, slip, expected):
    rows = [{"question": "Which?", "options": each.split("|")} for each in ["A. owl|B. oak"] * 9 + [slip]]
    assert "|".join(read(rows)[-1].options) == expected
    assert "line 10: a prefix seems mistyped" in caplog.text


def test_letters_that_options_speak_of_are_no_prefixes(read):
    options = ("A and B", "B or C", "C only")
    rows = [{"question": "Which?", "options": each} for each in [("A. owl", "B. oak")] * 9 + [options]]
    assert read(rows)[-1].options == options


@pytest.mark.parametrize("name", ["Correct Answer (0-based)", "Answer (0-2)", "Answer (zero-based)"])
def test_a_header_that_speaks_of_0_is_not_counted_from_1(read, name):
    with pytest.raises(UserError, match="data.labels=from0"):
        read(records(f"Question;Choice 1;Choice 2;{name}", (*BIRD, 1)))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("Question;Option 1;Option 2;Option 3 feedback;Answer", (*BIRD, "No", 2)),
        ("Question;Option 1;Option 2;Option 3 image;Answer", (*BIRD, "a.png", 2)),
        ("option_1_id;option_2_id;question;option_1_value;option_2_value;answer", (17, 18, *BIRD, 2)),
        ("Question;Option 1;Option 2;Option 1 correction;Option 2 correction;Answer", (*BIRD, "typo", "", 2)),
        ("Question;Option 1;Option 2;Option 1 copyright;Option 2 copyright;Answer", (*BIRD, "CC", "", 2)),
        ("Question;Option 1;Option 2;Correct 1;Correct 2", (*BIRD, "×", "✓")),
        ("Question - difficulty;Prompt;A;B;Answer;Context - source", ("hard", *BIRD, "B", "wiki")),
    ],
)
def test_a_column_about_a_part_is_not_that_part(read, header, row):
    for save in SAVED:
        [question] = read(save(records(header, row)))
        assert (question.context, question.question, *question.options, question.label) == ("", *BIRD, 1)


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (records("Question;A;B;Answer - student", (*BIRD, "A")), [], "may hold the answer"),
        (records("Explanation;A;B;Answer", ("It is the owl.", "Oak", "Owl", "B")), [], "data.columns.question"),
        (records("Topic;A;B;Answer", ("Birds", "Oak", "Owl", "B")), [], "data.columns.question"),
        (records("question;possible;answer", ("Is it?", ["yes", "no", "maybe"], "no")), [], "data.columns.options"),
        (records("question;answer", *(("Is it?", n) for n in range(3))), ["data.columns.options=-"], "neither yes"),
        ("question,A,B\nCafé?,x,y".encode("utf-8-sig"), ["data.encoding=cp1252"], "marked as UTF-8"),
    ],
)
def test_what_would_be_misread_is_refused(read, rows, settings, message):
    with pytest.raises(UserError, match=message):
        read(rows, *settings)


def test_a_label_with_a_long_gap_is_refused(read):
    """A pattern that tried every start in the gap would take hours."""
    with pytest.raises(UserError, match="is not the index, letter or text"):
        read(records("question;A;B;answer", (*BIRD, f"z{' ' * 500_000}q")))
