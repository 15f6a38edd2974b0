"""Sending a run's metrics to W&B or MLflow through Accelerate's trackers, each step once, however often it resumes."""

import logging
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mcreason.common.errors import UserError
from mcreason.common.files import read_json, write_json

log = logging.getLogger(__name__)

TRACKERS = "trackers.json"
PROJECT = "mcreason"


def check_installed(names: Iterable[str]) -> None:
    for name in names:
        if find_spec(name) is None:
            raise UserError(f"train.report_to has {name}, which is not installed: pip install {name}")


class _MLflowRun:
    def __init__(self, folder: Path, run_id: str | None) -> None:
        from accelerate.tracking import MLflowTracker
        from mlflow import MlflowClient
        from mlflow.exceptions import MlflowException

        try:
            if run_id and MlflowClient().get_run(run_id).info.lifecycle_stage == "deleted":
                run_id = None
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            run_id = None  # the run has moved to a machine with another store
        self.tracker = MLflowTracker(PROJECT, run_id=run_id, run_name=folder.name)
        self.tracker.start()
        self.id: str = self.tracker.tracker.info.run_id

    def log(self, scalars: Mapping[str, float], step: int) -> None:
        self.tracker.log(dict(scalars), step=step)

    def close(self, finished: bool) -> None:
        import mlflow

        mlflow.end_run("FINISHED" if finished else "KILLED")  # Accelerate's `finish` always says FINISHED


class _WandbRun:
    def __init__(self, folder: Path, run_id: str | None) -> None:
        from accelerate.tracking import WandBTracker

        self.id: str = run_id or os.environ.get("WANDB_RUN_ID") or uuid.uuid4().hex[:12]
        self.tracker = WandBTracker(
            os.environ.get("WANDB_PROJECT", PROJECT),
            id=self.id,
            resume="allow",
            name=os.environ.get("WANDB_NAME", folder.name),
            dir=os.environ.get("WANDB_DIR", str(folder)),
            settings={"console": "off"},
        )
        self.tracker.start()
        # W&B drops what comes for a step that it has closed, as a resumed run's first evaluation can.
        self.tracker.tracker.define_metric("*", step_metric="step")

    def log(self, scalars: Mapping[str, float], step: int) -> None:
        self.tracker.log({**scalars, "step": step})

    def close(self, finished: bool) -> None:
        self.tracker.tracker.finish(exit_code=0 if finished else 1)


_KINDS: dict[str, type[_MLflowRun | _WandbRun]] = {"mlflow": _MLflowRun, "wandb": _WandbRun}


class Trackers:
    """`trackers.json` has each tracked run's id and the last line that it got, since a tracker cannot forget one.

    A tracker that fails is dropped with a warning, and catches up when the run is next resumed.
    """

    def __init__(self, folder: Path, names: Iterable[str], settings: Mapping[str, Any]) -> None:
        self.path = folder / TRACKERS
        self.state = read_json(self.path) if self.path.exists() else {}
        self.runs: dict[str, _MLflowRun | _WandbRun] = {}
        for name in dict.fromkeys(names):
            with self._guard(name):
                known_id = self.state.get(name, {}).get("id")
                self.runs[name] = run = _KINDS[name](folder, known_id)
                if run.id != known_id:
                    self.state[name] = {"id": run.id, "sent": [0, False]}
                    write_json(self.path, self.state)
                    run.tracker.store_init_configuration(dict(settings))

    def log(self, scalars: Mapping[str, float], step: int, is_evaluation: bool) -> None:
        position = [step, is_evaluation]
        for name, run in list(self.runs.items()):
            if position > self.state[name]["sent"]:
                with self._guard(name):
                    run.log(scalars, step)
                    self.state[name]["sent"] = position
                    write_json(self.path, self.state)

    def close(self, finished: bool) -> None:
        for name, run in list(self.runs.items()):
            with self._guard(name):
                run.close(finished)

    @contextmanager
    def _guard(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the trackers' errors share no narrower class
            cause = (str(error).strip() or repr(error)).splitlines()[0]
            log.warning("Training goes on without %s, which failed: %s. metrics.jsonl has every figure.", name, cause)
            if run := self.runs.pop(name, None):
                with suppress(Exception):
                    run.close(finished=False)
