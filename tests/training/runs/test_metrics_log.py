import resource

import pytest

from mcreason.common.errors import UserError
from mcreason.training.runs.metrics_log import MetricsLog, read_metrics

LINE = {"step": 1, "loss": 1.5, "lr": 0.5, "accuracy": 0.5}


@pytest.mark.parametrize("name", ["metrics.jsonl", "tensorboard"])
def test_no_room_for_a_figure_is_a_message_with_the_path(tmp_path, name):
    log = MetricsLog(tmp_path, 0)
    log.write(LINE)
    (events,) = tmp_path.glob("tensorboard/*")
    line_bytes = (tmp_path / "metrics.jsonl").stat().st_size
    assert events.stat().st_size > 2 * line_bytes  # so a second line fits where a second event does not
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (line_bytes * (2 if name == "tensorboard" else 1), limits[1]))
    try:
        with pytest.raises(UserError, match=f"no room to write .*/{name}: .*free some space"):
            log.write(LINE | {"step": 2})
        log.close(finished=False)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert read_metrics(tmp_path)[0] == LINE
