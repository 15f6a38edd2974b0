from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TextIO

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
    job = answer_job(options.models, options, labelled=False)
    from mcreason.data.outputs import check_output, write_output

    inputs = [*job.inputs, *filter(None, [options.examples, options.held_out])]
    if to_file := output and str(output) not in STANDARD_OUTPUT:
        check_output(output, inputs)  # on every process, and before torch loads
    writing = write_output(output, inputs) if to_file and processes.is_main() else nullcontext(results)
    with processes.process_group() as group, writing as file:
        write_answers(job, job.answers(group), file, form, options.keep_columns)
