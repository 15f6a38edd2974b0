import os
from argparse import Namespace
from dataclasses import fields
from typing import Any, TextIO

from mcreason.common.json_text import json_line
from mcreason.launch.flags import add_command, count, natural
from mcreason.launch.worker_flags import add_workers, job_runner


def add_to(top: Any) -> None:
    parser = add_command(top, "search", search, recipe=True)
    parser.add_argument("--trials", type=count, metavar="N", help="over all workers; 20, or a whole grid, by default")
    parser.add_argument(
        "--space", metavar="SPACE", help="a YAML file, dagatn-paper or cegi-paper; the head's by default"
    )
    parser.add_argument("--sampler", choices=("tpe", "random", "grid"), help="the space's own, or tpe, by default")
    parser.add_argument("--pruner", choices=("median", "halving", "none"), default="median", help="median by default")
    parser.add_argument("--seed", type=natural, default=0, metavar="N", help="of the sampler")
    parser.add_argument("--storage", metavar="URL", help="a PostgreSQL database; $MCREASON_STORAGE by default")
    parser.add_argument("--name", help="of the study in that database; the recipe's by default")
    parser.add_argument("--confirm", type=count, metavar="K", help="train the K best again, and pick by their mean")
    parser.add_argument("--seeds", type=count, metavar="N", help="new seeds for each of those; 3 by default")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_workers(parser)


def search(options: Namespace, results: TextIO) -> None:
    """Search a recipe's settings for the best dev accuracy, or go on with the search in its output folder."""
    from mcreason.training.config.loading import parse_overrides
    from mcreason.training.experiments.search.result import render
    from mcreason.training.experiments.search.running import run_search
    from mcreason.training.experiments.search.trials import SearchOptions

    options.storage = options.storage or os.environ.get("MCREASON_STORAGE")
    flags = SearchOptions(**{field.name: getattr(options, field.name) for field in fields(SearchOptions)})
    result = run_search(options.recipe, parse_overrides(options.overrides), flags, job_runner(options))
    print(json_line(result, results) if options.json else render(result), file=results)
