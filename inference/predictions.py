"""Writing a file's answers: as JSON Lines, CSV, a workbook or a leaderboard's submission."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from mcreason.common.errors import UserError
from mcreason.common.json_text import json_line
from mcreason.data.datasets import submissions
from mcreason.inference.citations import as_cell

if TYPE_CHECKING:
    from mcreason.inference.answer_sheet import AnswerSheet
    from mcreason.inference.answering import Answer
    from mcreason.inference.job import AnswerJob

log = logging.getLogger(__name__)

FORMATS = ("jsonl", "csv", "xlsx", "submission", *submissions.LEADERBOARDS)
SUFFIXES = {".csv": "csv", ".xlsx": "xlsx", ".npy": "reclor", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}


def output_format(given: str | None, output: Path | None, keep_columns: bool) -> str:
    """One of `FORMATS`: the `given` one, or else the one that the output's name suggests."""
    suffix = output.suffix.lower() if output else ""
    form = given or (SUFFIXES.get(suffix) if suffix else "csv" if keep_columns else "jsonl")
    if not form:
        raise UserError(f"cannot tell a format from the name {output}: give --format, one of {', '.join(FORMATS)}")
    if keep_columns and form not in ("csv", "xlsx"):
        raise UserError(f"--keep-columns is for csv and xlsx, and the format is {form}")
    return form


def write_answers(job: "AnswerJob", answers: Iterable["Answer"], file: TextIO, form: str, keep_columns: bool) -> None:
    from mcreason.inference.answer_sheet import write_workbook

    if form == "submission" and (form := job.source.data_set() or "") not in submissions.LEADERBOARDS:
        formats = " or ".join(submissions.LEADERBOARDS)
        raise UserError(f"{job.source.title} has no leaderboard's schema: give --format {formats}")
    if job.abstains and form in submissions.LEADERBOARDS:
        raise UserError("a submission cannot abstain: leave out --target-accuracy, or give --format csv")
    if reason := submissions.why_not_accepted(form, job.questions()):
        raise UserError(f"{job.source.title} makes no submission: {reason}. For its answers, give --format csv.")
    if form == "reclor" and file.isatty():
        raise UserError("ReClor's submission is a NumPy file: give --output submission.npy")
    if form == "xlsx" and file.isatty():
        raise UserError("a workbook is no text: give --output answers.xlsx")
    if form == "jsonl":
        for each in answers:
            print(json_line(json_row(each, job.scoring), file), file=file, flush=True)
    elif form == "xlsx":
        write_workbook(file.buffer, _sheet(job, workbook=True).rows(answers))
    elif keep_columns:
        submissions.write_csv(file, _sheet(job, workbook=False).rows(answers))
    elif form == "csv":
        submissions.write_csv(file, _csv_rows(answers, job))
    else:
        submissions.submit(form, ((each.question.id, each.prediction) for each in answers), file)


def json_row(answer: "Answer", scoring: str | None) -> dict[str, Any]:
    """A line of `predict`, and an answer of the server."""
    row = {"id": answer.question.id, "prediction": answer.prediction, "probabilities": answer.probabilities}
    sources = None if (cited := answer.sources) is None else list(map(asdict, cited))
    optional = {"scoring": scoring, "abstained": answer.abstained, "sources": sources}
    return {**row, "cut": list(answer.cut), **{key: value for key, value in optional.items() if value is not None}}


def _sheet(job: "AnswerJob", workbook: bool) -> "AnswerSheet":
    """The sheet has the file's labels, unless they cannot be parsed: answering does not need them."""
    from mcreason.inference.answer_sheet import AnswerSheet

    source = job.original
    try:
        for _ in source:
            pass
    except UserError as error:
        log.warning("The answers are given as letters, and not marked right or wrong: %s", error)
        source = job.source
    return AnswerSheet(source, job.scoring, workbook, job.abstains, job.cites)


def _csv_rows(answers: Iterable["Answer"], job: "AnswerJob") -> Iterator[Sequence[object]]:
    width, last = job.max_options, [*["scoring"] * bool(job.scoring), "cut", *["abstained"] * job.abstains]
    last += ["sources"] * job.cites
    yield "id", "prediction", "answer", *(f"probability_{index}" for index in range(width)), *last
    for each in answers:
        notes = {"scoring": job.scoring, "cut": ", ".join(each.cut), "abstained": each.abstained}
        notes["sources"] = as_cell(each.sources or (), each.prediction)
        unused = [""] * (width - len(each.probabilities))
        yield each.question.id, each.prediction, each.text, *each.probabilities, *unused, *map(notes.get, last)
