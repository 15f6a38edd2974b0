"""The commands that answer a file's questions: `predict` and `evaluate`."""

import json
import os
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from mcreason.launch import processes
from mcreason.launch.options import (
    FILE_HELP,
    MODEL_HELP,
    STANDARD_OUTPUT,
    add_command,
    add_processes,
    open_file,
    print_json,
    take_overrides,
)
from mcreason.modeling.errors import UserError

if TYPE_CHECKING:
    from mcreason.modeling.group import Group
    from mcreason.modeling.model import Answer
    from mcreason.training.data.sources import Source

LEADERBOARDS = ("reclor", "cosmosqa", "commonsenseqa")
FORMATS = ("jsonl", "csv", "submission", *LEADERBOARDS)
SUFFIXES = {".csv": "csv", ".npy": "reclor", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", "": "jsonl"}


def add_commands(top: Any) -> None:
    for run in predict, evaluate:
        parser = add_command(top, run.__name__, run)
        parser.usage = "%(prog)s MODEL [MODEL ...] FILE [KEY=VALUE ...] [options]"
        parser.add_argument(
            "models",
            metavar="MODEL ... FILE",
            nargs="+",
            help=f"MODEL is {MODEL_HELP}; several are averaged. FILE is {FILE_HELP}, or - for standard input. "
            "KEY=VALUE says how to read it, as in data.labels=from1",
        )
        parser.set_defaults(words="models")
        add_processes(parser)
        if run is predict:
            formats = "jsonl by default, or by the output's name; submission is that of the file's own data set"
            parser.add_argument("--format", type=str.lower, choices=FORMATS, help=formats)
            parser.add_argument("--output", "-o", type=Path, metavar="PATH", help="standard output by default")
        else:
            parser.add_argument(
                "--by", action="append", default=[], metavar="FIELD", help="also for each of its values"
            )
            parser.add_argument("--json", action="store_true", help="print one JSON object")


def sort_words(options: Namespace) -> bool:
    """Take FILE and the overrides out of `models`. False if there are too few."""
    names = take_overrides(options, options.models)
    options.models, options.file = names[:-1], names[-1] if names else None
    return bool(options.models)


def predict(options: Namespace, results: TextIO) -> None:
    """Answer questions, as JSON Lines, CSV or a leaderboard's submission."""
    from mcreason.training.data import submissions

    output = options.output and options.output.expanduser()
    form = options.format or SUFFIXES.get(output.suffix.lower() if output else "")
    if not form:
        raise UserError(f"cannot tell a format from the name {output.name}: give --format, one of {', '.join(FORMATS)}")
    if output and (
        output.is_dir() or (output.exists() and os.path.exists(options.file) and output.samefile(options.file))
    ):
        raise UserError(f"--output {output} is {'a folder' if output.is_dir() else 'the file of questions'}")
    with answers(options.models, options, labelled=False) as (survey, answered), _writing(output, results) as file:
        if form == "submission" and (form := survey.source.data_set()) not in LEADERBOARDS:
            raise UserError(
                f"{options.file} is not in a leaderboard's layout: give --format {' or '.join(LEADERBOARDS)}"
            )
        if form == "reclor" and file.isatty():
            raise UserError("ReClor's submission is a NumPy file: give --output submission.npy")
        if form == "jsonl":
            for each in answered:
                print_json(
                    {"id": each.question.id, "prediction": each.prediction, "probabilities": each.probabilities}, file
                )
                file.flush()
        elif form == "csv":
            submissions.write_csv(file, _csv_rows(answered, survey.most_options))
        else:
            submissions.submit(form, ((each.question.id, each.prediction) for each in answered), file)


def _csv_rows(answered: Iterable["Answer"], width: int) -> Iterator[Sequence[object]]:
    yield "id", "prediction", "answer", *(f"probability_{index}" for index in range(width))
    for each in answered:
        unused = [""] * (width - len(each.probabilities))
        yield each.question.id, each.prediction, each.question.options[each.prediction], *each.probabilities, *unused


@contextmanager
def _writing(path: Path | None, results: TextIO) -> Iterator[TextIO]:
    from mcreason.modeling.files import written_aside

    if not path or str(path) in STANDARD_OUTPUT or not processes.is_main():
        yield results
    elif path.exists() and not path.is_file():  # a pipe or a device, which must stay itself
        with path.open("w", encoding="utf-8", newline="") as file:
            yield file
    else:
        with written_aside(path.resolve()) as aside, aside.open("w", encoding="utf-8", newline="") as file:
            yield file


def evaluate(options: Namespace, results: TextIO) -> None:
    """Score a saved model on labelled questions."""
    from mcreason.training import evaluation
    from mcreason.training.tables import markdown_table

    fields = [name.strip().lower() for name in options.by]
    with answers(options.models, options, labelled=True) as (survey, answered):
        if unknown := set(fields) - survey.fields:
            known = ", ".join(sorted(survey.fields)[:50]) or "none"
            raise UserError(f"no question in {options.file} has a field {min(unknown)}; their other fields: {known}")
        scores = evaluation.report(answered, fields)
    if options.json:
        print(json.dumps(scores), file=results)
        return
    print(accuracy_line(scores["accuracy"], scores["majority_accuracy"], scores["count"]), file=results)
    print(f"95% interval {evaluation.span(scores['interval'])}", file=results)
    print(f"calibration error {scores['calibration_error']:.1%}", file=results)
    for name, groups in scores.get("by", {}).items():
        print(f"\n{markdown_table(evaluation.table_rows(name, groups))}", file=results)


def accuracy_line(accuracy: float, majority: float, count: int) -> str:
    return f"accuracy {accuracy:.1%} (majority baseline {majority:.1%}, {count} questions)"


@dataclass
class Survey:
    source: "Source"
    most_options: int = 0
    fields: set[str] = field(default_factory=set)


def checked(options: Namespace, mend: bool, labelled: bool | None = None) -> Survey:
    """A pass over the file, which finds any bad row before weights load or results are printed.

    Labels are needed if `labelled` is true, and not even read if it is false.
    """
    source = open_file(options, mend)
    if source.is_pipe() and int(os.environ.get("WORLD_SIZE", 1)) > 1 and "MCREASON_INPUT_SHARED" not in os.environ:
        raise UserError(f"several processes cannot share the pipe {options.file}. Save it, or use - with --processes.")
    if labelled is False:
        source = replace(source, layout=replace(source.layout, labels="ignore"))
    survey = Survey(source)
    for question in source.labelled() if labelled else source:
        survey.most_options = max(survey.most_options, len(question.options))
        survey.fields.update(question.fields)
    return survey


@contextmanager
def process_group() -> Iterator["Group"]:
    if "RANK" not in os.environ:
        from mcreason.modeling.group import Group

        yield Group()
        return
    from mcreason.training.cluster import Cluster
    from mcreason.training.config import TrainConfig

    cluster = Cluster(TrainConfig())
    yield cluster
    cluster.close()


@contextmanager
def answers(models: Sequence[str], options: Namespace, labelled: bool) -> Iterator[tuple[Survey, Iterator["Answer"]]]:
    """The models' mean answers to FILE. No weights load until the first is drawn."""
    survey = checked(options, True, labelled)
    from mcreason.modeling import saved
    from mcreason.modeling.model import Model, averaged

    def answer(folder: Path, group: "Group") -> Iterator["Answer"]:
        yield from Model(folder, group).answer(replace(survey.source, mend=mends[folder]))

    folders = [saved.find_model(name) for name in models]
    mends = {folder: saved.read_manifest(folder)["mend"] for folder in folders}
    with process_group() as group:
        yield survey, averaged([answer(folder, group) for folder in folders])
