import math
from argparse import ArgumentTypeError, Namespace
from pathlib import Path
from typing import Any, TextIO

from mcreason.common.json_text import json_line
from mcreason.launch.flags import add_command, count, natural, size


def price(text: str) -> float:
    try:
        value = float(text.lstrip("$€£"))
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise ArgumentTypeError(f"{text!r} is not a price such as 2.50")
    return value


def add_to(top: Any) -> None:
    parser = add_command(top, "plan", plan, recipe=True)
    add = parser.add_argument
    add("--gpus", type=natural, metavar="N", help="plan for 1 to N; 1 by default, and 0 for this machine's CPU")
    add("--processes", dest="cpu_processes", type=count, metavar="N", help="plan for 1 to N on a CPU")
    add("--memory", type=size, metavar="SIZE", help="that torch sees of each GPU or process; the card's by default")
    speed = parser.add_mutually_exclusive_group()
    speed.add_argument("--card", metavar="NAME", help="such as t4, rtx4090, a100 or h100; rtx3090 by default")
    speed.add_argument("--bench", type=Path, metavar="FILE", help="go by the times in this bench.json")
    add("--link", metavar="NAME", help="between the GPUs, such as pcie4, nvlink4 or ethernet; the card's by default")
    add("--price", type=price, metavar="AMOUNT", help="of one GPU for an hour")
    add("--json", action="store_true", help="print one JSON object")


def plan(options: Namespace, results: TextIO) -> None:
    """Estimate a recipe's memory, disk space and hours on 1 to N GPUs, and recommend how to train it."""
    from mcreason.training.planning.plan import Resources, RunPlan

    resources = Resources(
        options.gpus, options.cpu_processes, options.memory, options.card, options.link, options.bench
    )
    result = RunPlan(options.recipe, options.overrides, resources, options.price)
    print(json_line(result.to_json(), results) if options.json else result.to_text(), file=results)
