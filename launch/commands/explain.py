"""`mcreason explain`."""

from argparse import Namespace
from pathlib import Path
from typing import Any, TextIO

from mcreason.common.errors import UserError
from mcreason.launch.answers import add_model_flags, load_options
from mcreason.launch.flags import MODEL_HELP, STANDARD_OUTPUT, add_command, add_file, count, open_file


def add_to(top: Any) -> None:
    parser = add_command(top, "explain", explain)
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    add_file(parser)
    parser.add_argument("--output", default="explain.html", metavar="PAGE", help="explain.html by default")
    parser.add_argument("--only", choices=("all", "wrong", "unsure"), default="all", help="which answers to show")
    parser.add_argument("--limit", type=count, default=50, metavar="N", help="most questions to show; 50 by default")
    add_model_flags(parser)


def explain(options: Namespace, results: TextIO) -> None:
    """Write an HTML page that shows how a model answered each question."""
    from mcreason.inference.models import FoundModel

    model, output = FoundModel(options.model, load_options(options)), Path(options.output).expanduser()
    _check_output(output, options.file, Path(model.location))
    from mcreason.inference.explain import explain_file  # only now does torch load

    page = explain_file(model, open_file(options), only=options.only, limit=options.limit)
    print(page.html if options.output in STANDARD_OUTPUT else page.save(output), file=results)


def _check_output(output: Path, file: str, model: Path) -> None:
    if output.is_dir():
        raise UserError(f"--output {output} is a folder. Name a file, such as {output / 'explain.html'}.")
    inputs = [Path("/dev/stdin" if file == "-" else file).expanduser()]
    inputs += [path for path in model.rglob("*") if path.suffix != ".html"]
    if output.is_file() and any(path.exists() and output.samefile(path) for path in inputs):
        raise UserError(f"the page would overwrite {output}, which it is made from. Give another --output.")
    output.parent.mkdir(parents=True, exist_ok=True)
