"""The same seeded questions, saved in each schema and format, read the same."""

import json
import random
from dataclasses import replace
from itertools import groupby

import pytest
from question_schemas import FORMATS, SCHEMAS, frame, gold, keyed, letter, lines, prefixed, read_questions, table, usual

from mcreason.common.errors import UserError
from mcreason.common.question import Question
from mcreason.data.config import Columns, FileConfig
from mcreason.data.formats import json_rows
from mcreason.data.parsing import questions_from

TEXTS = ["A small owl", 'He said "no"', "it's grey; or not", "2.5", "1,200", "Café 猫", "B. subtilis", "None", "-4 °C"]


def seeded(sizes):
    rng = random.Random(5)
    questions = []
    for number in range(24):
        options = tuple(rng.sample(TEXTS, rng.choice(sizes)))
        passage = f'Story {number // 3}: owls, "larks"; and\nwrens.'
        questions.append(Question(f"q{number}", passage, f"Which, of {number}?", options, rng.randrange(len(options))))
    return questions


RAGGED, FOUR, THREE, TWO = seeded([2, 3, 4, 5]), seeded([4]), seeded([3]), seeded([2])


@pytest.fixture
def read(tmp_path):
    def read(content, **settings):
        path = tmp_path / "questions"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(read_questions(path, FileConfig(**settings)))

    return read


@pytest.mark.parametrize("schema", SCHEMAS)
def test_a_schema_reads_the_same_in_every_format(read, caplog, schema):
    rows = list(map(SCHEMAS[schema], RAGGED))
    for name, save in FORMATS.items():
        assert read(save(rows)) == RAGGED, name
        assert not caplog.records, name
    config = FileConfig(prefixes="remove" if schema in ("AGIEval", "AQuA") or "prefixes" in schema else "auto")
    assert list(questions_from(iter(rows), config)) == RAGGED
    assert list(questions_from(frame(rows).to_dict("records"), config)) == RAGGED
    assert list(questions_from(iter(rows), replace(config, labels="ignore"))) == [
        replace(q, label=None) for q in RAGGED
    ]


def bare(q):
    return replace(q, context="")


PUBLIC = {
    "MMLU": (FOUR, lambda q: {"question": q.question, "subject": "x", "choices": q.options, "answer": q.label}, bare),
    "HellaSwag": (
        FOUR,
        lambda q: {
            "ind": q.id,
            "ctx_a": "A",
            "ctx_b": "b",
            "ctx": q.context,
            "endings": q.options,
            "label": f"{q.label}",
        },
        lambda q: replace(q, question=""),
    ),
    "SWAG": (
        FOUR,
        lambda q: (
            {"video-id": "v", "startphrase": "x", "sent1": q.context, "sent2": q.question, "gold-source": "gold"}
            | keyed(q, "ending{}", "0123")
            | {"label": q.label}
        ),
        replace,
    ),
    "PIQA": (TWO, lambda q: {"goal": q.question, **keyed(q, "sol{}", "12"), "label": q.label}, bare),
    "SocialIQa": (
        THREE,
        lambda q: {"context": q.context, "question": q.question, **keyed(q, "answer{}"), "label": str(q.label + 1)},
        replace,
    ),
    "WinoGrande": (
        TWO,
        lambda q: {"qID": q.id, "sentence": q.question, **keyed(q, "option{}", "12"), "answer": str(q.label + 1)},
        bare,
    ),
    "COPA": (
        TWO,
        lambda q: {"premise": q.context, **keyed(q, "choice{}", "12"), "question": q.question, "label": q.label},
        replace,
    ),
    **{
        f"MedMCQA from {first}": (
            FOUR,
            lambda q, first=first: (
                {"question": q.question, "exp": "It is well known to be so.", "cop": q.label + first}
                | keyed(q, "op{}", "abcd")
                | {"choice_type": "single"}
            ),
            bare,
        )
        for first in (0, 1)
    },
    "OpenBookQA on the Hub": (
        FOUR,
        lambda q: {
            "question_stem": q.question,
            "choices": {"text": q.options, "label": list("ABCD")},
            "answerKey": letter(q),
        },
        bare,
    ),
    "RACE on the Hub": (
        FOUR,
        lambda q: (
            {"example_id": "1.txt", "article": q.context, "answer": letter(q)}
            | {"question": q.question, "options": q.options}
        ),
        replace,
    ),
    "AGIEval on the Hub": (
        FOUR,
        lambda q: {"query": q.question, "choices": prefixed(q, "({})"), "gold": [q.label]},
        bare,
    ),
}


def content(questions):
    return [replace(question, id="") for question in questions]


@pytest.mark.parametrize("name", PUBLIC)
def test_public_schemas(read, caplog, name):
    questions, row_of, expected = PUBLIC[name]
    rows = json.loads(json.dumps(list(map(row_of, questions))))
    for save in lines, table:
        assert content(read(save(rows))) == content(map(expected, questions))
    assert len(caplog.records) == caplog.text.count("'example_id' repeats") == (2 if name == "RACE on the Hub" else 0)


def nested(row_of):
    return [row_of(passage, list(group)) for passage, group in groupby(RAGGED, lambda q: q.context)]


def inner(questions):
    return [{"question": q.question, "choice": q.options, "answer": gold(q)} for q in questions]


def parallel(passage, questions):
    lists = {"questions": [q.question for q in questions], "options": [q.options for q in questions]}
    return {"id": "high1", "article": passage, "answers": list(map(letter, questions)), **lists}


NESTED = {
    "RACE": lines(nested(parallel)),
    "RACE as a table": table(nested(parallel)),
    "objects": lines(nested(lambda passage, group: {"id": "high1", "passage": passage, "questions": inner(group)})),
    "objects in a cell": table(nested(lambda text, group: {"id": "high1", "article": text, "problems": inner(group)})),
    "DREAM": json.dumps(nested(lambda passage, group: [passage.split("\n"), inner(group), "high1"])),
    "twice": json.dumps(
        {"data": [{"paragraphs": nested(lambda text, group: {"id": "high1", "context": text, "qas": inner(group)})}]}
    ),
}


@pytest.mark.parametrize("name", NESTED)
def test_questions_under_one_passage(read, caplog, name):
    assert read(NESTED[name]) == [replace(q, id=f"high1-{number % 3 + 1}") for number, q in enumerate(RAGGED)]
    assert not caplog.records


def test_parallel_lists_must_be_as_long_as_each_other(read):
    with pytest.raises(UserError, match="line 1: 'answers', like 'questions', must be a list of 3"):
        read(lines([parallel("Owls.", RAGGED[:3]) | {"answers": ["A", "B"]}]))


@pytest.mark.parametrize("limit", [1000, 10**6])
def test_a_wrapper_reads_the_same_on_one_line_or_many(read, monkeypatch, limit):
    monkeypatch.setattr(json_rows, "MAX_LINE", limit)
    rows = list(map(SCHEMAS["pairs"], RAGGED))
    for name in "JSON", "JSON in a wrapper", "JSON by id":
        assert read("\n" + FORMATS[name](rows).replace("{", "{\n")) == RAGGED
    splits = json.dumps({"train": rows[:20], "Test": rows[20:]}, indent=1)
    assert read(splits, sheet="test") == RAGGED[20:]
    assert read(splits, sheet="*") == RAGGED
    with pytest.raises(UserError, match="'train', 'test' each hold questions. Set data.sheet"):
        read(splits)


def test_the_right_answer_is_shuffled_in_among_distractors(read):
    def wrong(q):
        return [option for option in q.options if option != gold(q)]

    sciq = [
        usual(q, correct_answer=gold(q), **keyed(replace(q, options=wrong(q), label=0), "distractor{}", "312"))
        for q in FOUR
    ]
    found = read(lines(sciq))
    assert [(gold(q), set(q.options)) for q in found] == [(gold(q), set(q.options)) for q in FOUR]
    assert {q.label for q in found} == {0, 1, 2, 3}
    assert read(table([usual(q, answer=gold(q), incorrect_answers=wrong(q)) for q in FOUR])) == found
    assert read(table(sciq), labels="ignore") == [replace(q, label=None) for q in found]
    assert read(table(sciq).replace("distractor3,distractor1,distractor2", ",".join(["Wrong answer"] * 3))) == found


def test_a_table_with_no_header_is_read_only_if_its_options_are_certain(read):
    def headless(row_of):
        return table([dict(enumerate(row_of(q))) for q in FOUR]).partition("\n")[2]

    assert content(read(headless(lambda q: [q.question, *q.options, letter(q)]))) == content(map(bare, FOUR))
    with_ids = headless(lambda q: [q.id, q.question, *q.options, letter(q)])
    with pytest.raises(UserError, match="line 1: the table has no header.*data.header=false"):
        read(with_ids)
    options = [f"column{number}" for number in range(3, 7)]
    columns = Columns(id="column1", question="column2", options=options, label="column7")
    assert read(with_ids, header=False, columns=columns) == list(map(bare, FOUR))


@pytest.mark.parametrize("format", ["JSON Lines", "JSON in a wrapper", "CSV from Excel", "Excel", "Parquet"])
def test_settings_name_any_other_columns(read, caplog, format):
    rows = [
        {"Nummer": q.id, "Lesetext": q.context, "Frage": q.question, "Lösung": letter(q), "Answer": "x", "Tipp": "Hm."}
        | keyed(q, "Wahl {}", "vwxyz")
        for q in RAGGED
    ]
    saved = FORMATS[format](rows)
    options = [f"Wahl {key}" for key in "vwxyz"]
    columns = Columns("Lesetext", "FRAGE", options, label="Lösung", id="Nummer", evidence="Tipp")
    assert read(saved, columns=columns) == [replace(q, evidence=("Hm.",)) for q in RAGGED]
    assert not caplog.records
    none = replace(columns, context="-", label="-", evidence="-")
    assert read(saved, columns=none) == [replace(q, context="", label=None) for q in RAGGED]
    with pytest.raises(UserError, match="data.columns.options"):
        read(saved)
    with pytest.raises(UserError, match="data.columns.context names 'Text', but there is only .*'lesetext'"):
        read(saved, columns=replace(columns, context="Text"))
