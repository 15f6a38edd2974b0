import json
import signal

import pytest

from mcreason.training.config.loop_config import TrainConfig
from mcreason.training.runs import trackers
from mcreason.training.runs.metrics_log import MetricsLog, read_metrics
from support import background, steps, wait_until


@pytest.fixture(autouse=True)
def local_only(monkeypatch, tmp_path):
    """No tracker may contact a server."""
    variables = {"MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db", "MLFLOW_DISABLE_TELEMETRY": "true"}
    variables |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "DO_NOT_TRACK": "true"}
    variables |= {f"WANDB_{kind}_DIR": str(tmp_path / "wandb") for kind in ("CACHE", "CONFIG", "DATA")}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)


def log_steps(folder, name, done, last, finished=True):
    """As a run that resumes after step `done` would."""
    metrics = MetricsLog(folder, done, TrainConfig(report_to=[name] if name else []))
    for step in range(done + 1, last + 1):
        metrics.write({"step": step, "loss": 1 / step})
    metrics.close(finished)


@pytest.mark.slow
def test_a_stopped_and_resumed_two_process_run_has_each_step_once_in_mlflow(job, tmp_path):
    mlflow = pytest.importorskip("mlflow")
    job |= {"train.report_to": "[mlflow]", "train.max_steps": 60, "train.eval_every": 20}
    with background(job.argv("--processes", "2"), tmp_path / "log") as process:
        wait_until(lambda: len(steps(job.folder)) >= 2, process)
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 75, (tmp_path / "log").read_text()
    assert len(steps(job.folder)) < 60
    client = mlflow.MlflowClient()
    experiments = [client.get_experiment_by_name("mcreason").experiment_id]
    assert [run.info.status for run in client.search_runs(experiments)] == ["KILLED"]

    job.launch("--processes", "2", "--profile")
    (run,) = client.search_runs(experiments)
    assert (run.info.status, run.data.params["train.max_steps"]) == ("FINISHED", "60")
    for curve, key in ("train/loss", "loss"), ("train/accuracy", "accuracy"), ("dev/loss", "dev_loss"):
        history = sorted((point.step, point.value) for point in client.get_metric_history(run.info.run_id, curve))
        assert history == [(line["step"], line[key]) for line in read_metrics(job.folder) if key in line]
    assert [line["step"] for line in steps(job.folder)] == list(range(1, 61))
    assert len(json.loads((job.folder / "profile/phases.json").read_text())["milliseconds_per_step"]) == 2
    assert len(list(job.folder.glob("profile/trace-rank*.json"))) == 2


@pytest.mark.slow
def test_wandb_offline_gets_earlier_steps_once_and_keeps_its_run(tmp_path, monkeypatch):
    wandb = pytest.importorskip("wandb")
    from accelerate import PartialState

    PartialState()
    folder, sent, log = tmp_path / "run", [], wandb.Run.log

    def record(run, values, **options):
        sent.append((run.id, run.offline, values["step"], values["train/loss"]))
        log(run, values, **options)

    monkeypatch.setattr(wandb.Run, "log", record)
    try:
        log_steps(folder, None, 0, 2)
        log_steps(folder, "wandb", 2, 5, finished=False)
        log_steps(folder, "wandb", 3, 6)  # its checkpoint is from step 3
    finally:
        wandb.teardown()
    run_id = json.loads((folder / "trackers.json").read_text())["wandb"]["id"]
    assert sent == [(run_id, True, step, 1 / step) for step in range(1, 7)]
    stored = [path.read_bytes() for path in folder.glob(f"wandb/offline-run-*/run-{run_id}*.wandb")]
    assert stored and all(b"train/loss" in content for content in stored)


def test_a_tracker_that_fails_is_dropped_and_catches_up(tmp_path, monkeypatch, caplog):
    sent, failures = [], [ConnectionError("no route")]

    class Flaky:
        id = "one"

        def __init__(self, *_):
            self.tracker = self

        def log(self, scalars, step):
            if step == 2 and failures:
                raise failures.pop()
            sent.append(step)

        def close(self, finished):
            pass

        def store_init_configuration(self, values):
            pass

    monkeypatch.setitem(trackers._KINDS, "mlflow", Flaky)
    log_steps(tmp_path, "mlflow", 0, 3)
    assert sent == [1] and len(steps(tmp_path)) == 3 and "without mlflow, which failed: no route" in caplog.text
    log_steps(tmp_path, "mlflow", 3, 4)
    assert sent == [1, 2, 3, 4]
