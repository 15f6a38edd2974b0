"""No command overwrites an input or reads its own output, however the paths are spelt."""

import io
import json
import os
import random
import shutil
import sys
from pathlib import Path

import pytest

import mcreason
from mcreason.common.errors import UserError
from mcreason.data.datasets import logic
from support import command, json_lines, write_questions

TRIES = 40
REFUSED = "would overwrite an input|would be read as input|holds the input|holds other files|is a file|as a folder"


@pytest.fixture
def bank(tmp_path, monkeypatch):
    """The file bank/part/a.jsonl, beside a second one, in the working folder and in the home folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    (folder := tmp_path / "bank" / "part").mkdir(parents=True)
    write_questions(folder / "b.jsonl", logic.generate("dev", 2))
    return write_questions(folder / "a.jsonl", logic.generate("test", 3))


def spelt(path, rng, hard_links=True):
    """Another name for `path`, by up to three of: a link to it, a link to its folder, `..` and a hard link."""
    for _ in range(rng.randint(0, 3)):
        way = rng.choice(["link", "folder link", "..", *["hard link"] * (hard_links and path.is_file())])
        fresh = Path.cwd() / f"{rng.getrandbits(40):x}{path.suffix}"
        if way == "link":
            fresh.symlink_to(path)
        elif way == "hard link":
            fresh.hardlink_to(path.resolve())
        elif way == "folder link":
            fresh.symlink_to(path.parent)
            fresh /= path.name
        else:
            real = path.parent.resolve()
            fresh = path.parent / ".." / real.name / path.name
        path = fresh
    if not path.is_relative_to(Path.cwd()):
        return str(path)
    return rng.choice([f"{Path.cwd()}/", "", "./", "~/"]) + str(path.relative_to(Path.cwd()))


def as_input(file, rng):
    """A name under which `file` is read: its own, a folder's or a pattern."""
    near, far = spelt(file.parent, rng), spelt(file.parent.parent, rng)
    patterns = [f"{near}/*.jsonl", f"{near}/[ab].json?", f"{far}/**/a*", f"{far}/*"]
    return rng.choice([spelt(file, rng), near, far, *patterns])


def contents(*folders):
    return {path: path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["predict", "explain"])
def test_a_file_is_never_written_over_an_input(name, trained, backbone, bank, tmp_path, monkeypatch):
    rng, run = random.Random(name), shutil.copytree(trained("plain"), tmp_path / "run")
    (labels := bank.with_name("a-labels.lst")).write_text("0\n1\n2\n")
    before, of_the_run = contents(tmp_path / "bank", run), [run / "run.json", *sorted((run / "model").iterdir())]
    for _ in range(TRIES):
        words, victim = [spelt(run, rng), as_input(bank, rng)], bank
        match rng.choice(["file", "file", "labels", "model", "stdin", *["examples", "held out"] * (name == "predict")]):
            case "labels":
                words[1], victim = spelt(bank.parent, rng), labels
            case "model":
                words[0], victim = spelt(rng.choice([run, run / "model"]), rng), rng.choice(of_the_run)
            case "stdin":
                words[1] = rng.choice(["-", "/dev/stdin"])
                monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(bank.read_bytes())))
            case "examples":
                words = [backbone("gpt2"), "logic:test", "--examples", words[1]]
            case "held out":
                words = [run, "logic:test", "--target-accuracy", 0.5, "--held-out", words[1]]
        form = ["--format", "jsonl"] if name == "predict" else []
        with pytest.raises(UserError, match="would overwrite an input"):
            command(name, *words, "--output", spelt(victim, rng), *form)
        assert contents(tmp_path / "bank", run) == before


@pytest.mark.parametrize(
    "words",
    [
        "train quickstart data.train=IN output=OUT",
        "train quickstart data.test=IN output=OUT",
        "search quickstart data.train=IN output=OUT",
        "study dagatn-table5 data.dev=IN output=OUT --part reclor --seeds 1",
    ],
)
def test_a_folder_of_results_stays_apart_from_the_input(words, bank, tmp_path, monkeypatch):
    monkeypatch.setattr("mcreason.launch.workers.run", lambda *_, **__: pytest.fail("it began to train"))
    rng, before = random.Random(words), contents(tmp_path / "bank")
    for _ in range(TRIES // 2):
        if rng.random() < 0.5:
            given, output = as_input(bank, rng), spelt(rng.choice([bank, *bank.parents[:2]]), rng, hard_links=False)
        else:
            far = spelt(bank.parents[1], rng)
            given, output = rng.choice([far, f"{far}/*", f"{far}/**/*.jsonl"]), f"{spelt(bank.parent, rng)}/new"
        with pytest.raises(UserError, match=REFUSED):
            command(*words.replace("IN", given).replace("OUT", output).split())
        assert contents(tmp_path / "bank") == before and not (bank.parent / "new").exists()


@pytest.mark.parametrize("given", ["bank", "bank/*/*", "~/bank/**/*.*"])
def test_a_second_run_does_not_read_the_firsts_output(given, trained, bank):
    model, outputs = trained("plain"), [bank.with_name(name) for name in ("answers.jsonl", "sheet.csv", "page.html")]
    for _ in range(2):
        command("predict", model, given, "--output", outputs[0])
        command("predict", model, given, "--output", outputs[1], "--keep-columns")
        command("explain", model, given, "--output", outputs[2])
        assert len(json_lines(outputs[0].read_text())) == 5
    assert json.loads(command("evaluate", model, given, "--json"))["count"] == 5
    write_questions(outputs[0], logic.generate("train", 4))  # the file is now the user's own
    assert len(mcreason.read(given)) == 9
    with pytest.raises(UserError, match="would overwrite an input"):
        command("predict", model, given, "--output", outputs[0])


def test_a_benchmarks_report_replaces_no_questions(bank, tmp_path, monkeypatch):
    monkeypatch.setattr("mcreason.benchmarks.bench.Bench", lambda *_: pytest.fail("it began to measure"))
    rng, file = random.Random(0), bank.rename(bank.with_name("bench.json"))
    before = contents(tmp_path / "bank")
    for _ in range(TRIES):
        given = rng.choice([spelt(file, rng), spelt(file.parents[1], rng), f"{spelt(file.parent, rng)}/*.json"])
        with pytest.raises(UserError, match=REFUSED):
            command("bench", "quickstart", "--questions", given, "--output", spelt(file.parent, rng))
    assert contents(tmp_path / "bank") == before


def test_an_export_and_a_page_saved_from_python_replace_no_input(trained, bank, tmp_path):
    rng, run = random.Random(0), shutil.copytree(trained("plain"), tmp_path / "run")
    model, before = mcreason.load(run), contents(tmp_path / "bank", run)
    for _ in range(TRIES // 4):
        with pytest.raises(UserError, match="not an empty folder"):
            command("export", spelt(run, rng), spelt(rng.choice([run, run / "model", bank, bank.parent]), rng))
        with pytest.raises(UserError, match="would overwrite an input"):
            model.explain(as_input(bank, rng), limit=1).save(spelt(rng.choice([bank, run / "model/config.json"]), rng))
    assert contents(tmp_path / "bank", run) == before


def test_answers_may_be_kept_in_the_runs_folder(trained, bank, tmp_path):
    run = shutil.copytree(trained("plain"), tmp_path / "run")
    for name in 2 * ["answers.jsonl", "model/answers.jsonl"]:
        command("predict", run, bank, "--output", run / name)
        assert len(json_lines((run / name).read_text())) == 3
    for _ in range(2):
        command("predict", run / "model", bank, "--output", run / "others.jsonl")
    with pytest.raises(UserError, match="would overwrite an input"):
        command("predict", run / "model", bank, "--output", run / "run.json")


def test_answers_do_not_become_a_files_labels(trained, bank):
    with pytest.raises(UserError, match="would overwrite an input"):
        command("predict", trained("plain"), bank, "--format", "csv", "--output", bank.with_name("a-labels.txt"))
    assert sorted(os.listdir(bank.parent)) == ["a.jsonl", "b.jsonl"]


def test_an_output_that_is_a_loop_of_links_is_written(bank, trained):
    (loop := Path("loop.jsonl")).symlink_to("loop.jsonl")
    command("predict", trained(), bank, "-o", loop)
    assert len(json_lines(loop.read_text())) == 3
