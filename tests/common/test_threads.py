"""The spin count follows the load, and changes no result."""

import os
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import psutil
import pytest

from mcreason.common import threads
from support import shell, steps

IDLE, BUSY = str(threads.IDLE_SPIN_COUNT), str(threads.BUSY_SPIN_COUNT)


@pytest.fixture
def chosen(monkeypatch, tmp_path):
    """The count that a job gets on cores 0 to 3 of a machine whose cores are idle for these shares of the time."""
    clock = SimpleNamespace(now=0.0)

    def choose(idle, processes=1, quota="max 100000", variables=None, **options):
        def cpu_times(percpu):
            return [SimpleNamespace(idle=share * clock.now, iowait=0) for share in idle]

        (tmp_path / "cpu.max").write_text(quota)
        monkeypatch.setattr(psutil, "cpu_times", cpu_times)
        with mock.patch.dict(os.environ, variables or {}, clear=True):
            threads.set_spin_count(processes, **options)
            return os.environ.get("GOMP_SPINCOUNT")

    def sleep(seconds):
        clock.now += seconds

    monkeypatch.setattr(threads, "time", SimpleNamespace(sleep=sleep, monotonic=lambda: clock.now))
    monkeypatch.setattr(threads, "sys", SimpleNamespace(modules={}, platform="linux"))
    monkeypatch.setattr(threads, "CPU_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1, 2, 3})
    return choose


def test_only_the_load_on_the_jobs_own_cores_counts(chosen):
    assert chosen([1, 1, 0.9, 1, 0, 0]) == IDLE
    assert chosen([1, 1, 0, 1, 1, 1]) == BUSY
    assert chosen([1, 1, 0, 1], variables={"OMP_NUM_THREADS": "3"}) == IDLE


def test_the_jobs_own_processes_and_a_containers_limit_count(chosen):
    assert chosen([1] * 4, processes=2) == IDLE
    assert chosen([1] * 4, processes=2, variables={"OMP_NUM_THREADS": "4"}) == BUSY
    assert chosen([1] * 4, quota="200000 100000") == BUSY


def test_ranks_that_are_starting_are_not_taken_for_other_load(chosen, monkeypatch):
    def sibling(environment):
        return SimpleNamespace(environ=lambda: environment, cpu_times=lambda: (threads.time.monotonic(), 0))

    def count_beside(process):
        parent = SimpleNamespace(children=lambda: [process])
        monkeypatch.setattr(psutil, "Process", lambda: SimpleNamespace(parent=lambda: parent))
        return chosen([1, 1, 1, 0], processes=2, variables={"LOCAL_RANK": "0"})

    assert (count_beside(sibling({"LOCAL_RANK": "1"})), count_beside(sibling({}))) == (IDLE, BUSY)


def test_the_users_choice_stays_and_a_library_sets_nothing_needless(chosen):
    assert chosen([0] * 4, variables={"GOMP_SPINCOUNT": "7"}) == "7"
    assert chosen([0] * 4, variables={"OMP_WAIT_POLICY": "ACTIVE"}) is None
    assert (chosen([1] * 4, only_if_busy=True), chosen([0] * 4, only_if_busy=True)) == (None, BUSY)


def test_a_python_program_beside_a_busy_process_gets_the_short_spin(monkeypatch):
    monkeypatch.delenv("GOMP_SPINCOUNT", raising=False)
    code = "import os, mcreason; mcreason.load; print(os.environ['GOMP_SPINCOUNT'])"
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            cores = max(2, len(os.sched_getaffinity(0)))
            assert shell(sys.executable, "-c", code, OMP_NUM_THREADS=str(cores)).stdout.strip() == BUSY
        finally:
            busy.kill()


@pytest.mark.slow
def test_the_spin_count_changes_no_result(job, tmp_path):
    results = []
    for count in IDLE, BUSY:
        run = job | {"output": tmp_path / count, "train.max_steps": 2}
        shell(*run.argv(), GOMP_SPINCOUNT=count, OMP_NUM_THREADS="2")
        weights = [path.read_bytes() for path in sorted(run.folder.glob("model/*.safetensors"))]
        results.append(([line["loss"] for line in steps(run.folder)], weights))
    assert results[0] == results[1] and all(results[0])


def test_a_moments_load_is_not_a_busy_cpu(chosen, monkeypatch):
    samples = iter([1.0, 2.0, 4.0])
    monkeypatch.setattr(threads, "_free_cores", lambda cores: next(samples))
    assert chosen([0] * 4) == IDLE
