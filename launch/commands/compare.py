from argparse import Namespace
from typing import Any, TextIO

from mcreason.common.errors import UserError
from mcreason.common.json_text import json_line
from mcreason.launch.answers import add_answering_flags, answer_job
from mcreason.launch.flags import FILE_HELP, add_command, natural, take_overrides
from mcreason.launch.processes import process_group


def add_to(top: Any) -> None:
    parser = add_command(top, "compare", compare)
    parser.add_argument(
        "runs",
        metavar="RUN",
        nargs="+",
        help="runs, searches, studies, STUDY:VARIANT, or groups of seeds: a folder of runs, a quoted pattern or A,B,C. "
        "With --on, any MODEL, also one with no training. KEY=VALUE says how to read FILE",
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
    from mcreason.training.experiments.groups import groups_of

    names = take_overrides(options, options.runs)
    if options.overrides and not options.file:
        raise UserError(f"{options.overrides[0]} says how to read a file, so it needs --on FILE")
    for flag in (
        "head",
        "scoring",
        "chat",
        "examples",
        "shots",
        "corpus",
        "retrieval",
        "top_k",
        "encoder",
        "min_similarity",
    ):
        if getattr(options, flag) and not options.file:
            raise UserError(f"--{flag.replace('_', '-')} says how to answer, so it needs --on FILE")
    groups = groups_of(names, need_models=bool(options.file))
    if options.file:
        job = answer_job([run for group in groups for run in group.runs], options, labelled=True)
        with process_group() as processes:
            result = comparison.compare_anew(groups, job, processes)
    else:
        result = comparison.compare_stored(groups, options.split)
    print(json_line(result, results) if options.json else comparison.render(result, options.show), file=results)
