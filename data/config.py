"""The `data.*` settings: which questions a run reads, and how to read a file that does not explain itself."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from pydantic import TypeAdapter

from mcreason.common.errors import UserError
from mcreason.common.settings import BelowOne, Count, Natural, flatten, parse_words, validate

ABSENT = "-"
"""As a column's name: the file has no such column, whatever its names suggest."""


@dataclass
class Columns:
    context: str | None = None
    """The column or key that holds the passage, if its name is not a usual one. `-` says that there is none."""
    question: str | None = None
    """The same for the question."""
    options: list[str] = field(default_factory=list)
    """The one that holds all options, or one for each option, in order. `-` makes them yes and no."""
    distractors: list[str] = field(default_factory=list)
    """In place of `options`: those that hold the wrong options, when the label is the right one's text."""
    label: str | None = None
    """The one that holds the right answer, or `-`."""
    id: str | None = None
    """The one that holds the question's id, or `-`."""
    evidence: str | None = None
    """The one that holds given evidence, or `-`."""

    def named(self, role: str) -> list[str]:
        """The names that the user gave for one of these, which may be `ABSENT`."""
        value = getattr(self, role)
        return value if isinstance(value, list) else [value] if value else []


@dataclass(kw_only=True)
class FileConfig:
    columns: Columns = field(default_factory=Columns)
    labels: Literal["auto", "from0", "from1", "letter", "text", "ignore"] = "auto"
    """What a label is: an index counted from 0 or from 1, an option's letter, or its text. `ignore` reads none."""
    prefixes: Literal["auto", "remove", "keep"] = "auto"
    """What becomes of `(A)`, `B.` or `3)` before each option. `auto` goes by the file's first 1,000 questions."""
    separator: str | None = None
    """What stands between options in one cell, if not a line break, `|` or their letters."""
    sheet: str | None = None
    """The workbook's sheet, or the JSON object's key, that holds the questions, if several do. `*` reads them all."""
    header: bool = True
    """`false` for a table with no header, whose columns are then called `column1`, `column2` and so on."""
    blank_context: Literal["auto", "empty", "above"] = "auto"
    """What a blank passage means: none, or the one in the row above. `auto` is `empty`, with a warning in a table."""
    html_entities: Literal["auto", "decode", "keep"] = "auto"
    """What becomes of `&quot;` and its like. `auto` is `keep`, with a warning."""
    bad_rows: Literal["error", "skip"] = "error"
    """`skip` leaves out, and lists, the rows that are no question with a single answer."""
    encoding: str | None = None
    """Of text files, by its name in Python, such as `cp1252`. Without it: UTF-8, or UTF-16 with a byte-order mark."""


@dataclass
class DataConfig(FileConfig):
    train: str | list[str] | None = None
    """Training questions: a file, a folder, a pattern, `NAME:SPLIT` such as `reclor:train`, or a list of these."""
    dev: str | None = None
    """Questions that choose the best model. Without them the last model is kept."""
    test: str | None = None
    """Scored once, by the model that dev chose, or turned into a submission if they have no labels."""
    dev_fraction: BelowOne | None = None
    """The share of train to hold out as dev, never splitting a passage or twins. Not used when `data.dev` is set."""
    folds: Count | None = None
    """Also estimate accuracy by cross-validation over this many folds of train."""
    fold: Count | None = None
    """Hold out this one of `data.folds`, counted from 1, as dev, in place of `data.dev` and `data.dev_fraction`."""
    split_seed: Natural = 0
    """Decides which questions are held out. `train.seed` does not, so runs with other seeds share their dev."""
    split_rule: Literal["twins", "passage"] = "twins"
    """`passage` knows nothing of twins, or of what the starting model has seen. Older runs began with it."""
    remove_overlap: bool = False
    """Leave out of train the questions that are in dev or test, also as twins or in nearly the same words."""
    train_limit: Count | None = None
    """Use only the first N training questions, of those that are not held out."""
    dev_limit: Count | None = None
    """Use only the first N dev questions."""
    mend: bool = True
    """Repair a data set's known damage, such as ReClor's `Ttherefore`."""

    @property
    def train_names(self) -> list[str]:
        return self.train if isinstance(self.train, list) else [self.train] if self.train else []

    @property
    def holds_out(self) -> bool:
        """Whether dev is a part of `train`."""
        return bool(self.fold or (self.dev_fraction and not self.dev))


_FILE_DEFAULTS = flatten({"data": asdict(FileConfig())})
_FILE_CONFIG = TypeAdapter(dict[str, FileConfig])


def load_file_config(settings: Mapping[str, Any]) -> FileConfig:
    """How to parse one file, from `data.*` settings, dotted or nested."""
    given = flatten(settings)
    if unknown := sorted(given.keys() - _FILE_DEFAULTS.keys()):
        raise UserError(f"unknown key {unknown[0]}; those that say how to read a file are {', '.join(_FILE_DEFAULTS)}")
    return validate(_FILE_CONFIG, _FILE_DEFAULTS | given, _FILE_DEFAULTS)["data"]


def parse_file_config(words: Iterable[str]) -> FileConfig:
    """The same from `KEY=VALUE` words."""
    return load_file_config(parse_words(words, _FILE_DEFAULTS))
