"""How a search or a study deals out its GPUs or cores."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from mcreason.common.errors import UserError
from mcreason.launch import workers
from mcreason.launch.workers import Resources, make_slots
from mcreason.training.experiments import sharing

GIB = 2**30


def devices(slots):
    return [(slot.worker.environment["CUDA_VISIBLE_DEVICES"], slot.gpu_share) for slot in slots]


def test_runs_of_several_processes_have_their_own_gpus():
    assert devices(make_slots(Resources(None, 2, "zero2", ["4", "5", "6", "7", "9"]), [], 20)) == [
        ("4,5", 1),
        ("6,7", 1),
    ]
    for count, processes in (2, 2), (None, 4):
        with pytest.raises(UserError, match="this machine has 3"):
            make_slots(Resources(count, processes, None, ["0", "1", "2"]), [], 20)


def test_runs_share_a_gpu_as_far_as_the_plan_fits(job, cegi_job, stand_in, monkeypatch):
    monkeypatch.setattr(sharing, "cores", lambda: 16)
    monkeypatch.setattr(sharing, "_host_memory", lambda: 100 * GIB)

    def slots(recipes, workers=None, runs=20):
        return devices(make_slots(Resources(workers, 1, None, ["3"]), recipes, runs))

    small = [job.load()]
    assert slots(small) == [("3", 0.25)] * 4 and slots(small, runs=2) == [("3", 0.5)] * 2
    assert len(slots(small, workers=8)) == 8
    assert slots([cegi_job.load()]) == slots([]) == [("3", 1)]
    stand_in.total_memory = 2 * GIB
    assert slots(small) == [("3", 0.5)] * 2
    assert slots([*small, (job | {"train.global_batch_size": 512, "model.max_length": 256}).load()]) == [("3", 1)]
    with pytest.raises(UserError, match="room for 2"):
        slots(small, workers=3)
    monkeypatch.setattr(sharing, "_is_exclusive", lambda: True)
    assert slots(small) == [("3", 1)]


def test_runs_share_the_cores_as_far_as_the_memory_goes(job, cegi_job, monkeypatch, tmp_path):
    for module in sharing, workers:
        monkeypatch.setattr(module, "cores", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(sharing.psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * GIB, available=60 * GIB))
    monkeypatch.setattr(sharing, "CGROUP_MEMORY", container := tmp_path / "memory.max")
    container.write_text("max\n")

    def threads(recipe, count=None, processes=1, runs=20):
        slots = make_slots(Resources(count, processes, None, []), [recipe], runs)
        return [int(slot.worker.environment["OMP_NUM_THREADS"]) for slot in slots]

    small = job.load()
    assert threads(small) == [2] * 4 and threads(small, runs=2) == [4, 4]
    assert threads(small, count=1) == threads(cegi_job.load()) == [8]
    assert threads(replace(small, model=replace(small.model, head="never_imported:Head"))) == [2] * 4
    assert threads(small, processes=2) == [4]
    container.write_text(str(6 * GIB))
    assert threads(small) == [4, 4]
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1024")
    assert threads(small) == [8]
    monkeypatch.delenv("SLURM_MEM_PER_NODE")
    monkeypatch.setenv("OMP_NUM_THREADS", "3")  # the user has said how much of the machine to take
    assert threads(small) == [3]
