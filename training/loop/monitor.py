"""Watching the loss: the log, the stop on a non-finite value, and the warning at chance level."""

import logging
import math
import time
from collections import deque
from typing import Any

import torch
from torch import Tensor

from mcreason.common.errors import Diverged
from mcreason.training.distributed.cluster import Cluster
from mcreason.training.loop.schedule import Schedule
from mcreason.training.loop.task import Task
from mcreason.training.runs.metrics_log import MetricsLog

log = logging.getLogger(__name__)

CHANCE_WINDOW = 200


class Monitor:
    """Losses stay on the device until `flush`, so that other steps never wait for it."""

    def __init__(
        self, task: Task, schedule: Schedule, cluster: Cluster, metrics_log: MetricsLog | None, done: dict[str, Any]
    ):
        self.task, self.schedule, self.cluster, self.metrics_log = task, schedule, cluster, metrics_log
        self.began = time.monotonic() - done["seconds"]
        self.totals = {key: done[key] for key in ("examples", "tokens", "training_seconds")}
        # The right answers since the last logged step are saved too, so that a resumed run logs the same accuracy.
        self.totals |= {key: done[key] for key in ("correct", "answered") if key in done}
        self._counts_answers = False
        self.loss = math.nan
        self._waiting: list[tuple[int, Tensor]] = []
        self._recent: deque[float] = deque(maxlen=max(20, min(CHANCE_WINDOW, schedule.steps // 2)))
        self._warned = False
        self.restart_clock()

    def seconds(self) -> float:
        return time.monotonic() - self.began

    def restart_clock(self) -> None:
        """Leave the time since the last `flush`, spent on evaluating or saving, out of the throughput."""
        self._since = time.monotonic()

    def record(self, step: int, loss: Tensor, norm: Tensor, num_correct: Tensor | None = None) -> None:
        self._counts_answers = num_correct is not None
        correct = torch.zeros_like(loss) if num_correct is None else num_correct.to(loss.dtype)
        self._waiting.append((step, torch.stack([loss, norm / self.cluster.world_size, correct])))

    def flush(self, write: bool) -> None:
        """Check all steps since the last call, and log the newest if `write`. Every process must call this."""
        steps = [step for step, _ in self._waiting]
        values = self.cluster.accelerator.reduce(torch.stack([row for _, row in self._waiting]), "sum").tolist()
        self._waiting.clear()
        for step, (self.loss, norm, _) in zip(steps, values, strict=True):
            norm = norm if norm >= 0 else math.inf  # DeepSpeed's word for it is -1
            self._check(step, self.loss, norm)
        seen = [index for step in steps for index in self.schedule.indices(step)]
        tokens, elapsed = sum(self.task.sizes[index] for index in seen), time.monotonic() - self._since
        self.totals["examples"] += len(seen)
        self.totals["tokens"] += tokens
        self.totals["training_seconds"] += elapsed
        if self._counts_answers:
            self.totals["correct"] = self.totals.get("correct", 0) + round(sum(row[2] for row in values))
            self.totals["answered"] = self.totals.get("answered", 0) + len(seen)
        self.restart_clock()
        if write:
            accuracy = {}
            if self._counts_answers:
                accuracy["accuracy"] = self.totals.pop("correct") / self.totals.pop("answered")
            self.write(
                step,
                loss=self.loss,
                **accuracy,
                lr=self.schedule.lr_scale(step) * self.schedule.settings.lr,
                grad_norm=norm if math.isfinite(norm) else None,
                epoch=step / self.schedule.steps_per_epoch,
                examples_per_second=len(seen) / elapsed,
                tokens_per_second=tokens / elapsed,
            )

    def write(self, step: int, **figures: float | None) -> None:
        if self.metrics_log:
            self.metrics_log.write({"step": step, **figures, "seconds": round(self.seconds(), 3)})

    def _check(self, step: int, loss: float, norm: float) -> None:
        # In fp16 an infinite gradient is routine: the step is skipped and the loss scale is lowered.
        if not math.isfinite(loss) or not (math.isfinite(norm) or self.cluster.precision == "fp16"):
            raise Diverged(
                f"the {'gradient' if math.isfinite(loss) else 'loss'} is not finite at step {step}, "
                f"on {', '.join(self.task.identify(self.schedule.indices(step)))}. Nothing was saved after it. "
                "Try a lower learning rate, or bf16 or fp32 as train.precision."
            )
        if step > self.schedule.warmup:
            self._recent.append(loss)
        if self.task.chance_loss and not self._warned and len(self._recent) == self._recent.maxlen:
            mean = sum(self._recent) / len(self._recent)
            if mean > 0.99 * self.task.chance_loss:
                self._warned = True
                log.warning(
                    "The loss is still at chance level: %.3f over the last %d steps, and chance is %.3f. "
                    "Large encoders sometimes never leave it; try a lower train.lr or another train.seed.",
                    *(mean, len(self._recent), self.task.chance_loss),
                )
