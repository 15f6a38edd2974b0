"""Timing and profiling steps, and the phases inside them, in the same way for every contender."""

import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch.profiler import profile

from mcreason.modeling.reader import Reader
from mcreason.training.distributed import memory

T = TypeVar("T")


class Stopwatch:
    """Measures from `start` to `stop`. On a GPU the phases are marked with events, so nothing waits for it meanwhile.

    With `trace`, it also writes a profile of that time there, and a table of its operators beside it.
    """

    def __init__(self, device: torch.device, trace: Path | None = None) -> None:
        self.device, self.gpu, self.trace = device, device.type == "cuda", trace
        self.marks: list[tuple[str, Any]] = []

    def watch(self, reader: Reader, optimizer: torch.optim.Optimizer | None = None) -> None:
        reader.encoder.register_forward_pre_hook(lambda *_: self.enter("encoder"))
        reader.head.register_forward_pre_hook(lambda *_: self.enter("head"))
        reader.head.register_forward_hook(lambda *_: self.enter("backward" if optimizer else "data"))
        if optimizer:
            optimizer.register_step_pre_hook(lambda *_: self.enter("optimizer"))

    def as_data(self, collate: Callable[..., T]) -> Callable[..., T]:
        def timed(*arguments: Any) -> T:
            self.enter("data")
            return collate(*arguments)

        return timed

    def enter(self, phase: str) -> None:
        if self.gpu:
            event = torch.cuda.Event(enable_timing=True)
            event.record()
        self.marks.append((phase, event if self.gpu else time.perf_counter()))

    def start(self) -> None:
        if self.trace:
            self._profiler = profile()
            self._profiler.start()
        self._began = self._now()
        self.marks.clear()
        self.enter("data")

    def stop(self) -> None:
        self.enter("end")
        self.seconds, self.peak_bytes = self._now() - self._began, memory.peak_bytes(self.device)
        spent: Counter[str] = Counter()
        for (phase, begin), (_, end) in zip(self.marks, self.marks[1:], strict=False):
            spent[phase] += begin.elapsed_time(end) / 1000 if self.gpu else end - begin
        self.phases: dict[str, float] = dict(spent)
        if self.trace:
            self._profiler.stop()
            self._profiler.export_chrome_trace(str(self.trace))
            order = "self_device_time_total" if self.gpu else "self_cpu_time_total"
            table = self._profiler.key_averages().table(sort_by=order, row_limit=30)
            self.trace.with_suffix(".txt").write_text(table, encoding="utf-8")

    def _now(self) -> float:
        if self.gpu:
            torch.cuda.synchronize()
        return time.perf_counter()
