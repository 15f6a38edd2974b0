import random

import pytest

from mcreason.training.config.loop_config import LoopConfig
from mcreason.training.loop.schedule import Schedule, shard_micro_batches


def test_each_epoch_has_every_example_once_in_an_order_that_any_step_can_look_up():
    schedule = Schedule(LoopConfig(global_batch_size=8, epochs=2), 33)
    steps = [schedule.indices(step) for step in range(1, schedule.steps + 1)]
    first, second = sum(steps[:5], []), sum(steps[5:], [])
    assert sorted(first) == sorted(second) == list(range(33)) and first != second
    assert Schedule(LoopConfig(global_batch_size=8, epochs=2), 33).indices(8) == steps[7]
    assert Schedule(LoopConfig(global_batch_size=8, seed=1), 33).indices(1) != steps[0]


def test_the_rate_rises_and_then_falls():
    schedule = Schedule(LoopConfig(max_steps=6, warmup_ratio=0.3), 5)
    assert [schedule.lr_scale(step) for step in range(1, 7)] == pytest.approx([0.5, 1, 1, 0.75, 0.5, 0.25])


def test_every_process_gets_equally_many_micro_batches_within_the_budget():
    rng = random.Random(0)
    for _ in range(500):
        sizes = [rng.randint(1, 100) for _ in range(rng.randint(1, 30))]
        budget, most = rng.randint(1, 400), rng.choice([None, 1, 3])
        plans = shard_micro_batches(range(len(sizes)), sizes, rng.randint(1, 9), budget, most)
        batches = sum(plans, [])
        assert sorted(sum(batches, [])) == list(range(len(sizes)))
        assert len(set(map(len, plans))) == 1
        assert all(len(b) <= 1 or (sum(sizes[i] for i in b) <= budget and len(b) <= (most or 99)) for b in batches)
        loads = [sum(sizes[i] for batch in plan for i in batch) for plan in plans]
        assert max(loads) - min(loads) <= max(sizes)
