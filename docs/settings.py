"""Prints settings.md from the dataclasses: `python docs/settings.py > docs/settings.md`."""

import ast
import inspect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass
from itertools import pairwise
from textwrap import fill
from typing import Any

from mcreason.data.config import FileConfig
from mcreason.training.config.loop_config import LoopConfig
from mcreason.training.config.recipe import Recipe
from mcreason.training.runs.evidence_settings import SOURCES
from mcreason.training.runs.run_settings import as_typed

INTRODUCTION = """# Settings

A recipe is a shipped name or a YAML file with these keys, and `KEY=VALUE` on the command line overrides it. `null`
unsets a key, and a list is written `[a,b]`. An unknown key is an error, which suggests a key if one is near.

```sh
mcreason train finetune data.train=bank.xlsx train.epochs=4 model.lora.rank=8 train.lr=3e-4
```

Each key is shown with its default. [Some keys](finetuning.md#what-it-chooses) also take
`auto`. A run's `config.yaml` has the values that it used. `python docs/settings.py` prints this page."""

MOST_USED = (
    "data.train",
    "data.dev",
    "data.dev_fraction",
    "data.test",
    "output",
    "model.backbone",
    "model.head",
    "model.max_length",
    "model.layout",
    "model.entailment",
    "model.lora.rank",
    "train.lr",
    "train.epochs",
    "train.max_steps",
    "train.global_batch_size",
    "train.seed",
    "train.init_from",
    "train.report_to",
    "evidence.sources",
)

STAGES = """Each stage of a generator takes these keys of `train`:

{}.

Only the defaults that differ are listed. Your own `train.max_steps` caps every stage for which you set neither
`max_steps` nor `epochs`, and your own `train.seed` seeds every stage for which you set no seed.""".format(
    fill(", ".join(f"`{field.name}`" for field in fields(LoopConfig)), 119)
)

# A key goes to the section with the longest prefix that it has.
SECTIONS = (
    ("Data", ["data."], "[Data](data.md#train-dev-and-test) explains the splits."),
    (
        "Reading a file",
        [f"data.{field.name}" for field in fields(FileConfig)],
        "For [a file that does not explain itself](files.md#when-a-file-is-ambiguous). `predict`, `evaluate` and the\n"
        "other commands that read a file take these too.",
    ),
    ("Model", ["model."], "[Models](models.md) explains these, and [kernels](kernels.md) the encoder and attention."),
    ("DaGATN and CEGI", ["model.dagatn.", "model.cegi."], "The equations and tables are [the papers'](papers.md)."),
    ("Training", ["train."], "[Runs](runs.md#what-may-change) lists those that may change when a run resumes."),
    ("Evidence", ["evidence."], "[Evidence](evidence.md) describes the sources."),
    ("Generators", ["evidence.textual.", "evidence.factual."], STAGES),
)


def meanings(kind: type) -> dict[str, str]:
    found = {}
    for base in filter(is_dataclass, kind.__mro__):
        for first, second in pairwise(ast.parse(inspect.getsource(base)).body[0].body):
            if isinstance(first, ast.AnnAssign) and isinstance(second, ast.Expr):
                found[first.target.id] = " ".join(second.value.value.split())
    return found


def rows(section: Any, prefix: str = "") -> Iterator[tuple[str, str, str]]:
    """Yield (key, `key=default`, meaning). A stage's keys all have the stage as their meaning."""
    for field in fields(section):
        key, value = prefix + field.name, getattr(section, field.name)
        if is_dataclass(value):
            yield from rows(value, f"{key}.")
        elif type(section) is not LoopConfig:
            default = "auto" if key == SOURCES else as_typed(value, digits=6)
            yield key, f"`{key}={default}`", meanings(type(section))[field.name]
        elif value != field.default:
            yield key, f"`{key}={as_typed(value, digits=6)}`", f"The stage `{prefix.removeprefix('evidence.')[:-1]}`."


def section_of(key: str) -> str:
    return max((len(each), title) for title, prefixes, _ in SECTIONS for each in prefixes if key.startswith(each))[1]


def listing(entries: Iterable[tuple[str, str]]) -> str:
    """Keys with the same meaning share an item."""
    keys = defaultdict(list)
    for setting, meaning in entries:
        keys[meaning].append(setting)
    return "\n".join(f"- {', '.join(settings)}: {meaning}" for meaning, settings in keys.items())


def blocks() -> Iterator[str]:
    remaining = {key: (setting, meaning) for key, setting, meaning in rows(Recipe())}
    yield from (INTRODUCTION, "## Most used", listing([remaining.pop(key) for key in MOST_USED]))
    for title, _, note in SECTIONS:
        yield from (f"## {title}", note, listing(row for key, row in remaining.items() if section_of(key) == title))


if __name__ == "__main__":
    print(*blocks(), sep="\n\n")
