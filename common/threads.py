"""How long idle OpenMP threads spin before they sleep, chosen by the load. It changes speed, never a result."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

IDLE_SPIN_COUNT = 300_000
"""GNU OpenMP's own `GOMP_SPINCOUNT`. It lasts milliseconds, so the next operator finds the threads awake."""
BUSY_SPIN_COUNT = 2_000
"""On a busy CPU, a long spin keeps the thread that it waits for off the core."""
SAMPLE_SECONDS = 0.06
"""Six of the kernel's clock ticks."""
SAMPLES = 5
"""The CPU is busy only if all of these find it so, since a shell or an editor may be at work for a moment."""
CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def set_spin_count(processes: int = 1, *, only_if_busy: bool = False) -> None:
    """Set `GOMP_SPINCOUNT` for a job of this many processes here, unless the user or the job's launcher has.

    OpenMP reads it as torch loads. Child processes inherit it, and so do not take their siblings for other load.
    """
    if {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"} & os.environ.keys() or "torch" in sys.modules or sys.platform != "linux":
        return
    cores, given = os.sched_getaffinity(0), os.environ.get("OMP_NUM_THREADS", "")
    threads = int(given) if given.isdecimal() else max(1, len(cores) // processes)
    # A lone thread never waits for another. Half a core allows for the coarse ticks and for small daemons.
    needed = processes * threads - 0.5
    if threads > 1 and all(min(_free_cores(cores), _quota()) < needed for _ in range(SAMPLES)):
        os.environ["GOMP_SPINCOUNT"] = str(BUSY_SPIN_COUNT)
    elif not only_if_busy:
        os.environ["GOMP_SPINCOUNT"] = str(IDLE_SPIN_COUNT)


def _free_cores(cores: set[int]) -> float:
    """How many of `cores` other programs leave unused, over a short sample. The job's other ranks are not others."""
    parent = psutil.Process().parent() if "LOCAL_RANK" in os.environ else None
    ranks = [child for child in parent.children() if _is_rank(child)] if parent else []

    def unused_seconds() -> float:
        idle = sum(each.idle + each.iowait for core, each in enumerate(psutil.cpu_times(percpu=True)) if core in cores)
        return float(idle + sum(sum(rank.cpu_times()[:2]) for rank in ranks))

    try:
        before, began = unused_seconds(), time.monotonic()
        time.sleep(SAMPLE_SECONDS)
        return (unused_seconds() - before) / (time.monotonic() - began)
    except (OSError, psutil.Error):  # the short spin is the one that never costs much
        return 0


def _is_rank(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return "LOCAL_RANK" in process.environ()
    return False


def _quota() -> float:
    """A container's limit in cores. Spinning uses it up as work does."""
    with suppress(OSError, ValueError):
        allowed, period = CPU_QUOTA.read_text().split()
        return int(allowed) / int(period)
    return float("inf")
