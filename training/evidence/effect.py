"""Whether a run's evidence helps its reader on dev."""

import logging

from mcreason.common.process_group import Group
from mcreason.inference import scoring
from mcreason.modeling.reader import Reader
from mcreason.training.feature_cache import FeatureSet
from mcreason.training.reader_task import predict

log = logging.getLogger(__name__)


def evidence_effect(reader: Reader, bare: FeatureSet, accuracy: float, group: Group, budget: int) -> dict[str, float]:
    """Compare `accuracy`, which is dev's with evidence, with that on `bare`, the same questions without.

    Only for a reader that trained on both kinds: any other loses accuracy merely because the input is new to it.
    `reader` has the saved model's weights, and is in evaluation mode. Every process calls this.
    """
    without = scoring.scores(predict(reader, bare, group, budget), bare.column("label").tolist())["accuracy"]
    if accuracy <= without:
        log.warning(
            "The evidence does not help on dev: the model scores %.1f%% with it and %.1f%% without. Try "
            "evidence.min_relevance=0.1, model.evidence_position=first, another source or, for facts, "
            "evidence.factual.filters.use_options=false.",
            100 * accuracy,
            100 * without,
        )
    return {"with_evidence": accuracy, "without_evidence": without}
