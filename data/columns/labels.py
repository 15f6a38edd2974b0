"""Which option a label names. `2` has up to three meanings, so a file is read in the one that fits every row."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from itertools import combinations, count
from typing import Any, NamedTuple

from mcreason.common.question import MAX_OPTIONS
from mcreason.data.columns import names
from mcreason.data.columns.options import Options, prefix_of
from mcreason.data.columns.rows import BadRow
from mcreason.data.columns.values import ClassName, shown, text, truth, unpacked, whole_number

MEANINGS = {
    "from0": "an index counted from 0",
    "from1": "an index counted from 1",
    "letter": "an option's letter",
    "text": "an option's text",
    "missing": "-1 for no label",
}
LOOK_AHEAD = 1000
"""Rows that are checked even if the first one settles the matter, as its label may be a slip."""
MISSING = -1
BY_SCHEMA = "the file's schema"

_LIKE_AN_INDEX = re.compile(r"label|target|gold|index|idx|zero|(?<!\d)0")
_LETTER = re.compile(r"(?:(?:option|choice|answer)[ _:]*)?[(\[]?([a-z]|\d{1,2})[)\]]?[.:]?", re.IGNORECASE)


class Labelled(NamedTuple):
    place: str
    labels: dict[str, Any]
    """The filled ones of the row's columns that may hold the answer."""
    options: Options
    usual: dict[str, str]
    """The meaning that a column has by the file's schema, which settles a tie."""

    def check(self) -> None:
        """Raise `ValueError` if the row has no single answer, whatever the file's labels mean."""
        marked = self.options.marked
        if len(marked) > 1 or max(marked, default=0) >= len(self.options.texts):
            raise ValueError("one option with a text must be marked, and no more. data.columns.label=- reads no marks")
        fits = (_index(label, self.options, meaning) for label in self.labels.values() for meaning in MEANINGS)
        if self.labels and not marked and all(index is None for index in fits):
            cause = _no_option(*next(iter(self.labels.items())), self.options)
            raise ValueError(f"{cause}. If it is not the answer, set data.columns.label, to - if there is none")

    def is_stated_in(self, prose: str) -> bool:
        """Whether the text speaks of the answer, or holds an option that may be the right one."""
        right = [index for label in self.labels.values() for index in named_options(label, self.options).values()]
        texts = [option for index, option in enumerate(self.options.texts) if index in (*right, *self.options.marked)]
        return bool(re.search(rf"(?i)(?<!\w)({'|'.join(map(re.escape, [*texts, 'answer', 'correct']))})(?!\w)", prose))


def named_options(label: Any, options: Options, meanings: Iterable[str] = MEANINGS) -> dict[str, int]:
    """The option that the label names in each of the meanings that fit it."""
    return {meaning: index for meaning in meanings if (index := _index(label, options, meaning)) is not None}


def _index(label: Any, options: Options, meaning: str) -> int | None:
    listed = label if meaning == "text" or (isinstance(label, str) and len(label) > 1000) else unpacked(label)
    label = listed[0] if isinstance(listed, list) and len(listed) == 1 else label
    if meaning in ("letter", "text"):
        try:
            written = text(label, "the label").strip()
        except ValueError:
            return None
        return _by_letter(written, options) if meaning == "letter" else _by_text(written, options.texts)
    number = whole_number(label)
    if number is None or meaning == "missing":
        return MISSING if number == MISSING else None
    index = number - (meaning == "from1")
    if 0 <= index < len(options.moved):
        index = options.moved[index]
    return index if 0 <= index < len(options.texts) else None


def _by_letter(label: str, options: Options) -> int | None:
    for key in label.upper(), str(whole_number(label)):
        if key in options.keys:
            return options.keys.index(key)
    if len(label) < 100 and label[:1] not in "-0123456789" and (named := names.called(options.columns, label)):
        return index if (index := options.columns.index(named[0])) < len(options.texts) else None
    found, prefix = _LETTER.fullmatch(label), prefix_of(label)
    mark = found[1].upper() if found else prefix[0] if prefix else ""
    if mark in options.keys:
        index = options.keys.index(mark)
    elif mark.isalpha() and not any(len(key) == 1 and key.isalpha() for key in options.keys):
        index = ord(mark) - ord("A")
    elif mark.isdigit() and not found:
        index = int(mark) - 1
    else:
        return None
    if not 0 <= index < len(options.texts):
        return None
    # "B. green" names B only if B is green.
    return index if found or (prefix and _loosely(prefix[1]) == _loosely(options.texts[index])) else None


def _by_text(label: str, texts: tuple[str, ...]) -> int | None:
    stripped = [option.strip() for option in texts]
    if label in stripped:
        return stripped.index(label)
    wanted = _loosely(label)
    matches = [option for option in stripped if _loosely(option) == wanted]
    if not matches and f"{label}{texts[0]}".isalpha() and {*map(truth, texts[:3])} == {True, False}:  # `T` for `True`
        matches = [option for option in stripped if truth(option) == truth(label)]
    return stripped.index(matches[0]) if len(set(matches)) == 1 else None


def _loosely(option: str) -> str:
    if re.fullmatch(r"-?\d+\.\d+", option):
        option = option.rstrip("0")
    return " ".join(unicodedata.normalize("NFC", option).casefold().split()).removesuffix(".")


def usual_meaning(column: str, label: Any, options: Options) -> str | None:
    """What the row itself says about how its label is meant."""
    if isinstance(label, ClassName):
        return "from0" if "0" in label.names else "from1" if str(len(options.texts)) in label.names else "letter"
    if options.keys and (names.plain(column) == "answerkey" or str(whole_number(label)) in options.keys):
        return "letter"
    # Data sets count a `label` from 0 whatever their columns are called, as PIQA does beside `sol1` and `sol2`.
    first = options.columns and not _LIKE_AN_INDEX.search(column) and names.member(options.columns[0])
    return f"from{first[1]}" if first and first[1] in "01" and _index(label, options, "text") is None else None


def _is_spelt_out(label: Any, fits: Collection[str]) -> bool:
    """Whether the label is an option's text, such as `True`, and nothing like an index or a letter."""
    is_mark = whole_number(label) is not None or (_LETTER.fullmatch(str(label).strip()) and truth(label) is None)
    return [*fits] == ["text"] and not is_mark


@dataclass
class LabelColumn:
    """What the rows so far leave open about one column."""

    place: str
    """Of the first label."""
    meanings: list[str]
    narrowed_by: str = ""
    usual: set[str] = field(default_factory=set)
    differences: dict[tuple[str, str], tuple[str, Any]] = field(default_factory=dict)
    """For two meanings, the first place and label for which they name different options."""
    spelt_out: bool = False
    """Whether some labels are texts beyond doubt. The `others` may still be letters or indexes."""
    others: list[str] = field(default_factory=lambda: list(MEANINGS))

    def see(self, name: str, row: Labelled, fits: dict[str, int]) -> None:
        label = row.labels[name]
        if _is_spelt_out(label, fits):
            self.spelt_out = True
        else:
            self.others = [meaning for meaning in self.others if meaning in fits]
            for one, other in combinations(self.others, 2):
                if fits[one] != fits[other]:
                    self.differences.setdefault((one, other), (row.place, label))
        if not (left := ["text"] if self.spelt_out and "text" in self.others else self.others):
            raise BadRow(row.place, _mixed(name, label, fits, self.meanings, self.narrowed_by))
        if left != self.meanings:
            self.meanings, self.narrowed_by = left, f"the label {shown(label)} at {row.place}"
        if name in row.usual:
            self.usual.add(row.usual[name])

    def doubt(self) -> tuple[str, Any] | None:
        return next(filter(None, map(self.differences.get, combinations(self.meanings, 2))), None)


@dataclass
class Decision:
    meanings: dict[str, list[str]] = field(default_factory=dict)
    """By column. Several are left where another column says which option is right, or some labels are texts."""
    reasons: dict[str, str] = field(default_factory=dict)

    def label(self, row: Labelled, setting: str, warn: Callable[[str, str], None]) -> int | None:
        """For a row that has passed its `check`. Raises `ValueError` unless its labels name one option."""
        named = {"the options' marks": set(row.options.marked)} if row.options.marked else {}
        for name, label in row.labels.items():
            meanings = self.meanings.get(name) or (list(MEANINGS) if setting == "auto" else [setting])
            fits = named_options(label, row.options, meanings)
            if not fits and (fits := named_options(label, row.options)) and not _is_spelt_out(label, fits):
                raise ValueError(_mixed(name, label, fits, meanings, self.reasons.get(name, f"data.labels={setting}")))
            if fits:
                named[name] = set(fits.values())
        for name in (name for name in row.labels if name not in named):
            cause = _no_option(name, row.labels[name], row.options)
            warn(name, f"{cause}, so the answer is taken from {next(iter(named))}. data.columns.label settles it")
        common = set.intersection(*named.values())
        if not common:
            both = (f"{shown(name)} ({shown(row.labels[name])})" if name in row.labels else name for name in named)
            raise ValueError(f"{' and '.join(both)} name different options. Set data.columns.label to the right one")
        if min(map(len, named.values())) > 1:
            name = next(name for name in row.labels if name in named)
            raise ValueError(_ambiguous(name, row.labels[name], named_options(row.labels[name], row.options)))
        index = common.pop()
        return None if index == MISSING else index


def survey(rows: Iterable[Labelled]) -> dict[str, LabelColumn]:
    """Read on until one meaning is left for each column. Any later label then either fits it or is an error."""
    columns: dict[str, LabelColumn] = {}
    rows = iter(rows)
    for number in count():
        certain = bool(columns) and all(len(column.meanings) == 1 for column in columns.values())
        try:
            row = None if certain and number >= LOOK_AHEAD else next(rows, None)
        except BadRow:
            if not certain:
                raise
            row = None  # it is reported when it is reached, which a limit may prevent
        if row is None:
            break
        for name, label in () if row.options.marked else row.labels.items():  # a mark says what the labels mean
            if fits := named_options(label, row.options):
                columns.setdefault(name, LabelColumn(row.place, list(MEANINGS))).see(name, row, fits)
    return columns


def decide(columns: dict[str, LabelColumn]) -> Decision:
    decision = Decision()
    for name, column in columns.items():
        meanings, reason = column.meanings, column.narrowed_by
        if not column.doubt():
            meanings = [meaning for meaning in meanings if meaning in column.usual][:1] or meanings[:1]
        elif len(column.usual) == 1 and column.usual <= set(meanings):
            meanings, reason = list(column.usual), BY_SCHEMA
        decision.meanings[name], decision.reasons[name] = meanings, reason
    if all(len(meanings) > 1 for meanings in decision.meanings.values()):
        for name, column in columns.items():
            if doubt := column.doubt():
                raise BadRow(doubt[0], _ambiguous(name, doubt[1], column.meanings))
    for name in (name for name, column in columns.items() if column.spelt_out and "text" not in column.meanings):
        decision.meanings[name] = [*decision.meanings[name], "text"]
    return decision


def _either(meanings: Iterable[str]) -> str:
    return " or ".join(MEANINGS[meaning] for meaning in meanings)


def _ambiguous(name: str, label: Any, meanings: Iterable[str]) -> str:
    settings = " or ".join(f"data.labels={meaning}" for meaning in meanings if meaning != "missing")
    cause = f"the label {shown(label)} in {shown(name)} may be {_either(meanings)}"
    return f"{cause}, and no other row settles which. Set {settings}"


def _mixed(name: str, label: Any, fits: Iterable[str], meanings: list[str], reason: str) -> str:
    beyond = "is out of range: it " if whole_number(label) is not None and meanings[0].startswith("from") else ""
    return (
        f"the label {shown(label)} in {shown(name)} {beyond}can only be {_either(fits)}, but {reason} makes each label "
        f"{_either(meanings)}. Correct the row, or set data.labels or data.columns.label"
    )


def _no_option(name: str, label: Any, options: Options) -> str:
    start, parts = f"the label {shown(label)} in {shown(name)}", unpacked(label)
    if whole_number(label) is not None:
        return f"{start} is out of range for {len(options.texts)} options"
    parts = re.split(r"[,;&|]|\band\b", parts) if isinstance(parts, str) else parts
    if isinstance(parts, list) and len(parts) > 1 and all(named_options(part, options) for part in parts[:MAX_OPTIONS]):
        return f"{start} names several options, and several right answers are not supported"
    return f"{start} is not the index, letter or text of one of the {len(options.texts)} options"
