"""A benchmark's figures as tables, files and a plot."""

import logging
import os
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import fields
from pathlib import Path
from textwrap import shorten

from mcreason.benchmarks.case import Case, Row
from mcreason.common.files import atomic_write, write_json
from mcreason.common.markdown import markdown_table

log = logging.getLogger(__name__)

TITLES = {"train": "Training", "predict": "Prediction", "scaling": "Scaling"}
PHASES = ("data", "encoder", "head", "backward", "optimizer", "communication")
PAPER_NOTE = (
    "*paper* is our reconstruction of the paper's setup, not its code. The DaGATN paper states neither its padding nor "
    "its precision: a fixed length and fp32 are assumed."
)


def names(row: Row) -> list[str]:
    """The contender, its layout and its attention backend."""
    case = Case(**{field.name: row[field.name] for field in fields(Case)})
    return [case.label, case.layout, case.attention or ""]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A row may end early, as that of a failed case does after its error."""
    return markdown_table([header, *([*row, *[""] * (len(header) - len(row))] for row in rows)])


def heading(figures: Row) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in figures["versions"].items() if version)
    spins = os.environ.get("GOMP_SPINCOUNT", "unset")
    return (
        f"{figures['head']} on {figures['backbone']} ({figures['layers']} layers, random weights), "
        f"{figures['questions']} questions, {figures['steps']} steps of {figures['global_batch_size']}, "
        f"{figures['rounds']} round(s).\n{figures['device']}; GOMP_SPINCOUNT={spins}; {versions}."
    )


def _relative(row: Row) -> dict[str, str]:
    """Each ratio's median and range over the rounds."""
    cells = {"efficiency": f"{row['scaling_efficiency']:.0%}"} if "scaling_efficiency" in row else {}
    for name, ratios in row["speedups"].items():
        spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(ratios) > 1 else ""
        cells[f"over {name}"] = f"{statistics.median(ratios):.2f}x{spread}"
    return cells


def comparison(part: str, rows: list[Row]) -> str:
    """The table of speeds, that of phases, and notes on the method."""
    relative = list(dict.fromkeys(name for row in rows for name in _relative(row)))
    measured = [row for row in rows if "error" not in row]

    def cells(row: Row) -> list[str]:
        if "error" in row:
            return [*names(row), shorten(row["error"], 60)]
        figures = [row["precision"], f"{row['questions_per_second']:.2f}", f"{row['tokens_per_second']:.0f}"]
        figures.append(f"{row['spread']:.1%}" if len(row["seconds"]) > 1 else "")
        figures += [_relative(row).get(name, "") for name in relative]
        return [*names(row), *figures, f"{row['peak_memory_bytes'] / 2**30:.2f} GB", f"{row['flop_utilisation']:.0%}"]

    header = [TITLES[part], "layout", "attention", "precision", "questions/s", "tokens/s", "spread", *relative]
    phases = [phase for phase in PHASES if any(phase in row["phases"] for row in measured)]
    shares = ([*names(row), *(f"{row['phases'].get(phase, 0):.0%}" for phase in phases)] for row in measured)
    texts = [
        table([*header, "memory", "FLOP use"], map(cells, rows)),
        table([f"{TITLES[part]}, by phase", "layout", "attention", *phases], shares),
    ]
    for row in rows:
        if row["contender"] == "paper":
            texts.append(PAPER_NOTE)
        elif row["contender"] == "tuned":
            tried = [
                f"{each['case']}, {each['error'] or format(each['seconds'], '.2f') + ' s'}" for each in row["searched"]
            ]
            texts.append(f"The search for *tuned* tried: {'; '.join(tried) or 'nothing, as asked'}.")
    return "\n\n".join(texts)


def write(figures: Row, texts: Iterable[str], folder: Path) -> str:
    """Write `bench.json` and `bench.md`, and return the latter's text."""
    text = "\n\n".join(texts)
    write_json(folder / "bench.json", figures)
    with atomic_write(folder / "bench.md") as aside:
        aside.write_text(text + "\n", encoding="utf-8")
    return text


def plot(figures: Row, path: Path) -> None:
    panels = {title: figures[part] for part, title in TITLES.items() if figures.get(part)}
    if not panels:
        return
    try:
        from matplotlib.figure import Figure
    except ImportError as error:  # a GPU node's image may lack it, and the figures are written already
        log.warning("There is no plot, as matplotlib does not load: %s", error)
        return
    heights = [len(rows) + 1 for rows in panels.values()]
    figure = Figure(figsize=(8, 0.6 + 0.45 * sum(heights)), layout="constrained")
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
    for axes, (title, rows) in zip(grid[:, 0], panels.items(), strict=True):
        rates = [row.get("questions_per_second", 0) for row in rows]
        spreads = [rate * row.get("spread", 0) / 2 for rate, row in zip(rates, rows, strict=True)]
        colours = ["#2a6fbb" if row["contender"] == "ours" else "#a9b1ba" for row in rows]
        bars = axes.barh([", ".join(filter(None, names(row))) for row in rows], rates, xerr=spreads, color=colours)
        texts = [row["error"][:40] if "error" in row else f"{row['questions_per_second']:.2f}" for row in rows]
        axes.bar_label(bars, texts, padding=4)
        axes.set_title(title, loc="left", fontsize=11)
        axes.invert_yaxis()
        axes.margins(x=0.1)
        axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("questions a second")
    figure.savefig(path, dpi=100)
