"""Rows that hold several questions, under one passage or in a wrapper, become a row for each question."""

from collections.abc import Iterator
from typing import Any

from mcreason.data.columns import names
from mcreason.data.columns.rows import Row, at
from mcreason.data.columns.values import is_empty, listed, lower_keys, shown, text, unpacked
from mcreason.data.config import Columns, FileConfig

MAX_DEPTH = 8

Fields = dict[str, Any]

_PASSAGES = (*names.PASSAGE, *names.RARER_PASSAGE)


def single_rows(row: Row, config: FileConfig, depth: int = 0) -> Iterator[Row]:
    with at(row.place):
        children = None if row.fault else _children(row.fields, config.columns, config.sheet, depth)
        if children is None:
            yield row
            return
        if depth == MAX_DEPTH:
            raise ValueError(f"questions are nested more than {MAX_DEPTH} deep")
        for number, fields in enumerate(children, start=1):
            yield from single_rows(Row(f"{row.place}, question {number}", fields, "record"), config, depth + 1)


def _holds_questions(value: Any, columns: Columns, depth: int = 0) -> bool:
    """Whether this is an object that is a question, or has some inside."""
    if not isinstance(value, dict) or depth > MAX_DEPTH:
        return False
    keys = [str(key).strip().lower() for key in value]
    return bool(
        names.among(keys, (*names.QUESTION, *names.OPTIONS, *names.SEVERAL))
        or names.series(keys)
        or names.distractors(keys)
        or (names.among(keys, names.MAYBE_QUESTION) and names.among(keys, names.MAYBE_OPTIONS))
        or any(names.called(keys, name) for name in (*columns.named("question"), *columns.options))
        or any(_lists_questions(inner, columns, depth + 1) for inner in value.values())
    )


def choose_lists(found: list[str], wanted: str | None) -> list[str]:
    """Which of several sheets or keys to read."""
    if wanted == "*" or (wanted is None and len(found) == 1):
        return found
    if wanted is None:
        raise ValueError(f"{listed(found)} each hold questions. Set data.sheet to one of them, or to * for all")
    if not (chosen := names.called(found, wanted)):
        raise ValueError(f"data.sheet is {wanted!r}, but there is only {listed(found)}")
    return chosen


def _lists_questions(value: Any, columns: Columns, depth: int = 0) -> bool:
    return isinstance(value, list) and bool(value) and _holds_questions(value[0], columns, depth)


def _children(fields: Fields, columns: Columns, key: str | None, depth: int) -> Iterator[Fields] | None:
    if isinstance(fields.get("question"), str) and not columns.question:
        return None
    asked = names.called(fields, columns.question) if columns.question else []
    asked = asked or names.among(fields, (*names.QUESTION, *names.SEVERAL))
    if asked:
        name = asked[0]
        value = unpacked(fields[name]) if names.plain(name) in names.SEVERAL else fields[name]
        if isinstance(value, list) and all(isinstance(item, dict) for item in value):
            others = [other for other in fields if other != name and _lists_questions(fields[other], columns)]
            return _from_lists(fields | {name: value}, [name, *others], columns, key if others else None)
        if isinstance(value, list):
            return _side_by_side(fields | {name: value}, name, columns)
        if isinstance(value, dict) and names.plain(name) in names.SEVERAL:
            return _under(fields, [name], _records(value), columns)
        if isinstance(value, dict) and _is_frame(fields, value):
            return ({column: cells[index] for column, cells in fields.items()} for index in value)
        return None
    if names.among(fields, names.MAYBE_QUESTION) and (names.among(fields, names.OPTIONS) or names.series(fields)):
        return None  # any questions inside it are examples
    if lists := [name for name, value in fields.items() if _lists_questions(value, columns)]:
        return _from_lists(fields, lists, columns, key if depth == 0 or len(lists) > 1 else None)
    if isinstance(header := fields.get("columns"), list) and isinstance(fields.get("data"), list):
        return (lower_keys(dict(zip(header, _of_length(cells, header), strict=True))) for cells in fields["data"])
    if fields and all(_holds_questions(value, columns) for value in fields.values()):
        return map(lower_keys, _records({name: fields[name] for name in names.called(fields, key or "*") or fields}))
    return None


def _from_lists(fields: Fields, lists: list[str], columns: Columns, key: str | None) -> Iterator[Fields]:
    return _under(fields, lists, [item for name in choose_lists(lists, key) for item in fields[name]], columns)


def _is_frame(fields: Fields, asked: Fields) -> bool:
    """pandas writes `{"question": {"0": ..., "1": ...}, "options": {"0": ..., "1": ...}}` by default."""
    return len(fields) > 1 and all(isinstance(own, dict) and own.keys() == asked.keys() for own in fields.values())


def _of_length(value: Any, like: list[Any], name: str = "a row") -> list[Any]:
    if not isinstance(value, list) or len(value) != len(like):
        raise ValueError(f"{name} must be a list of {len(like)}, not {shown(value)}")
    return value


def _records(mapping: Fields) -> list[Fields]:
    """Questions by their ids, or a list for each of their parts."""
    if all(isinstance(value, dict) for value in mapping.values()):
        return [own if names.among(map(str, own), names.ID) else {"id": key, **own} for key, own in mapping.items()]
    first = next(iter(mapping.values()))
    like = first if isinstance(first, list) else []
    parts = [_of_length(value, like, shown(name)) for name, value in mapping.items()]
    return [dict(zip(mapping, values, strict=True)) for values in zip(*parts, strict=True)]


def _side_by_side(fields: Fields, asked: str, columns: Columns) -> Iterator[Fields]:
    """RACE's schema: a list of questions, a list of their options and a list of their answers."""
    questions = fields[asked]
    named = [*columns.options, *columns.distractors, *columns.named("label")]
    needed = {*names.among(fields, (*names.OPTIONS, *names.MAYBE_OPTIONS, *names.LABEL))}
    needed |= {name for wanted in named for name in names.called(fields, wanted)}
    several = names.plain(asked) in names.SEVERAL
    shared = names.among(fields, (*_PASSAGES, "evidence")) if several else []
    lists = {}
    for name, value in fields.items():
        value = unpacked(value)
        if name in needed and not is_empty(value):
            lists[name] = _of_length(value, questions, f"{shown(name)}, like {shown(asked)},")
        elif isinstance(value, list) and len(value) == len(questions) and name not in shared:
            lists[name] = value
    own = {"question" if name == asked and not columns.question else name: value for name, value in lists.items()}
    if several and columns.question:  # or each question would be taken for a list again
        own[asked] = [text(question, "a question") for question in questions]
    return _under(fields, list(lists), _records(own), columns)


def _under(parent: Fields, taken: list[str], children: list[Any], columns: Columns) -> Iterator[Fields]:
    """Each child with its parent's other fields."""
    shared = {name: value for name, value in parent.items() if name not in taken}
    named = columns.named("context")
    passages = names.among(shared, _PASSAGES) or [found for name in named for found in names.called(shared, name)]
    ids = names.called(shared, columns.id) if columns.id else names.among(shared, names.ID)
    parent_ids = {name: shared.pop(name) for name in ids}
    for number, child in enumerate(children, start=1):
        if not isinstance(child, dict):
            raise ValueError(f"question {number} must be an object, not {shown(child)}")
        own = {name: value for name, value in lower_keys(child).items() if name not in shared or not is_empty(value)}
        hidden = [name for name in passages if name in own and own[name] != shared[name]]
        fields = shared | own | {f"{name} (above)": shared[name] for name in hidden}
        has_id = any(not is_empty(own[name]) for name in own if name in ids or names.plain(name) in names.ID)
        if passages and ids and not has_id and not is_empty(parent_ids[ids[0]]):
            fields[ids[0]] = f"{text(parent_ids[ids[0]], 'the id')}-{number}"
        yield fields
