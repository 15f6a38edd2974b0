"""`mcreason compare`."""

import json
from argparse import Namespace
from typing import Any, TextIO

from mcreason.common.errors import UserError
from mcreason.launch.answers import add_answering_flags, answer_job
from mcreason.launch.flags import FILE_HELP, add_command, natural, take_overrides
from mcreason.launch.processes import process_group


def add_to(top: Any) -> None:
    parser = add_command(top, "compare", compare)
    parser.add_argument(
        "runs",
        metavar="RUN",
        nargs="+",
        help="two or more runs or searches. With --on, any MODEL, also an NLI classifier or a causal language model "
        "with no training. KEY=VALUE says how to read FILE",
    )
    parser.add_argument("--split", choices=("dev", "test"), default="dev", help="whose stored answers; dev by default")
    parser.add_argument("--on", dest="file", metavar="FILE", help=f"answer these anew: {FILE_HELP}")
    parser.add_argument("--show", type=natural, default=20, metavar="N", help="differing questions; 20 by default")
    parser.add_argument("--json", action="store_true", help="print one JSON object, with all differing questions")
    add_answering_flags(parser)
    parser.set_defaults(words="runs")


def compare(options: Namespace, results: TextIO) -> None:
    """Test whether runs differ in accuracy on the same questions, and list the questions on which they differ."""
    from mcreason.training.experiments import comparison

    options.runs = take_overrides(options, options.runs)
    if len(options.runs) < 2:
        raise UserError("compare needs two runs or more")
    if options.overrides and not options.file:
        raise UserError(f"{options.overrides[0]} says how to read a file, so it needs --on FILE")
    for flag in "head", "scoring", "chat", "examples", "shots":
        if getattr(options, flag) and not options.file:
            raise UserError(f"--{flag} says how to answer, so it needs --on FILE")
    scorings: list[str | None] = [None] * len(options.runs)
    if options.file:
        job = answer_job(options.runs, options, labelled=True)
        with process_group() as group:
            sheets = [list(map(comparison.AnswerRow.of, job.answers_of(model, group))) for model in job.models]
        scorings = [model.scoring for model in job.models]
    else:
        sheets = comparison.stored_answers(options.runs, options.split)
    result = comparison.compare(options.runs, sheets)
    for row, settings, way in zip(result["runs"], comparison.settings_that_differ(options.runs), scorings, strict=True):
        row |= {"settings": settings, "scoring": way}
    print(json.dumps(result) if options.json else comparison.render(result, options.show), file=results)
