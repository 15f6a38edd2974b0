import json
import shutil
import sys

import pytest

from mcreason.common.errors import UserError
from mcreason.common.files import read_json, write_json
from mcreason.training.runs.run_folder import lock
from support import command, shell, stop_after


def listed(folder):
    return json.loads(command("runs", folder, "--json"))["runs"]


def copy(run, folder, digests=(), **settings):
    record = read_json(shutil.copytree(run, folder) / "run.json")
    record["settings"] |= settings
    record["data"].update(digests)
    write_json(folder / "run.json", record)
    return folder


def test_it_gives_each_runs_figures_and_the_settings_that_differ(trained, tmp_path):
    copy(trained(), tmp_path / "a")
    copy(trained(), tmp_path / "b", **{"train.lr": 1e-3, "model.cegi.slots": 9, "evidence.factual.train.seed": 1})
    copy(trained("plain"), tmp_path / "more/c|<b>", **{"model.dagatn.steps": 2})
    (tmp_path / "notes").mkdir()
    rows, summary = listed(tmp_path), read_json(trained() / "summary.json")
    assert [(row["folder"], row["state"], row["settings"]) for row in rows] == [
        (str(tmp_path / "a"), "finished", {"model.head": "dagatn", "train.lr": 5e-5}),
        (str(tmp_path / "b"), "finished", {"model.head": "dagatn", "train.lr": 1e-3}),
        (str(tmp_path / "more/c|<b>"), "finished", {"model.head": "plain", "train.lr": 5e-5}),
    ]
    for key in "dev_accuracy", "majority_accuracy", "steps", "seconds", "peak_memory_bytes":
        assert rows[0][key] == summary[key]
    lines = command("runs", tmp_path).splitlines()
    assert f"| {summary['dev_accuracy']:.1%}" in lines[2] and " GB " in lines[2] and "=" not in lines[2]
    assert "| train.lr=0.001 " in lines[3] and r"c\|\<b>" in lines[4]
    assert lines[-1] == "Where not shown: model.head=dagatn train.lr=5e-05"


def test_one_name_for_other_questions_is_a_difference(trained, tmp_path):
    copy(trained(), tmp_path / "a", {"data.dev": "a" * 64})
    copy(trained(), tmp_path / "b", {"data.dev": "b" * 64})
    assert [row["settings"] for row in listed(tmp_path)] == [
        {"data.dev": f"logic:dev (content {letter * 6})"} for letter in "ab"
    ]


def test_a_run_that_is_stopped_running_or_damaged(job, trained, tmp_path):
    stop_after(4, job)
    (row,) = listed(job.folder)
    assert (row["state"], row["steps"], row["dev_count"]) == ("stopped", 4, 7) and row["seconds"] > 0
    held = lock(job.folder)
    assert listed(tmp_path)[0]["state"] == "running"
    held.release()
    for name in "run.json", "summary.json":
        (copy(trained(), tmp_path / f"without-{name}") / name).write_text("{")
    files = set(tmp_path.rglob("*"))
    assert [row["state"] for row in listed(tmp_path)] == ["stopped", "damaged", "damaged"]
    assert set(tmp_path.rglob("*")) == files


def test_no_runs_and_no_folder(tmp_path):
    assert command("runs", tmp_path).startswith("There are no runs") and listed(tmp_path) == []
    with pytest.raises(UserError, match="there is no folder"):
        listed(tmp_path / "nowhere")


@pytest.mark.slow
def test_a_search_is_one_row_or_its_trials_and_torch_is_not_loaded(job, in_process, tmp_path):
    (space := tmp_path / "space.yaml").write_text("sampler: grid\ntrain.head_lr: [1e-3, 1e30]")
    command("search", *job.words(), "--space", space)
    trials = {row["settings"]["train.head_lr"]: row for row in listed(job.folder)}
    assert (trials[1e-3]["state"], trials[1e30]["state"]) == ("finished", "failed")
    (row,) = listed(tmp_path)
    assert (row["kind"], row["members"]) == ("search", {"failed": 1, "finished": 1})
    assert row["dev_accuracy"] == trials[1e-3]["dev_accuracy"]
    done = shell(sys.executable, "-X", "importtime", "-m", "mcreason", "runs", tmp_path)
    assert "search: 1 failed, 1 finished" in done.stdout
    assert "mcreason.training.runs.run_list" in done.stderr and " torch\n" not in done.stderr
