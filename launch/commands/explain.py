from argparse import Namespace
from pathlib import Path
from typing import Any, TextIO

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
    from mcreason.data.outputs import check_output
    from mcreason.inference.job import model_inputs
    from mcreason.inference.models import FoundModel

    model, source = FoundModel(options.model, load_options(options)), open_file(options)
    if to_file := options.output not in STANDARD_OUTPUT:
        check_output(Path(options.output).expanduser(), [source.name, *model_inputs(model)])
    from mcreason.inference.explain import explain_file  # only now does torch load

    page = explain_file(model, source, only=options.only, limit=options.limit)
    print(page.save(options.output) if to_file else page.html, file=results)
