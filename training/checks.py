"""Checks of a run that need no weights. `train` makes them before anything else, as `--dry-run` does."""

import os

import torch

from mcreason.common.files import cache_folder, writable_cache
from mcreason.modeling.backbones.backbone import Backbone
from mcreason.modeling.backbones.pretrained import BUILDING, fetch_weights
from mcreason.modeling.config import ModelConfig
from mcreason.modeling.heads.base import Head
from mcreason.modeling.heads.registry import HEADS, head_class
from mcreason.modeling.reader import Reader
from mcreason.training.config.recipe import Recipe
from mcreason.training.distributed.cluster import DTYPES, Cluster
from mcreason.training.runs.starting_point import StartingPoint


def check_cache() -> None:
    """Refuse a cache that cannot be written to, and make no folder in one that can."""
    folder = cache_folder() / "features"
    existing = next(each for each in (folder, *folder.absolute().parents) if os.path.exists(each))
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        writable_cache("features")  # which fails, and says why


def checked_reader(recipe: Recipe, backbone: Backbone, start: StartingPoint | None, cluster: Cluster) -> Reader:
    """Take the steps that build the run's reader on the meta device, where weights have only names and shapes."""
    model = recipe.model
    if model.pretrained and not recipe.train.init_from:
        fetch_weights(model.backbone)
        backbone.build(model.backbone, model.entailment, device_map="meta")
    reader = empty_reader(model, backbone)
    if start:
        start.fill(reader)
    if model.attention == "triton":  # the others are never refused, and `auto` would hold its trial
        reader.choose_attention(cluster.device, DTYPES[cluster.precision], cluster)
    return reader


def empty_reader(config: ModelConfig, backbone: Backbone) -> Reader:
    with BUILDING, torch.device("meta"):
        return Reader(config, backbone, pretrained=False, head=None if config.head in HEADS else _head_on_cpu)  # type: ignore[arg-type]


def _head_on_cpu(width: int, config: ModelConfig) -> Head:
    """An outside head may compute with its tensors while it is built."""
    with torch.device("cpu"):
        return head_class(config)(width, config)
