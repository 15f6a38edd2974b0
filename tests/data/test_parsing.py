import json
import subprocess
import sys

import pytest
from question_schemas import read_questions

from mcreason.common.errors import UserError
from mcreason.common.question import Question
from mcreason.data.columns import rows
from mcreason.data.config import FileConfig
from mcreason.data.formats import json_rows
from mcreason.data.sources import Source

OPTIONS = ["red", "green", "blue", "grey"]
EXPECTED = Question("1", "The café is blue, inside; and out.", "Which colour?", tuple(OPTIONS), 2)
OWN = EXPECTED.to_json()
PASSAGE, STEM = EXPECTED.context, EXPECTED.question
HEADER = "id,context,question,answer0,answer1,answer2,answer3,label\n"
CSV_ROW = f'1,"{PASSAGE}",{STEM},red,green,blue,grey,2\n'
RECLOR = {"context": PASSAGE, "question": STEM, "answers": OPTIONS, "label": 2, "id_string": "1"}
COSMOS = {"context": PASSAGE, "question": STEM, "label": "2"} | {f"answer{i}": o for i, o in enumerate(OPTIONS)}
CHOICES = [{"label": letter, "text": text} for letter, text in zip("ABCD", OPTIONS, strict=True)]
COMMONSENSE = {"answerKey": "C", "id": "1", "context": PASSAGE, "question": {"stem": STEM, "choices": CHOICES}}


def lines(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def logiqa(options=("A.red", "B.green", "C.blue", "D.grey"), answer="c", passage=PASSAGE):
    return "\n".join(["", answer, passage, STEM, *options, ""])


def table(delimiter):
    return HEADER.replace(",", delimiter) + delimiter.join(["1", f'"{PASSAGE}"', STEM, *OPTIONS, "2"])


FILES = {
    "own": (None, lines(OWN)),
    "own array": (None, json.dumps([OWN], indent=2)),
    "own object": (None, json.dumps(OWN, indent=2)),
    "own capitals": (None, lines({key.title(): value for key, value in OWN.items()})),
    "own float label": (None, lines(OWN | {"label": 2.0})),
    "reclor": ("reclor", json.dumps([RECLOR])),
    "logiqa": ("logiqa", logiqa()),
    "logiqa2": ("logiqa2", lines({"answer": 2, "text": PASSAGE, "question": STEM, "options": OPTIONS, "type": {}})),
    "cosmosqa lines": ("cosmosqa", lines(COSMOS)),
    "cosmosqa": ("cosmosqa", HEADER + CSV_ROW),
    "cosmosqa semicolons": ("cosmosqa", table(";")),
    "cosmosqa tabs": ("cosmosqa", table("\t")),
    "cosmosqa title": ("cosmosqa", "[Draft] question list,,,\n\n" + HEADER.upper() + ",,,,,,,\n" + CSV_ROW + HEADER),
    "commonsenseqa": ("commonsenseqa", lines(COMMONSENSE)),
    "commonsenseqa reversed": (
        "commonsenseqa",
        lines(COMMONSENSE | {"question": {"stem": STEM, "choices": CHOICES[::-1]}}),
    ),
}
SAVED = {
    "plain": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "empty rows": lambda text: "\n \n" + text.replace("\n", "\n\n") + "\n\n",
}


@pytest.fixture
def write(tmp_path):
    def write(content):
        path = tmp_path / "questions.dat"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def read(write):
    return lambda content, **keywords: list(read_questions(write(content), **keywords))


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", FILES)
def test_every_schema_gives_the_same_question(write, caplog, name, saved):
    data_set, text = FILES[name]
    path = write(SAVED[saved](text))
    assert list(read_questions(path)) == [EXPECTED]
    assert Source(str(path)).data_set() == data_set
    assert not caplog.records


def test_optional_fields(read):
    bare = {"question": "Why?", "options": ["x", "y"]}
    nulls = bare | {"id": None, "context": None, "label": None, "evidence": None}
    assert read(lines(bare) + "\n" + lines(nulls)) == [Question(id_, "", "Why?", ("x", "y")) for id_ in "12"]
    assert read(HEADER + CSV_ROW.replace(",2\n", ",\n"))[0].label is None


def test_evidence_is_a_text_or_a_list(read):
    first, second = read(lines(OWN | {"evidence": "One."}, OWN | {"evidence": ["One.", "Two."]}))
    assert (first.evidence, second.evidence) == (("One.",), ("One.", "Two."))
    assert read(lines(second.to_json())) == [second]


def test_ids_are_kept_even_if_they_repeat(read):
    assert [q.id for q in read(lines(*(OWN | {"id": id_} for id_ in (0, "007", 0))))] == ["0", "007", "0"]


def test_a_csv_cell_may_be_long_and_span_lines(read):
    passage = "word " * 40_000 + '\nShe said "no".'
    row = CSV_ROW.replace(PASSAGE, passage.replace('"', '""'))
    assert read((HEADER + row).replace("\n", "\r\n"))[0].context == passage


def test_a_fifth_answer_column_is_an_option(read):
    assert read(lines(COSMOS | {"answer4": "pink"}))[0].options == (*OPTIONS, "pink")


def test_damage_is_mended_only_in_its_own_data_set(read):
    damaged = "The owl' s gone.Ttherefore it is n't here ."
    reclor = json.dumps([RECLOR | {"context": damaged, "question": damaged, "answers": [damaged] * 4}])
    [question] = read(reclor)
    assert {question.context, question.question, *question.options} == {"The owl's gone.Therefore it is n't here ."}
    assert read(logiqa(passage=damaged))[0].context == "The owl' s gone. Ttherefore it is n't here ."
    for text in (reclor, logiqa(passage=damaged)):
        assert read(text, mend=False)[0].context == damaged
    for record in (OWN, COSMOS):
        assert read(lines(record | {"context": damaged}))[0].context == damaged


@pytest.mark.parametrize(
    ("written", "options"),
    [
        (["A Red", "B? green", "C. blue", "d.grey"], ["Red", "green", "blue", "grey"]),
        (["A red", "B green", "C blue", "D grey"], OPTIONS),
        (["A.red", "C.blue", "B.green", "D.grey"], OPTIONS),
        (["A.red", "B.green", "A small owl", "Dogs"], ["red", "green", "A small owl", "Dogs"]),
        (["A small owl", "B.green", "C.blue", "D.grey"], ["A small owl", "green", "blue", "grey"]),
        (["A.red", "C.blue", "C.green", "D.grey"], ["red", "C.blue", "green", "grey"]),
        (["A.B.", "B.A.", "C.D", "D."], ["B.", "A.", "D", "D."]),
    ],
)
def test_logiqa_prefixes(read, written, options):
    [question] = read(logiqa(written), mend=False)
    assert (list(question.options), question.label) == (options, 2)


def without(key):
    return {name: value for name, value in OWN.items() if name != key}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        *[(lines(OWN | {"label": label}), "out of range") for label in (5, -1, -2)],
        *[(lines(OWN | {"label": label}), "not the index, letter or text") for label in (True, 1.5, [1, 9])],
        *[(lines(OWN | {"label": label}), "several right answers") for label in ([1, 2], "A, C")],
        (lines(OWN | {"label": "B"}), "can only be an option's letter, but the label 2 at line 1"),
        *[(lines(OWN | {"options": value}), "list of texts") for value in ("xy", 3, "[x, y]")],
        (lines(OWN | {"options": ["x", ["y"]]}), "an option must be text"),
        (lines(OWN | {"options": {"red": "x", "blue": "y"}}), "letters or numbers"),
        (lines(OWN | {"options": list("x" * 65)}), "2 to 64 options"),
        *[(lines(OWN | {"options": value}), "2 to 64 options") for value in (["x"], None)],
        (lines(OWN | {"options": ["x", " ", "y"]}), "options is empty"),
        (lines(OWN | {"context": {"x": "y"}}), "context must be text"),
        (lines(OWN | {"id": True}), "id must be text"),
        (lines(OWN | {"evidence": [[1]]}), "evidence must be text"),
        (lines(OWN | {"context": "", "question": ""}), "question is empty"),
        (lines(without("question")), "no 'question'"),
        (lines(without("label") | {"final_answer": 0}), "'final_answer' may hold the answer.*data.columns.label"),
        (lines(OWN | {"Gold": "B"}), "'label' .2. and 'gold' .'B'. name different options.*data.columns.label"),
        (lines(OWN | {"option_e": "pink"}), "'option_e' may hold an option"),
        (lines(OWN | {"Label": 1}), "'label' is there twice"),
        (lines([OWN]), "must be a JSON object"),
        (lines(OWN)[:-9] + "\n", "not valid JSON"),
        (json.dumps(OWN | {"context": "\ud83d"}), "half of a character"),
        ('{"question": ' + "[" * 100_000, "nested too deeply"),
        ('{"label": ' + "9" * 5000 + "}", "too many digits"),
        (lines(OWN | {"context": "x" * 1_000_001}), "limit is 1,000,000"),
        (lines(OWN | {"note": "x" * (rows.MAX_LINE + 1)}), "longer than the limit"),
        ('{"label": 1, "label": 2}', "'label' is there twice"),
        (lines(OWN | dict.fromkeys(map("x{}".format, range(2000)))), "limit of 2,000"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_line_is_named(read, row, cause):
    with pytest.raises(UserError, match=rf"questions\.dat, line 3: .*{cause}"):
        read(lines(OWN) + "\n" + row)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        *[(empty, "holds no questions") for empty in ("", "\ufeff\n \n", "[]", HEADER)],
        ("Dear reader,\nhello", "line 1: this is not JSON"),
        (lines(OWN).encode() + lines(OWN).encode("cp1252"), "line 2: this is not UTF-8"),
        (lines(OWN).encode("utf-16-le"), "line 1: this is not UTF-8"),
        (lines(OWN).encode("utf-32"), "line 1: this is not UTF-8"),
        ("x" * (rows.MAX_LINE + 1), "line 1: the line is longer than the limit"),
        (b'[\n{"question":\n"\xff"}]', "line 3: this is not UTF-8"),
        ("\n[\n" + lines(OWN) + lines(OWN) + "]", "line 3: this is not valid JSON"),
        ("[" * 100_000, "line 1: the JSON is nested too deeply"),
        ("[1, 2]", "record 1: a row must be a JSON object"),
        (json.dumps([RECLOR, RECLOR | {"label": 5}]), "record 2: the label 5 in 'label' is out of range"),
        (lines(COMMONSENSE | {"answerKey": "E"}), "line 1: the label 'E' in 'answerkey' is not"),
        (
            lines(COMMONSENSE | {"question": {"stem": STEM, "choices": CHOICES * 2}}),
            "line 1: two options have the same label",
        ),
        (lines(COMMONSENSE, OWN), "line 2: the label 2 in 'label' may be"),
        (logiqa() + logiqa(answer="e"), "line 10: the label 'e' in 'answer' is not"),
        (logiqa(["A.x", "B.y", "C.z"]) + logiqa(), "line 2: a LogiQA record"),
        (logiqa() + logiqa(["A.x"]), "line 10: a LogiQA record"),
        (HEADER + CSV_ROW.replace("is blue", "is\nblue") + CSV_ROW[:-3], "line 4: the row has 7 cells"),
        (HEADER + CSV_ROW.replace("red", "red,dark"), "line 2: the row has 9 cells"),
        (HEADER + CSV_ROW.replace('out."', "out.") + CSV_ROW, "line 2: this is not valid CSV"),
        (HEADER + CSV_ROW.replace(",2\n", ",1.5\n"), "line 2: the label '1.5' in 'label' is not"),
        (HEADER.replace("label", "gold") + CSV_ROW, "line 2: the label '2' in 'gold' may be"),
        (HEADER.replace("id", "Label") + CSV_ROW, "line 1: two columns have the same name"),
        (CSV_ROW + HEADER + CSV_ROW, "line 1: this row is above the header"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_a_bad_file_is_named(read, content, message):
    with pytest.raises(UserError, match=rf"questions\.dat,? {message}"):
        read(content)


def test_json_is_limited_in_size_unless_it_is_json_lines(read, monkeypatch):
    monkeypatch.setattr(json_rows, "MAX_DOCUMENT", 2000)
    assert len(read(lines(*[OWN] * 50))) == 50
    assert read(json.dumps(OWN, indent=1) * 2) == [EXPECTED] * 2
    with pytest.raises(UserError, match="line 1: .*limit of 2,000 characters. Save it as JSON Lines"):
        read(json.dumps([OWN] * 50, indent=1))


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(UserError, match="absent.json does not exist"):
        list(read_questions(tmp_path / "absent.json"))
    with pytest.raises(UserError, match="has no files"):
        list(read_questions(tmp_path))


def test_other_fields_are_kept_to_group_by(read, caplog):
    extra = {
        "Topic": " paint ",
        "year": 2020.0,
        "hard": False,
        "tags": ["a", 3, "a"],
        "type": {"Two Step": True, "Analogy": False},
        "blank": "",
        "deep": {"a": {"b": 1}},
    }
    [question] = read(lines(OWN | extra))
    assert question == EXPECTED and not caplog.records
    kept = {"topic": ("paint",), "year": ("2020",), "hard": ("false",), "tags": ("a", "3"), "type": ("Two Step",)}
    assert question.fields == kept


@pytest.mark.parametrize(
    ("row", "words"),
    [
        (without("context") | {"lesetext": "Every owl here is grey.", "label": 0}, "'lesetext' may hold the passage"),
        (OWN | {"passage": "Another."}, "'context' and 'passage' may each hold the passage"),
        (OWN | {"prompt": "Choose"}, "'prompt' may hold the passage or a part of the question"),
        (without("label") | {"lösung": "C"}, "'lösung' may hold the answer"),
        (OWN | {"answer": "Because it is."}, "so the answer is taken from label"),
        (OWN | {"distractor": "pink"}, "'distractor' may hold an option"),
        ({"question": "Why?", "a": "x", "b": "y", "d": "z"}, "'d' may hold an option"),
    ],
)
def test_a_field_that_may_hide_a_part_is_reported_once(read, caplog, row, words):
    assert len(read(lines(row, row))) == 2
    [warning] = caplog.messages
    assert "line 1: " in warning and words in warning and "data.columns." in warning


def test_our_own_schema_is_taken_as_written(read, caplog):
    row = OWN | {"context": "", "question": " Why? ", "options": ["A. x ", "B. y"], "label": 0, "score": float("nan")}
    assert read(lines(row)) == [Question("1", "", " Why? ", ("A. x ", "B. y"), 0)]
    assert "data.prefixes=remove" in caplog.text
    assert read(lines(row), config=FileConfig(prefixes="remove"))[0].options == ("x ", "y")


@pytest.mark.parametrize("rest", [{"label": 1}, {"text": "Owls.", "answer": 1}])
def test_a_file_with_only_some_keys_of_a_known_schema_may_be_anyones(read, caplog, rest):
    [question] = read(lines({"question": "Why?", "options": ["A. x", "B. y"]} | rest))
    assert (question.options, question.label) == (("x", "y"), 1)
    assert "no row shows that it is. Set data.labels" in caplog.text


@pytest.mark.parametrize("start", [lines(OWN | {"label": "C"}), HEADER + CSV_ROW[:-2] + "C\n", logiqa()])
def test_a_question_comes_before_the_rest_is_read(write, start):
    questions = read_questions(write(start.encode() + b"\xff"))
    assert next(questions) == EXPECTED
    with pytest.raises(UserError):
        next(questions)


def test_reading_needs_no_heavy_library():
    code = (
        "import sys; from mcreason.data import splits;"
        "from mcreason.data.datasets import submissions;"
        "from mcreason.data.formats import arrow, workbooks;"
        "sys.exit(bool({'torch', 'datasets', 'transformers', 'pandas'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
