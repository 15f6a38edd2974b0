"""The score on dev before the first step."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from mcreason.common.files import read_json, write_json
from mcreason.common.question import Question
from mcreason.inference import scoring
from mcreason.modeling.config import ModelConfig
from mcreason.modeling.reader import Reader
from mcreason.training.config.loading import flatten
from mcreason.training.config.recipe import Recipe
from mcreason.training.feature_cache import FeatureSet
from mcreason.training.loop.stepper import Stepper
from mcreason.training.reader_task import predict
from mcreason.training.runs.init_from import is_missing_path, local_model, model_settings
from mcreason.training.runs.names import UNTRAINED
from mcreason.training.runs.run_folder import has_progress

log = logging.getLogger(__name__)


def score_untrained(loop: Stepper, reader: Reader, dev: Iterable[Question], recipe: Recipe) -> dict[str, Any]:
    """Return the summary's `untrained`. It is kept, since a resumed run may lack the weights of `train.init_from`."""
    cluster, folder = loop.cluster, Path(recipe.output).expanduser()
    path = folder / UNTRAINED
    scores, begun = cluster.on_main(lambda: (read_json(path) if path.exists() else {}, has_progress(folder)))
    # Earlier releases recorded no layout, and scored in the run's own.
    if "layout" not in scores and not (begun and recipe.train.init_from):
        config = _as_it_was_trained(recipe)
        features = FeatureSet(dev, reader.backbone.featurizer(config, reader.head))
        with loop.engine.autocast():
            probabilities = predict(reader.eval(), features, cluster, loop.fit.tokens)
        scores = scoring.scores(probabilities, features.column("label").tolist()) | {"layout": config.layout}
        cluster.on_main(lambda: write_json(path, scores))
        log.info("Step 0: dev_accuracy %.4g", scores["accuracy"])
    return {"untrained": scores} if scores else {}


def _as_it_was_trained(recipe: Recipe) -> ModelConfig:
    """Return the run's model with the inputs that its first weights know, which is how `evaluate` scores them."""
    model = recipe.model
    origin = recipe.train.init_from or local_model(model.backbone)
    if not origin:
        return replace(model, layout="separate", evidence_position="first" if model.entailment else "last")
    earlier = {} if is_missing_path(str(origin)) else flatten(model_settings(str(origin)))
    layout = earlier.get("model.layout", "separate" if earlier else model.layout)
    return replace(
        model, layout=layout, evidence_position=earlier.get("model.evidence_position", model.evidence_position)
    )
