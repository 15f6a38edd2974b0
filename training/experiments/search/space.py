"""A search space: for each key of a recipe, its choices or its range. See docs/searching.md."""

import json
import logging
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from optuna import Trial
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from mcreason.common.errors import UserError
from mcreason.common.settings import HEAD_SETTINGS, is_head_setting, spread_head_settings
from mcreason.modeling.heads.registry import HEADS
from mcreason.training.config.loading import (
    DEFAULTS,
    SECTIONS,
    check_keys,
    flatten,
    from_flat,
    locate,
    read_yaml,
    shipped,
    to_tree,
)
from mcreason.training.config.recipe import Recipe

log = logging.getLogger(__name__)

SAMPLERS = ("tpe", "random", "grid")
MAX_GRID = 100_000
MAX_CHOICES = 1000
MAX_EXTREMES = 256
_MEMORY_KEYS = (
    *("model.", "data.train", "evidence.sources", "train.global_batch_size", "train.micro_batch_size"),
    *("train.gradient_checkpointing", "train.precision"),
)
LORA_RATES = FloatDistribution(5e-5, 5e-4, log=True)
"""Adapters learn at about ten times the rate of whole layers."""
SAME_QUESTIONS = "all trials must be scored on the same questions"
FIXED = {
    "output": "each trial has a folder of its own",
    "data.dev": SAME_QUESTIONS,
    "data.dev_limit": SAME_QUESTIONS,
    "data.test": "a search never reads it",
    HEAD_SETTINGS: f"search its keys, as {HEAD_SETTINGS}.KEY",
}
HOLDING_OUT = ("data.train", "data.dev_fraction", "data.folds", "data.fold", "data.split_seed")
"""What decides the dev questions when they are held out of train."""


@dataclass
class Space:
    distributions: dict[str, BaseDistribution]
    sampler: str

    def suggest(self, trial: Trial) -> None:
        """Draw what the trial does not have yet."""
        for key, each in self.distributions.items():
            if isinstance(each, CategoricalDistribution):
                trial.suggest_categorical(key, each.choices)
            elif isinstance(each, IntDistribution):
                trial.suggest_int(key, each.low, each.high, step=each.step, log=each.log)
            elif isinstance(each, FloatDistribution):
                trial.suggest_float(key, each.low, each.high, step=each.step, log=each.log)

    def extremes(self) -> list[dict[str, Any]]:
        """Return all combinations of the choices and range ends that bear on memory; none if they are too many."""
        values = {
            key: each.choices if isinstance(each, CategoricalDistribution) else (each.low, each.high)  # type: ignore[attr-defined]
            for key, each in self.distributions.items()
            if key.startswith(_MEMORY_KEYS) and key != "model.dropout"
        }
        if math.prod(map(len, values.values())) > MAX_EXTREMES:
            return []
        return [dict(zip(values, point, strict=True)) for point in product(*values.values())]

    def grid(self) -> dict[str, list[Any]]:
        grid: dict[str, list[Any]] = {}
        for key, each in self.distributions.items():
            if isinstance(each, CategoricalDistribution):
                grid[key] = list(each.choices)
            elif isinstance(each, IntDistribution | FloatDistribution) and each.step:
                count = min(round((each.high - each.low) / each.step), MAX_GRID) + 1
                grid[key] = [min(round(each.low + index * each.step, 12), each.high) for index in range(count)]
            else:
                raise UserError(f"a grid needs a list of choices for {key}, or a range with a `step`")
            if math.prod(map(len, grid.values())) > MAX_GRID:
                raise UserError(f"the grid is over the limit of {MAX_GRID:,} points. Use --sampler random or tpe.")
        return grid


def settings_of(params: Mapping[str, Any]) -> dict[str, Any]:
    """A trial's parameters as a recipe takes them. Optuna has no lists, so it keeps those as JSON."""
    return {key: json.loads(value) if _is_list(key, value) else value for key, value in params.items()}


def _is_list(key: str, value: Any) -> bool:
    if is_head_setting(key):
        return isinstance(value, str) and value.startswith("[") and value.endswith("]")
    return isinstance(DEFAULTS[key], list) or (key == "data.train" and str(value).startswith('["'))


def with_params(settings: Mapping[str, Any], params: Mapping[str, Any]) -> dict[str, Any]:
    """A generator stage's `max_steps`, which every one has by default, gives way to `epochs` that are searched."""
    stages = [key.removesuffix("epochs") for key in params if key.startswith("evidence.") and key.endswith(".epochs")]
    return {**settings, **{f"{stage}max_steps": None for stage in stages}, **settings_of(params)}


def space_for(recipe: Recipe, name: str | None, given: Mapping[str, Any]) -> Space:
    """The named space, or else the head's, without the keys that the command has `given`."""
    head = recipe.model.head
    space = load_space(name or (head if head in shipped("spaces") else "plain"))
    if recipe.model.lora.rank and not name:
        space.distributions["train.lr"] = LORA_RATES
    for key in given.keys() & space.distributions.keys():
        log.warning("%s is not searched, since the command sets it", key)
        del space.distributions[key]
    if not space.distributions:
        raise UserError("the space has no key left to search")
    if head in HEADS and "model.head" not in space.distributions:
        for key in filter(is_head_setting, space.distributions):
            raise UserError(f"{key} is for a head of your own, but model.head is {head}")
    held_out = recipe.data.fold or not recipe.data.dev
    for key in space.distributions.keys() & set(HOLDING_OUT if held_out else ["data.fold"]):
        raise UserError(f"{key} cannot be searched, as it decides what is held out: {SAME_QUESTIONS}")
    return space


def load_space(name: str) -> Space:
    path = locate(name, "spaces")
    content = read_yaml(path)
    if (sampler := content.pop("sampler", "tpe")) not in SAMPLERS:
        raise UserError(f"{path}: the sampler must be one of {', '.join(SAMPLERS)}")
    written = dict(_entries(content))
    check_keys(written, f"in {path}")
    try:
        return Space({key: _distribution(key, value) for key, value in written.items()}, sampler)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error


def _entries(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        key = f"{prefix}{name}"
        is_section = key in {*SECTIONS, HEAD_SETTINGS} and isinstance(value, dict)
        yield from _entries(value, f"{key}.") if is_section else [(key, value)]


def _checked(key: str, value: Any) -> Any:
    """In the key's own type. YAML takes 5e-6 for text."""
    return spread_head_settings(flatten(to_tree(from_flat({key: value}))))[key]


def _distribution(key: str, written: Any) -> BaseDistribution:
    if key in FIXED:
        raise UserError(f"{key} cannot be searched: {FIXED[key]}")
    if isinstance(written, list) and 0 < len(written) <= MAX_CHOICES:
        choices = [_checked(key, value) for value in written]
        choices = [json.dumps(value) if isinstance(value, list) else value for value in choices]
        return CategoricalDistribution(list(dict.fromkeys(choices)))
    if not isinstance(written, dict) or not {"low", "high"} <= written.keys() <= {"low", "high", "log", "step"}:
        raise UserError(
            f"{key} needs a list of 1 to {MAX_CHOICES} choices, or a range: `low` and `high`, with `log` or `step`"
        )
    low, high, is_log = _checked(key, written["low"]), _checked(key, written["high"]), written.get("log", False)
    if is_head_setting(key) and {type(low), type(high)} == {int, float}:
        low, high = float(low), float(high)
    if {type(low), type(high)} not in ({int}, {float}) or not isinstance(is_log, bool):
        raise UserError(f"{key}: a range needs two numbers, and true or false for `log`. List other choices.")
    try:
        if isinstance(low, int):
            return IntDistribution(low, high, is_log, int(str(written.get("step", 1))))
        return FloatDistribution(low, high, is_log, float(written["step"]) if "step" in written else None)
    except (TypeError, ValueError) as error:
        raise UserError(f"{key}: {error}") from error
