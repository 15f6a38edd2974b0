"""Timing steps, and the phases inside them, in the same way for every contender."""

import time
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from mcreason.modeling.reader import Reader

T = TypeVar("T")


class Stopwatch:
    """Between `start` and `stop`. On a GPU the phases are marked with events, so nothing waits for it meanwhile."""

    def __init__(self, device: torch.device) -> None:
        self.gpu = device.type == "cuda"
        self.marks: list[tuple[str, Any]] = []
        self.seconds = 0.0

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
        self._began = self._now()
        self.marks.clear()
        self.enter("data")

    def stop(self) -> None:
        self.enter("end")
        self.seconds = self._now() - self._began
        spent: Counter[str] = Counter()
        for (phase, begin), (_, end) in zip(self.marks, self.marks[1:], strict=False):
            spent[phase] += begin.elapsed_time(end) / 1000 if self.gpu else end - begin
        self.phases = dict(spent)

    def _now(self) -> float:
        if self.gpu:
            torch.cuda.synchronize()
        return time.perf_counter()
