"""What a run reads: its questions and its backbones, each known by its content."""

import logging
from contextlib import suppress
from pathlib import Path

from mcreason.common.errors import UserError
from mcreason.data import splits
from mcreason.modeling.backbones.pretrained import resolve_commit
from mcreason.modeling.config import MANIFEST
from mcreason.modeling.heads.registry import HEADS
from mcreason.training.config.recipe import Recipe
from mcreason.training.evidence.pipeline import trainings_of
from mcreason.training.runs.backbone_digest import backbone_digest
from mcreason.training.runs.head_digest import HEAD_CODE, head_digest
from mcreason.training.runs.init_from import is_missing_path
from mcreason.training.runs.names import START
from mcreason.training.runs.record import has_begun, read_record
from mcreason.training.runs.seen_record import run_sources
from mcreason.training.runs.starting_point import StartingPoint

log = logging.getLogger(__name__)


def backbone_digests(recipe: Recipe, only: str | None) -> dict[str, str]:
    """Return the digests of the backbones and of an outside head's code. `only` names a generator to train alone."""
    found = {key: backbone_digest(name, weights) for key, (name, weights) in _backbones(recipe, only).items()}
    if recipe.model.head in HEADS and recipe.model.head_settings:
        log.warning("model.head_settings are for a head of your own, and %s does not read them", recipe.model.head)
    return found | ({HEAD_CODE: code} if not only and (code := head_digest(recipe.model.head)) else {})


def backbone_location(recipe: Recipe) -> str:
    """The model that a run started from stands in for a backbone that is gone, as when they were one folder."""
    kept = Path(recipe.output).expanduser() / START
    return (
        str(kept) if is_missing_path(recipe.model.backbone) and (kept / MANIFEST).is_file() else recipe.model.backbone
    )


def start_digest(recipe: Recipe) -> dict[str, str]:
    """Return the digest of `train.init_from` for a new run, and for one that is given another path to it."""
    folder, key, origin = Path(recipe.output).expanduser(), "train.init_from", recipe.train.init_from
    record = read_record(folder) if has_begun(folder) else None
    if not origin or (record and (record.settings[key] == origin or key not in record.digests)):
        return {}
    return {key: StartingPoint(origin).digest()}


def backbone_commits(recipe: Recipe, only: str | None) -> dict[str, str]:
    """Return the commit of each backbone from the Hub, by its name. A run that has begun keeps those it recorded."""
    folder = Path(recipe.output).expanduser()
    record = read_record(folder) if has_begun(folder) else None
    recorded = record.commits if record else {}
    names = {name for name, _ in _backbones(recipe, only).values() if not Path(name).exists()}
    return recorded | {
        name: resolve_commit(name) for name in sorted(names - recorded.keys()) if not is_missing_path(name)
    }


def remaining_digests(recipe: Recipe) -> dict[str, str]:
    """For a finished run, which needs none of its input: the digests of what can still be read."""
    digests: dict[str, str] = {}
    with suppress(UserError):
        digests |= start_digest(recipe)
    with suppress(UserError):
        sources = run_sources(recipe)
        digests |= splits.digests(sources)
        for training in trainings_of(recipe.evidence, sources, None).values():
            digests |= training.digests
    for key, (name, weights) in _backbones(recipe, None).items():
        with suppress(UserError):
            if Path(name).is_dir():  # one from the Hub is not worth a download
                digests[key] = backbone_digest(name, weights)
    return digests


def _backbones(recipe: Recipe, only: str | None) -> dict[str, tuple[str, bool]]:
    """Return (name, whether the run reads its weights) for each backbone, by its key in the recipe."""
    model, evidence = recipe.model, recipe.evidence
    found = (
        {} if only else {"model.backbone": (backbone_location(recipe), model.pretrained and not recipe.train.init_from)}
    )
    for name, generator in ("textual", evidence.textual), ("factual", evidence.factual):
        if name in evidence.sources and only in (None, name) and not generator.trained:
            found[f"evidence.{name}.model.backbone"] = generator.model.backbone, True
    return found
