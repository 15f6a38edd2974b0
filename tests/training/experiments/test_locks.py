"""A search or a study whose folder another host is using, on a file system where `flock` holds on one host only."""

import os
import time

import pytest

from mcreason.common.errors import UserError
from mcreason.common.locks import STALE_SECONDS
from mcreason.launch import workers
from support import command


def move_to_another_host(folder):
    """Leave what a worker there would, which is the record of its host and no `flock`."""
    records = [path.with_name(f"{path.name}.host") for path in folder.glob(".locks/*") if path.suffix != ".host"]
    for record in records:
        record.write_text("node-7")
    return records


def age(records):
    for record in records:
        os.utime(record, (time.time() - STALE_SECONDS - 1,) * 2)


def start(monkeypatch, words, action):
    def act(work, *_):
        raise KeyboardInterrupt(action(work))

    monkeypatch.setattr(workers, "run", act)
    with pytest.raises(KeyboardInterrupt) as stopped:
        command(*words)
    return stopped.value.args[0]


def test_a_study_leaves_another_hosts_run_alone_until_it_is_old(job, tmp_path, monkeypatch):
    (design := tmp_path / "design.yaml").write_text("recipe: quickstart\nseeds: [1]\nvariants: {a: {}}")
    words = "study", design, *job.words()[1:]
    assert start(monkeypatch, words, lambda work: work.take())
    records = move_to_another_host(job.folder)
    assert start(monkeypatch, words, lambda work: work.take()) is None
    age(records)
    assert start(monkeypatch, words, lambda work: work.take()).name == "a, seed 1"

    def lose_it(work):
        taken = work.take()
        move_to_another_host(job.folder)
        work.watch(taken)

    with pytest.raises(UserError, match="another machine has taken over"):
        start(monkeypatch, words, lose_it)


def test_two_hosts_never_write_to_one_sqlite_file(job, monkeypatch):
    words = "search", *job.words(), "--trials", 1
    assert start(monkeypatch, words, lambda work: work.take())
    records = move_to_another_host(job.folder)
    with pytest.raises(UserError, match="on node-7.*--storage"):
        start(monkeypatch, words, lambda work: work.take())
    age(records)
    assert start(monkeypatch, words, lambda work: work.take()).name == "trial 0"
