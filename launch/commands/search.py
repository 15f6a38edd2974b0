"""`mcreason search`."""

import logging
import os
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

from mcreason.common.errors import UserError
from mcreason.launch.flags import add_command, add_workers, count, natural, worker_slots

log = logging.getLogger(__name__)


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
    add_workers(parser)


def search(options: Namespace, results: TextIO) -> None:
    """Search a recipe's settings for the best dev accuracy, or go on with the search in its output folder."""
    from mcreason.launch import workers
    from mcreason.training.config.loading import parse_overrides, read_settings
    from mcreason.training.experiments.search import jobs, result, storage, trials
    from mcreason.training.experiments.search.space import space_for
    from mcreason.training.runs.resolve import recipe_path, resolve_recipe

    overrides, stem = parse_overrides(options.overrides), Path(options.recipe).stem
    written = read_settings(recipe_path(options.recipe)).get("output")
    output = written if written and written != f"runs/{stem}" else f"runs/search-{stem}"
    recipe = resolve_recipe(options.recipe, {"output": output} | overrides)
    if not (recipe.data.train and (recipe.data.dev or recipe.data.dev_fraction or recipe.data.fold)):
        raise UserError("a search needs data.train, and data.dev or data.dev_fraction to score its trials")
    space = space_for(recipe, options.space, overrides)
    space.sampler = options.sampler or space.sampler
    address = options.storage or os.environ.get("MCREASON_STORAGE")
    url, slots = storage.parse_url(address) if address else None, worker_slots(options)
    digests = jobs.data_digests(replace(recipe, data=replace(recipe.data, test=None)))
    name = options.name or (stem if url else "search")
    plan = trials.SearchPlan(name, recipe, digests, space, options.trials, options.pruner, options.seed)

    folder = Path(recipe.output).expanduser()
    jobs.claim_folder(folder, trials.MARKER, trials.FORMAT_VERSION)
    if not url:
        trials.check_database(folder)
    with storage.open_storage(url, folder) as (database, locks):
        work = trials.Search(plan, database, locks)
        log.info("Searching %s by %s, %d at a time", ", ".join(space.distributions), space.sampler, len(slots))
        workers.run(work, slots, "trial")
        work.conclude()
        ended = work.trials()
    print(result.render(folder, ended), file=results)
