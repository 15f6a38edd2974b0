"""The one training loop, for readers and generators alike."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from mcreason.common.errors import DamagedFile, OutOfMemory, is_out_of_memory
from mcreason.common.files import recover
from mcreason.inference.checkpoint import frozen_digest
from mcreason.training.config.loop_config import LoopConfig, TrainConfig
from mcreason.training.distributed import memory
from mcreason.training.distributed.cluster import Cluster
from mcreason.training.loop import signals
from mcreason.training.loop.monitor import Monitor
from mcreason.training.loop.profiler import StepProfiler
from mcreason.training.loop.stepper import Stepper
from mcreason.training.loop.task import Evaluation, Task
from mcreason.training.runs import best_model, checkpoints
from mcreason.training.runs.answers import write_evaluation
from mcreason.training.runs.metrics_log import MetricsLog
from mcreason.training.runs.names import CHECKPOINTS

log = logging.getLogger(__name__)


class Trainer(Stepper):
    """Trains `task` in `folder`, from the newest checkpoint there, and leaves the best model in `folder/model`."""

    task: Task

    def __init__(self, task: Task, settings: LoopConfig, cluster: Cluster, section: str = "train") -> None:
        # Taken first, as a backend may round them to 16 bits.
        frozen = {name: value.data for name, value in task.model.named_parameters() if not value.requires_grad}
        self.frozen_digest = frozen_digest(frozen)
        super().__init__(task, settings, cluster, section)
        self.at = 0
        self.best: dict[str, Any] | None = None
        self.damage: DamagedFile | None = None
        """Why the best model is not in the folder, until it has been made again or beaten."""

    def run(self, folder: Path, model_files: Sequence[str] = ()) -> dict[str, Any]:
        """Returns the best evaluation's metrics, with figures on the training itself."""
        try:
            monitor = self._run(folder, model_files)
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error):
                raise OutOfMemory(f"out of memory at step {self.at}. {self.remedies()}") from error
            raise
        if self.damage and self.best:
            raise best_model.beyond_repair(folder, self.damage, self.best["step"])
        self.engine.close()
        return self._report(monitor)

    def _run(self, folder: Path, model_files: Sequence[str]) -> Monitor:
        cluster = self.cluster
        done = self._resume(folder, model_files)
        self.at = done["step"]
        if isinstance(self.settings, TrainConfig) and self.settings.profile:
            self.profiler = StepProfiler(self.task.model, cluster, folder, self.at + 1, self.schedule.steps)
        with signals.deferred() as stop_request:
            metrics_log = MetricsLog(folder, self.at, self.settings) if cluster.is_main else None
            monitor = Monitor(self.task, self.schedule, cluster, metrics_log, done)
            finished = False
            try:
                self._train(folder, monitor, stop_request)
                finished = True
            finally:
                if metrics_log:
                    metrics_log.close(finished)
                if self.profiler:
                    self.profiler.close()
            if cluster.any(stop_request.made)[0]:  # it came during the last evaluation
                raise signals.Stopped(f"Stopped after step {self.at}, the last, and saved")
        return monitor

    def _train(self, folder: Path, monitor: Monitor, stop_request: signals.StopRequest) -> None:
        cluster, settings, schedule = self.cluster, self.settings, self.schedule
        saved_step, saved_time = self.at, time.monotonic()
        if self.at and schedule.evaluates(self.at):  # a checkpoint comes before its step's evaluation
            self._evaluate(folder, self.at, monitor)
        with cluster.progress(desc=self.task.name, total=schedule.steps, initial=self.at, unit="step") as bar:
            while not self._finished():
                self.at = step = self.at + 1
                monitor.record(step, *self.step(step), self.num_correct)
                bar.update()

                overdue = time.monotonic() - saved_time > 60 * settings.save_minutes
                stop, overdue = cluster.any(stop_request.made, overdue)
                logs, saves = schedule.logs(step), stop or overdue or schedule.saves(step)
                if logs or saves or schedule.evaluates(step):
                    monitor.flush(write=logs)
                    bar.set_postfix(loss=f"{monitor.loss:.4f}", refresh=False)
                if saves:
                    self._save(folder, step, monitor)
                    saved_step, saved_time = step, time.monotonic()
                if stop:
                    raise signals.Stopped(f"Stopped at step {step} of {schedule.steps}, and saved")
                if schedule.evaluates(step):
                    self._evaluate(folder, step, monitor)
        if saved_step != self.at and (schedule.saves_last or cluster.any(stop_request.made)[0]):
            self._save(folder, self.at, monitor)

    def _finished(self) -> bool:
        waited = (self.at - self.best["step"]) // self.schedule.eval_every if self.best else 0
        return self.at >= self.schedule.steps or waited >= (self.settings.patience or self.schedule.steps)

    def _evaluate(self, folder: Path, step: int, monitor: Monitor) -> None:
        result = self._score(folder, step)
        if metrics := result["metrics"]:
            monitor.write(step, **metrics, progress=step / self.schedule.steps)
            log.info("Step %d: %s", step, ", ".join(f"{key} {value:.4g}" for key, value in metrics.items()))
        if self.best is None or result["score"] > self.best["score"]:
            self._keep(folder, result)
        monitor.restart_clock()

    def _score(self, folder: Path, step: int) -> dict[str, Any]:
        self.task.model.eval()
        with torch.no_grad(), self.engine.autocast():
            score, metrics, credits = self.task.evaluate(self.cluster, self.fit.tokens) or Evaluation(step, {})
        if credits and self.cluster.is_main:
            write_evaluation(folder, step, credits)
        return {"step": step, "score": score, "metrics": metrics}

    def _keep(self, folder: Path, result: dict[str, Any]) -> None:
        """Make the model that has just been scored the best one."""
        weights = self.engine.master_weights()
        if self.cluster.is_main:
            best_model.save(folder, result, lambda aside: self.task.save(aside, weights))
        self.cluster.wait()
        self.best, self.damage = result, None

    def _save(self, folder: Path, step: int, monitor: Monitor) -> None:
        schedule = self.schedule
        epoch, place = divmod(step, schedule.steps_per_epoch)
        progress = {
            "step": step,
            "schedule": {"steps": schedule.steps, "warmup": schedule.warmup, "lr": self.settings.lr},
            "data": {"seed": self.settings.seed, "epoch": epoch, "seen": place * self.settings.global_batch_size},
            "best": self.best,
            "frozen": self.frozen_digest,
            "seconds": monitor.seconds(),
            **monitor.totals,
        }
        checkpoints.save(folder / CHECKPOINTS, self.engine, progress, self.settings.keep_checkpoints)
        monitor.restart_clock()

    def _resume(self, folder: Path, model_files: Sequence[str]) -> dict[str, Any]:
        def look() -> tuple[Path | None, dict[str, Any] | None, DamagedFile | None]:
            recover(folder)
            path = checkpoints.newest(folder / CHECKPOINTS)
            try:  # the saved model may be newer than the checkpoint, so it is the one that knows the best so far
                return path, best_model.verify(folder, model_files), None
            except DamagedFile as damage:
                return path, None, damage

        path, self.best, damage = self.cluster.on_main(look)
        if path is None:
            return {"step": 0, "seconds": 0.0, "examples": 0, "tokens": 0, "training_seconds": 0.0}
        self.cluster.wait_for(path)
        state = checkpoints.load(path, self.engine, self.frozen_digest)
        if damage and state["best"]:
            self.best, self.damage = state["best"], damage
            if self._rebuild(folder, state["best"]["step"]):
                checkpoints.load(path, self.engine, self.frozen_digest)
        log.info("Resuming from step %d (%s)", state["step"], path)
        return state

    def _rebuild(self, folder: Path, best_step: int) -> bool:
        """Make the best model again, by repeating the steps since a checkpoint before it, if one is left."""
        path = self.cluster.on_main(lambda: checkpoints.newest(folder / CHECKPOINTS, up_to=best_step))
        if path is None:
            log.warning("%s. Only a better model than that of step %d can now take its place.", self.damage, best_step)
            return False
        log.warning("%s. Making the model of step %d again, from %s.", self.damage, best_step, path)
        self.cluster.wait_for(path)
        start = checkpoints.load(path, self.engine, self.frozen_digest)["step"]
        for step in range(start + 1, best_step + 1):
            self.step(step)
        self._keep(folder, self._score(folder, best_step))
        return True

    def _report(self, monitor: Monitor) -> dict[str, Any]:
        assert self.best is not None
        totals = monitor.totals
        return {
            **self.best["metrics"],
            "best_step": self.best["step"],
            "steps": self.at,
            "seconds": round(monitor.seconds(), 1),
            "examples_per_second": totals["examples"] / totals["training_seconds"],
            "tokens_per_second": totals["tokens"] / totals["training_seconds"],
            "peak_memory_bytes": max(self.cluster.gather(memory.peak_bytes(self.cluster.device))),
            "micro_batch_tokens": self.fit.tokens,
            "gradient_checkpointing": self.fit.checkpointing,
            "engine": type(self.engine.wrapped).__name__,
        }
