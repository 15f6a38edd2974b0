"""`train --profile`: a few steps timed by phase on every rank, and a few more traced."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.profiler import ProfilerActivity, profile, record_function, supported_activities

from mcreason.common.files import atomic_write, write_json
from mcreason.common.markdown import markdown_table
from mcreason.training.distributed.cluster import Cluster
from mcreason.training.distributed.engine import MicroBatch
from mcreason.training.runs.names import PROFILE

log = logging.getLogger(__name__)

PHASES = ("data", "forward", "wait", "backward", "optimizer")
"""`wait` is for the slowest rank's forward pass. `backward` includes reducing the gradients."""
TIMED_STEPS, TRACED_STEPS = 5, 3


class StepProfiler:
    """Skips one step, which warms up. Timing waits for the device and tracing slows the host, so no step has both."""

    def __init__(self, model: nn.Module, cluster: Cluster, folder: Path, first: int, last: int) -> None:
        """`first` and `last` are the steps that the run has yet to take."""
        self.model, self.cluster, self.folder = model, cluster, folder / PROFILE
        available = max(0, last - first)
        traced = min(TRACED_STEPS, available // 2)
        self.timed = range(first + 1, first + 1 + min(TIMED_STEPS, available - traced))
        self.traced = range(self.timed.stop, self.timed.stop + traced)
        if not traced:
            log.warning("A whole profile takes at least 3 steps, and this run has %d left.", last - first + 1)
        self.seconds = dict.fromkeys(PHASES, 0.0)
        self._since = 0.0
        self._trace: profile | None = None

    @contextmanager
    def watch(self, step: int, micro_batches: Iterable[MicroBatch]) -> Iterator[Iterable[MicroBatch]]:
        """Around one step, which must draw its micro-batches from what this yields. Every process calls this."""
        if step in self.timed:
            with self._timing():
                yield self._timed(micro_batches)
            if step == self.timed[-1]:
                self._write_table()
        elif step in self.traced:
            if self._trace is None:
                on_gpu = [ProfilerActivity.CUDA] if self.cluster.device.type == "cuda" else []
                self._trace = profile(activities=supported_activities() & {ProfilerActivity.CPU, *on_gpu})
                self._trace.start()
            with record_function(f"step {step}"):
                yield micro_batches
            if step == self.traced[-1]:
                self.close()
        else:
            yield micro_batches

    def close(self) -> None:
        """Write the trace as far as it has got."""
        if trace := self._trace:
            self._trace = None
            trace.stop()
            with atomic_write(self.folder / f"trace-rank{self.cluster.rank}.json") as aside:
                trace.export_chrome_trace(str(aside))
            log.info("Each rank's trace is in %s. Perfetto or chrome://tracing opens it.", self.folder)

    @contextmanager
    def _timing(self) -> Iterator[None]:
        def after_forward(*_: Any) -> None:
            self._lap("forward")
            self.cluster.wait()
            self._lap("wait")

        with self.model.register_forward_hook(after_forward):
            self.cluster.wait()
            self._lap(None)
            yield
            self._lap("optimizer")

    def _timed(self, micro_batches: Iterable[MicroBatch]) -> Iterator[MicroBatch]:
        for micro_batch in micro_batches:
            self._lap("data")
            yield micro_batch
            self._lap("backward")

    def _lap(self, phase: str | None) -> None:
        if self.cluster.device.type == "cuda":
            torch.cuda.synchronize(self.cluster.device)
        now = time.perf_counter()
        if phase:
            self.seconds[phase] += now - self._since
        self._since = now

    def _write_table(self) -> None:
        ranks = self.cluster.gather({phase: 1000 * total / len(self.timed) for phase, total in self.seconds.items()})
        if self.cluster.is_main:
            rows: list[list[object]] = [["rank", *PHASES, "step"]]
            for rank, times in enumerate(ranks):
                rows.append([rank, *(f"{value:.1f}" for value in (*times.values(), sum(times.values())))])
            write_json(self.folder / "phases.json", {"steps": list(self.timed), "milliseconds_per_step": ranks})
            log.info(
                "Milliseconds a step, over steps %d to %d:\n%s", self.timed[0], self.timed[-1], markdown_table(rows)
            )
