import os
from argparse import Namespace
from typing import Any, TextIO

from mcreason.common.errors import UserError
from mcreason.inference.server.config import TOKEN_VARIABLE, ServerConfig, bind
from mcreason.launch.answers import add_abstaining_flags, add_answering_flags, load_options
from mcreason.launch.flags import MODEL_HELP, add_command, count, natural, size, take_overrides

_LIMITS = {
    "max_body": (size, "SIZE", "of a request; 2MB"),
    "max_questions": (count, "N", "in a request, and in a batch; %(default)s"),
    "max_queue": (count, "N", "questions that may wait; %(default)s"),
}


def add_to(top: Any) -> None:
    parser = add_command(top, "serve", serve)
    parser.usage = "%(prog)s MODEL [MODEL ...] [KEY=VALUE ...] [options]"
    parser.add_argument(
        "served",
        metavar="MODEL",
        nargs="+",
        help=f"{MODEL_HELP}; or an NLI classifier or a causal language model. Several are averaged. KEY=VALUE says "
        "how to read --examples and --held-out",
    )
    parser.set_defaults(words="served")
    parser.add_argument(
        "--host", default=ServerConfig.host, help=f"%(default)s by default; any but loopback needs {TOKEN_VARIABLE}"
    )
    parser.add_argument("--port", type=natural, default=ServerConfig.port, help="%(default)s; 0 takes a free one")
    for name, (kind, metavar, text) in _LIMITS.items():
        flag = f"--{name.replace('_', '-')}"
        parser.add_argument(flag, type=kind, metavar=metavar, default=getattr(ServerConfig, name), help=text)
    add_abstaining_flags(parser)
    add_answering_flags(parser)


def serve(options: Namespace, results: TextIO) -> None:
    """Answer questions over HTTP, at POST /predict."""
    from mcreason.inference.models import FoundModel

    limits = {name: getattr(options, name) for name in _LIMITS}
    config = ServerConfig(options.host, options.port, os.environ.get(TOKEN_VARIABLE), **limits)
    if not (names := take_overrides(options, options.served)):
        raise UserError("give MODEL")
    loading = load_options(options)
    models = [FoundModel(name, loading) for name in names]
    with bind(config) as listener:
        from mcreason.inference.server import serving

        serving.serve(models, config, listener, lambda url: print(url, file=results, flush=True))
