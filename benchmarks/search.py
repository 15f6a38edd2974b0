"""`mcreason search` against `Trainer.hyperparameter_search`, on the same space, trials and questions.

Each is timed as a whole command, start-up included. They train the recipe's real weights on its own data, since
pruning depends on what is learnt.
"""

import json
import logging
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from mcreason.benchmarks import report
from mcreason.benchmarks.bench import Bench, Results
from mcreason.benchmarks.case import Row
from mcreason.common import exits
from mcreason.common.command import child_environment, mcreason_command
from mcreason.common.errors import UserError
from mcreason.training.config.loading import write_recipe

log = logging.getLogger(__name__)

LEARNING_RATES = (1e-6, 1e-3)
NOTE = (
    "Unlike the other parts, this one trains real weights on the recipe's own questions. Both try the same {trials} "
    "learning rates from {low:g} to {high:g}, in the same order. The Trainer has micro-batches of {micro_batch}, "
    "grouped by length, saves no model, and trains one trial at a time on all cores. mcreason saves the best model, "
    "and shares the cores or the GPU as it does by default."
)


def search(bench: Bench) -> Results:
    options, recipe = bench.options, bench.given_recipe
    if recipe.evidence.sources:
        raise UserError("the search part times a reader alone: add 'evidence.sources=[]'")
    rates = np.geomspace(*LEARNING_RATES, options.trials).tolist()
    micro_batch = options.tuned_micro_batch or (bench.batch if bench.gpu else 1)
    contenders = [("Trainer", "separate")] * options.baselines + [("mcreason", layout) for layout in bench.layouts]
    rows: list[Row] = [
        {"contender": contender, "layout": layout, "pruner": pruner, "seconds": []}
        for pruner in ("none", "median")
        for contender, layout in contenders
    ]
    note = NOTE.format(trials=options.trials, low=rates[0], high=rates[-1], micro_batch=micro_batch)
    for row in rows * options.rounds:
        log.info("Searching with %(contender)s: layout %(layout)s, pruner %(pruner)s", row)
        with tempfile.TemporaryDirectory(dir=options.output) as folder:
            command = _command(bench, row, rates, micro_batch, Path(folder))
            began = time.perf_counter()
            done = subprocess.run(command, capture_output=True, text=True, env=_environment(bench))
            row["seconds"].append(time.perf_counter() - began)
        if done.returncode:
            raise UserError(f"the search of {row['contender']} failed: {exits.last_error(done.stderr)}")
        trials = json.loads(done.stdout.splitlines()[-1])["trials"]
        row["trials"] = [{key: trial[key] for key in ("state", "score", "params")} for trial in trials]
        measured = [each for each in rows if each["seconds"]]
        _add_speedups(measured)
        yield measured, f"{_table(measured)}\n\n{note}"


def _environment(bench: Bench) -> dict[str, str]:
    """Both get one GPU at most, and the search stays off any database of the user's."""
    environment = child_environment(MCREASON_STORAGE="")
    if bench.gpu:
        environment["CUDA_VISIBLE_DEVICES"] = environment.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    return environment


def _command(bench: Bench, row: Row, rates: list[float], micro_batch: int, folder: Path) -> list[str]:
    recipe = bench.given_recipe
    model = replace(recipe.model, layout=row["layout"])
    write_recipe(path := folder / "recipe.yaml", replace(recipe, model=model, output=str(folder / "search")))
    (space := folder / "space.yaml").write_text(json.dumps({"sampler": "grid", "train.lr": rates}))
    if row["contender"] == "mcreason":
        return mcreason_command("search", path, "--space", space, "--pruner", row["pruner"], "--json")
    module = "mcreason.benchmarks.search_baseline"
    return [sys.executable, "-m", module, str(path), str(space), row["pruner"], str(micro_batch)]


def _add_speedups(rows: list[Row]) -> None:
    """Each round's ratio to the Trainer with the same pruner, and to the Trainer with none."""
    baselines = {row["pruner"]: row["seconds"] for row in rows if row["contender"] == "Trainer"}
    for row in rows:
        for name, pruner in ("speedups", row["pruner"]), ("speedups_over_unpruned", "none"):
            row[name] = [theirs / ours for theirs, ours in zip(baselines.get(pruner, ()), row["seconds"], strict=False)]


def _table(rows: list[Row]) -> str:
    def cells(row: Row) -> list[str]:
        seconds, trials = statistics.median(row["seconds"]), row["trials"]
        ratios = [row["speedups"], row["speedups_over_unpruned"]]
        return [
            *(row["contender"], row["layout"], row["pruner"], str(sum(trial["state"] == "pruned" for trial in trials))),
            *(f"{max(trial['score'] or 0 for trial in trials):.1%}", f"{seconds:.1f}", f"{seconds / len(trials):.1f}"),
            *(f"{statistics.median(each):.2f}x" if each else "" for each in ratios),
        ]

    header = ["Search", "layout", "pruner", "pruned", "best", "seconds", "a trial"]
    return report.table([*header, "over the Trainer", "over it unpruned"], map(cells, rows))
