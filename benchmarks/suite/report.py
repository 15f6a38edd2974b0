"""A benchmark's figures as tables and as a plot."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import fields
from pathlib import Path
from textwrap import shorten

from mcreason.benchmarks.case import Case
from mcreason.benchmarks.suite.contest import Row
from mcreason.common.files import atomic_write, write_json
from mcreason.common.markdown import markdown_table
from mcreason.training.planning.report import gigabytes

log = logging.getLogger(__name__)

COMPARISONS = {"train": "Training", "predict": "Prediction", "scaling": "Scaling"}
PHASES = ("data", "encoder", "head", "backward", "optimizer", "communication")


def _names(row: Row) -> list[str]:
    """The contender, its layout and its attention backend."""
    case = Case(**{field.name: row[field.name] for field in fields(Case)})
    return [case.label, case.layout, case.attention or ""]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The row of a case that failed ends after its error."""
    return markdown_table([header, *([*row, *[""] * (len(header) - len(row))] for row in rows)])


def _speedups(row: Row, rows: list[Row]) -> dict[str, str]:
    """Over each baseline, and for the shared layout over ours in the separate one."""
    speedups = {}
    for other in rows:
        if row["contender"] != "ours" or "error" in row or "error" in other:
            continue
        ratio = f"{row['questions_per_second'] / other['questions_per_second']:.2f}x"
        alike = all(row[key] == other[key] for key in ("attention", "memory_cap"))
        if other["contender"] != "ours":
            speedups[f"over {other['contender']}"] = ratio
        elif alike and (row["layout"], other["layout"]) == ("shared", "separate"):
            speedups["over separate"] = ratio
    if "scaling_efficiency" in row:
        speedups["efficiency"] = f"{row['scaling_efficiency']:.0%}"
    return speedups


def _comparison(title: str, rows: list[Row]) -> str:
    relative = list(dict.fromkeys(name for row in rows for name in _speedups(row, rows)))

    def cells(row: Row) -> list[str]:
        if "error" in row:
            return [*_names(row), shorten(row["error"], 60)]
        figures = [row["precision"], f"{row['questions_per_second']:.2f}", f"{row['tokens_per_second']:.0f}"]
        figures.append(f"{row['spread']:.1%}" if len(row["seconds"]) > 1 else "")
        figures += [_speedups(row, rows).get(name, "") for name in relative]
        return [*_names(row), *figures, gigabytes(row["peak_memory_bytes"]), f"{row['flop_utilisation']:.0%}"]

    header = [title, "layout", "attention", "precision", "questions/s", "tokens/s", "spread", *relative]
    return _table([*header, "memory", "FLOP use"], map(cells, rows))


def _phases(title: str, rows: list[Row]) -> str:
    rows = [row for row in rows if "error" not in row]
    phases = [phase for phase in PHASES if any(phase in row["phases"] for row in rows)]
    shares = ([*_names(row), *(f"{row['phases'].get(phase, 0):.0%}" for phase in phases)] for row in rows)
    return _table([f"{title}, by phase", "layout", "attention", *phases], shares)


def _memory(rows: list[Row]) -> str:
    def cells(row: Row) -> list[str]:
        measured = row.get("error") or gigabytes(row["peak_memory_bytes"])
        return [*_names(row), gigabytes(row["planned_bytes"]), measured]

    return _table(["Memory at full length", "layout", "attention", "planned", "measured"], map(cells, rows))


def _operations(rows: list[Row]) -> str:
    def cells(row: Row) -> list[str]:
        if "error" in row:
            return [row["layout"], row["attention"], row["error"]]
        figures = f"{row['tokens']:.0f}", f"{row['operations']:.0f}", f"{row['traffic_bytes'] / 1e9:.2f} GB"
        return [row["layout"], row["attention"], *figures]

    header = ["One layer on a GPU", "attention", "tokens", "device operations", "memory traffic"]
    method = (
        "These are counted, not timed: a step's forward and backward pass in bf16, with each operation's inputs and "
        "outputs moved once, in GB of 10^9 bytes."
    )
    return f"{_table(header, map(cells, rows))}\n\n{method}"


def as_text(report: Row) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in report["versions"].items() if version)
    parts = [
        f"{report['head']} on {report['backbone']} ({report['layers']} layers, random weights), "
        f"{report['questions']} questions, {report['steps']} steps of {report['global_batch_size']}, "
        f"{report['rounds']} round(s).\n{report['device']}; {versions}."
    ]
    for key, title in COMPARISONS.items():
        if report.get(key):
            parts += [_comparison(title, report[key]), _phases(title, report[key])]
    if report["head"] == "dagatn" and any(row["contender"] == "paper" for row in report.get("train") or ()):
        parts.append(
            "The DaGATN paper states neither its padding nor its precision: a fixed length and fp32 are assumed."
        )
    if memory := report.get("memory"):
        parts.append(_memory(memory["cases"]))
    if operations := report.get("operations"):
        parts.append(_operations(operations))
    if graph := report.get("graph"):
        parts.append(_table(["Graph layer", "ms"], ([name, f"{value:.1f}"] for name, value in graph.items())))
    if generation := report.get("generation"):
        rows = ([way, f"{generation['prompts'] / seconds:.2f}"] for way, seconds in generation["seconds"].items())
        parts.append(_table(["Evidence generation", "prompts/s"], rows))
    return "\n\n".join(parts)


def plot(panels: dict[str, list[Row]], path: Path) -> None:
    from matplotlib.figure import Figure

    heights = [len(rows) + 1 for rows in panels.values()]
    figure = Figure(figsize=(8, 0.6 + 0.45 * sum(heights)), layout="constrained")
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
    for axes, (title, rows) in zip(grid[:, 0], panels.items(), strict=True):
        rates = [row.get("questions_per_second", 0) for row in rows]
        spreads = [rate * row.get("spread", 0) / 2 for rate, row in zip(rates, rows, strict=True)]
        colours = ["#2a6fbb" if row["contender"] == "ours" else "#a9b1ba" for row in rows]
        bars = axes.barh([", ".join(filter(None, _names(row))) for row in rows], rates, xerr=spreads, color=colours)
        texts = [row["error"][:40] if "error" in row else f"{row['questions_per_second']:.2f}" for row in rows]
        axes.bar_label(bars, texts, padding=4)
        axes.set_title(title, loc="left", fontsize=11)
        axes.invert_yaxis()
        axes.margins(x=0.1)
        axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("questions a second")
    figure.savefig(path, dpi=100)


def write_figures(report: Row, folder: Path) -> None:
    write_json(folder / "bench.json", report)
    with atomic_write(folder / "bench.md") as aside:
        aside.write_text(as_text(report) + "\n", encoding="utf-8")


def write_plot(report: Row, folder: Path) -> None:
    if panels := {title: report[key] for key, title in COMPARISONS.items() if report.get(key)}:
        try:
            plot(panels, folder / "bench.png")
        except ImportError as error:
            log.warning("There is no plot, as matplotlib does not load: %s", error)
