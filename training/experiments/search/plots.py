"""A search's two pictures. A trial is as `records.describe` gives it."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from mcreason.common.files import atomic_write
from mcreason.training.experiments.search.space import Space, settings_of
from mcreason.training.runs.run_settings import as_typed

COLOURS = {"complete": "#1f6fb2", "pruned": "#a8a8a8", "failed": "#c0392b"}
BEST_COLOUR = "#e07b00"
ACROSS = 3
MAX_LABELS = 20
"""Of more trials, only the best are numbered."""

Trial = Mapping[str, Any]


def progress(trials: Sequence[Trial], majority: float | None) -> Figure:
    figure = Figure(figsize=(11, 4.4), layout="constrained")
    order, curves = figure.subplots(1, 2, sharey=True)
    for state, colour in COLOURS.items():
        numbers = [trial["number"] for trial in trials if trial["state"] == state]
        if state == "failed" and numbers:
            order.scatter(
                numbers, [0.03] * len(numbers), c=colour, marker="x", label=state, transform=order.get_xaxis_transform()
            )
        elif numbers:
            order.scatter(numbers, [trials[number]["score"] for number in numbers], c=colour, label=state)
    complete = [trial for trial in trials if trial["state"] == "complete"]
    leading = accumulate((trial["score"] for trial in complete), max)
    order.step([trial["number"] for trial in complete], list(leading), where="post", c="black", label="best so far")
    best = _ranked(trials)[0]
    order.scatter([best["number"]], [best["score"]], c=BEST_COLOUR, zorder=3, label=f"best: trial {best['number']}")
    order.set(xlabel="trial", ylabel="dev accuracy", title="Trials in order", xlim=(-0.5, len(trials) - 0.5))
    for trial in trials:
        values = trial["evaluations"]
        style = {"c": _colour(trial, best), "alpha": 0.8, "zorder": 2 + (trial is best)}
        curves.plot(range(1, len(values) + 1), values, marker=".", **style)
    longest = max(len(trial["evaluations"]) for trial in trials) or 1
    curves.set(xlabel="evaluation", title="Each trial as it trained, with its number", xlim=(0.8, 1.15 * longest + 0.1))
    for axes in order, curves:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        _draw_majority(axes, majority)
    ends = [trial for trial in _ranked(trials)[:MAX_LABELS] if trial["evaluations"]]
    _label(curves, {trial["number"]: (len(trial["evaluations"]), trial["evaluations"][-1]) for trial in ends})
    figure.legend(*order.get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
    return figure


def importance(
    space: Space, trials: Sequence[Trial], shares: Mapping[str, float], title: str, majority: float | None
) -> Figure:
    """A panel for each setting, the most important first."""
    ranked = _ranked(trials)
    keys = sorted(space.distributions, key=lambda key: -shares.get(key, 0))
    across, down = min(ACROSS, len(keys)), math.ceil(len(keys) / ACROSS)
    figure = Figure(figsize=(max(7.5, 1.5 + 3.5 * across), 1 + 3.2 * down), layout="constrained")
    panels = figure.subplots(down, across, sharey=True, squeeze=False).flatten()
    for axes, key in zip(panels, keys, strict=False):
        values = _place(axes, key, space.distributions[key], [trial["params"][key] for trial in ranked])
        points = {trial["number"]: (value, trial["score"]) for trial, value in zip(ranked, values, strict=True)}
        colours = [_colour(trial, ranked[0]) for trial in ranked]
        axes.scatter(values[::-1], [trial["score"] for trial in ranked[::-1]], c=colours[::-1], alpha=0.85)
        axes.set_title(f"{key}: {shares[key]:.0%}" if key in shares else key, fontsize=10)
        _draw_majority(axes, majority)
        _label(axes, dict(list(points.items())[:MAX_LABELS]))
    for axes in panels[len(keys) :]:
        axes.remove()
    figure.supylabel("dev accuracy", fontsize=10)
    key_text = "Numbers are trials. Orange is the best, and grey was pruned."
    figure.supxlabel(key_text + (f" Dashed: majority baseline {majority:.1%}." if majority else ""), fontsize=9)
    figure.suptitle(title)
    return figure


def _place(axes: Axes, key: str, distribution: BaseDistribution, values: list[Any]) -> list[float]:
    """Set up the x axis, and return where each value is on it."""
    if isinstance(distribution, CategoricalDistribution):
        choices = [value for choice in distribution.choices for value in settings_of({key: choice}).values()]
        names = [as_typed(choice)[-24:] for choice in choices]
        axes.set_xticks(range(len(names)), names, parse_math=False, rotation=20 * (len("".join(names)) > 30))
        axes.set_xlim(-0.5, len(names) - 0.3)
        return list(map(choices.index, values))
    axes.margins(x=0.12)
    if getattr(distribution, "log", False):
        axes.set_xscale("log")
        ticks = np.geomspace(min(values), max(values), 4)
        axes.set_xticks(ticks, [f"{tick:.3g}" for tick in ticks])
        axes.minorticks_off()
    elif isinstance(distribution, IntDistribution):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return values


def _ranked(trials: Sequence[Trial]) -> list[Trial]:
    """Those with a score: the complete ones first, and of those the best."""
    scored = [trial for trial in trials if trial["score"] is not None]
    return sorted(scored, key=lambda trial: (trial["state"] != "complete", -trial["score"]))


def _colour(trial: Trial, best: Trial) -> str:
    return BEST_COLOUR if trial is best else COLOURS.get(trial["state"], "black")


def _draw_majority(axes: Axes, majority: float | None) -> None:
    if majority is not None:
        axes.axhline(majority, c="#555555", ls="--", lw=1, zorder=1, label=f"majority baseline {majority:.1%}")


def _label(axes: Axes, points: Mapping[int, tuple[float, float]]) -> None:
    """Points that are too near for a label each share one."""
    axes.autoscale_view()
    to_share = axes.transScale + axes.transLimits
    groups: list[tuple[np.ndarray, tuple[float, float], list[int]]] = []
    for number, point in points.items():
        place = to_share.transform(point)
        if near := [numbers for other, _, numbers in groups if (abs(other - place) < (0.09, 0.035)).all()]:
            near[0].append(number)
        else:
            groups.append((place, point, [number]))
    for _, point, numbers in groups:
        text = ",".join(map(str, numbers[:4])) + "…" * (len(numbers) > 4)
        axes.annotate(text, point, xytext=(5, 2), textcoords="offset points", fontsize=8)


def save(figure: Figure, path: Path) -> None:
    figure.axes[0].yaxis.set_major_formatter(PercentFormatter(1))
    with atomic_write(path) as aside:
        figure.savefig(aside, format="png", dpi=110)
