"""The commands that measure: `bench`, `plan` and `doctor`. A docstring is the command's line in `--help`."""

import json
from argparse import ArgumentTypeError, Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any, TextIO

from mcreason.launch.options import FILE_HELP, add_command, count, natural, size
from mcreason.modeling.errors import UserError

BENCH_PARTS = ("train", "predict", "scaling", "memory", "graph", "generation")


def bench_parts(text: str) -> list[str]:
    if unknown := set(text.split(",")) - set(BENCH_PARTS):
        raise ArgumentTypeError(f"{min(unknown)!r} is not one of {', '.join(BENCH_PARTS)}")
    return text.split(",")


def add_commands(top: Any) -> None:
    parser = add_command(top, "plan", plan, recipe=True)
    parser.add_argument("--gpus", type=natural, default=1, metavar="N", help="1 by default; 0 plans for a CPU")
    parser.add_argument("--memory", type=size, default="24GB", metavar="SIZE", help="of each; 24GB by default")
    parser.add_argument("--json", action="store_true", help="print one JSON object")

    parser = add_command(top, "bench", bench, recipe=True)
    parts = ",".join(BENCH_PARTS)
    parser.add_argument("--parts", type=bench_parts, default=parts, metavar="LIST", help=f"by default {parts}")
    parser.add_argument("--questions", metavar="FILE", help=f"{FILE_HELP}; generated ones by default")
    parser.add_argument("--steps", type=count, metavar="N", help="timed steps; 20 on a GPU and 4 on a CPU by default")
    parser.add_argument("--rounds", type=count, default=3, metavar="N", help="turns for each contender; 3 by default")
    parser.add_argument("--layers", type=count, metavar="N", help="cut the backbone to this many layers")
    parser.add_argument("--processes", dest="most_processes", type=count, metavar="N", help="scale from 1 to N")
    parser.add_argument("--memory", type=size, metavar="SIZE", help="cap each GPU's memory, as at 24GB for an RTX 3090")
    parser.add_argument("--profile", action="store_true", help="also write traces for Perfetto")
    parser.add_argument("--output", type=Path, metavar="FOLDER", help="runs/bench-RECIPE by default")

    case = add_command(top, "bench-case", bench_case)
    case.add_argument("spec", type=Path)
    case.add_argument("--processes", type=count)
    case.add_argument("--backend")
    add_command(top, "doctor", doctor)


def bench(options: Namespace, results: TextIO) -> None:
    """Measure speed and memory against the paper's setup and a tuned transformers.Trainer."""
    from mcreason.training.recipe import load_recipe, parse_overrides

    recipe = load_recipe(options.recipe, parse_overrides(options.overrides))
    from mcreason.benchmarks import bench, report

    output = options.output or Path("runs", f"bench-{Path(options.recipe).stem}")
    chosen = {key: getattr(options, key) for key in ("questions", "steps", "rounds", "layers", "memory", "profile")}
    figures = bench.run_bench(recipe, bench.Options(options.parts, output, processes=options.most_processes, **chosen))
    report.write_report(figures, output)
    print(report.as_text(figures), f"Written to {output}", sep="\n\n", file=results)


def bench_case(options: Namespace, results: TextIO) -> None:
    from mcreason.benchmarks.case import run_case

    run_case(options.spec)


def plan(options: Namespace, results: TextIO) -> None:
    """Estimate a recipe's memory on each GPU, and recommend how to train it."""
    from mcreason.training.recipe import load_recipe, parse_overrides

    recipe = load_recipe(options.recipe, parse_overrides(options.overrides))
    from mcreason.benchmarks import plan, report

    processes = options.gpus or 1
    plans = plan.make_plans(recipe, "cuda" if options.gpus else "cpu", processes, options.memory)
    best = plan.recommend(plans)
    if options.json:
        rows = [{**asdict(each), "total": each.total} for each in plans]
        print(json.dumps({"plans": rows, "recommended": best and best.backend}), file=results)
        return
    print(report.plan_table(plans), file=results)
    if best is None:
        advice = "Nothing fits. Try more GPUs, a lower model.max_length or a smaller backbone."
    else:
        flags = [f"--processes {processes}"] * (processes > 1) + [f"--backend {best.backend}"] * (best != plans[0])
        command = " ".join(["mcreason train", options.recipe, *options.overrides, *flags])
        advice = f"Recommended: {command}\nIt picks this micro-batch and checkpointing by itself."
    print(f"\nThese are estimates for each device, with every sequence at full length.\n{advice}", file=results)


def doctor(options: Namespace, results: TextIO) -> None:
    """Check that this machine trains correctly."""
    from mcreason.benchmarks.doctor import examine

    failures = 0
    for state, name, detail in examine():
        print(f"{state:8} {name}: {detail}", file=results, flush=True)
        failures += state == "FAILED"
    if failures:
        raise UserError(f"{failures} check(s) failed")
