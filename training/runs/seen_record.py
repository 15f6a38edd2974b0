"""A run's record of the questions that its model has seen: its own, and those of the model that it starts from."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from mcreason.common.errors import UserError
from mcreason.common.question import Question
from mcreason.data.seen import NOTHING, SEEN, UNKNOWN, Seen
from mcreason.data.sources import Source
from mcreason.data.splits import sources_of
from mcreason.inference.locate import find_model
from mcreason.training.config.recipe import Recipe
from mcreason.training.runs.init_from import run_of_checkpoint
from mcreason.training.runs.run_folder import has_progress

SEEN_BEFORE = "seen_before.json"


def seen_before(recipe: Recipe) -> Seen:
    """Return what the starting weights were trained on. A run with progress has its own copy, as that model may go."""
    folder = Path(recipe.output).expanduser()
    if (folder / SEEN_BEFORE).exists() and has_progress(folder):
        return Seen.read(folder / SEEN_BEFORE)
    if origin := recipe.train.init_from:
        found = run_of_checkpoint(origin) or _saved_model(origin)
        return Seen.read(found / SEEN) if found else UNKNOWN
    found = _saved_model(recipe.model.backbone) if recipe.model.pretrained else None
    return Seen.read(found / SEEN) if found else NOTHING


def _saved_model(name: str) -> Path | None:
    with suppress(UserError):  # a stock backbone, or something that the run refuses when it loads the weights
        return find_model(name)
    return None


def run_sources(recipe: Recipe) -> dict[str, Source]:
    """Return the splits that this recipe's run has, or would have."""
    return sources_of(recipe.data, seen_before(recipe) if recipe.data.holds_out else NOTHING)


def record_seen(folder: Path, before: Seen, train: Iterable[Question]) -> None:
    """Write the record that the run's saved model copies, and that a run from one of its checkpoints inherits."""
    before.write(folder / SEEN_BEFORE)
    (before | Seen.of(train)).write(folder / SEEN)
