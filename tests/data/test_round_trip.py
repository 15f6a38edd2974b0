"""A property of every schema: random questions with awkward options come back the same, or are refused."""

import json
import random
from collections import Counter
from itertools import product

import pytest
from question_schemas import FORMATS, SCHEMAS, gold, keyed, letter, prefixed, read_questions, table, usual

from mcreason.common.errors import UserError
from mcreason.common.question import Question

PASSAGE = "Owls, and larks."
PLAIN = ["a fern", "the moss", "Café 猫", "None", 'a "lichen"', "grey; or not"]
IN_ORDER = [["A. niger", "B. subtilis", "C. albicans", "D. rerio"], ["1. FC Köln", "2. Liga", "3. Mai", "4. Juli"]]
AWKWARD = {
    "initials": [*IN_ORDER[0], "E. coli", "A.D. 70", "J. Adams", "(a) only"],
    "bars": ["|x|", "-1 < |x| < 1", "P(A|B)", "a|b", "2|x|+1", "x > 1", "p || q"],
    "numbers": ["0", "1", "2", "3", "4", "-1", "1.0", "1,200", "007"],
    "bits": ["0", "1", "0", "1"],
    "letters": ["A", "B", "C", "D", "a", "b", "(B)", "A and B"],
}


def random_questions(rng, fewest_options):
    """The first is plain: a file in which all options start with A., B., C. cannot be told from one with prefixes."""
    kinds = rng.sample(sorted(AWKWARD), rng.randint(1, 2))
    for number in range(rng.randint(2, 6)):
        count = rng.randint(fewest_options, 4)
        options = rng.sample(AWKWARD[rng.choice(kinds)] if number else PLAIN, count)
        if number and rng.random() < 0.2:
            options = rng.choice(IN_ORDER)[:count]
        label = options.index(rng.choice(options))
        yield Question(f"q{number}", PASSAGE, f"Which, of {number}?", tuple(options), label)


def as_published(key, **rest):
    return lambda q: {"id": q.id, "question": q.question, key: list(q.options)} | {k: v(q) for k, v in rest.items()}


def as_race(questions):
    parts = {"questions": lambda q: q.question, "options": lambda q: q.options, "answers": letter}
    return json.dumps({"article": PASSAGE} | {name: list(map(part, questions)) for name, part in parts.items()})


def as_mmlu(questions):
    return table([{"question": q.question, **keyed(q), "answer": letter(q)} for q in questions]).partition("\n")[2]


def as_logiqa(questions):
    records = ([letter(q).lower(), q.context, q.question, *prefixed(q, "{}.")] for q in questions)
    return "".join("\n" + "\n".join(record) + "\n" for record in records)


def saved(schema, format):
    return lambda questions: format(list(map(schema, questions)))


ROWS = SCHEMAS | {
    "our own": Question.to_json,
    "ReClor": as_published("answers", context=lambda q: q.context, label=lambda q: q.label, id_string=lambda q: q.id),
    "LogiQA 2.0": as_published("options", text=lambda q: q.context, answer=lambda q: q.label, type=lambda q: "a"),
    "CosmosQA": lambda q: (
        {"id": q.id, "context": q.context, "question": q.question, "label": q.label} | keyed(q, "answer{}", "0123")
    ),
    "distractors": lambda q: usual(q, correct_answer=gold(q), incorrect_answers=wrong_options(q)),
}
WRITERS = {(schema, format): saved(ROWS[schema], FORMATS[format]) for schema, format in product(ROWS, FORMATS)}
WHOLE_FILES = {("RACE", "JSON"): as_race, ("MMLU", "CSV"): as_mmlu, ("LogiQA", "text"): as_logiqa}


def wrong_options(question):
    return [option for index, option in enumerate(question.options) if index != question.label]


def content_of(question, schema):
    """A schema with distractors keeps no order, and MMLU's no passage."""
    shuffled = schema == "distractors"
    order = (sorted(question.options), gold(question)) if shuffled else (question.options, question.label)
    return schema == "MMLU" or question.context, question.question, order


@pytest.mark.parametrize(
    ("seeds", "stride"), [(range(1), 7), pytest.param(range(1, 9), 1, marks=pytest.mark.slow)], ids=["some", "all"]
)
def test_awkward_options_come_back_the_same_or_are_refused(tmp_path, seeds, stride):
    path, outcomes, wrong = tmp_path / "questions", Counter(), []
    schemas = [*list(WRITERS.items())[::stride], *list(WHOLE_FILES.items()) * 10]
    for seed, (number, ((schema, format), write)) in product(seeds, enumerate(schemas)):
        questions = list(random_questions(random.Random(f"{seed} {number}"), 4 if schema in ("MMLU", "LogiQA") else 2))
        content = write(questions)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        try:
            found = list(read_questions(path, mend=False))
        except UserError:
            outcomes[schema, "refused"] += 1
            continue
        outcomes[schema, "read"] += 1
        for written, read in zip(questions, found, strict=True):
            if content_of(written, schema) != content_of(read, schema):
                wrong.append(f"{schema}, {format}: {written.options} {written.label} as {read.options} {read.label}")
    assert not wrong, "\n".join(wrong)
    read = {schema: count for (schema, outcome), count in outcomes.items() if outcome == "read"}
    assert read.keys() == {schema for schema, _ in outcomes}
    assert sum(read.values()) > 2 / 3 * outcomes.total()
