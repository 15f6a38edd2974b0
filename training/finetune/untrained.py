"""The score on dev before the first step."""

import logging
from pathlib import Path
from typing import Any

from mcreason.common.files import read_json, write_json
from mcreason.inference import scoring
from mcreason.training.loop.stepper import Stepper
from mcreason.training.reader_task import ReaderTask, predict
from mcreason.training.runs.run_folder import has_progress

log = logging.getLogger(__name__)

UNTRAINED = "untrained.json"


def score_untrained(loop: Stepper, task: ReaderTask, folder: Path) -> dict[str, Any]:
    """The summary's `untrained`. It is kept, since a resumed run may have lost the weights that it started from."""
    cluster, path = loop.cluster, folder / UNTRAINED
    if task.dev is None:
        return {}
    scores, begun = cluster.on_main(lambda: (read_json(path) if path.exists() else None, has_progress(folder)))
    if not scores and not begun:
        with loop.engine.autocast():
            probabilities = predict(task.model.eval(), task.dev, cluster, loop.fit.tokens)
        scores = scoring.scores(probabilities, task.dev.column("label").tolist())
        cluster.on_main(lambda: write_json(path, scores))
        log.info("Step 0: dev_accuracy %.4g", scores["accuracy"])
    return {"untrained": scores} if scores else {}
