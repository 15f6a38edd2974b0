"""`mcreason predict`."""

import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from mcreason.common.errors import UserError
from mcreason.inference.predictions import FORMATS, output_format, write_answers
from mcreason.launch import processes
from mcreason.launch.answers import add_models_and_file, answer_job
from mcreason.launch.flags import STANDARD_OUTPUT, add_command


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
    output = options.output and options.output.expanduser()
    form = output_format(options.format, output, options.keep_columns)
    if output and (
        output.is_dir() or (output.exists() and os.path.exists(options.file) and output.samefile(options.file))
    ):
        raise UserError(f"--output {output} is {'a folder' if output.is_dir() else 'the file of questions'}")
    job = answer_job(options.models, options, labelled=False)
    with processes.process_group() as group, _writing(output, results) as file:
        write_answers(job, job.answers(group), file, form, options.keep_columns)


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
