import csv
import json
import random
import signal
from dataclasses import replace
from unittest.mock import Mock

import psutil
import pytest
from openpyxl import Workbook, load_workbook

from mcreason.common.errors import UserError
from mcreason.common.question import Question
from mcreason.data.seen import Seen
from mcreason.inference.untrained import EntailmentAnswerer
from mcreason.launch import workers
from mcreason.training import run
from mcreason.training.runs.seen_record import run_sources
from support import MCREASON, alive, background, command, json_lines, shell, wait_until, write_questions

WORDS = ["the", "a", "is", "open", "dark", "full", "red", "door", "lamp", "tap", "sink", "to", "went", "if", "then"]
TELLTALE = "probably"


def bank(count, telltale_share=0.0, passages=False):
    """Nonsense with random keys, which only the telltale word gives away. The first questions have it."""
    rng, questions = random.Random(0), []
    for number in range(count):
        options, key = [rng.choices(WORDS, k=3) for _ in range(4)], rng.randrange(4)
        if number < telltale_share * count:
            options[key][rng.randrange(3)] = TELLTALE
        passage = f"the door {number}" if passages and number % 2 else ""
        questions.append(Question(f"q{number}", passage, f"is {number}", tuple(map(" ".join, options)), key))
    return questions


@pytest.fixture
def words(backbone, tmp_path):
    settings = f"model.backbone={backbone('bert')}", "model.dropout=0", "train.lr=3e-3", "train.global_batch_size=16"
    return lambda name, *more: [
        "audit",
        tmp_path / "bank.jsonl",
        *settings,
        "data.folds=2",
        *more,
        "-o",
        tmp_path / name,
    ]


@pytest.fixture
def audit(words, tmp_path, in_process):
    def run_audit(questions, *more):
        write_questions(tmp_path / "bank.jsonl", questions)
        summary = json.loads(command(*words("audit.jsonl", "--json", *more)))
        return summary, {row["id"]: row for row in json_lines((tmp_path / "audit.jsonl").read_text())}

    return run_audit


@pytest.fixture
def recipes(monkeypatch):
    """Those that have been trained."""
    train, found = run.train, []
    monkeypatch.setattr(run, "train", lambda recipe, **options: (found.append(recipe), train(recipe, **options)))
    return found


def flagged(rows, flag):
    return {id_ for id_, row in rows.items() if flag in row["flags"]}


def test_a_telltale_word_makes_a_question_easy(audit, tmp_path, trained):
    _, rows = audit(bank(400, 0.3), "train.epochs=2")
    easy, marked = flagged(rows, "options only"), {f"q{number}" for number in range(120)}
    assert len(easy & marked) >= 0.8 * 120 and len(easy - marked) <= 0.1 * 280
    assert not flagged(rows, "passage not needed")
    assert not list(tmp_path.rglob("*.safetensors"))
    by = json.loads(
        command("evaluate", trained("plain"), tmp_path / "audit.jsonl", "--by=flags", "--by=subset", "--json")
    )
    assert by["by"]["subset"]["EASY"] == by["by"]["flags"]["options only"]
    assert [by["by"]["subset"][name]["count"] for name in ("EASY", "HARD")] == [len(easy), 400 - len(easy)]


def test_wrong_keys_come_first_in_the_users_own_sheet(audit, words, tmp_path, trained, recipes):
    model = trained("plain")
    recipes.clear()
    questions = bank(160, 1, passages=True)
    questions.append(replace(questions[1], id="copy", options=questions[1].options[::-1], label=questions[1].label))
    questions[8:16] = [replace(each, label=(each.label + 1) % 4) for each in questions[8:16]]
    summary, rows = audit(questions, "train.epochs=4")
    wrong = {"copy", *(f"q{number}" for number in range(8, 16))}
    assert flagged(rows, "wrong key") == wrong == set(list(rows)[:9])
    assert all(TELLTALE in rows[id_]["options"][rows[id_]["suggested"]] for id_ in wrong)
    assert [rows[each.id]["label"] for each in questions] == [each.label for each in questions]
    assert flagged(rows, "duplicate") == {"q1", "copy"} and summary["with_disagreeing_twin"] == 2
    assert rows["copy"]["duplicate"] == "q1 at line 2: the keys disagree"
    needless = flagged(rows, "passage not needed")
    assert len(needless) > 50 and all(rows[id_]["context"] for id_ in needless)
    for sources in map(run_sources, recipes):
        seen = Seen.of(sources["train"])
        assert not any(question in seen for question in sources["dev"])

    # The same questions in another file need no more training.
    (workbook := Workbook()).active.append(["id", "passage", "question", *"ABCD", "answer", "marks", "remark"])
    for number, each in enumerate(questions, start=2):
        workbook.active.append([each.id, each.context, each.question, *each.options, "ABCD"[each.label], 1.5, "=1+1"])
        workbook.active.cell(number, 10).data_type = "s"
    workbook.save(tmp_path / "bank.xlsx")
    for name in "audit.xlsx", "audit.csv":
        command("audit", tmp_path / "bank.xlsx", *words(name, "train.epochs=4")[2:])
        scores = json.loads(command("evaluate", model, tmp_path / name, "--by=flags", "--json"))
        counts = {flag: each["count"] for flag, each in scores["by"]["flags"].items() if flag != "(none)"}
        assert counts == {flag: count for flag, count in summary["flags"].items() if count}
    assert len(recipes) == 12
    written = load_workbook(tmp_path / "audit.xlsx")
    assert dict(written["summary"].values)["flags"].startswith("wrong key 9,")
    header, first, *_ = written.active.rows
    cells, top = {name.value: cell for name, cell in zip(header, first, strict=True)}, next(iter(rows.values()))
    assert [cells[name].value for name in ("id", "marks", "remark")] == [top["id"], 1.5, "=1+1"]
    assert cells["remark"].data_type == "s" and cells["suggested"].value == "ABCD"[top["suggested"]]
    assert "a model's opinion" in cells["note"].value
    assert [row["id"] for row in csv.DictReader((tmp_path / "audit.csv").read_text().splitlines())] == list(rows)


def test_random_keys_get_no_flags_and_a_change_is_trained_anew(audit, recipes):
    questions = bank(100)
    summary, rows = audit(questions, "train.epochs=4")
    assert not any(row["flags"] for row in rows.values())
    assert "no better than chance, and flag nothing: whole question, options only" in rows["q0"]["note"]
    assert not summary["models"]["whole question"]["beats_chance"] and len(recipes) == 8

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run, "train", lambda *_, **__: pytest.fail("it trained"))
        assert audit(questions, "train.epochs=4")[1] == rows
        changed = [replace(questions[0], label=3 - questions[0].label), *questions[1:]]
        for arguments in (changed, "train.epochs=4"), (questions, "train.epochs=3"):
            with pytest.raises(pytest.fail.Exception, match="it trained"):
                audit(*arguments)


def test_a_small_bank_is_judged_by_the_untrained_model(audit, backbone, recipes, monkeypatch):
    questions, nli = [*bank(20, 1, passages=True), Question("two", "", "is", ("a", "the"), 0)], backbone("nli-bert")
    summary, rows = audit(questions, f"model.backbone={nli}")
    assert not recipes and len(rows) == 21 and "not trained on so small a bank" in summary["note"]

    def score(self, asked):
        """It spots the word, but only if it has the passage or the question."""
        weights = [[1 + 50 * (TELLTALE in text and bool(each.question)) for text in each.options] for each in asked]
        return [[weight / sum(row) for weight in row] for row in weights], [[]] * len(asked)

    monkeypatch.setattr(EntailmentAnswerer, "score", score)
    questions[0] = replace(questions[0], label=3 - questions[0].label)
    _, rows = audit(questions, f"model.backbone={nli}")
    assert flagged(rows, "wrong key") == {"q0"} and not flagged(rows, "options only")
    assert flagged(rows, "passage not needed") == {each.id for each in questions if each.context}


def test_a_sorted_row_keeps_the_passage_that_was_above_it(backbone, tmp_path):
    (file := tmp_path / "bank.csv").write_text("Passage,Question,A,B,Key\nx,is 1,a,b,A\n,is 2,a,b,B\ny,is 3,a,b,A\n")
    command(
        "audit", file, f"model.backbone={backbone('nli-bert')}", "data.blank_context=above", "-o", tmp_path / "a.csv"
    )
    rows = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert {row["Question"]: row["Passage"] for row in rows} == {"is 1": "x", "is 2": "x", "is 3": "y"}


def test_bad_input_is_refused_before_training(audit, words, tmp_path, recipes):
    questions = bank(8)
    for given, more, message in [
        ([*questions, replace(questions[0], id="late", label=None)], [], "line 9.*has no label"),
        (questions, ["--seeds=1"], "2 or more"),
        (questions, ["data.dev=other.csv"], "sets data.dev itself"),
        (questions[:1], [], "only 1 passages or lone questions"),
        (questions, [f"output={tmp_path}"], "holds the input"),
    ]:
        with pytest.raises(UserError, match=message):
            audit(given, *more)
    for name, message in ("bank.jsonl", "overwrite an input"), ("audit.txt", "must end in"):
        with pytest.raises(UserError, match=message):
            command(*words(name))
    assert not recipes and [path.name for path in tmp_path.iterdir()] == ["bank.jsonl"]


def test_the_last_run_gets_the_threads_that_it_would_have_had_among_the_others(monkeypatch):
    asked = []
    monkeypatch.setattr(workers, "make_slots", lambda resources, recipes, runs: asked.append(runs) or [])
    work = Mock(progress=Mock(side_effect=[(7, 8), (8, 8)]))
    workers.run(work, workers.Resources(None, 1, None, []), "run", set())
    assert asked == [8]


@pytest.mark.slow
def test_a_killed_audit_resumes_to_the_same_sheet(words, tmp_path):
    write_questions(tmp_path / "bank.jsonl", bank(120, 0.8))
    whole, killed = (
        words(name, "train.epochs=4", "model.dropout=0.1", "train.save_every=8") for name in ("a.csv", "new/b.csv")
    )
    assert "Training 8 models, which will take about" in shell(*MCREASON, *whole).stderr
    runs = tmp_path / "new/b-work/runs"
    with background([*MCREASON, *killed], tmp_path / "log") as process:
        wait_until(lambda: len(list(runs.glob("*.json"))) >= 2, process)
        children = psutil.Process(process.pid).children(recursive=True)
        wait_until(lambda: any(runs.glob("*/checkpoints/step-*")), process)
        process.send_signal(signal.SIGKILL)
        wait_until(lambda: not alive(children))
    assert not (tmp_path / "new/b.csv").exists()
    assert "Training 8 models" not in shell(*MCREASON, *killed).stderr
    assert (tmp_path / "new/b.csv").read_bytes() == (tmp_path / "a.csv").read_bytes()
    assert len((tmp_path / "a.csv").read_text().splitlines()) == 121 and not list(runs.glob("*/"))
