"""How a search or a study deals out its GPUs."""

import pytest

from mcreason.common.errors import UserError
from mcreason.launch.workers import Resources, make_slots
from mcreason.training.experiments import gpu_sharing

GIB = 2**30


def devices(slots):
    return [(slot.worker.environment["CUDA_VISIBLE_DEVICES"], slot.gpu_share) for slot in slots]


def test_runs_of_several_processes_have_their_own_gpus():
    assert devices(make_slots(Resources(None, 2, "zero2", ["4", "5", "6", "7", "9"]), [], 20)) == [
        ("4,5", 1),
        ("6,7", 1),
    ]
    for workers, processes in (2, 2), (None, 4):
        with pytest.raises(UserError, match="this machine has 3"):
            make_slots(Resources(workers, processes, None, ["0", "1", "2"]), [], 20)


def test_runs_share_a_gpu_as_far_as_the_plan_fits(job, cegi_job, stand_in, monkeypatch):
    monkeypatch.setattr(gpu_sharing, "cores", lambda: 16)
    monkeypatch.setattr(gpu_sharing, "_host_memory", lambda: 100 * GIB)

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
    monkeypatch.setattr(gpu_sharing, "_is_exclusive", lambda: True)
    assert slots(small) == [("3", 1)]
