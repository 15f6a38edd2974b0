"""The commands that measure: `bench`, `plan` and `doctor`. A docstring is the command's line in `--help`."""

import json
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import TextIO

from mcreason.modeling.errors import UserError

BENCH_PARTS = ("train", "predict", "scaling", "memory", "graph", "generation")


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
