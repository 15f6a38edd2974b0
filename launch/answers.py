"""What the commands that answer a file's questions have in common."""

import logging
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import TYPE_CHECKING

from mcreason.common.errors import UserError
from mcreason.launch.flags import (
    FILE_HELP,
    MODEL_HELP,
    add_model_flags,
    add_processes,
    count,
    model_options,
    open_file,
    take_overrides,
)

if TYPE_CHECKING:
    from mcreason.common.process_group import Group
    from mcreason.common.question import Question
    from mcreason.data.sources import Source
    from mcreason.inference.answering import Answer
    from mcreason.inference.prompts import Prompting

log = logging.getLogger(__name__)

SHOTS = 5


def add_models_and_file(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL [MODEL ...] FILE [KEY=VALUE ...] [options]"
    parser.add_argument(
        "models",
        metavar="MODEL ... FILE",
        nargs="+",
        help=f"MODEL is {MODEL_HELP}. It may be an NLI classifier or a causal language model, which need no "
        f"training. Several are averaged. FILE is {FILE_HELP}, or - for standard input. "
        "KEY=VALUE says how to read it, as in data.labels=from1",
    )
    parser.set_defaults(words="models")
    add_processes(parser)
    add_answering_flags(parser)


def add_answering_flags(parser: ArgumentParser) -> None:
    """Those that `answers` takes."""
    add_model_flags(parser)
    group = parser.add_argument_group("for a language model with no training")
    group.add_argument(
        "--scoring",
        choices=("length", "likelihood", "letter"),
        help="by an option's log-likelihood per character (the default), in all, or by that of its letter",
    )
    group.add_argument("--chat", action="store_true", help="ask in the model's chat template")
    group.add_argument("--examples", metavar="FILE", help="labelled questions to show first; read as FILE is")
    group.add_argument("--shots", type=count, metavar="N", help=f"how many of the examples; {SHOTS} by default")


def prompting(
    scoring: str | None, chat: bool, examples: "Iterable[Question] | None", shots: int | None
) -> "Prompting | None":
    """None if nothing was asked for."""
    from mcreason.inference.prompts import Prompting

    if shots is not None and (examples is None or shots < 1):
        raise UserError("shots is how many of the examples to show: it needs examples, and must be 1 or more")
    if examples is None:
        return Prompting(scoring or "length", chat) if scoring or chat else None
    wanted = shots or SHOTS
    # One to spare, for a question that is itself among them.
    chosen = tuple(islice((each for each in examples if each.label is not None), wanted + 1))
    if len(chosen) < (shots or 1):
        raise UserError(f"the examples hold {len(chosen)} labelled questions, and {wanted} are wanted")
    return Prompting(scoring or "length", chat, chosen, min(wanted, len(chosen)))


def sort_words(options: Namespace) -> bool:
    """Take FILE and the overrides out of `models`. False if there are too few."""
    names = take_overrides(options, options.models)
    options.models, options.file = names[:-1], names[-1] if names else None
    return bool(options.models)


def accuracy_line(accuracy: float, majority: float, count: int) -> str:
    return f"accuracy {accuracy:.1%} (majority baseline {majority:.1%}, {count} questions)"


@dataclass
class Survey:
    source: "Source"
    labelled_only: bool = False
    most_options: int = 0
    unlabelled: int = 0
    fields: set[str] = field(default_factory=set)
    scoring: str | None = None
    """In words, how those of the models that had no training score an option."""

    def questions(self, mend: bool) -> Iterator["Question"]:
        """Those to answer."""
        return (each for each in replace(self.source, mend=mend) if each.label is not None or not self.labelled_only)


def checked(options: Namespace, mend: bool, labelled: bool | None = None) -> Survey:
    """A pass over the file, which finds any bad row before weights load or results are printed.

    If `labelled` is true, questions without a label are skipped. If it is false, labels are not even read.
    """
    source = open_file(options, mend)
    if source.is_pipe() and int(os.environ.get("WORLD_SIZE", 1)) > 1 and "MCREASON_INPUT_SHARED" not in os.environ:
        raise UserError(f"several processes cannot share the pipe {options.file}. Save it, or use - with --processes.")
    if labelled is False:
        source = without_labels(source)
    survey = Survey(source, labelled_only=bool(labelled))
    for question in source:
        if labelled and question.label is None:
            survey.unlabelled += 1
            continue
        survey.most_options = max(survey.most_options, len(question.options))
        survey.fields.update(question.fields)
    if survey.unlabelled:
        if not survey.most_options:
            next(source.labelled())  # which says where a label is missing, and how to name its column
        first = next(entry.place for entry in source.entries() if entry.question.label is None)
        log.warning("%s: skipping %d without a label, the first at %s", source.title, survey.unlabelled, first)
    return survey


def without_labels(source: "Source") -> "Source":
    return replace(source, config=replace(source.config, labels="ignore"))


def read_alike(name: str, options: Namespace) -> "Source":
    """Another file of questions, read with the same KEY=VALUE as FILE."""
    if name in ("-", "/dev/stdin"):
        raise UserError("only FILE may come from standard input")
    return open_file(Namespace(file=name, overrides=options.overrides))


@contextmanager
def process_group() -> Iterator["Group"]:
    if "RANK" not in os.environ:
        from mcreason.common.process_group import Group

        yield Group()
        return
    from mcreason.training.config.loop_config import TrainConfig
    from mcreason.training.distributed.cluster import Cluster

    cluster = Cluster(TrainConfig())
    yield cluster
    cluster.close()


@contextmanager
def answers(models: Sequence[str], options: Namespace, labelled: bool) -> Iterator[tuple[Survey, Iterator["Answer"]]]:
    """The models' mean answers to FILE. No weights load until the first is drawn."""
    from mcreason.inference.locate import locate

    survey, flags = checked(options, True, labelled), vars(options)
    examples = read_alike(flags["examples"], options) if flags.get("examples") else None
    asked = prompting(flags.get("scoring"), flags.get("chat", False), examples, flags.get("shots"))
    located = list(map(locate, models))
    from mcreason.inference.answering import averaged  # only now does torch load
    from mcreason.inference.models import FoundModel

    def answer(model: FoundModel, group: "Group") -> Iterator["Answer"]:
        answerer = model.open(group, **model_options(options))
        yield from answerer.answer(survey.questions(model.mend), flags.get("evidence", "own"))

    found = [FoundModel(name, asked, place) for name, place in zip(models, located, strict=True)]
    if any(model.scoring for model in found):
        ways = [model.scoring or "its trained head" for model in found]
        survey.scoring = (
            "; ".join(f"{name} by {way}" for name, way in zip(models, ways, strict=True)) if ways[1:] else ways[0]
        )
    with process_group() as group:
        yield survey, averaged([answer(model, group) for model in found])
