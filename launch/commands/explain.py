"""The `explain` command."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

from mcreason.common.errors import UserError
from mcreason.launch.flags import (
    MODEL_HELP,
    STANDARD_OUTPUT,
    add_command,
    add_file,
    add_model_flags,
    count,
    model_options,
    open_file,
)


def add_to(top: Any) -> None:
    parser = add_command(top, "explain", explain)
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    add_file(parser)
    parser.add_argument("--output", default="explain.html", metavar="PAGE", help="explain.html by default")
    parser.add_argument("--only", choices=("all", "wrong", "unsure"), default="all", help="which answers to show")
    parser.add_argument("--limit", type=count, metavar="N", help="show at most this many questions, 50 by default")
    add_model_flags(parser)


def explain(options: Namespace, results: TextIO) -> None:
    """Write an HTML page that shows how a model answered each question."""
    from mcreason.common.process_group import Group
    from mcreason.inference import saved
    from mcreason.inference.answering import Answerer
    from mcreason.inference.explain import LIMIT, explain
    from mcreason.inference.locate import find_model

    folder, output = find_model(options.model), Path(options.output).expanduser()
    _check_output(output, options.file, folder)
    questions = open_file(options, saved.read_manifest(folder)["mend"])
    labelled = sum(question.label is not None for question in questions)  # and finds a bad row before weights load
    if options.only == "wrong" and not labelled:
        raise UserError(f"--only wrong needs the right answers, and {options.file} has none. Try --only unsure.")
    model = Answerer(folder, Group(), **model_options(options))
    page = explain(model, questions, only=options.only, limit=options.limit or LIMIT)
    title = "Standard input" if options.file == "-" else Path(options.file).name
    page = replace(page, title=title)
    print(page.html if options.output in STANDARD_OUTPUT else page.save(output), file=results)


def _check_output(output: Path, file: str, model: Path) -> None:
    if output.is_dir():
        raise UserError(f"--output {output} is a folder. Name a file, such as {output / 'explain.html'}.")
    inputs = [Path("/dev/stdin" if file == "-" else file).expanduser()]
    inputs += [path for path in model.rglob("*") if path.suffix != ".html"]
    if output.is_file() and any(path.exists() and output.samefile(path) for path in inputs):
        raise UserError(f"the page would overwrite {output}, which it is made from. Give another --output.")
    output.parent.mkdir(parents=True, exist_ok=True)
