"""Whether a run's evidence helps its reader on dev."""

import logging
from collections.abc import Iterable

from mcreason.common.process_group import Group
from mcreason.common.question import Question
from mcreason.inference import scoring
from mcreason.modeling.evidence.controls import mismatched
from mcreason.modeling.reader import Reader
from mcreason.training.feature_cache import FeatureSet
from mcreason.training.reader_task import predict

log = logging.getLogger(__name__)


def evidence_effect(
    reader: Reader, dev: Iterable[Question], accuracy: float, group: Group, budget: int
) -> dict[str, float]:
    """Dev accuracy with each question's evidence, which is `accuracy`, without any, and with another question's.

    `reader` has the saved model's weights, and is in evaluation mode. Every process calls this.
    """

    def score(questions: list[Question]) -> float:
        features = FeatureSet(questions, reader.featurizer())
        probabilities = predict(reader, features, group, budget)
        return float(scoring.scores(probabilities, features.column("label").tolist())["accuracy"])

    questions = list(dev)
    without, other = score([question.without_evidence() for question in questions]), score(mismatched(questions))
    figures = f"{accuracy:.1%} with its evidence, {without:.1%} without, and {other:.1%} with another question's"
    if accuracy > max(without, other):
        log.info("On dev the model scores %s", figures)
    else:
        log.warning(
            "The evidence does not help on dev: the model scores %s. Try evidence.min_relevance=0.1, "
            "model.evidence_position=first, another source or, for facts, evidence.factual.filters.use_options=false, "
            "and compare a run with evidence.sources=[].",
            figures,
        )
    return {"with_evidence": accuracy, "without_evidence": without, "mismatched_evidence": other}
