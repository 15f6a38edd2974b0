"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import argparse
import logging
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from mcreason import __version__
from mcreason.launch import commands, exits, processes
from mcreason.modeling.errors import UserError

FILE_HELP = "a file of questions, or NAME:SPLIT such as reclor:dev"


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("mcreason", description="Multiple-choice logic and common sense: DaGATN and CEGI.")
    parser.add_argument("--version", action="version", version=f"mcreason {__version__}")
    top = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(group: "argparse._SubParsersAction[argparse.ArgumentParser]", name: str, run: commands.Command):  # type: ignore[no-untyped-def]
        added = group.add_parser(name, help=run.__doc__, description=run.__doc__)
        added.set_defaults(run=run)
        return added

    train = command(top, "train", commands.train)
    train.add_argument("recipe", metavar="RECIPE", help="a shipped name, such as quickstart, or a YAML file")
    train.add_argument("overrides", metavar="KEY=VALUE", nargs="*", help="such as train.lr=1e-5")
    train.add_argument("--backend", choices=("ddp", "zero2", "zero2-offload"), help="ddp by default")
    train.add_argument("--max-restarts", type=int, default=0, metavar="N", help="resume by itself if a process dies")
    train.add_argument("--only", choices=("textual", "factual"), help="train this evidence generator and stop")

    evidence = command(top, "evidence", commands.evidence)
    evaluate, predict = command(top, "evaluate", commands.evaluate), command(top, "predict", commands.predict)
    for each in evaluate, predict, evidence:
        each.add_argument("model", metavar="MODEL", help="the `model` folder of a run")
        each.add_argument("file", metavar="FILE", help=FILE_HELP)
    evaluate.add_argument("--json", action="store_true", help="print one JSON object")

    complete = command(top, "complete", commands.complete)
    complete.add_argument("model", metavar="MODEL", help="a factual generator, or a run or model that has one")
    complete.add_argument("file", metavar="FILE", help="a table with a subject and a relation in each row")
    complete.add_argument("--beams", type=count, choices=range(1, 65), metavar="N", help="objects for each row")
    for each in train, evaluate, predict, evidence, complete:
        each.add_argument("--processes", type=count, metavar="N", help="processes on this machine, one for each GPU")

    data = top.add_parser("data", help="Show or download questions.").add_subparsers(required=True, metavar="COMMAND")
    show = command(data, "show", commands.data_show)
    show.add_argument("file", metavar="FILE", help=FILE_HELP)
    show.add_argument("--no-mend", dest="mend", action="store_false", help="leave a data set's known damage")
    command(data, "download", commands.data_download).add_argument("name", metavar="NAME", help="such as logiqa")
    return parser


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = build_parser()
    options, rest = parser.parse_known_args(arguments)
    if rest and (not hasattr(options, "overrides") or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:  # argparse stops collecting KEY=VALUE at the first flag
        options.overrides += rest
    return options


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"{record.levelname.lower()}: " * (record.levelno > logging.INFO) + record.getMessage()


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(self.format(record), file=sys.stderr)


def _set_up_logging() -> None:
    handler = _AboveProgressBars()
    handler.setFormatter(_Formatter())
    logger = logging.getLogger("mcreason")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO if processes.is_main() else logging.ERROR)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not processes.is_main():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


def _run(options: argparse.Namespace, arguments: Sequence[str]) -> int:
    wanted, backend = getattr(options, "processes", None), getattr(options, "backend", None)
    restarts = getattr(options, "max_restarts", 0)
    if processes.is_worker():
        processes.die_with_launcher()
        started = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        if wanted not in (None, started):
            raise UserError(f"--processes is {wanted}, but the launcher started {started} on this machine")
    elif (wanted or 1) > 1 or backend in ("zero2", "zero2-offload") or restarts > 0:
        return processes.launch(arguments, wanted or 1, restarts)
    processes.stop_on_signals()
    with processes.results_stream() as results:
        options.run(options, results)
    return 0


def main() -> NoReturn:
    arguments = sys.argv[1:]
    options = parse(arguments)
    _set_up_logging()
    try:
        code = _run(options, arguments)
    except BrokenPipeError:  # the reader has had enough, as with `| head`
        os._exit(0)
    except (Exception, KeyboardInterrupt) as error:
        code, message = exits.explain(error)
        exits.report_once(message)
        if processes.is_worker():
            os._exit(code)  # a tidy exit would wait for processes that may be gone
    sys.exit(code)
