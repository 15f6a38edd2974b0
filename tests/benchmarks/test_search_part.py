"""That both searches of the benchmark run the same trials. Nothing here asserts a speed."""

import json
import runpy
import subprocess
import sys
from contextlib import redirect_stdout
from io import StringIO
from types import SimpleNamespace

import pytest

from mcreason.benchmarks import search
from support import command


@pytest.mark.slow
def test_both_try_the_same_trials_with_and_without_pruning(job, in_process, tmp_path, monkeypatch):
    def run_here(words, **_):
        if words[2] == "mcreason":
            return subprocess.CompletedProcess(words, 0, command(*words[3:]))
        monkeypatch.setattr(sys, "argv", words[2:])
        with redirect_stdout(StringIO()) as printed:
            runpy.run_module(words[2], run_name="__main__")
        return subprocess.CompletedProcess(words, 0, printed.getvalue())

    monkeypatch.setattr(search, "subprocess", SimpleNamespace(run=run_here))
    job |= {"model.head": "plain", "train.epochs": 1, "data.train_limit": 16}
    flags = "--parts", "search", "--trials", 3, "--rounds", 1, "--layouts", "shared", "--output", tmp_path / "bench"
    printed = command("bench", *job.words(), *flags)
    rows = json.loads((tmp_path / "bench/bench.json").read_text())["search"]
    assert [(row["contender"], row["layout"], row["pruner"]) for row in rows] == [
        (*contender, pruner)
        for pruner in ("none", "median")
        for contender in [("Trainer", "separate"), ("mcreason", "shared")]
    ]
    tried = [[trial["params"]["train.lr"] for trial in row["trials"]] for row in rows]
    assert tried == [tried[0]] * 4 and len(set(tried[0])) == 3
    assert rows[3]["speedups"] == [rows[2]["seconds"][0] / rows[3]["seconds"][0]] and "over the Trainer" in printed
