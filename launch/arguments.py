"""The commands' names and arguments."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mcreason import __version__
from mcreason.launch import commands, measuring

FILE_HELP = "a file of questions, or NAME:SPLIT such as reclor:dev"


def natural(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def size(text: str) -> int:
    """Card makers' gigabytes are binary."""
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([MG])i?B?)?", text, re.IGNORECASE)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 24GB")
    return int(float(match[1]) * 2 ** (20 if match[2] in ("M", "m") else 30))


def bench_parts(text: str) -> list[str]:
    if unknown := set(text.split(",")) - set(measuring.BENCH_PARTS):
        raise argparse.ArgumentTypeError(f"{min(unknown)!r} is not one of {', '.join(measuring.BENCH_PARTS)}")
    return text.split(",")


def _command(group: Any, name: str, run: commands.Command, *, recipe: bool = False) -> argparse.ArgumentParser:
    """One without a docstring is internal, and stays out of `--help`."""
    parser = group.add_parser(name, **({"help": run.__doc__, "description": run.__doc__} if run.__doc__ else {}))
    parser.set_defaults(run=run)
    if recipe:
        parser.add_argument("recipe", metavar="RECIPE", help="a shipped name, such as quickstart, or a YAML file")
        parser.add_argument("overrides", metavar="KEY=VALUE", nargs="*", default=[], help="such as train.lr=1e-5")
    return parser


def _add_model_commands(top: Any) -> None:
    train = _command(top, "train", commands.train, recipe=True)
    train.add_argument("--backend", choices=("ddp", "zero2", "zero2-offload"), help="ddp by default")
    train.add_argument("--max-restarts", type=natural, default=0, metavar="N", help="resume if a process dies")
    train.add_argument("--only", choices=("textual", "factual"), help="train this evidence generator and stop")

    evaluate, predict = _command(top, "evaluate", commands.evaluate), _command(top, "predict", commands.predict)
    evidence = _command(top, "evidence", commands.evidence)
    for each in evaluate, predict, evidence:
        each.add_argument("model", metavar="MODEL", help="the `model` folder of a run")
        each.add_argument("file", metavar="FILE", help=FILE_HELP)
    evaluate.add_argument("--json", action="store_true", help="print one JSON object")

    complete = _command(top, "complete", commands.complete)
    complete.add_argument("model", metavar="MODEL", help="a factual generator, or a run or model that has one")
    complete.add_argument("file", metavar="FILE", help="a table with a subject and a relation in each row")
    complete.add_argument("--beams", type=count, metavar="N", help="objects for each row, by beam search")
    for each in train, evaluate, predict, evidence, complete:
        each.add_argument("--processes", type=count, metavar="N", help="processes on this machine, one for each GPU")


def _add_data_commands(top: Any) -> None:
    data = top.add_parser("data", help="Show or download questions.").add_subparsers(required=True, metavar="COMMAND")
    show = _command(data, "show", commands.data_show)
    show.add_argument("file", metavar="FILE", help=FILE_HELP)
    show.add_argument("--no-mend", dest="mend", action="store_false", help="leave a data set's known damage")
    _command(data, "download", commands.data_download).add_argument("name", metavar="NAME", help="such as logiqa")


def _add_measuring_commands(top: Any) -> None:
    plan = _command(top, "plan", measuring.plan, recipe=True)
    plan.add_argument("--gpus", type=natural, default=1, metavar="N", help="1 by default; 0 plans for a CPU")
    plan.add_argument("--memory", type=size, default="24GB", metavar="SIZE", help="of each; 24GB by default")
    plan.add_argument("--json", action="store_true", help="print one JSON object")

    bench = _command(top, "bench", measuring.bench, recipe=True)
    parts = ",".join(measuring.BENCH_PARTS)
    bench.add_argument("--parts", type=bench_parts, default=parts, metavar="LIST", help=f"by default {parts}")
    bench.add_argument("--questions", metavar="FILE", help=f"{FILE_HELP}; generated ones by default")
    bench.add_argument("--steps", type=count, metavar="N", help="timed steps; 20 on a GPU and 4 on a CPU by default")
    bench.add_argument("--rounds", type=count, default=3, metavar="N", help="turns for each contender; 3 by default")
    bench.add_argument("--layers", type=count, metavar="N", help="cut the backbone to this many layers")
    bench.add_argument("--processes", dest="most_processes", type=count, metavar="N", help="scale from 1 to N")
    bench.add_argument("--memory", type=size, metavar="SIZE", help="cap each GPU's memory, as at 24GB for an RTX 3090")
    bench.add_argument("--profile", action="store_true", help="also write traces for Perfetto")
    bench.add_argument("--output", type=Path, metavar="FOLDER", help="runs/bench-RECIPE by default")

    case = _command(top, "bench-case", measuring.bench_case)
    case.add_argument("spec", type=Path)
    case.add_argument("--processes", type=count)
    case.add_argument("--backend")
    _command(top, "doctor", measuring.doctor)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("mcreason", description="Multiple-choice logic and common sense: DaGATN and CEGI.")
    parser.add_argument("--version", action="version", version=f"mcreason {__version__}")
    top = parser.add_subparsers(required=True, metavar="COMMAND")
    for add in _add_model_commands, _add_data_commands, _add_measuring_commands:
        add(top)
    return parser


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = build_parser()
    options, rest = parser.parse_known_args(arguments)
    if rest and (not hasattr(options, "overrides") or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:  # argparse stops collecting KEY=VALUE at the first flag
        options.overrides = [*options.overrides, *rest]
    return options
