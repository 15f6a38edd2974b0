"""One convention for the files that are read together: a run's train, dev and test, or the files of a folder."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from mcreason.common.errors import UserError
from mcreason.data.columns.labels import MEANINGS, LabelColumn
from mcreason.data.config import Columns
from mcreason.data.formats.tables import NoHeader
from mcreason.data.readers import Reading


def agree(readings: Sequence[Reading]) -> None:
    """What one file proves holds for the others with its columns. Stops if they count their labels differently."""
    if len(readings) > 1:
        _share_headerless_layout(readings)
        _share_prefixes(readings)
        _share_labels(readings)


def _share_prefixes(readings: Sequence[Reading]) -> None:
    """A file of one or two questions that start `A. niger` shows nothing, so the others' questions are counted too."""
    layouts: dict[tuple[str, ...], list[Reading]] = defaultdict(list)
    for reading in readings:
        layouts[tuple(reading.first()[1].roles.options[:1])].append(reading)
    for alike in layouts.values():
        short = [each for each in alike if each.opening.prefixed and each.opening.count <= 2]
        openings = [each.opening for each in alike] if short else []
        count, prefixed = sum(each.count for each in openings), sum(each.prefixed for each in openings)
        for reading in short:
            reading.opening = replace(reading.opening, count=count, prefixed=prefixed)


def _share_labels(readings: Sequence[Reading]) -> None:
    layouts: dict[tuple[str, ...], list[tuple[str, LabelColumn]]] = defaultdict(list)
    for reading in readings:
        roles = reading.first()[1].roles
        with reading.naming_file():
            for name, column in reading.label_columns.items() if roles.label else ():
                layouts[name, *roles.options[:1]].append((reading.name, column))
    for (name, *_), columns in layouts.items():
        proofs = {
            column.meanings[0]: f"{column.narrowed_by} of {file}"
            for file, column in columns
            if len(column.meanings) == 1
        }
        if proofs.keys() >= {"from0", "from1"}:
            raise UserError(
                f"{name!r} counts from 0 in one file ({proofs['from0']}) and from 1 in another with the same columns "
                f"({proofs['from1']}). Correct one, or save each with `mcreason data show FILE > FILE.jsonl`."
            )
        for _, column in columns:
            proven = [meaning for meaning in MEANINGS if meaning in proofs and meaning in column.meanings]
            if len(proven) == 1 and len(column.meanings) > 1:
                column.meanings, column.narrowed_by = proven, proofs[proven[0]]


def _share_headerless_layout(readings: Sequence[Reading]) -> None:
    """Some of MMLU's files are too short to prove their layout, and a file of the same width proves it for them."""
    proven, unproven = set(), []
    for reading in readings:
        try:
            fields = list(reading.first()[1].row.fields)
            if fields[:2] == ["question", "a"] and fields[-1] == "answer":
                proven.add(len(fields))
        except UserError as error:
            if not isinstance(error.__cause__, NoHeader):
                raise
            unproven.append((reading, error.__cause__.width))
    for reading, width in unproven:
        if width in proven:
            question, *options, label = (f"column{number + 1}" for number in range(width))
            columns = Columns(question=question, options=options, label=label)
            reading.layout = replace(reading.layout, header=False, columns=columns)
