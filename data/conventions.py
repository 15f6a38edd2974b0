"""One convention for the files that are read together: a run's train, dev and test, or the files of a folder."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from mcreason.common.errors import UserError
from mcreason.data.columns.labels import MEANINGS, LabelColumn
from mcreason.data.config import Columns
from mcreason.data.formats.tables import NoHeader
from mcreason.data.parsing import FileParser


def agree(parsers: Sequence[FileParser]) -> None:
    """What one file proves holds for the others with its columns. Stops if they count their labels differently."""
    if len(parsers) > 1:
        _share_headerless_schema(parsers)
        _share_prefixes(parsers)
        _share_labels(parsers)


def _share_prefixes(parsers: Sequence[FileParser]) -> None:
    """A file of one or two questions that start `A. niger` shows nothing, so the others' questions are counted too."""
    schemas: dict[tuple[str, ...], list[FileParser]] = defaultdict(list)
    for parser in parsers:
        schemas[tuple(parser.first()[1].roles.options[:1])].append(parser)
    for alike in schemas.values():
        short = [each for each in alike if each.opening.prefixed and each.opening.count <= 2]
        openings = [each.opening for each in alike] if short else []
        count, prefixed = sum(each.count for each in openings), sum(each.prefixed for each in openings)
        for parser in short:
            parser.opening = replace(parser.opening, count=count, prefixed=prefixed)


def _share_labels(parsers: Sequence[FileParser]) -> None:
    schemas: dict[tuple[str, ...], list[tuple[str, LabelColumn]]] = defaultdict(list)
    for parser in parsers:
        roles = parser.first()[1].roles
        with parser.naming_file():
            for name, column in parser.label_columns.items() if roles.label else ():
                schemas[name, *roles.options[:1]].append((parser.name, column))
    for (name, *_), columns in schemas.items():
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


def _share_headerless_schema(parsers: Sequence[FileParser]) -> None:
    """Some of MMLU's files are too short to prove their schema, and a file of the same width proves it for them."""
    proven, unproven = set(), []
    for parser in parsers:
        try:
            fields = list(parser.first()[1].row.fields)
            if fields[:2] == ["question", "a"] and fields[-1] == "answer":
                proven.add(len(fields))
        except UserError as error:
            if not isinstance(error.__cause__, NoHeader):
                raise
            unproven.append((parser, error.__cause__.width))
    for parser, width in unproven:
        if width in proven:
            question, *options, label = (f"column{number + 1}" for number in range(width))
            columns = Columns(question=question, options=options, label=label)
            parser.config = replace(parser.config, header=False, columns=columns)
