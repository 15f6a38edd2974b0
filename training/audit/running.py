"""A whole audit, from a bank to its sheet and its summary."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from mcreason.common.errors import UserError
from mcreason.common.process_group import Group
from mcreason.common.question import Question
from mcreason.data import bank_summary
from mcreason.data.outputs import check_output, write_output
from mcreason.data.sources import Source
from mcreason.inference.models import FoundModel
from mcreason.training.audit.flags import FLAGS, NO_PASSAGE, VIEWS, Opinion, Probabilities, guessing_chances
from mcreason.training.audit.sheet import AuditSheet
from mcreason.training.config.recipe import Recipe
from mcreason.training.experiments.jobs import Runner
from mcreason.training.preflight import checked_recipe, choose_auto
from mcreason.training.runs.resolve import resolve_recipe
from mcreason.training.runs.seen_record import seen_before

log = logging.getLogger(__name__)

FOLDS = 3
MIN_TO_TRAIN = 100
"""Fewer questions give a fold under ten steps in an epoch."""
_OWN_DATA_KEYS = ("train", "dev", "test", "dev_fraction", "dev_limit", "fold", "split_rule")


class Audit:
    def __init__(self, file: str, output: Path, overrides: Mapping[str, Any], seeds: int) -> None:
        """Read and check all input, before torch loads."""
        if fixed := overrides.keys() & {"model.omit", *(f"data.{key}" for key in _OWN_DATA_KEYS)}:
            raise UserError(f"the audit sets {min(fixed)} itself, so it cannot be given")
        if seeds < 2:
            raise UserError("a flag needs agreement between seeds, so --seeds must be 2 or more")
        check_output(output, [file])
        self.file, self.output, self.seeds = file, output, seeds
        self.settings = {"output": str(output.with_name(f"{output.stem}-work")), **overrides, "data.train": file}
        self.settings |= {"data.dev_fraction": None, "data.folds": overrides.get("data.folds") or FOLDS}
        recipe = checked_recipe("finetune", self.settings)
        self.source = Source(file, mend=recipe.data.mend, config=recipe.data)
        self.questions = list(self.source.labelled())
        self.sheet = AuditSheet(self.source, output.suffix.lower())
        seen = seen_before(recipe)
        if known := sum(question in seen for question in self.questions):
            raise UserError(f"the starting model was trained on {known:,} of these questions, so it cannot judge them")
        if not seen.complete:
            log.warning("The starting model kept no record of its training. If it saw these questions, it is no judge.")

    def run(self, train: Runner) -> dict[str, Any]:
        """Write the sheet, and return the summary."""
        with write_output(self.output, [self.file]) as file:  # first, so that a bad place is found before training
            judge, answers = self._answers(train)
            duplicates = bank_summary.find_duplicates(self.questions)
            labels, chances = [each.label or 0 for each in self.questions], guessing_chances(self.questions, duplicates)
            opinions = {view: Opinion(seeds, labels, chances) for view, seeds in answers.items()}
            note = f"Flags are a model's opinion ({judge}), and no key was changed."
            if guessing := [view for view, opinion in opinions.items() if not opinion.test["beats_chance"]]:
                note += f" These models were no better than chance, and flag nothing: {', '.join(guessing)}."
            found = [self.sheet.findings(index, opinions, duplicates.get(index), note) for index in range(len(labels))]
            summary = {
                "count": len(labels),
                "bad_rows": self.source.bad_rows(),
                **bank_summary.summarize(self.questions),
                "models": {view: opinion.test for view, opinion in opinions.items()},
                "flags": {flag: sum(flag in each["flags"] for each in found) for flag in FLAGS},
                "note": note,
            }
            self.sheet.write(file, found, describe(summary))
        return summary

    def _answers(self, train: Runner) -> tuple[str, dict[str, list[Probabilities]]]:
        """Return (the judge in words, each view's probabilities by seed)."""
        from mcreason.training.audit.fold_runs import FoldRuns, view_recipe

        recipe = resolve_recipe("finetune", self.settings, choose=_choose)
        name, count = recipe.train.init_from or recipe.model.backbone, len(self.questions)
        has_passages = any(question.context.strip() for question in self.questions)
        views = [view for view in VIEWS if has_passages or view != NO_PASSAGE]
        if count < MIN_TO_TRAIN and recipe.model.pretrained and (model := _ready_to_answer(name)):
            return f"{name}, not trained on so small a bank", _untrained_answers(model, self.questions, views)
        recipes = {view: view_recipe(recipe, view, count, "train.epochs" in self.settings) for view in views}
        runs = FoldRuns(Path(recipe.output).expanduser(), recipes, self.seeds)
        self.source.files.check_unchanged([self.file])  # the runs have read it anew, and guard it from here on
        return f"{name}, {self.seeds} seeds of {recipe.data.folds} folds", runs.answers(train)


def _choose(recipe: Recipe, auto: set[str]) -> dict[str, Any]:
    """As `finetune` chooses, but it would save time with one epoch, which is too few on a part of a bank."""
    return choose_auto(recipe, auto - {"train.epochs"})


def _ready_to_answer(name: str) -> FoundModel | None:
    with suppress(UserError):  # a bare encoder has no opinion until it is trained
        return FoundModel(name)
    return None


def _untrained_answers(
    model: FoundModel, questions: Sequence[Question], views: Sequence[str]
) -> dict[str, list[Probabilities]]:
    log.info("%d questions are too few to train on, so they are judged by the model as it is", len(questions))
    answerer, found = model.open(Group()), {}
    for view in views:
        asked = [question.without(VIEWS[view]) for question in questions]
        evidence = "none" if VIEWS[view] and answerer.sources else "own"
        found[view] = [[answer.probabilities for answer in answerer.answer(asked, evidence)]]
    return found


def describe(summary: dict[str, Any]) -> dict[str, str]:
    """Return the summary for people, by each line's heading."""
    lines = {"bad rows": f"{summary['bad_rows']:,} left out"} if summary["bad_rows"] else {}
    lines |= bank_summary.summary_lines(summary)
    lines |= {view: f"right on {bank_summary.in_words(test)}" for view, test in summary["models"].items()}
    lines["flags"] = ", ".join(f"{flag} {count:,}" for flag, count in summary["flags"].items())
    return lines | {"note": summary["note"]}
