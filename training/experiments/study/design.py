"""A study's file, and the runs that it comes to with the user's overrides. See docs/searching.md."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count, islice
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from mcreason.common.errors import UserError
from mcreason.common.settings import is_head_setting, spread_head_settings
from mcreason.modeling.heads.registry import HEADS
from mcreason.training.config.loading import (
    check_keys,
    flatten,
    locate,
    parse_overrides,
    read_yaml,
    to_tree,
)
from mcreason.training.config.recipe import Recipe
from mcreason.training.preflight import choose_for_experiment
from mcreason.training.runs.resolve import resolve_recipe
from mcreason.training.runs.run_settings import as_typed

log = logging.getLogger(__name__)

LEADERBOARD = "leaderboard"
MAX_RUNS = 10_000

Settings = Annotated[
    dict[str, Any],
    BeforeValidator(lambda value: spread_head_settings(flatten(value)) if isinstance(value, dict) else value or {}),
]


class StudyPart(BaseModel):
    """The columns that come from one recipe."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    recipe: str = ""
    settings: Settings = {}
    columns: dict[str, str] = Field({"Dev": "dev_accuracy"}, min_length=1)
    """By heading: a dotted key of `summary.json`, or `leaderboard`."""
    paper: dict[str, list[float | None]] = {}
    """By variant: a figure for each column."""


class Design(StudyPart):
    title: str = ""
    seeds: list[int] = Field([42, 123, 3407], min_length=1)
    only: Literal["textual", "factual"] | None = None
    variants: dict[str, Settings] = Field(min_length=1)
    parts: dict[str, StudyPart] = {}


@dataclass
class StudyRun:
    part: str
    variant: str
    seed: int
    settings: dict[str, Any]
    """What it changes in its part's recipe."""
    varied: list[str]
    """The keys that it has from its variant."""
    recipe: Recipe
    overrides: list[str]
    """In words, how the command's overrides change it from the study as written."""

    @property
    def name(self) -> str:
        return f"{self.part} {self.variant}, seed {self.seed}".strip()


def slug(name: str) -> str:
    return "-".join(re.findall(r"[^\W_]+", name.lower()))


def load_design(name: str) -> Design:
    """A study with one recipe gets one part, whose name is empty."""
    path = locate(name, "studies")
    try:
        design = Design.model_validate(read_yaml(path))
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"{path}: {'.'.join(map(str, problem['loc']))}: {problem['msg'].lower()}") from error
    design.title = design.title or path.stem
    design.parts = design.parts or {"": StudyPart(columns=design.columns, paper=design.paper)}
    for settings in design.variants.values():
        check_keys(settings, f"in {path}")
    for part in design.parts.values():
        part.recipe, part.settings = part.recipe or design.recipe, design.settings | part.settings
        check_keys(part.settings, f"in {path}")
        if not part.recipe:
            raise UserError(f"{path} names no `recipe`")
        if (path.parent / part.recipe).is_file():
            part.recipe = str(path.parent / part.recipe)
        for variant, figures in part.paper.items():
            if variant not in design.variants or len(figures) != len(part.columns):
                raise UserError(f"{path}: paper.{variant} must name a variant, and have a figure for each column")
    return design


def narrow(design: Design, parts: Sequence[str], seeds: int | None) -> None:
    """Keep the named parts, and that many seeds: the file's, and then 1, 2 and so on."""
    if unknown := set(map(slug, parts)) - set(map(slug, design.parts)):
        raise UserError(f"the study has no part {min(unknown)}; it has {', '.join(design.parts) or 'none'}")
    design.parts = {name: part for name, part in design.parts.items() if not parts or slug(name) in map(slug, parts)}
    written = list(dict.fromkeys(design.seeds))
    if (seeds or len(written)) * len(design.parts) * len(design.variants) > MAX_RUNS:
        raise UserError(f"the study is over the limit of {MAX_RUNS:,} runs")
    design.seeds = list(islice(chain(written, (n for n in count(1) if n not in written)), seeds or len(written)))


def scoped_overrides(design: Design, words: Sequence[str]) -> dict[str, dict[str, Any]]:
    """By scope: empty for `KEY=VALUE`, and a variant's or a part's name for `NAME:KEY=VALUE`."""
    scopes: dict[str, dict[str, Any]] = {"": {}}
    names = [*design.variants, *filter(None, design.parts)]
    for word in words:
        key, equals, value = word.partition("=")
        scope, _, key = key.rpartition(":")
        if scope and scope not in names:
            if len(alike := [name for name in names if slug(name) == slug(scope)]) != 1:
                raise UserError(f"{scope} is not among the study's variants and parts: {', '.join(names)}")
            scope = alike[0]
        if key == "train.seed":
            raise UserError("a study sets train.seed itself: use --seeds, or `seeds` in its file")
        scopes.setdefault(scope, {}).update(parse_overrides([key + equals + value]))
    return scopes


def runs_of(
    design: Design, overrides: Mapping[str, Mapping[str, Any]], folder: Path | None = None
) -> Iterator[StudyRun]:
    """Seed by seed, so that a study that is stopped early has every row. `folder` is the study's."""
    for key in overrides[""].keys() & {key for settings in design.variants.values() for key in settings}:
        log.warning("Variants that set %s keep their value. To change one, write VARIANT:%s=VALUE.", key, key)
    for seed in design.seeds:
        for part_name, part in design.parts.items():
            for name, variant in design.variants.items():
                given = {**overrides[""], **overrides.get(part_name, {})}
                if given.keys() & {"data.train", "data.dev"} and "data.test" in part.settings:
                    given.setdefault("data.test", None)  # the study's belongs to the data that was replaced
                given = {key: value for key, value in given.items() if key not in variant}
                own = overrides.get(name, {}) if name else {}
                given |= own
                # A reader's seed leaves the generators alone, so that all seeds share the evidence.
                written = part.settings | variant | ({"train.seed": seed} if design.only else {})
                recipe = resolve_recipe(part.recipe, written | given, folder, choose_for_experiment)
                before, now = _settings(resolve_recipe(part.recipe, written, folder)), _settings(recipe)
                recipe.train.seed = seed
                if recipe.model.head in HEADS and not any(map(is_head_setting, variant)):
                    recipe.model.head_settings = {}  # they are for the study's other variants
                changes = [
                    f"{key}={_brief(now[key])} (for {_brief(before.get(key))})"
                    for key in now
                    if now[key] != before.get(key) and _is_used(key, recipe, design.only)
                ]
                settings = written | given | {"train.seed": seed}
                yield StudyRun(part_name, name, seed, settings, [*variant, *own], recipe, changes)


def _settings(recipe: Recipe) -> dict[str, Any]:
    return spread_head_settings(flatten(to_tree(recipe)))


def _is_used(key: str, recipe: Recipe, only: str | None) -> bool:
    for generator in "textual", "factual":
        if key.startswith(f"evidence.{generator}."):
            return generator in recipe.evidence.sources and only in (None, generator)
    return not only or key == "train.precision" or (only == "textual" and key.startswith("data."))


def _brief(value: Any) -> str:
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else as_typed(value)
