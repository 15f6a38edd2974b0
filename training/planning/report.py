"""The units, lines and tables that `plan`, `train --dry-run` and `bench` print."""

from collections.abc import Sequence

from mcreason.common.markdown import markdown_table
from mcreason.training.planning.forecast import Forecast
from mcreason.training.planning.memory_plan import MemoryPlan
from mcreason.training.planning.workload import Workload


def gigabytes(count: float) -> str:
    return f"{count / 2**30:.1f} GB"


def file_size(count: float) -> str:
    return gigabytes(count) if count >= 2**30 else f"{count / 2**20:.0f} MB"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 3600 else f"{seconds / 3600:.1f} h"


def steps_and_disk(work: Workload) -> list[str]:
    disk, checkpoint, model = map(file_size, (work.disk_bytes, work.checkpoint_bytes, work.model_bytes))
    return [
        f"Steps: {work.schedule.steps:,} in all, and {work.schedule.steps_per_epoch:,} in an epoch.",
        f"Disk: at most {disk}. A checkpoint is {checkpoint}, and the model {model}.",
    ]


def memory_table(plans: Sequence[MemoryPlan]) -> str:
    rows = [["backend", "micro-batch", "checkpointing", *plans[0].parts, "total", "fits"]]
    for plan in plans:
        sizes = [*map(gigabytes, plan.parts.values()), gigabytes(plan.total)]
        checkpointing, fits = "on" if plan.checkpointing else "off", "yes" if plan.fits else "no"
        rows.append([plan.backend, str(plan.micro_batch), checkpointing, *sizes, fits])
    return markdown_table(rows)


def time_table(options: Sequence[Forecast], unit: str, price: float | None) -> str:
    """A row for each number of processes. One process without ZeRO-2 stands in DDP's column."""
    cells: dict[int, dict[str, str]] = {}
    for option in options:
        parts = [duration(option.seconds)]
        if price is not None:
            parts.append(f"costs {option.cost(price):,.2f}")
        if option.measured:
            parts.append("measured")
        column = "ddp" if option.plan.backend == "single" else option.plan.backend
        cells.setdefault(option.processes, {})[column] = ", ".join(parts) if option.plan.fits else "does not fit"
    columns = sorted({column for row in cells.values() for column in row})
    rows = ([count, *(row.get(column, "") for column in columns)] for count, row in cells.items())
    return markdown_table([[unit, *columns], *rows])
