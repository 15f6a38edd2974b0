"""One or more models and a file for them to answer: what `predict`, `evaluate` and `compare --on` start from."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from mcreason.common.errors import UserError
from mcreason.common.question import Question
from mcreason.data.sources import Source
from mcreason.inference.abstention import Threshold
from mcreason.inference.locate import RUN_RECORD, is_checkpoint
from mcreason.inference.models import FoundModel, LoadOptions, scoring_of, threshold_of
from mcreason.inference.peft_adapter import base_of

if TYPE_CHECKING:
    from mcreason.common.process_group import Group
    from mcreason.inference.answering import Answer

log = logging.getLogger(__name__)


class AnswerJob:
    def __init__(self, models: Sequence[str], source: Source, options: LoadOptions, *, labelled: bool) -> None:
        """Parse the whole file and find the models, so that bad input is refused before torch loads.

        With `labelled`, questions without a label are skipped. Without it, labels are not even parsed.
        """
        self.original, self.labelled = source, labelled
        self.source = source if labelled else without_labels(source)
        self.count = self.unlabelled = self.max_options = 0
        self.fields: set[str] = set()
        for question in self.source:
            if labelled and question.label is None:
                self.unlabelled += 1
                continue
            self.count += 1
            self.max_options = max(self.max_options, len(question.options))
            self.fields.update(question.fields)
        if self.unlabelled:
            if not self.count:
                next(source.labelled())  # which says where a label is missing, and how to name its column
            first = next(entry.place for entry in source.entries() if entry.question.label is None)
            log.warning("%s: skipping %d without a label, the first at %s", source.title, self.unlabelled, first)
        self.models = [FoundModel(name, options) for name in models]
        self._threshold: Threshold | None = None

    @property
    def inputs(self) -> list[str | Path]:
        return [self.source.name, *(each for model in self.models for each in model_inputs(model))]

    @property
    def scoring(self) -> str | None:
        return scoring_of(self.models)

    @property
    def cites(self) -> bool:
        """Whether its answers have sources."""
        return any(model.lookup for model in self.models)

    def questions(self, mend: bool = True) -> Iterator[Question]:
        return (each for each in replace(self.source, mend=mend) if each.label is not None or not self.labelled)

    @property
    def abstains(self) -> bool:
        return self.models[0].options.target_accuracy is not None

    def find_threshold(self, group: "Group", evidence: str = "own") -> Threshold | None:
        """Return the one for the target accuracy, if there is a target. It is found once."""
        from mcreason.inference.answering import averaged

        if self.abstains and evidence != "own" and self.models[0].options.held_out is None:
            raise UserError("the model's held-out answers read their own evidence: give --held-out FILE too")
        self._threshold = self._threshold or threshold_of(
            self.models,
            lambda held_out: averaged([_answers(model, group, held_out, evidence) for model in self.models]),
        )
        return self._threshold

    def answers(self, group: "Group", evidence: str = "own") -> Iterator["Answer"]:
        """The mean of the models' answers. No weights load until the first is drawn."""
        from mcreason.inference.answering import averaged

        if evidence != "none":
            _ = [model.lookup for model in self.models]  # a missing corpus is refused before any model loads
        threshold, answered = self.find_threshold(group, evidence), 0
        for answer in averaged([self.answers_of(model, group, evidence) for model in self.models]):
            yield (answer := answer.judged(threshold))
            answered += not answer.abstained
        if threshold:
            log.info("%d of %d questions are answered, and the others marked as abstained", answered, self.count)

    def answers_of(self, model: FoundModel, group: "Group", evidence: str = "own") -> Iterator["Answer"]:
        return _answers(model, group, self.questions(model.mend), evidence)


def _answers(model: FoundModel, group: "Group", questions: Iterable[Question], evidence: str) -> Iterator["Answer"]:
    return model.open(group, with_corpus=evidence != "none").answer(questions, evidence)


def model_inputs(model: FoundModel) -> list[str | Path]:
    """Its folders and the corpus that it was given, for the guard on outputs."""
    return [*model_folders(model), *model.options.lookup.inputs()]


def model_folders(model: FoundModel) -> list[Path]:
    """Its own folder, and the run, search or base model that it needs or lies in. No output may replace their files."""
    names = model.name, model.location, base_of(model.location)
    folders = [path for name in names if (path := Path(name).expanduser()).is_dir()]
    runs = [above for path in folders if ((above := path.resolve().parent) / RUN_RECORD).is_file()]
    return [path.resolve().parents[1] if is_checkpoint(path) else path for path in [*folders, *runs]]


def without_labels(source: Source) -> Source:
    return replace(source, config=replace(source.config, labels="ignore"))
