"""Trials that are forked from a warm worker. The tests share one fork server, so its imports are paid for once."""

import json
import os
import re
import shlex

import psutil
import pytest

from mcreason.common.files import read_json
from mcreason.launch import warm_worker, workers
from support import ROOT, command, json_lines, losses

pytestmark = pytest.mark.slow

MOODY_HEAD = """
import os, warnings
import torch
from mcreason.modeling.heads.plain import PlainHead

class Moody(PlainHead):
    def __init__(self, width, config):
        super().__init__(width, config)
        self.mood = config.head_settings["mood"]
        warnings.warn(f"this head is in process {os.getpid()}")

    def forward(self, tokens, batch):
        if self.mood == "crash":
            os.kill(os.getpid(), 9)
        if self.mood == "greedy":
            torch.empty(2**50)
        return super().forward(tokens, batch)
"""


def search(job, space, *flags):
    (path := job.folder.with_name("space.yaml")).write_text(space)
    words = [word for word in job.words() if f"{word.partition('=')[0]}:" not in space]
    return json.loads(command("search", *words, "--space", path, "--json", *flags))


def test_the_tenth_trial_is_as_if_alone_and_memory_stays_flat(job, monkeypatch):
    job |= {"model.head": "plain", "train.max_steps": 2, "data.train_limit": 4, "data.dev_limit": 2}
    start, sizes = workers.Slot.start, []

    def measure_and_start(slot, *arguments):
        forked = [child for server in psutil.Process().children() for child in server.children()]
        sizes.append({child.pid: child.memory_info().rss for child in forked})
        start(slot, *arguments)

    monkeypatch.setattr(workers.Slot, "start", measure_and_start)
    space = "sampler: random\nmodel.dropout: {low: 0.1, high: 0.3}"
    trials = search(job, space, "--trials", 50, "--pruner", "none")["trials"]
    assert [trial["state"] for trial in trials] == ["complete"] * 50
    ((worker, early),) = sizes[4].items()
    peaks = [read_json(job.folder / f"trials/{number:04d}/summary.json")["peak_memory_bytes"] for number in (4, 49)]
    print(f"worker: {early}, then {sizes[49][worker]} bytes; trials' peaks: {peaks}")
    assert sizes[49][worker] < 1.02 * early and peaks[1] < 1.02 * peaks[0]

    alone = job.at("alone") | trials[9]["params"]
    alone.launch()
    assert losses(job.folder / "trials/0009") == losses(alone.folder) != losses(job.folder / "trials/0008")


def test_a_crash_or_a_lack_of_memory_ends_one_trial_and_warnings_come_once(job, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "moody.py").write_text(MOODY_HEAD)
    job |= {"model.head": "moody:Moody", "train.max_steps": 1}
    trials = search(job, "sampler: grid\nmodel.head_settings.mood: [calm, crash, greedy, fine]")["trials"]
    causes = {trial["params"]["model.head_settings.mood"]: trial["cause"] for trial in trials}
    assert causes == {"calm": None, "crash": "crashed", "greedy": "out of memory", "fine": None}
    assert caplog.text.count("this head is in process") == 1


def test_the_guides_example_ends_in_a_verdict(backbone, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    section = (ROOT / "docs/searching.md").read_text().split("\n## ")[1]
    for name, text in re.findall(r"^`([\w.]+)`[^`]*```\w+\n(.*?)```", section, re.DOTALL | re.MULTILINE):
        (tmp_path / name).write_text(text)
    searching, studying = (shlex.split(line)[1:] for line in re.findall(r"^mcreason .*", section, re.MULTILINE))
    found = command(*searching, f"model.backbone={backbone()}", "data.train_limit=16", "data.dev_limit=16")
    assert "expected on new questions" in found and re.search(r"confirmed: .*model.head_settings.inner=\d+", found)
    assert re.search(r"wide (scores \w+ than|cannot be told from) plain: .* points on test", command(*studying))
    assert json_lines(command("predict", "runs/wide", "everyday:test", "--head", "wide_head:WideHead"))


def test_a_run_takes_its_share_of_the_gpu_or_else_starts_cold(stand_in, monkeypatch):
    monkeypatch.setitem(os.environ, "CUDA_VISIBLE_DEVICES", "0")
    assert warm_worker._take_gpu(0.25) and stand_in.memory_fraction == 0.25
    monkeypatch.setattr("torch.cuda._is_in_bad_fork", lambda: True)
    assert not warm_worker._take_gpu(0.25)
