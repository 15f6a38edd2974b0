"""`mcreason predict`."""

import logging
import os
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from mcreason.common.errors import UserError
from mcreason.launch import processes
from mcreason.launch.answers import Survey, add_models_and_file, answers
from mcreason.launch.flags import STANDARD_OUTPUT, add_command, open_file, print_json

if TYPE_CHECKING:
    from mcreason.inference.answer_sheet import AnswerSheet
    from mcreason.inference.answering import Answer

log = logging.getLogger(__name__)

LEADERBOARDS = ("reclor", "cosmosqa", "commonsenseqa", "openbookqa")
FORMATS = ("jsonl", "csv", "xlsx", "submission", *LEADERBOARDS)
SUFFIXES = {
    ".csv": "csv",
    ".xlsx": "xlsx",
    ".npy": "reclor",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    "": "jsonl",
}


def add_to(top: Any) -> None:
    parser = add_command(top, "predict", predict)
    add_models_and_file(parser)
    formats = "jsonl by default, or by the output's name; submission is that of the file's own data set"
    parser.add_argument("--format", type=str.lower, choices=FORMATS, help=formats)
    parser.add_argument("--output", "-o", type=Path, metavar="PATH", help="standard output by default")
    parser.add_argument(
        "--keep-columns", action="store_true", help="in CSV, write FILE's own columns beside the answers, as xlsx does"
    )


def predict(options: Namespace, results: TextIO) -> None:
    """Answer questions, as JSON Lines, CSV, a workbook or a leaderboard's submission."""
    from mcreason.data.datasets import submissions
    from mcreason.inference.answer_sheet import write_workbook

    output = options.output and options.output.expanduser()
    form = options.format or SUFFIXES.get(output.suffix.lower() if output else "")
    if options.keep_columns and not options.format and not (output and output.suffix):
        form = "csv"
    if not form:
        raise UserError(f"cannot tell a format from the name {output.name}: give --format, one of {', '.join(FORMATS)}")
    if options.keep_columns and form not in ("csv", "xlsx"):
        raise UserError(f"--keep-columns is for csv and xlsx, and the format is {form}")
    if output and (
        output.is_dir() or (output.exists() and os.path.exists(options.file) and output.samefile(options.file))
    ):
        raise UserError(f"--output {output} is {'a folder' if output.is_dir() else 'the file of questions'}")
    with answers(options.models, options, labelled=False) as (survey, answered), _writing(output, results) as file:
        if form == "submission" and (form := survey.source.data_set()) not in LEADERBOARDS:
            raise UserError(f"{options.file} has no leaderboard's schema: give --format {' or '.join(LEADERBOARDS)}")
        if form == "reclor" and file.isatty():
            raise UserError("ReClor's submission is a NumPy file: give --output submission.npy")
        if form == "xlsx" and file.isatty():
            raise UserError("a workbook is no text: give --output answers.xlsx")
        scoring = {"scoring": survey.scoring} if survey.scoring else {}
        if form == "jsonl":
            for each in answered:
                row = {"id": each.question.id, "prediction": each.prediction, "probabilities": each.probabilities}
                print_json(row | scoring, file)
                file.flush()
        elif form == "xlsx":
            write_workbook(file.buffer, _sheet(survey, options, workbook=True).rows(answered))
        elif options.keep_columns:
            submissions.write_csv(file, _sheet(survey, options, workbook=False).rows(answered))
        elif form == "csv":
            submissions.write_csv(file, _csv_rows(answered, survey.most_options, scoring))
        else:
            submissions.submit(form, ((each.question.id, each.prediction) for each in answered), file)


def _sheet(survey: Survey, options: Namespace, workbook: bool) -> "AnswerSheet":
    """With the file's labels, unless they cannot be read: answering does not need them."""
    from mcreason.inference.answer_sheet import AnswerSheet

    source = replace(survey.source, config=open_file(options).config)
    try:
        for _ in source:
            pass
    except UserError as error:
        log.warning("The answers are given as letters, and not marked right or wrong: %s", error)
        source = survey.source
    return AnswerSheet(source, survey.scoring, workbook)


def _csv_rows(answered: Iterable["Answer"], width: int, last: dict[str, str]) -> Iterator[Sequence[object]]:
    yield "id", "prediction", "answer", *(f"probability_{index}" for index in range(width)), *last
    for each in answered:
        text, unused = each.question.options[each.prediction], [""] * (width - len(each.probabilities))
        yield each.question.id, each.prediction, text, *each.probabilities, *unused, *last.values()


@contextmanager
def _writing(path: Path | None, results: TextIO) -> Iterator[TextIO]:
    from mcreason.common.files import atomic_write

    if not path or str(path) in STANDARD_OUTPUT or not processes.is_main():
        yield results
    elif path.exists() and not path.is_file():  # a pipe or a device, which must stay itself
        with path.open("w", encoding="utf-8", newline="") as file:
            yield file
    else:
        with atomic_write(path.resolve()) as aside, aside.open("w", encoding="utf-8", newline="") as file:
            yield file
