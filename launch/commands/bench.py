from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, TextIO

from mcreason.benchmarks.options import PARTS, BenchOptions
from mcreason.launch.flags import FILE_HELP, add_command, count, size
from mcreason.training.distributed.machine import BACKENDS


def some_of(choices: Sequence[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(choices):
            raise ArgumentTypeError(f"{min(unknown)!r} is not one of {', '.join(choices)}")
        return list(dict.fromkeys(text.split(",")))

    return parse


def add_to(top: Any) -> None:
    parser = add_command(top, "bench", bench, recipe=True)
    add = parser.add_argument
    for flag, choices, default, note in (
        (
            "--parts",
            list(PARTS),
            [part for part in PARTS if part not in ("search", "serve")],
            "all but search and serve",
        ),
        ("--layouts", ("separate", "shared"), None, "the recipe's"),
        ("--attention", ("sdpa", "triton"), None, "both on a GPU"),
        ("--backends", BACKENDS, BACKENDS, "scaling measures all"),
    ):
        text = f"some of {','.join(choices)}; {note} by default"
        add(flag, type=some_of(choices), default=default, metavar="LIST", help=text)
    add("--no-baselines", dest="baselines", action="store_false", help="measure mcreason alone")
    add("--no-compile", dest="compile", action="store_false", help="do not try torch.compile for the tuned Trainer")
    add("--tuned-micro-batch", type=count, metavar="N", help="the tuned Trainer's, in place of a search")
    add("--questions", metavar="FILE", help=f"{FILE_HELP}; generated ones by default")
    add("--tokenizer", metavar="NAME", help="a Hub name or a folder, in place of the backbone's tokenizer")
    add("--steps", type=count, metavar="N", help="timed steps in a round; 20 on a GPU and 4 on a CPU by default")
    add("--rounds", type=count, default=BenchOptions.rounds, metavar="N", help="%(default)s by default")
    add(
        "--requests",
        type=count,
        default=BenchOptions.requests,
        metavar="N",
        help="in the memory test of serve",
    )
    add("--trials", type=count, default=BenchOptions.trials, metavar="N", help="of a search; %(default)s by default")
    add("--layers", type=count, metavar="N", help="cut the backbone to this many layers")
    add("--processes", dest="max_processes", type=count, metavar="N", help="scale from 1 to N")
    add("--memory", type=size, metavar="SIZE", help="cap each GPU's memory, as at 24GB for an RTX 3090")
    add("--also-memory", type=size, metavar="SIZE", help="also train with mcreason under this cap")
    add("--also-threads", type=count, metavar="N", help="also train with mcreason on this many threads")
    add("--profile", action="store_true", help="also profile one step of each contender")
    add("--output", type=Path, metavar="FOLDER", help="runs/bench-RECIPE by default")

    case = add_command(top, "bench-case", bench_case)
    case.add_argument("spec", type=Path)
    case.add_argument("--processes", type=count)
    case.add_argument("--backend")


def bench(options: Namespace, results: TextIO) -> None:
    """Measure speed and memory against the paper's setup and a tuned transformers.Trainer."""
    from mcreason.training.config.loading import parse_overrides
    from mcreason.training.runs.resolve import resolve_recipe

    recipe = resolve_recipe(options.recipe, parse_overrides(options.overrides))
    from mcreason.benchmarks.bench import run_bench

    options.output = options.output or Path("runs", f"bench-{Path(options.recipe).stem}")
    chosen = BenchOptions(**{field.name: getattr(options, field.name) for field in fields(BenchOptions)})
    print(run_bench(recipe, chosen), f"Written to {options.output}", sep="\n\n", file=results)


def bench_case(options: Namespace, results: TextIO) -> None:
    from mcreason.benchmarks.worker import run_case

    run_case(options.spec)
