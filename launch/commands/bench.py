"""`mcreason bench`."""

from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import fields
from pathlib import Path
from typing import Any, TextIO

from mcreason.launch.flags import BACKENDS, FILE_HELP, add_command, count, size
from mcreason.launch.processes import die_with_launcher

BENCH_PARTS = ("train", "predict", "scaling", "memory", "operations", "graph", "generation")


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
        ("--parts", BENCH_PARTS, BENCH_PARTS, "all"),
        ("--layouts", ("separate", "shared"), None, "the recipe's"),
        ("--attention", ("sdpa", "triton"), None, "both on a GPU"),
        ("--backends", BACKENDS, BACKENDS, "scaling measures all"),
    ):
        text = f"some of {','.join(choices)}; {note} by default"
        add(flag, type=some_of(choices), default=default, metavar="LIST", help=text)
    add("--no-baselines", dest="baselines", action="store_false", help="measure mcreason alone")
    add("--questions", metavar="FILE", help=f"{FILE_HELP}; generated ones by default")
    add("--tokenizer", metavar="NAME", help="a Hub name or a folder, in place of the backbone's tokenizer")
    add("--steps", type=count, metavar="N", help="timed steps; 20 on a GPU and 4 on a CPU by default")
    add("--rounds", type=count, default=3, metavar="N", help="turns for each contender; 3 by default")
    add("--layers", type=count, metavar="N", help="cut the backbone to this many layers")
    add("--processes", dest="most_processes", type=count, metavar="N", help="scale from 1 to N")
    add("--memory", type=size, metavar="SIZE", help="cap each GPU's memory, as at 24GB for an RTX 3090")
    add("--also-memory", type=size, metavar="SIZE", help="also train with mcreason under this cap")
    add("--profile", action="store_true", help="also write traces for Perfetto")
    add("--output", type=Path, metavar="FOLDER", help="runs/bench-RECIPE by default")

    case = add_command(top, "bench-case", bench_case)
    case.add_argument("spec", type=Path)
    case.add_argument("--processes", type=count)
    case.add_argument("--backend")
    add_command(top, "bench-server", bench_server).add_argument("--baselines", action="store_true")


def bench(options: Namespace, results: TextIO) -> None:
    """Measure speed and memory against the paper's setup and a tuned transformers.Trainer."""
    from mcreason.benchmarks.fork_server import ForkServer, fork_server
    from mcreason.training.config.loading import parse_overrides
    from mcreason.training.runs.resolve import resolve_recipe

    recipe = resolve_recipe(options.recipe, parse_overrides(options.overrides))
    output = options.output or Path("runs", f"bench-{Path(options.recipe).stem}")
    given = {**vars(options), "output": output, "processes": options.most_processes}
    has_cases = not {"train", "predict", "scaling"}.isdisjoint(options.parts)
    server: ForkServer | None
    with fork_server(options.baselines) if has_cases else nullcontext() as server:
        from mcreason.benchmarks.suite import parts, report

        chosen = parts.BenchOptions(**{field.name: given[field.name] for field in fields(parts.BenchOptions)})
        for figures in parts.run_bench(recipe, chosen, server):
            report.write_figures(figures, output)  # so that a run that is cut off keeps what it has
    print(report.as_text(figures), f"Written to {output}", sep="\n\n", file=results, flush=True)
    report.write_plot(figures, output)


def bench_case(options: Namespace, results: TextIO) -> None:
    from mcreason.benchmarks.case import run_case

    run_case(options.spec)


def bench_server(options: Namespace, results: TextIO) -> None:
    from mcreason.benchmarks.case import run_case
    from mcreason.benchmarks.fork_server import serve

    def run_forked(spec: Path) -> None:
        die_with_launcher()  # or a benchmark that is stopped would leave its case on the device
        run_case(spec)

    serve(run_forked, results, options.baselines)
