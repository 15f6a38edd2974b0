"""A search's `best.yaml`: the best trial's recipe, with no more than it takes to say it."""

from pathlib import Path

import yaml

from mcreason.common.files import atomic_write
from mcreason.common.settings import nested
from mcreason.training.config.loading import DEFAULTS, flatten, to_tree
from mcreason.training.config.recipe import Recipe
from mcreason.training.preflight import own_files
from mcreason.training.runs.credits import used_settings
from mcreason.training.runs.migrations import defaults_of, defaults_version
from mcreason.training.runs.record import stored_settings
from mcreason.training.runs.resolve import resolve_recipe


def write_best(path: Path, recipe: Recipe) -> None:
    """A default is written too where leaving it out would change it, as `train.seed` does a generator's seed."""
    settings = flatten(to_tree(recipe))
    # A run of this recipe that has begun would refuse a change even in a setting that it does not use.
    begun = stored_settings(Path(recipe.output)) or {}
    wanted = {key: begun[key] for key in begun if key.startswith("evidence.")} | used_settings(settings)
    wanted = {key: value for key, value in wanted.items() if key in DEFAULTS}
    keys = {key for key in wanted if wanted[key] != DEFAULTS[key] and not key.startswith("evidence.")}
    own_defaults = defaults_of(defaults_version(path.parent))
    keys |= {key for key in wanted if own_defaults[key] != DEFAULTS[key]}
    if recipe.train.init_from:  # or they would be that model's, which may be gone
        keys |= {key for key in wanted if key.startswith("model.")}
    if own_files(recipe.data):  # or an evidence column would switch `given` on
        keys.add("evidence.sources")
    with atomic_write(path) as aside:
        while True:
            tree = nested({key: wanted[key] for key in DEFAULTS if key in keys})
            aside.write_text(yaml.safe_dump(tree, sort_keys=False), encoding="utf-8")
            loaded = flatten(to_tree(resolve_recipe(str(aside))))
            if not (missing := {key for key in wanted if loaded[key] != wanted[key]} - keys):
                return
            keys |= missing
