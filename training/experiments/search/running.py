"""A whole search, from a recipe's name to its result."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from mcreason.common.errors import UserError
from mcreason.training.config.loading import read_settings
from mcreason.training.experiments.jobs import Runner, claim_folder, data_digests
from mcreason.training.experiments.search import storage, trials
from mcreason.training.experiments.search.confirmation import DEFAULT_SEEDS, MAX_RUNS, confirm
from mcreason.training.experiments.search.space import space_for
from mcreason.training.preflight import check_recipe_output, choose_for_experiment
from mcreason.training.runs.names import SEARCH
from mcreason.training.runs.resolve import recipe_path, resolve_recipe

log = logging.getLogger(__name__)


def run_search(name: str, overrides: Mapping[str, Any], options: trials.SearchOptions, train: Runner) -> dict[str, Any]:
    """Search the recipe `name`, or go on with the search in its output folder."""
    if options.seeds and not options.confirm:
        raise UserError("--seeds is for --confirm K. The sampler's seed is --seed.")
    if (options.confirm or 0) * (options.seeds or DEFAULT_SEEDS) > MAX_RUNS:
        raise UserError(f"--confirm is over the limit of {MAX_RUNS:,} runs")
    stem, written = Path(name).stem, read_settings(recipe_path(name)).get("output")
    output = written if written and written != f"runs/{stem}" else f"runs/search-{stem}"
    recipe = resolve_recipe(name, {"output": output, **overrides}, choose=choose_for_experiment)
    if not (recipe.data.train and (recipe.data.dev or recipe.data.dev_fraction or recipe.data.fold)):
        raise UserError("a search needs data.train, and data.dev or data.dev_fraction to score its trials")
    space = space_for(recipe, options.space, overrides)
    space.sampler = options.sampler or space.sampler
    url = storage.parse_url(options.storage) if options.storage else None
    options = replace(options, name=options.name or (stem if url else "search"))
    check_recipe_output(recipe)
    digests = data_digests(replace(recipe, data=replace(recipe.data, test=None)))

    folder = Path(recipe.output).expanduser()
    claim_folder(folder, SEARCH, trials.FORMAT_VERSION)
    with storage.open_storage(url, folder) as (database, locks):
        search = trials.Search(recipe, digests, space, options, database, locks)
        log.info("Searching %s by %s", ", ".join(space.distributions), space.sampler)
        train(search, "trial")
        if options.confirm:
            confirm(search, options.confirm, options.seeds or DEFAULT_SEEDS, train)
        return search.conclude()
