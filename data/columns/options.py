"""A question's options, however they are written. Bad ones raise `ValueError`."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from string import ascii_uppercase
from typing import Any

from mcreason.common.question import MAX_OPTIONS
from mcreason.data.columns import names
from mcreason.data.columns.rows import Ambiguous
from mcreason.data.columns.values import is_empty, lower_keys, shown, text, truth, unpacked, whole_number

_KEY = ("label", "labels", "key", "letter", "id")
_TEXT = ("text", "texts", "content", "value", "option", "choice", "choices", "answer", "optiontext", "answertext")
_FLAG = ("correct", "iscorrect", "right", "isanswer")
_UNMARKED = ("", "-", "–", "wrong", "incorrect", "n/a", "×", "✗", "✘", "❌", "☐")

_MARK = r"[A-Za-z]|\d\d?"
_PREFIX = re.compile(
    rf"\s*+(?:[(\[（] ?({_MARK}) ?[)\]）][.:]?|({_MARK}) ?[)）、]|([A-Za-z]) ?[.:．：]|(\d\d?)\.(?=\s))\s*+(?=\S)"
)
_MISTYPED = re.compile(rf"\s*+[(\[]?({_MARK})(?: ?[-–,;_](?!\d)|\s(?!(?:and|or|only|is|&)(?!\w)))\s*+(?=\S)")
_NO_PREFIX = re.compile(r"\s*+(\w\.[a-z]\.|[(\[]?\w ?[.:)\]]+\s*+(only\W*+$|(,|&|and|or) ?[(\[]?\w[)\]]))", re.I)
"""How "A.D. 70", "(a) only" and "(a) and (c)" start."""
_FIRST_OF_A_RUN = re.compile(r"(\(?)([Aa]|1(?=\)|\.\s)) ?([).:])")
_LIST = re.compile(r"""[\[{]\s*+["'{]|\[[^\[\]]*+\]$""")
_BAR_IN_AN_OPTION = re.compile(r"[(\[{][^|()\[\]{}]*+\|[^()\[\]{}]*+[)\]}]|\s\|[^\s|][^|]*+(?<!\s)\|(?!\S)")
"""As in "P(A|B)" and "-1 < |x| < 1"."""
_TERSE = re.compile(r"\s*(\d|[A-Za-z]\b)")
_LOGIQA_PREFIX = re.compile(r"([A-Da-d])(\s*[.?,:)．、，]\s*|\s+)(?=\S)")


@dataclass(frozen=True)
class Options:
    texts: tuple[str, ...]
    keys: tuple[str, ...] = ()
    """What the file calls each, in capitals, if it gives them letters or numbers."""
    columns: tuple[str, ...] = ()
    """The name of each one's column, if it has one."""
    moved: tuple[int, ...] = ()
    """Where each option, in the order that the file lists them, is in `texts`, if they were put in order."""
    marked: tuple[int, ...] = ()
    """Those that the options themselves mark as right."""

    def named_as(self, meaning: str) -> tuple[str | int, ...]:
        """The label that names each option, in one of `labels.MEANINGS`; in any other, its letter."""
        indexes = range(len(self.texts))
        if meaning in ("from0", "from1"):
            return tuple((self.moved.index(index) if self.moved else index) + (meaning == "from1") for index in indexes)
        letters = tuple(ascii_uppercase[: len(indexes)]) if len(indexes) <= 26 else self.texts
        return self.texts if meaning == "text" else self.keys or letters


def from_columns(cells: dict[str, Any], flags: Iterable[Any] = ()) -> Options:
    return Options(_texts(list(cells.values())), columns=tuple(cells), marked=_flagged(flags))


def from_value(value: Any, name: str, separator: str | None) -> Options:
    """From a list, a mapping, or one cell that holds them all."""
    value = [] if is_empty(value) else unpacked(value)
    if isinstance(value, str):
        value = _split(value, name, separator)
    if isinstance(value, dict):
        return _from_mapping(value, name)
    if not isinstance(value, list):
        raise ValueError(f"{name} must be a list of texts, not {shown(value)}")
    _check_count(value)
    if value and all(isinstance(item, dict) for item in value):
        return _from_objects([lower_keys(item) for item in value])
    pairs = [item for item in value if isinstance(item, list) and len(item) == 2 and isinstance(item[1], str)]
    if value and pairs == value and all(_is_mark(key) for key, _ in pairs):  # as `["A", "red"]`
        return _keyed([key for key, _ in pairs], [option for _, option in pairs])
    return Options(_texts(value))


def with_distractors(right: str, cells: dict[str, Any], asked: str, separator: str | None) -> Options:
    """Shuffle the right option in among the wrong ones, by a hash of the texts, so its position gives nothing away."""
    name, wrong = next(iter(cells)), list(cells.values())
    singular = names.distractors([name]) and not names.bare(name).endswith("s")
    if len(wrong) == 1 and (separator or not singular or isinstance(wrong[0], list)):
        wrong = list(from_value(wrong[0], name, separator).texts)
    _check_count(wrong)
    if not right.strip():
        raise ValueError("the right answer is empty, and it is one of the options")
    texts = [right, *(text(option, "an option") for option in wrong if not is_empty(option))]
    texts.sort(key=lambda option: hashlib.sha256(f"{asked}\n{option.strip()}".encode()).digest())
    return Options(tuple(texts), marked=(texts.index(right),))


def yes_or_no(labels: dict[str, Any], others: dict[str, Any], told: bool) -> Options | None:
    """For a row with no options. `1` or `F` may be any answer, unless the user has `told` that it is yes or no."""
    said = {truth(label) if told or not _TERSE.match(str(label)) else None for label in labels.values()}
    marked = tuple(int(not yes) for yes in said if yes is not None)
    # With a row for each candidate, `true` says that the candidate is right.
    is_judged = any(names.LIKE_A_CANDIDATE.search(key) or "correct" in labels for key in others)
    has_options = any(type(cell) is list and {0, 1} <= {*map(truth, cell)} for cell in map(unpacked, others.values()))
    if told and any((whole_number(label) or 0) > 1 for label in labels.values()):
        raise ValueError("the label is a number above 1, which is neither yes nor no")
    found = Options(("yes", "no"), keys=("yes", "no"), marked=marked)
    return found if told or (said and None not in said and not is_judged and not has_options) else None


def from_logiqa(lines: list[str]) -> Options:
    """Remove the options' letters. The answer names a letter, so options listed as A, C, B, D are put in order."""
    prefixes = [_LOGIQA_PREFIX.match(line) for line in lines]
    letters = [prefix[1].upper() if prefix else "" for prefix in prefixes]
    all_lettered = sorted(letters) == list("ABCD")
    all_bare = all_lettered and all(prefix and prefix[2].isspace() for prefix in prefixes)
    options = {}
    for position, line, prefix, letter in zip("ABCD", lines, prefixes, letters, strict=True):
        place = letter if all_lettered else position
        options[place] = line
        if prefix and letter == place:
            rest = line[prefix.end() :]
            is_word = prefix[2].isspace() and rest[0].islower() and not all_bare  # "A small amount", "B is taller"
            options[place] = line if is_word else rest
    return Options(tuple(options[letter] for letter in "ABCD"))


def prefix_of(option: str, pattern: re.Pattern[str] = _PREFIX) -> tuple[str, str] | None:
    """The letter or number that the text starts with, in capitals, and the rest."""
    found = pattern.match(option)
    return (found[found.lastindex or 0].upper(), option[found.end() :]) if found else None


def _marks(texts: Iterable[str]) -> list[str]:
    return [prefix[0] for prefix in map(prefix_of, texts) if prefix]


def has_prefixes(options: Options) -> bool:
    """Whether every option starts with a letter or number of its own."""
    marks = _marks(options.texts)
    if len(marks) < len(options.texts) or all(map(_NO_PREFIX.match, options.texts)):
        return False
    letters = list(ascii_uppercase[: len(marks)])
    if marks in (letters, _numbers(1, len(marks)), list(options.keys)) or "".join(marks) in ("FGHJ", "FGHJK"):  # ACT's
        return True
    return sorted(marks) == letters and not (options.keys or options.columns)


def without_mistyped_prefixes(texts: Sequence[str], may_lack: bool = True) -> tuple[str, ...] | None:
    """Return the texts of `A. wool`, `B tin`, `C. clay`, of which some `may_lack` their own letter.

    The result is empty if the letters are in disorder, as in A, C, D, and None if the texts seem to have no letters.
    """
    marks, mended, missing = _marks(texts), [], int(may_lack)
    if not (marks or prefix_of(texts[0], _MISTYPED)) or all(map(_NO_PREFIX.match, texts)):
        return None
    wanted = [str(n + 1) if marks and marks[0].isdigit() else chr(ord("A") + n) for n in range(len(texts) + 1)]
    for option, own in zip(texts, wanted, strict=False):
        mark, rest = prefix_of(option) or prefix_of(option, _MISTYPED) or ("", "")
        missing -= (mark != own) * (1 if marks else 2)
        mended.append(rest if mark == own or (mark in wanted and prefix_of(option)) else option)
    if missing >= 0 and (marks or len(set(mended)) == len(texts)):
        return tuple(mended)
    prefixes = zip(texts, map(prefix_of, texts), wanted, strict=False)
    rests = {option: prefix[1] for option, prefix, own in prefixes if prefix and prefix[0] == own}
    if may_lack and len(rests) == len(marks) > 0:  # One alone may be an initial, as in `C. elegans`, and stays.
        return tuple(texts if len(marks) == 1 and may_be_initials(Options((*rests,))) else map(rests.get, texts, texts))
    return () if len(marks) > max(1, len(texts) - 2) and set(marks) <= set(wanted) else None


def may_be_initials(options: Options) -> bool:
    """For options that `has_prefixes`: `A. niger` and `1. FC Köln` may be texts, as `(A) red` may not."""
    return any(re.match(r"\s*\w+ ?[.:．：]", option) for option in options.texts)


def without_prefixes(options: Options, sure: bool) -> Options:
    """For options that `has_prefixes`."""
    marks, texts = zip(*filter(None, map(prefix_of, options.texts)), strict=True)
    if options.keys or options.columns or marks[0].isdigit():
        return replace(options, texts=texts)
    if not sure:
        _refuse_shuffled_initials(options, marks)
    return _keyed(list(marks), list(texts), options.marked)


def keyed_by_prefixes(options: Options, labels: list[Any]) -> Options:
    """Leave the texts and their order alone, but let the label `B` name the option that starts with `(B)`."""
    marks = tuple(_marks(options.texts))
    if len(marks) < 2 or marks[0].isdigit() or not has_prefixes(options):
        return options
    if any(str(label).strip(" ().").upper() in marks for label in labels):
        _refuse_shuffled_initials(options, marks)
    return replace(options, keys=marks)


def _refuse_shuffled_initials(options: Options, marks: tuple[str, ...]) -> None:
    initials = all(option.lstrip()[1] == "." for option in options.texts)
    if initials and list(marks) != sorted(marks) and (marks[0] != "A" or len(marks) < 4):
        cause = f"the options start with {', '.join(marks)}, which may be their letters out of order or part of them"
        raise Ambiguous(f"{cause}. Set data.prefixes=remove or data.prefixes=keep")


def _numbers(first: int, count: int) -> list[str]:
    return [str(first + index) for index in range(count)]


def _is_mark(key: Any) -> bool:
    return bool(re.fullmatch(_MARK, str(key).strip(" ().")))


def _check_count(options: Any) -> None:
    if len(options) > MAX_OPTIONS and sum(not is_empty(option) for option in options) > MAX_OPTIONS:
        raise ValueError(f"a question needs 2 to {MAX_OPTIONS} options, and this one has {len(options)}")


def _texts(values: list[Any]) -> tuple[str, ...]:
    """Return the options' texts without trailing empty ones, which pad a question that has fewer options."""
    texts = [text(value, "an option") for value in values]
    while texts and not texts[-1].strip():
        texts.pop()
    if "" in (stripped := [option.strip() for option in texts]):
        raise ValueError(f"one of the options is empty (number {stripped.index('') + 1}), though a later one is not")
    return tuple(texts)


def _split(cell: str, name: str, separator: str | None) -> list[str]:
    if separator:
        return cell.split(separator)
    cell = cell.strip()
    lines = [line for line in cell.split("\n") if line.strip()]
    for parts in lines, cell.split("|"):
        start = parts[: MAX_OPTIONS + 1]
        if len(parts) > 1 and (all(map(prefix_of, start)) or without_mistyped_prefixes(start, may_lack=False)):
            return parts
    runs = _runs_in(cell)
    for marks in runs:
        if [mark[1].upper() for mark in marks] in (list(ascii_uppercase[: len(marks)]), _numbers(1, len(marks))):
            starts = [mark.start() for mark in marks]
            return [cell[start:end].rstrip(" \t\n,;|") for start, end in zip(starts, [*starts[1:], None], strict=True)]
    inner_bar = _BAR_IN_AN_OPTION.search(cell) or (" | " in cell and re.search(r"\S\|\S", cell))
    if not runs and not _LIST.match(cell) and (len(lines) > 1) != ("|" in cell) and not inner_bar:
        return lines if len(lines) > 1 else cell.split("|")
    raise ValueError(
        f"{name} must be a list of texts, and it is not clear where one ends in {shown(cell)}. Set data.separator to "
        "what stands between them, or data.columns.options if they are elsewhere"
    )


def _runs_in(cell: str) -> list[list[re.Match[str]]]:
    """If the cell starts with `A.` or `1)`: all that could be such marks, and then those that are written like it."""
    if not (first := _FIRST_OF_A_RUN.match(cell)):
        return []
    mark = r"\d\d?(?!\.\d)" if first[2] == "1" else "[A-Za-z]"
    styles = rf"\(?({mark}) ?[).:]", rf"{re.escape(first[1])}({mark}) ?{re.escape(first[3])}"
    runs = (list(re.finditer(rf"(?<![^\s,;|]){style}(?!$)", cell)) for style in styles)
    return [run for run in runs if len(run) > 1]


def _from_mapping(mapping: dict[Any, Any], name: str) -> Options:
    _check_count(mapping.values())
    values = list(mapping.values())
    if any(isinstance(value, list) for value in values):
        lists = lower_keys(mapping)
        texts, keys = (lists[found[0]] if (found := names.among(lists, usual)) else None for usual in (_TEXT, _KEY))
        if not isinstance(texts, list) or not isinstance(keys, list) or len(keys) != len(texts):
            raise ValueError(f"{name} must hold two lists of one length, 'label' and 'text', not {shown(mapping)}")
        if "labels" in lists and all(type(key) is int and key in (0, 1) for key in keys):
            return Options(_texts(texts), marked=_flagged(keys))
        return _keyed(keys, texts)
    # Options such as "12" or "x" look like keys, but then the name or the repeated scores tell.
    keys, are_scores = [str(key).strip(" ().") for key in mapping], all(value in (0, 1) for value in values)
    runs = [run for run in names.series(map(str, mapping)).values() if len(run) == len(mapping)]
    is_scored = names.plain(name) in names.SCORED or (are_scores and len(values) > 2 and not runs)
    if all(map(_is_mark, keys)) and not is_scored:
        pairs = sorted(zip(keys, values, strict=True), key=lambda pair: (len(pair[0]), pair[0].upper()))
        return _keyed([key for key, _ in pairs], [value for _, value in pairs])
    if runs and not is_scored:
        return from_columns({key.strip().lower(): mapping[key] for key in runs[0]})
    if is_scored or are_scores:
        return Options(_texts(list(mapping)), marked=_flagged(values))
    raise ValueError(f"the keys of {name} must be the options' letters or numbers, not {shown(list(mapping))}")


def _from_objects(objects: list[dict[str, Any]]) -> Options:
    def part(usual: tuple[str, ...]) -> list[Any]:
        return [item[found[0]] if (found := names.among(item, usual)) else None for item in objects]

    texts, keys, flags = part(_TEXT), part(_KEY), part(_FLAG)
    if all(option is None for option in texts):
        if all(len(item) == 1 for item in objects):
            return _keyed([key for item in objects for key in item], [v for item in objects for v in item.values()])
        raise ValueError(f"an option must be a text or have a 'text', not {shown(objects[0])}")
    marked = _flagged(flags)
    return Options(_texts(texts), marked=marked) if keys.count(None) == len(keys) else _keyed(keys, texts, marked)


def _flagged(flags: Iterable[Any]) -> tuple[int, ...]:
    marks = [text(flag, "an option's mark").strip().lower() for flag in flags]
    return tuple(index for index, mark in enumerate(marks) if mark not in _UNMARKED and truth(mark) is not False)


def _keyed(keys: list[Any], texts: list[Any], marked: tuple[int, ...] = ()) -> Options:
    """Sort options by their letters or numbers, as submissions name a letter. Other keys keep the file's order."""
    _check_count(texts)
    marks = [text(key, "an option's label").strip().upper() for key in keys]
    marks = [mark.strip("().") if len(mark) <= 4 else mark for mark in marks]
    if len(set(marks)) < len(marks):
        raise ValueError("two options have the same label")
    counted = set(marks) in (set(_numbers(0, len(marks))), set(_numbers(1, len(marks))))
    in_order = counted or set(marks) <= set(ascii_uppercase)
    order = sorted(range(len(marks)), key=lambda index: (len(marks[index]), marks[index]) if in_order else index)
    kept = _texts([texts[index] for index in order])
    moved = tuple(sorted(range(len(order)), key=order.__getitem__))
    keys_kept = tuple(marks[index] for index in order[: len(kept)])
    return Options(kept, keys_kept, moved=moved, marked=tuple(moved[index] for index in marked))
