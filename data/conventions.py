"""One convention for the files that are read together: a run's train, dev and test, or the files of a folder."""

from collections import defaultdict
from dataclasses import replace

from mcreason.common.errors import UserError
from mcreason.data.columns.drafts import FEW
from mcreason.data.columns.labels import LabelColumn
from mcreason.data.columns.rows import in_file
from mcreason.data.config import Columns
from mcreason.data.formats.tables import NoHeader
from mcreason.data.parsing import FileParser


def agreed(parsers: list[FileParser]) -> list[FileParser]:
    """Parsers for which what one file proves holds in all with its columns. Stops if they count labels differently."""
    return _share_labels(_share_prefixes(_share_headerless_schema(parsers))) if len(parsers) > 1 else parsers


def _share_prefixes(parsers: list[FileParser]) -> list[FileParser]:
    """A file of one or two questions that start `A. niger` shows nothing, so the others' questions are counted too."""
    schemas: dict[tuple[str, ...], list[FileParser]] = defaultdict(list)
    for parser in parsers:
        schemas[tuple(parser.first().roles.options[:1])].append(parser)
    changed = {}
    for alike in schemas.values():
        short = [each for each in alike if each.opening.prefixed and each.opening.count <= FEW]
        openings = [each.opening for each in alike] if short else []
        count, prefixed = sum(each.count for each in openings), sum(each.prefixed for each in openings)
        for parser in short:
            changed[parser] = replace(parser, agreed_opening=replace(parser.opening, count=count, prefixed=prefixed))
    return [changed.get(parser, parser) for parser in parsers]


def _share_labels(parsers: list[FileParser]) -> list[FileParser]:
    schemas: dict[tuple[str, ...], list[tuple[FileParser, LabelColumn]]] = defaultdict(list)
    for parser in parsers:
        roles = parser.first().roles
        with in_file(parser.name):
            for name, column in parser.label_columns.items() if roles.label else ():
                schemas[name, *roles.options[:1]].append((parser, column))
    narrowed: dict[FileParser, dict[str, LabelColumn]] = {}
    for (name, *_), columns in schemas.items():
        proofs = {
            column.meanings[0]: f"{column.narrowed_by} of {parser.name}"
            for parser, column in columns
            if len(column.meanings) == 1
        }
        if proofs.keys() >= {"from0", "from1"}:
            raise UserError(
                f"{name!r} counts from 0 in one file ({proofs['from0']}) and from 1 in another with the same columns "
                f"({proofs['from1']}). Correct one, or save each with `mcreason data show FILE > FILE.jsonl`."
            )
        for parser, column in columns:
            proven = [meaning for meaning in column.meanings if meaning in proofs]
            if len(proven) == 1 and len(column.meanings) > 1:
                own = narrowed.setdefault(parser, dict(parser.label_columns))
                own[name] = replace(column, meanings=proven, narrowed_by=proofs[proven[0]])
    return [replace(parser, agreed_labels=narrowed[parser]) if parser in narrowed else parser for parser in parsers]


def _share_headerless_schema(parsers: list[FileParser]) -> list[FileParser]:
    """Some of MMLU's files are too short to prove their schema, and a file of the same width proves it for them."""
    proven, unproven = {}, {}
    for parser in parsers:
        try:
            fields = list(parser.first().row.fields)
            if fields[:2] == ["question", "a"] and fields[-1] == "answer":
                question, *options, label = (f"column{number + 1}" for number in range(len(fields)))
                columns = Columns(question=question, options=options, label=label)
                proven[len(fields)] = replace(parser.config, header=False, columns=columns)
        except UserError as error:
            if not isinstance(error.__cause__, NoHeader):
                raise
            unproven[parser] = error.__cause__.width
    return [replace(each, config=proven[unproven[each]]) if unproven.get(each) in proven else each for each in parsers]
