import json
import shutil
import statistics
from pathlib import Path

import pytest

from mcreason.common.errors import UserError
from mcreason.data.datasets import everyday
from mcreason.training.config.loading import shipped
from mcreason.training.experiments.study.design import load_design, runs_of
from support import command, write_questions

pytestmark = pytest.mark.usefixtures("in_process")

STAGES = {"train": 100000, "scorer": 1200}
OWN = """
recipe: quickstart
seeds: [5, 6]
variants:
  plain | <b>: {model: {head: plain}}
  graphs:
  graphs again: {model.head: dagatn}
"""


def study(job, text, *words):
    (path := job.folder.with_name("mine.yaml")).write_text(text)
    return command("study", path, *job.words()[1:], *words)


def test_a_users_study_gives_mean_and_spread_and_resumes(job):
    result = json.loads(study(job, OWN, "--json", "graphs:model.dagatn.heads=5"))
    folders = sorted(job.folder.glob("runs/*/"))
    assert len(result["runs"]) == 6 and len(folders) == 4
    plain = [json.loads((path / "summary.json").read_text())["dev_accuracy"] * 100 for path in folders[2:]]
    cell = result["cells"][0]
    assert (cell["values"], cell["spread"]) == (plain, statistics.stdev(plain))

    graphs, again = result["differences"]
    assert (graphs["variant"], again["variant"]) == ("graphs", "graphs again")
    assert graphs["difference"] == pytest.approx(result["cells"][1]["mean"] - cell["mean"])
    assert graphs["interval"][0] < graphs["difference"] < graphs["interval"][1] and graphs["p_value"] > 0.05
    assert graphs["verdict"].startswith("graphs cannot be told from plain")
    pair = json.loads(command("compare", job.folder, "--json"))["pairs"][0]
    assert [-100 * end for end in pair["interval"][::-1]] == pytest.approx(graphs["interval"])
    for group in f"{folders[2]},{folders[3]}", job.folder / "runs/plain-*":
        (same,) = json.loads(command("compare", group, f"{job.folder}:graphs", "--json"))["pairs"]
        assert same["interval"] == pair["interval"]
    with pytest.raises(UserError, match="not a group of seeds: its runs differ in model.head"):
        command("compare", job.folder / "runs", folders[0])

    written = [(path / "summary.json").stat().st_mtime_ns for path in folders]
    table = study(job, OWN, "--seeds", 3)
    assert [(path / "summary.json").stat().st_mtime_ns for path in folders] == written
    assert len(list(job.folder.glob("runs/*/"))) == 6 and "seeds 5, 6, 1." in table
    assert r"| plain \| \<b> |" in table and "data.train_limit=17 (for 1000)" in table

    table = study(job | {"train.epochs": 1}, OWN, "--seeds", 1)  # other settings are never served these runs
    assert "a verdict takes two finished seeds" in table
    assert len(list(job.folder.glob("runs/*/"))) == 8


def test_variants_may_differ_in_hardware_settings_and_have_any_name(job):
    text = "recipe: quickstart\nseeds: [1]\nvariants: {快: {}, 慢: {model.encoder: stock}, +a: {}, -a: {}}"
    result = json.loads(study(job | {"train.epochs": 1}, text, "--json", "+a:train.lr=0.01"))
    fast, stock, plus, minus = (run["folder"] for run in result["runs"])
    assert fast == minus and len({fast, stock, plus}) == 3
    with pytest.raises(UserError, match="not among"):
        study(job, text, "a:train.lr=0.01")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("dagatn-table3", ["train.epochs=1 (for 10)", "train.max_steps=5 (for null)"]),
        ("cegi-table3", [f"evidence.factual.{stage}.max_steps=5 (for {n})" for stage, n in STAGES.items()]),
    ],
)
def test_the_differences_are_those_that_take_effect(name, expected):
    run = next(runs_of(load_design(name), {"": {"train.max_steps": 5, "train.epochs": 1}}))
    assert run.overrides == expected


def test_a_failed_run_is_named_and_left_out(job):
    with pytest.raises(UserError, match="1 run"):
        study(job, OWN, "--seeds", 1, "graphs:train.lr=1e30")
    table = (job.folder / "mine.table.md").read_text()
    assert "- graphs, seed 5: the" in table and "train.lr=1e+30 (for 5e-05) in graphs" in table


def test_a_dry_run_lists_the_runs_and_writes_nothing(tmp_path):
    lines = command("study", "dagatn-table5", f"output={tmp_path / 'study'}", "--dry-run").splitlines()
    assert len(lines) == len(set(lines)) == 30 and not list(tmp_path.iterdir())
    assert lines[5] == "LogiQA DeBERTa, seed 42: dagatn-logiqa data.test=logiqa:test model.head=plain train.seed=42"


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        ("variants: {a: {}}", [], "names no `recipe`"),
        ("recipe: quickstart", [], "variants: field required"),
        (OWN + "seed: 3", [], "seed: extra"),
        (OWN + "  typo: {model.haed: plain}", [], "nearest is model.head"),
        (OWN + "paper: {graphs: [1, 2]}", [], "a figure for each column"),
        (OWN, ["train.seed=1"], "--seeds"),
        (OWN, ["graph:train.lr=1"], "not among the study's variants"),
        (OWN, ["--part", "reclor"], "no part reclor"),
        (OWN, ["--seeds", 10**9], "limit of 10,000"),
    ],
)
def test_a_bad_study_is_named(job, text, words, message):
    with pytest.raises(UserError, match=message):
        study(job, text, *words)


@pytest.mark.slow
@pytest.mark.parametrize("name", shipped("studies"))
def test_every_shipped_study_runs_at_tiny_size(name, cegi_job, backbone, tmp_path):
    questions = list(everyday.generate("test", 5))
    labelled = write_questions(tmp_path / "labelled.jsonl", questions)
    blind = tmp_path / "blind.json"
    blind.write_text(json.dumps([{"context": "A.", "question": q.question, "answers": q.options} for q in questions]))
    settings = {"data.train": "everyday:train", "data.dev": "everyday:dev", "train.global_batch_size": 4}
    settings |= {f"evidence.textual.data.{key}": "null" for key in ("explanations", "dev_explanations")}
    settings |= {f"evidence.factual.data.{key}": "everyday:triples-dev" for key in ("dev", "test")}
    settings |= dict.fromkeys(("evidence.textual.data.sentences", "evidence.factual.data.train"), "everyday:triples")
    if name in ("cegi-table2", "cegi-table3"):
        key = f"evidence.{'textual' if name == 'cegi-table2' else 'factual'}.model.backbone"
        settings |= {f"BERT:{key}": backbone("unilm"), f"GPT2:{key}": backbone("gpt2")}
        settings["evidence.textual.judge"] = backbone("gpt2")
    elif name not in ("cegi-table4", "cegi-table5"):
        settings |= {"data.test": blind} | ({"logiqa:data.test": labelled} if name[-1] in "35" else {})
    words = "study", name, *(cegi_job | settings).words()[1:], "--seeds", 2
    result = json.loads(command(*words, "--json"))

    for cell in result["cells"]:
        assert bool(cell["paper"]) == (cell["column"] != "PPL of the targets"), cell
        assert len(cell["values"]) == (0 if cell["measure"] == "leaderboard" else 2), cell
        if cell["measure"] == "leaderboard":
            runs = [run for run in result["runs"] if (run["part"], run["variant"]) == (cell["part"], cell["variant"])]
            assert runs and all(Path(run["submission"]).is_file() for run in runs)
    assert "This is not the paper's setting" in command(*words)


@pytest.mark.slow
def test_another_judge_is_not_given_the_first_ones_perplexity(cegi_job, backbone, tmp_path):
    text = "recipe: quickstart-cegi\nonly: textual\nseeds: [1]\nvariants: {a: {}}\n"
    text += "columns: {ours: stages.textual.dev_perplexity, papers: stages.textual.generated_perplexity}"
    judges = backbone("gpt2"), shutil.copytree(backbone("gpt2"), tmp_path / "judge")
    config = json.loads((judges[1] / "config.json").read_text()) | {"activation_function": "sigmoid"}
    (judges[1] / "config.json").write_text(json.dumps(config))
    results = [json.loads(study(cegi_job | {"evidence.textual.judge": judge}, text, "--json")) for judge in judges]
    (ours, papers), (ours_again, other) = ([cell["mean"] for cell in result["cells"]] for result in results)
    assert ours == ours_again and len({ours, papers, other}) == 3
