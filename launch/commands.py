"""What each command does. Its docstring is its line in `--help`."""

import json
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO

from mcreason.launch import processes

Command = Callable[[Namespace, TextIO], None]


def train(options: Namespace, results: TextIO) -> None:
    """Train a model from a recipe, or go on with the run in its output folder."""
    from mcreason.training.recipe import load_recipe, parse_overrides

    recipe = load_recipe(options.recipe, parse_overrides(options.overrides))
    from mcreason.training import run

    summary = run.train(recipe, options.backend)
    if not processes.is_main():
        return
    for split, majority in ("dev", "majority_accuracy"), ("test", "test_majority_accuracy"):
        if majority in summary:
            line = _accuracy_line(summary[f"{split}_accuracy"], summary[majority], summary[f"{split}_count"])
            print(split, line, file=results)
    if "submission" in summary:
        print("submission:", Path(recipe.output, summary["submission"]), file=results)
    print("model:", Path(recipe.output, "model"), file=results)


def evaluate(options: Namespace, results: TextIO) -> None:
    """Score a saved model on labelled questions."""


def predict(options: Namespace, results: TextIO) -> None:
    """Answer questions, as JSON Lines."""


def data_show(options: Namespace, results: TextIO) -> None:
    """Print a file's questions as mcreason reads them, as JSON Lines."""
    from mcreason.training.data.sources import Source

    for question in Source(options.file, mend=options.mend):
        _print_json(question.to_json(), results)


def data_download(options: Namespace, results: TextIO) -> None:
    """Fetch a data set into the cache, and print its files."""
    from mcreason.training.data.download import download

    print(*download(options.name), sep="\n", file=results)


def _accuracy_line(accuracy: float, majority: float, count: int) -> str:
    return f"accuracy {accuracy:.1%} (majority baseline {majority:.1%}, {count} questions)"


def _print_json(row: dict[str, Any], results: TextIO) -> None:
    print(json.dumps(row), file=results)
