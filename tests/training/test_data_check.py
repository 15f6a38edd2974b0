import json

import pytest

from support import command

EXAM = f"""No;Passage;Question;A;B;C;Answer;Topic
1;Owls hunt.;Who hunts?;owls;larks;wrens;1;birds
2;Owls hunt.;Who sleeps?;owls;larks;wrens;3;birds
3;owls  hunt.;Who hunts?;larks;wrens;owls;3;birds
4;Owls hunt.;Who sleeps?;owls;larks;wrens;2;birds
4;{"The door is open. " * 40};What is open?;door;door;;1;doors
6;;What is wet?;rain;sand;;;weather
7;;What is dry?;rain;sand;;1;weather
"""
OTHER = [
    {"context": "Owls hunt.", "question": "Who sleeps?", "choices": ["wrens", "larks", "owls"], "answer": 1},
    {"question": "What is hot?", "choices": ["rain", "sand"], "answer": 1},
]


@pytest.fixture
def check(tmp_path, backbone):
    (tmp_path / "exam.csv").write_text(EXAM)
    (tmp_path / "other.json").write_text(json.dumps(OTHER))
    words = tmp_path / "exam.csv", "--against", tmp_path / "other.json", f"model.backbone={backbone()}"
    return lambda *more: command("data", "check", *words, "model.max_length=64", *more)


def test_the_report(check):
    report = json.loads(check("--json", "data.columns.id=No"))
    counts = {"count": 7, "labelled": 6, "with_passage": 5, "passages": 2, "repeated_ids": 1, "with_repeated_option": 1}
    assert {key: report[key] for key in counts} == counts
    assert report["options"] == {"2": 3, "3": 4}
    assert (report["labels"], report["majority_accuracy"]) == ({"0": 3, "1": 1, "2": 2}, 0.5)
    assert report["duplicates"] == {"count": 2, "ids": ["3", "4"], "places": ["line 4", "line 5"]}
    assert report["twins"] == report["duplicates"]
    assert report["conflicts"] == {"count": 1, "ids": ["4"], "places": ["line 5"]}
    assert (report["overlap"]["questions"], report["overlap"]["passages"]) == (2, 4)
    assert report["cut"]["parts"] == {"passage": 1, "question": 0, "option": 0, "evidence": 0}
    assert report["read"]["columns"] == {
        "id": ["no"],
        "context": ["passage"],
        "question": ["question"],
        "options": ["a", "b", "c"],
        "label": ["answer"],
        "other": ["topic"],
    }


def test_the_report_in_words(check):
    text = check("data.columns.id=No")
    assert "'answer' is an index counted from 1, going by the label '3' at line 3" in text
    assert "majority 50.0%" in text and "2 are in" in text and "1 (14.3%) at 64 tokens" in text
    assert "1 with conflicting labels (such as '4' at line 5)" in text
    assert "; 4 have their passage there\n" in text
    assert "2 disagree, of 4 questions with a twin" in text and "no clear bias: the key is option number 1" in text
    assert "0 (0.0%) at 500 tokens" in check("model.max_length=500")


def test_the_rest_comes_without_a_tokenizer(check, tmp_path):
    text = check(f"model.backbone={tmp_path}")
    assert "majority 50.0%" in text and "not counted: cannot load the backbone" in text


def test_it_cuts_as_the_run_will(tmp_path, backbone):
    rows = [{"question": "Why?", "options": ["a", "b"], "label": 0, "evidence": "the " * 100 * n} for n in range(1, 7)]
    (file := tmp_path / "bank.json").write_text(
        json.dumps([row | {"context": f"No {n}"} for n, row in enumerate(rows)])
    )
    given = f"model.backbone={backbone('roberta')}", f"output={tmp_path / 'run'}"
    cut = json.loads(command("data", "check", file, *given, "--json"))["cut"]
    run = json.loads(command("train", "finetune", f"data.train={file}", *given, "--dry-run", "--json"))
    assert cut["max_length"] == run["settings"]["model.max_length"] == 384
    assert cut["parts"] == run["data"]["train"]["cut"] and 0 < cut["parts"]["evidence"] < 6
