"""`mcreason plan`."""

import math
import shlex
from argparse import ArgumentTypeError, Namespace
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from mcreason.common.errors import UserError
from mcreason.launch.flags import add_command, count, natural, print_json, size

if TYPE_CHECKING:
    from mcreason.training.config.recipe import Recipe
    from mcreason.training.planning.forecast import Forecast
    from mcreason.training.planning.hardware import Hardware
    from mcreason.training.planning.measured import Measured

MOST_DEVICES = 1024
GPUS_IN_A_MACHINE = 8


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
    add("--memory", type=size, metavar="SIZE", help="of each GPU or process; the card's, so 24GB, by default")
    speed = parser.add_mutually_exclusive_group()
    speed.add_argument("--card", metavar="NAME", help="such as t4, rtx4090, a100 or h100; rtx3090 by default")
    speed.add_argument("--bench", type=Path, metavar="FILE", help="go by the times in this bench.json")
    add("--link", metavar="NAME", help="between the GPUs, such as pcie4, nvlink4 or ethernet; the card's by default")
    add("--price", type=price, metavar="AMOUNT", help="of one GPU for an hour")
    add("--json", action="store_true", help="print one JSON object")


def plan(options: Namespace, results: TextIO) -> None:
    """Estimate a recipe's memory, disk space and hours on 1 to N GPUs, and recommend how to train it."""
    recipe, refusal = _recipe(options)
    from mcreason.training.distributed.memory import Setup
    from mcreason.training.planning import fit, forecast, wording
    from mcreason.training.planning.demand import demand_of, footprint_of, open_reader

    hardware, bench, most = _hardware(options, recipe)
    reader = open_reader(recipe)
    try:
        demand = demand_of(recipe, reader)
    except UserError as error:  # the data may be only where the GPUs are, and memory can be told without them
        demand, refusal = None, str(error)
    footprint, capacity = demand.footprint if demand else footprint_of(recipe, reader), hardware.memory_each(most)
    setups = [Setup(hardware.device, hardware.precision, each, most) for each in fit.backends(hardware.device, most)]
    plans = [fit.make_plan(footprint, recipe.train, setup, capacity) for setup in setups]
    forecasts = forecast.forecasts(demand, hardware, most, bench) if demand else []
    value = forecast.best_value(forecasts)
    best = forecast.best_value([each for each in forecasts if _can_start(each, hardware)])
    command = _train_command(options, best, hardware) if best and not refusal else None
    if options.json:
        on_all = fit.recommend(plans)
        figures = {
            "plans": [{**asdict(each), "total": each.total} for each in plans],
            "recommended": on_all and on_all.backend,
            "steps": demand and demand.schedule.steps,
            **{key: demand and getattr(demand, key) for key in ("checkpoint_bytes", "model_bytes", "disk_bytes")},
            "hardware": hardware.name,
            "basis": "bench" if bench else "model",
            "times": [_time_row(each, options.price) for each in forecasts],
            "paying_processes": value and value.processes,
            "command": command,
            "refusal": refusal,
        }
        return print_json(figures, results)

    unit = "GPUs" if hardware.device == "cuda" else "processes"
    paragraphs = [wording.memory_heading(most, unit, capacity), wording.memory_table(plans)]
    if demand:
        paragraphs += [
            f"{wording.steps_line(demand.schedule.steps, demand.schedule.steps_per_epoch)}\n"
            + wording.disk_line(demand.disk_bytes, demand.checkpoint_bytes, demand.model_bytes),
            wording.basis(hardware, bench is not None, bool(set(recipe.evidence.sources) - {"given"})),
            wording.time_table(forecasts, unit, options.price),
        ]
    advice = [wording.paying(value, most, unit)] if value and most > 1 else []
    if command:
        advice.append(f"Recommended: {command}\nIt picks its micro-batch and checkpointing by itself.")
    if value and value != best:
        advice.append(f"This machine cannot start {value.processes} on {value.plan.backend}: see docs/launching.md.")
    if not value and not fit.recommend(plans):
        advice.append(
            "Nothing fits. Try more GPUs, model.lora.rank=16, a lower model.max_length or a smaller backbone."
        )
    if refusal:
        advice.append(f"No command is recommended, as `train` would stop here: {refusal}")
    print(*paragraphs, "\n".join(advice), sep="\n\n", file=results)


def _recipe(options: Namespace) -> tuple["Recipe", str | None]:
    """As `train` would take it, and why it would refuse its files or its output folder, if so."""
    from mcreason.training.config.loading import parse_overrides
    from mcreason.training.preflight import recipe_to_train
    from mcreason.training.runs.resolve import resolve_recipe
    from mcreason.training.runs.run_folder import RunFolder

    overrides = parse_overrides(options.overrides)
    recipe = resolve_recipe(options.recipe, overrides)
    try:
        recipe = recipe_to_train(options.recipe, overrides)
        RunFolder(recipe).check()
    except UserError as error:
        return recipe, str(error)
    return recipe, None


def _hardware(options: Namespace, recipe: "Recipe") -> tuple["Hardware", "Measured | None", int]:
    """With the most processes to plan for."""
    import torch

    from mcreason.training.planning import hardware, measured

    on_cpu = options.gpus == 0 or options.cpu_processes
    if on_cpu and (options.gpus or options.card or options.link):
        raise UserError("--gpus 0 and --processes plan for a CPU, and --gpus N, --card and --link for GPUs")
    bench = measured.Measured.read(options.bench, recipe, options.link) if options.bench else None
    if bench:
        found = bench.hardware
        if on_cpu if found.device == "cuda" else options.gpus or options.link:
            flag = "--gpus" if found.device == "cuda" else "--processes"
            raise UserError(f"{options.bench} was measured on {found.name}: plan for that with {flag} N")
    elif on_cpu:
        found = hardware.measure(torch.device("cpu"), recipe.train.precision)
    else:
        name = options.card or hardware.DEFAULT_CARD
        found = hardware.card(name, options.link, recipe.train.precision, recipe.model.attention)
    most = options.gpus or options.cpu_processes
    most = most or (max(each.model.setup.processes for each in bench.measurements) if bench else 1)
    if most > MOST_DEVICES:
        raise UserError(f"plan goes up to {MOST_DEVICES:,} GPUs or processes")
    if options.memory:
        found = replace(found, memory=options.memory if found.device == "cuda" else options.memory * most)
    return found, bench, most


def _can_start(option: "Forecast", hardware: "Hardware") -> bool:
    """Whether `mcreason train --processes` takes it: on this machine if that has GPUs, or else on one of the plan's."""
    from importlib.util import find_spec

    import torch

    has_zero = find_spec("deepspeed") and (hardware.device, hardware.precision) != ("cpu", "fp16")
    if option.plan.backend.startswith("zero2") and not has_zero:
        return False
    if hardware.device == "cpu":
        return True
    return option.processes <= (torch.cuda.device_count() or GPUS_IN_A_MACHINE)


def _train_command(options: Namespace, best: "Forecast", hardware: "Hardware") -> str:
    import torch

    words = ["mcreason", "train", options.recipe, *options.overrides]
    if best.processes > 1:
        words += ["--processes", str(best.processes)]
    if best.plan.backend.startswith("zero2"):
        words += ["--backend", best.plan.backend]
    hidden = "CUDA_VISIBLE_DEVICES= " if hardware.device == "cpu" and torch.cuda.is_available() else ""
    return hidden + shlex.join(words)


def _time_row(option: "Forecast", hourly: float | None) -> dict[str, Any]:
    from mcreason.training.planning.wording import money

    return {
        "processes": option.processes,
        "backend": option.plan.backend,
        "fits": option.plan.fits,
        "step_seconds": option.step_seconds,
        "seconds": option.seconds,
        "measured": option.measured,
        "cost": None if hourly is None else money(option, hourly),
    }
