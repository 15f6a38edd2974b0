"""Opening any MODEL to answer with: a saved one, an NLI classifier or a causal language model."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mcreason.common.errors import UserError
from mcreason.common.question import Question
from mcreason.common.startup import without_gc
from mcreason.data.seen import NOTHING, SEEN, Seen
from mcreason.inference.abstention import HeldOut, Threshold, check_target, find_threshold
from mcreason.inference.locate import is_checkpoint, locate
from mcreason.inference.lookup import Lookup, LookupOptions, plan_lookup, source_folder
from mcreason.inference.prompts import BY_ENTAILMENT, Prompting
from mcreason.inference.scoring import credit

if TYPE_CHECKING:
    from mcreason.common.process_group import Group
    from mcreason.inference.answering import Answer, BaseAnswerer
    from mcreason.modeling.evidence.relevance import EvidenceSource

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadOptions:
    """The arguments of `mcreason.load`, and the flags of the commands that answer."""

    precision: str = "auto"
    head: Any = None
    """A head from outside mcreason that may be loaded: its class, or `package.module:Class`."""
    prompting: Prompting | None = None
    target_accuracy: float | None = None
    held_out: Iterable[Question] | None = None
    """Labelled questions that set the threshold for that target, in place of the model's own held-out answers."""
    lookup: LookupOptions = field(default_factory=LookupOptions)

    def __post_init__(self) -> None:
        if self.target_accuracy is not None:
            check_target(self.target_accuracy)
        elif self.held_out is not None:
            raise UserError("held-out questions set the threshold for abstaining, which needs a target accuracy")


class FoundModel:
    """A MODEL whose weights have not loaded. Finding one loads no torch, so a wrong name is refused at once."""

    def __init__(self, name: str | Path, options: LoadOptions | None = None) -> None:
        self.name, self.options = str(name), options or LoadOptions()
        self.kind, self.location = locate(name)
        self.prompting = self.options.prompting or Prompting()
        if self.options.prompting and self.kind != "causal":
            log.warning("%s is no untrained language model: scoring, chat and examples do not apply to it", name)
        self.scoring = {"saved": None, "nli": BY_ENTAILMENT, "causal": self.prompting.describe()}[self.kind]
        if self.options.lookup != LookupOptions():
            _ = self.lookup  # a bad corpus is refused now

    @cached_property
    def lookup(self) -> Lookup | None:
        """Where and how it looks evidence up, if it does. This refuses a model whose corpus cannot be found."""
        source = source_folder(Path(self.location)) if self.kind == "saved" else None
        return plan_lookup(self.name, source, self.options.lookup)

    @cached_property
    @without_gc()
    def mend(self) -> bool:
        """Whether a data set's known damage is repaired for it, as it was in training."""
        from mcreason.inference import saved

        return saved.read_manifest(Path(self.location))["mend"] if self.kind == "saved" else True

    @cached_property
    def seen(self) -> Seen:
        """What it was trained on by mcreason. A checkpoint's record is its run's."""
        folder = Path(self.location)
        if self.kind != "saved":
            return NOTHING
        return Seen.read((folder.resolve().parents[1] if is_checkpoint(folder) else folder) / SEEN)

    @without_gc()
    def open(self, group: "Group", *, with_corpus: bool = True) -> "BaseAnswerer":
        """With no corpus it is for answering without evidence: a model that needs one then retrieves nothing."""
        from mcreason.modeling.evidence.evidence_sources import nothing

        retrieved = self.open_corpus(group) if with_corpus else None
        model = self._load(group, retrieved if with_corpus else nothing)
        if retrieved and "retrieved" not in model.sources:
            model.add_retrieval(retrieved)
        return model

    def open_corpus(self, group: "Group") -> "EvidenceSource | None":
        from mcreason.modeling.evidence.retrieval.source import RetrievalSource

        return RetrievalSource(self.lookup.corpus.folder, self.lookup.config, group) if self.lookup else None

    def _load(self, group: "Group", retrieved: "EvidenceSource | None") -> "BaseAnswerer":
        from mcreason.inference.answering import Answerer
        from mcreason.inference.untrained import LikelihoodAnswerer, open_classifier

        options = self.options
        if self.kind == "saved":
            folder = Path(self.location)
            return Answerer(folder, group, precision=options.precision, head=options.head, retrieved=retrieved)
        log.info("%s answers with no training, by %s", self.name, self.scoring)
        if self.kind == "nli":
            return open_classifier(self.location, group, options.precision)
        return LikelihoodAnswerer(self.location, group, options.precision, self.prompting)

    def require_explainable(self) -> None:
        if self.kind != "saved" and not self.lookup:
            raise UserError(
                f"{self.name} was not trained by mcreason, so there is no head to explain. "
                "With --corpus, a page shows what each of its sentences does."
            )


def scoring_of(models: Sequence[FoundModel]) -> str | None:
    """How the models score an option, in words, if any of them had no training."""
    if len(models) == 1 or not any(model.scoring for model in models):
        return models[0].scoring
    return "; ".join(f"{model.name} by {model.scoring or 'its trained head'}" for model in models)


def threshold_of(
    models: Sequence[FoundModel], answer: Callable[[list[Question]], Iterable["Answer"]]
) -> Threshold | None:
    """Return the one that the models' options ask for. `answer` is called only for the user's held-out questions."""
    options = models[0].options
    if options.target_accuracy is None:
        return None
    if options.held_out is None:
        held_out = _own_held_out(models)
    else:
        rows = [(each.probabilities, each.question.label or 0) for each in answer(_unseen(options.held_out, models))]
        held_out = HeldOut([max(row) for row, _ in rows], [credit(*row) for row in rows])
    threshold = find_threshold(held_out, options.target_accuracy)
    log.info("%s", threshold.describe())
    return threshold


def _unseen(questions: Iterable[Question], models: Sequence[FoundModel]) -> list[Question]:
    """Return the labelled ones that no model was trained on. The others would set the threshold too low."""
    labelled = [each for each in questions if each.label is not None]
    unseen = [each for each in labelled if not any(each in model.seen for model in models)]
    if not unseen:
        raise UserError(f"none of the held-out questions {'is new to the model' if labelled else 'has a label'}")
    if len(unseen) < len(labelled):
        log.warning("leaving out %d held-out questions that the model was trained on", len(labelled) - len(unseen))
    return unseen


def _own_held_out(models: Sequence[FoundModel]) -> HeldOut:
    from mcreason.inference.held_out import read_held_out

    first, *others = models
    if first.kind == "saved" and first.lookup and not first.lookup.as_trained:
        raise UserError(
            f"the held-out answers of {first.name} were made without this corpus, or with another way to search it. "
            "For a target accuracy, give labelled questions too: --held-out FILE, or held_out= in Python."
        )
    if not others and first.kind == "saved" and (found := read_held_out(Path(first.location))):
        return found
    raise UserError(
        f"a target accuracy needs held-out answers, and {'an average of models' if others else first.name} has none "
        "on record. Give labelled questions that it was not trained on: --held-out FILE, or held_out= in Python."
    )
