"""A search's two pictures, which Optuna draws."""

import warnings
from pathlib import Path

import optuna
from matplotlib import pyplot
from optuna.importance import PedAnovaImportanceEvaluator
from optuna.visualization.matplotlib import plot_optimization_history, plot_param_importances, plot_slice

from mcreason.common.files import atomic_write
from mcreason.training.experiments.search.records import score, why_no_importance

TARGET = "dev accuracy"


def write_plots(folder: Path, study: optuna.Study, majority: float | None) -> None:
    pyplot.switch_backend("agg")
    axes = plot_optimization_history(study, target_name=TARGET)
    if majority is not None:
        axes.axhline(majority, color="grey", linestyle="--", label="majority baseline")
        axes.legend()
    _save(folder / "progress.png")

    scored = optuna.create_study(direction="maximize")  # pruned trials count too: they show the bad settings
    for trial in study.trials:
        if (value := score(trial)) is not None:
            scored.add_trial(optuna.create_trial(params=trial.params, distributions=trial.distributions, value=value))
    if why_no_importance(study.trials):
        with warnings.catch_warnings(action="ignore"):  # of a setting that all trials drew alike
            plot_slice(scored, target_name=TARGET)
    else:
        plot_param_importances(scored, PedAnovaImportanceEvaluator(target_quantile=0.25), target_name=TARGET)
    _save(folder / "importance.png")


def _save(path: Path) -> None:
    for axes in pyplot.gcf().axes:
        for label in axes.get_xticklabels() if axes.get_xscale() != "log" else ():
            label.set(parse_math=False, rotation=20)  # a choice may be a path with dollar signs
    with atomic_write(path) as aside:
        pyplot.savefig(aside, format="png", bbox_inches="tight")
    pyplot.close()
