"""Loading a recipe's data and backbone in a warm worker. Nothing here may compute with torch or touch a GPU."""

import mmap
from contextlib import suppress
from pathlib import Path

from transformers import MODEL_MAPPING

from mcreason.common.files import read_json
from mcreason.common.preloaded import keeping, preloaded
from mcreason.modeling.backbones.pretrained import fetch_weights, load_config, load_tokenizer, pinned
from mcreason.training.config.recipe import Recipe
from mcreason.training.inputs import backbone_commits
from mcreason.training.runs.seen_record import run_sources


def warm_up(recipe: Recipe, with_weights: bool) -> None:
    """Keep the parsed splits and the tokenizer, and import the backbone's code. A fault is left for the run to report.

    The weights are kept as their files, mapped into memory. transformers maps the same pages, and a run copies only
    those that it trains. `with_weights` is for when a run has downloaded them.
    """
    name = recipe.model.backbone
    with keeping():
        with suppress(Exception):
            for source in run_sources(recipe).values():
                next(iter(source))  # a file's format and schema are worked out at its first question
        with suppress(Exception), pinned(backbone_commits(recipe, None)):
            load_tokenizer(name)
            MODEL_MAPPING[type(load_config(name))]
            if with_weights and recipe.model.pretrained and not recipe.train.init_from:
                first = fetch_weights(name)
                preloaded("weights", first, lambda: list(map(_map, _shards(first))))


def _shards(first: Path) -> list[Path]:
    """`first` is the weights' only file, or their index."""
    names = set(read_json(first)["weight_map"].values()) if first.suffix == ".json" else {first.name}
    return [first.with_name(name) for name in names]


def _map(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED | mmap.MAP_POPULATE, mmap.PROT_READ)
