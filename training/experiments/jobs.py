"""What a search and a study have in common: they hand out runs, which `launch.workers` trains."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from mcreason.common.errors import UserError
from mcreason.common.files import read_versioned, write_json
from mcreason.data.splits import digests
from mcreason.training.config.recipe import Recipe
from mcreason.training.runs.migrations import DEFAULTS_VERSION
from mcreason.training.runs.seen_record import run_sources

SHARED_EVIDENCE = "evidence"


@dataclass(eq=False)
class Job:
    name: str
    recipe: Recipe
    only: str | None = None
    """The generator to train alone."""

    @classmethod
    def of(cls, name: str, recipe: Recipe, only: str | None = None) -> "Job":
        """A finished job's checkpoints are removed, so it writes a last one only if more work follows training."""
        recipe.train.save_last = bool(recipe.data.test or recipe.evidence.sources)
        return cls(name, recipe, only)

    @property
    def folder(self) -> Path:
        return Path(self.recipe.output).expanduser()


class Failure(NamedTuple):
    kind: Literal["refused", "diverged", "out of memory", "crashed"]
    message: str


class Work(Protocol):
    def progress(self) -> tuple[int, int]:
        """The jobs that have ended, whoever ran them, and all jobs."""

    def largest_recipes(self) -> list[Recipe]:
        """Recipes among which is the one that needs the most memory. Empty if that is not known."""

    def take(self) -> Job | None:
        """A job that is now this worker's, if one is free."""

    def watch(self, job: Job) -> bool:
        """Whether a running job should go on."""

    def finish(self, job: Job, failure: Failure | None) -> None:
        """Called once its processes have ended, unless the whole command is stopping."""


Runner = Callable[[Work, str], None]
"""Trains jobs until all have ended. The text is what its progress bar calls a job."""


def claim_folder(folder: Path, marker: str, version: int) -> None:
    """Refuse a folder that holds something else. Several workers may do this at once."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"output: {folder} is a file, not a folder")
    present = sorted(path.name for path in folder.glob("[!.]*"))
    if (folder / marker).exists():
        read_versioned(folder / marker, version)
    elif present:
        raise UserError(f"{folder} holds other files ({present[0]}), so it is left alone. Set another output.")
    else:
        write_json(folder / marker, {"format_version": version, "defaults_version": DEFAULTS_VERSION})


def data_digests(recipe: Recipe, only: str | None = None) -> dict[str, str]:
    """Reads all input, so that a bad file, or a download that needs the terminal, comes before any job."""
    sources = {} if only == "factual" else run_sources(recipe)
    found = digests(sources)
    if recipe.evidence.sources:
        from mcreason.training.evidence.pipeline import trainings_of

        for training in trainings_of(recipe.evidence, sources, only).values():
            found |= training.digests
    return found


def remove(folder: Path, *names: str) -> None:
    for name in names:
        shutil.rmtree(folder / name, ignore_errors=True)
