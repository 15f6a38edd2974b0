"""What a run reads: its questions and its backbones, each known by its content."""

from contextlib import suppress
from pathlib import Path

from mcreason.common.errors import UserError
from mcreason.data import splits
from mcreason.training.config.recipe import Recipe
from mcreason.training.evidence.pipeline import trainings_of
from mcreason.training.runs.backbone_digest import backbone_digest


def backbone_digests(recipe: Recipe, only: str | None) -> dict[str, str]:
    """By their keys in the recipe. `only` names a generator to train alone."""
    return {key: backbone_digest(name, weights) for key, (name, weights) in _backbones(recipe, only).items()}


def remaining_digests(recipe: Recipe) -> dict[str, str]:
    """For a finished run, which needs none of its input: the digests of what can still be read."""
    digests: dict[str, str] = {}
    with suppress(UserError):
        sources = splits.sources_of(recipe.data)
        digests |= splits.digests(sources)
        for training in trainings_of(recipe.evidence, sources, None).values():
            digests |= training.digests
    for key, (name, weights) in _backbones(recipe, None).items():
        with suppress(UserError):
            if Path(name).is_dir():  # one from the Hub is not worth a download
                digests[key] = backbone_digest(name, weights)
    return digests


def _backbones(recipe: Recipe, only: str | None) -> dict[str, tuple[str, bool]]:
    """Each one's name, and whether the run reads its weights."""
    model, evidence = recipe.model, recipe.evidence
    found = {} if only else {"model.backbone": (model.backbone, model.pretrained and not recipe.train.init_from)}
    for name, generator in ("textual", evidence.textual), ("factual", evidence.factual):
        if name in evidence.sources and only in (None, name) and not generator.trained:
            found[f"evidence.{name}.model.backbone"] = generator.model.backbone, True
    return found
