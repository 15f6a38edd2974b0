"""How `plan` and `train --dry-run` put their figures."""

from collections.abc import Sequence

from mcreason.common.markdown import markdown_table
from mcreason.training.planning.fit import Plan
from mcreason.training.planning.forecast import Forecast
from mcreason.training.planning.hardware import Hardware


def gigabytes(count: float) -> str:
    return f"{count / 2**30:.1f} GB"


def file_size(count: float) -> str:
    return gigabytes(count) if count >= 2**30 else f"{count / 2**20:.0f} MB"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 3600 else f"{seconds / 3600:.1f} h"


def steps_line(steps: int, steps_per_epoch: int) -> str:
    return f"Steps: {steps:,} in all, and {steps_per_epoch:,} in an epoch."


def disk_line(disk: int, checkpoint: int, model: int) -> str:
    return (
        f"Disk: at most {file_size(disk)}. A checkpoint is {file_size(checkpoint)}, and the model {file_size(model)}."
    )


def memory_heading(processes: int, unit: str, capacity: int) -> str:
    each = f" of each of {processes} {unit}" if processes > 1 else ""
    return f"Estimated memory{each}, out of {gigabytes(capacity)}, with every sequence at full length:"


def memory_table(plans: Sequence[Plan]) -> str:
    rows = [["backend", "micro-batch", "checkpointing", *plans[0].parts, "total", "fits"]]
    for plan in plans:
        sizes = [*map(gigabytes, plan.parts.values()), gigabytes(plan.total)]
        checkpointing, fits = "on" if plan.checkpointing else "off", "yes" if plan.fits else "no"
        rows.append([plan.backend, str(plan.micro_batch), checkpointing, *sizes, fits])
    return markdown_table(rows)


def basis(hardware: Hardware, from_bench: bool, makes_evidence: bool) -> str:
    source = "a model of compute, launches and communication"
    if from_bench:
        source = f"the benchmark's steps where it says measured, and elsewhere {source} scaled to them"
    left_out = (
        "Starting, preparing the data and making evidence" if makes_evidence else "Starting and preparing the data"
    )
    return (
        f"Estimated time of the steps, evaluations and saving on {hardware.name}, in {hardware.precision}.\n"
        f"It comes from {source}.\n{left_out} come on top."
    )


def paying(value: Forecast, most: int, unit: str) -> str:
    if value.processes == most:
        return f"More {unit} pay up to all {most}."
    return f"More {unit} stop paying after {value.processes}: beyond that, twice as many are not 1.4 times as fast."


def time_table(options: Sequence[Forecast], unit: str, price: float | None) -> str:
    """A row for each number of processes. One process without ZeRO-2 stands in DDP's column."""
    cells: dict[int, dict[str, str]] = {}
    for option in options:
        parts = [duration(option.seconds)]
        if price is not None:
            parts.append(f"costs {money(option, price):,.2f}")
        if option.measured:
            parts.append("measured")
        column = "ddp" if option.plan.backend == "single" else option.plan.backend
        cells.setdefault(option.processes, {})[column] = ", ".join(parts) if option.plan.fits else "does not fit"
    columns = sorted({column for row in cells.values() for column in row})
    rows = ([count, *(row.get(column, "") for column in columns)] for count, row in cells.items())
    return markdown_table([[unit, *columns], *rows])


def money(option: Forecast, price: float) -> float:
    """`price` is for one GPU and an hour."""
    return price * option.processes * option.seconds / 3600
