"""Declared schemas: the catalog's data sets and our own. A file given by path is matched to one by its first row."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from mcreason.data.columns import names
from mcreason.data.columns.rows import Row
from mcreason.data.columns.values import is_empty, whole_number
from mcreason.data.config import ABSENT, Columns, FileConfig
from mcreason.data.datasets.mending import mend_logiqa, mend_reclor


@dataclass(frozen=True)
class Schema:
    data_set: str | None = None
    """Its name in the catalog."""
    context: str = "context"
    question: str = "question"
    options: tuple[str, ...] = ()
    """The field that holds them, or one for each."""
    id: str = "id"
    usual: dict[str, Any] = field(default_factory=dict)
    """The label's field, and what its values mean."""
    mend: Callable[[str], str] | None = None
    keeps_empty: bool = False
    """An empty option is an option, and no padding."""
    as_written: bool = True
    """Texts and ids are taken as they stand, since runs and caches are keyed by them."""
    is_loose: bool = False
    """It has only some of the schema's keys, so it may be anyone's."""
    has_index: bool = True
    """A first column with no name is a data frame's index."""
    names_question: bool = True
    """The first row's question has a usual name, so a row with no such field has no question."""

    def config(self, given: FileConfig) -> FileConfig:
        """The settings that read the published files with no guessing."""
        [(label, meaning)] = self.usual.items()
        columns = Columns(self.context, self.question, list(self.options), label=label, id=self.id)
        labels: Any = "ignore" if given.labels == "ignore" else meaning
        return FileConfig(columns=columns, labels=labels, prefixes="keep", html_entities=given.html_entities)


_FROM0, _KEY = {"label": "from0"}, {"answerkey": "letter"}
_OWN = Schema(options=("options",), usual=_FROM0)
_PUBLISHED = (
    Schema("reclor", options=("answers",), id="id_string", usual=_FROM0, mend=mend_reclor),
    Schema("logiqa", options=("options",), usual={"answer": "letter"}, mend=mend_logiqa),
    Schema("logiqa2", context="text", options=("options",), usual={"answer": "from0"}, keeps_empty=True),
    Schema("cosmosqa", options=("answer0", "answer1", "answer2", "answer3"), usual=_FROM0),
    Schema("commonsenseqa", context=ABSENT, question="stem", options=("choices",), usual=_KEY),
    Schema("openbookqa", context=ABSENT, question="stem", options=("choices",), usual=_KEY),
)
SCHEMAS = {schema.data_set: schema for schema in _PUBLISHED}


def schema_of(row: Row) -> Schema:
    fields = row.fields
    if row.format == "logiqa":
        return SCHEMAS["logiqa"]
    if (schema := _known(fields)) and not _lacks_parts(fields, schema):
        return replace(schema, as_written=row.format in ("json", "csv"))
    if {"answers", "id_string"} <= fields.keys():
        return Schema("reclor", mend=mend_reclor, as_written=False)
    name = "commonsenseqa" if {"question_concept", "choices"} <= fields.keys() else None
    has_index = whole_number(fields.get("column 1", 0)) is not None
    return Schema(name, as_written=False, has_index=has_index, names_question=bool(names.among(fields, names.ASKED)))


def _known(fields: dict[str, Any]) -> Schema | None:
    if isinstance(asked := fields.get("question"), dict):
        is_openbook = "question_concept" not in asked and re.fullmatch(r"\d+-\d+", str(fields.get("id")))
        return SCHEMAS["openbookqa" if is_openbook else "commonsenseqa"]
    if not isinstance(asked, str):
        return None
    if "options" not in fields:
        if {"answer0", "answer1"} <= fields.keys():
            return SCHEMAS["cosmosqa"]
        return SCHEMAS["reclor"] if "id_string" in fields and _are_indexed(fields, "answers", "label") else None
    if {"text", "answer"} <= fields.keys() and not {"context", "label"} & fields.keys():
        schema = replace(SCHEMAS["logiqa2"], is_loose="type" not in fields)
        return schema if _are_indexed(fields, "options", "answer") else None
    is_loose = not fields.keys() >= {"id", "context", "label"}
    schema = replace(_OWN, is_loose=is_loose, keeps_empty="evidence_sources" in fields)
    return schema if _are_indexed(fields, "options", "label") else None


def _lacks_parts(fields: dict[str, Any], schema: Schema) -> bool:
    """Whether the passage or the answer is in a field that the schema does not have."""
    filled = [name for name, value in fields.items() if not is_empty(value)]
    if not {schema.context, "context"} & {*filled} and any(name in names.PASSAGE for name in filled):
        return True
    others = (name for name in filled if name not in schema.options and not names.LIKE_AN_OPTION.fullmatch(name))
    return not schema.usual.keys() & filled and any(map(names.LIKE_AN_ANSWER.search, others))


def _are_indexed(fields: dict[str, Any], options: str, label: str) -> bool:
    """Whether the options are a list of texts, and the label is a number or absent."""
    texts, index = fields.get(options), fields.get(label)
    is_index = index is None or (not isinstance(index, str) and whole_number(index) is not None)
    return is_index and isinstance(texts, list) and all(isinstance(text, str) for text in texts)
