"""The parts that run the reader: training, prediction, scaling and peak memory."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import torch

from mcreason.benchmarks import report
from mcreason.benchmarks.bench import Bench, Results
from mcreason.benchmarks.case import Case
from mcreason.benchmarks.rounds import BaselineSearch, compare
from mcreason.benchmarks.runner import measure
from mcreason.inference.batching import answering_dtype
from mcreason.training.checks import empty_reader
from mcreason.training.distributed.cluster import DTYPES
from mcreason.training.distributed.machine import cores
from mcreason.training.distributed.memory import Setup
from mcreason.training.planning import hardware, memory_plan, synthetic
from mcreason.training.planning.report import gigabytes


def train(bench: Bench) -> Results:
    options, ours = bench.options, _ours(bench)
    first_layout = ours[: len(bench.attention)]
    if options.also_memory:
        ours += [replace(case, memory_cap=options.also_memory) for case in first_layout]
    if options.also_threads:
        ours += [replace(case, threads=options.also_threads) for case in first_layout]
    if bench.recipe.model.head == "cegi" or bench.recipe.evidence.sources:
        paper = Case("paper", micro_batch=bench.batch, precision="fp16" if bench.gpu else "fp32")
    else:
        paper = Case("paper", micro_batch=1, precision="fp32")
    sizes = [size for size in range(1, bench.batch + 1) if bench.batch % size == 0]
    tuned = _search(bench, Case("tuned"), sizes, gpu_start=len(sizes) - 1)
    for rows in compare(bench, [paper, tuned, *ours] if options.baselines else ours):
        yield rows, report.comparison("train", rows)


def predict(bench: Bench) -> Results:
    precision = {dtype: name for name, dtype in DTYPES.items()}[answering_dtype("auto", bench.device)]
    ours = _ours(bench, task="predict", precision=precision)
    sizes = (4, 16, 32, 64, 128) if bench.gpu else (1, 2, 4, 8)
    tuned = _search(bench, Case("tuned", "predict", precision=precision), sizes, gpu_start=2)
    for rows in compare(bench, [tuned, *ours] if bench.options.baselines else ours):
        yield rows, report.comparison("predict", rows)


def scaling(bench: Bench) -> Results:
    """The same global batch on more processes, each with the same share of the machine."""
    most = bench.options.max_processes or max(1, torch.cuda.device_count())
    counts = sorted({2**power for power in range(most.bit_length())} | {most})
    attention = bench.attention[0] if len(bench.attention) == 1 else None  # the one that `train` would choose
    base = Case("ours", threads=max(1, cores() // most), layout=bench.layouts[0], attention=attention)
    cases = [replace(base, backend=backend, processes=count) for backend in bench.options.backends for count in counts]
    for rows in compare(bench, cases):
        alone = rows[0].get("questions_per_second")
        for row in rows:
            if alone and "error" not in row:
                row["scaling_efficiency"] = row["questions_per_second"] / (row["processes"] * alone)
        yield rows, report.comparison("scaling", rows)


def memory(bench: Bench) -> Results:
    """`plan`'s estimate beside the peak, at the full length that it assumes: the first case's, and all `cases`."""
    capacity = min(hardware.capacity(bench.device), bench.options.memory or math.inf)
    setup, rows, lines = Setup(bench.device.type, bench.precision, "single", 1), [], []
    for case in _ours(bench):
        recipe = bench.recipe_in(case.layout)
        model = replace(recipe.model, attention=case.attention or "auto")  # type: ignore[arg-type]
        step = bench.features(case.layout, [synthetic.longest_question(recipe)] * bench.batch)
        footprint = memory_plan.Footprint.of(empty_reader(model, bench.backbone), step[0])
        planned = memory_plan.make_plan(footprint, recipe.train, setup, int(capacity)).total
        # With a backend the process starts afresh. A fork would not count the libraries' pages that it never touches.
        result = measure(replace(case, backend="ddp"), recipe, [step], bench.folder, bench.options.memory)
        row = asdict(case) | {key: result[key] for key in ("attention", "peak_memory_bytes", "error") if key in result}
        rows.append(row | {"planned_bytes": planned})
        lines.append([*report.names(row), gigabytes(planned), row.get("error") or gigabytes(row["peak_memory_bytes"])])
        figures = {key: rows[0].get(key) for key in ("planned_bytes", "peak_memory_bytes", "error")} | {"cases": rows}
        yield figures, report.table(["Memory at full length", "layout", "attention", "planned", "measured"], lines)


def _ours(bench: Bench, **settings: Any) -> list[Case]:
    return [Case("ours", layout=a, attention=b, **settings) for a in bench.layouts for b in bench.attention]


def _search(bench: Bench, tuned: Case, sizes: Sequence[int], gpu_start: int) -> BaselineSearch:
    if bench.options.tuned_micro_batch:
        sizes, gpu_start = [bench.options.tuned_micro_batch], 0
    start, patience = (gpu_start, 1) if bench.gpu else (0, 2)
    return BaselineSearch([replace(tuned, micro_batch=size) for size in sizes], start, patience, bench.options.compile)
