"""Which of a row's fields holds which part of the question."""

from collections.abc import Iterable
from dataclasses import dataclass

from mcreason.data.columns import names
from mcreason.data.columns.rows import MAX_FIELDS
from mcreason.data.columns.schemas import Schema
from mcreason.data.columns.values import shown
from mcreason.data.config import ABSENT, Columns

OUR_KEYS = ("evidence_sources", "option_evidence", "option_evidence_sources")
"""`mcreason evidence` writes these, and they are nothing to group by."""


@dataclass(frozen=True)
class Roles:
    """Where several fields may hold the id, the passage, the question or the label, the likeliest is first."""

    id: list[str]
    context: list[str]
    question: list[str]
    options: list[str]
    distractors: list[str]
    label: list[str]
    evidence: list[str]
    rest: list[str]


def find_roles(keys: tuple[str, ...], columns: Columns, schema: Schema) -> Roles:
    """Raises `ValueError` if the question or its options are not to be found."""
    if len(keys) > MAX_FIELDS:
        raise ValueError(f"the row has more fields than the limit of {MAX_FIELDS:,}")
    given = {
        role: [key for name in columns.named(role) if name != ABSENT for key in names.called(keys, name)]
        for role in vars(columns)
        if columns.named(role)
    }
    free = [key for key in keys if not any(key in taken for taken in given.values())]

    def take(role: str, usual: Iterable[str]) -> list[str]:
        found = given[role] if role in given else list(usual)
        free[:] = [key for key in free if key not in found]
        return found

    options = take("options", [] if given.keys() & {"options", "distractors"} else _options(free, schema))
    distractors = take("distractors", [] if options else filter(_is_distractor, free))
    if not options and not distractors:
        raise ValueError(f"none of {_listed(keys)} is known to hold the options. Set data.columns.options")
    question = take("question", names.among(free, names.QUESTION) or names.among(free, names.MAYBE_QUESTION)[:1])
    # HellaSwag's options end the passage.
    if not question and columns.question != ABSENT and not any(key.startswith("ending") for key in options):
        cause = f"the row has no 'question', and none of {_listed(keys)} is known to hold it"
        raise ValueError(f"{cause}. Set data.columns.question, to - if there is only a passage")
    passages = names.PASSAGE if schema.as_written else (*names.PASSAGE, *names.RARER_PASSAGE)
    context = sorted(take("context", names.among(free, passages)), key=lambda key: key != schema.context)
    labels = names.among(free, names.LABEL)
    if distractors:  # any text could then be the answer, a worked solution too
        labels = [key for key in labels if not names.EXPLANATION.search(key)] or labels
    label = take("label", labels)
    if distractors and not label:
        raise ValueError(f"none of {_listed(keys)} is known to hold the right answer. Set data.columns.label")
    ids = take(
        "id", [key for key in free if key == schema.id] if schema.as_written else names.among(free, names.ID)[:1]
    )
    evidence = take("evidence", [key for key in free if key == "evidence"])
    rest = [key for key in free if key not in OUR_KEYS and not (names.INDEX.fullmatch(key) and schema.has_index)]
    return Roles(ids, context, question, options, distractors, label, evidence, rest)


def _options(keys: list[str], schema: Schema) -> list[str]:
    runs = names.series(keys)
    if schema.options and schema.options[0] in keys:
        return next((run for run in runs.values() if run[0] == schema.options[0]), [schema.options[0]])
    if listed := names.among(keys, names.OPTIONS):
        return listed[:1]
    if len(runs) > 1:
        raise ValueError(f"{' or '.join(map(_listed, runs.values()))} may be the options. Set data.columns.options")
    if runs or any(map(_is_distractor, keys)):
        return next(iter(runs.values()), [])
    return names.among(keys, names.MAYBE_OPTIONS)[:1]


def _is_distractor(key: str) -> bool:
    return bool(names.DISTRACTOR.fullmatch(names.plain(key)))


def _listed(keys: Iterable[str]) -> str:
    keys = list(keys)
    return ", ".join(map(shown, keys[:20])) + (", ..." if len(keys) > 20 else "") or "its fields"
