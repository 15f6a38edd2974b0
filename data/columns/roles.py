"""Which of a row's fields holds which part of the question."""

from collections.abc import Iterable
from dataclasses import dataclass

from mcreason.data.columns import names
from mcreason.data.columns.rows import MAX_FIELDS, Ambiguous
from mcreason.data.columns.schemas import Schema
from mcreason.data.columns.values import listed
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
    flags: list[str]
    evidence: list[str]
    rest: list[str]


def find_roles(keys: tuple[str, ...], columns: Columns, schema: Schema) -> Roles:
    """Raises `ValueError` if the question is not to be found. A question of yes or no has no options."""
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
    distractors = take("distractors", [] if options else names.distractors(free))
    question = take("question", names.among(free, names.QUESTION) or names.among(free, names.MAYBE_QUESTION)[:1])
    passages = names.PASSAGE if schema.as_written else (*names.PASSAGE, *names.RARER_PASSAGE)
    context = sorted(take("context", names.among(free, passages)), key=lambda key: key != schema.context)
    answers = names.among([key for key in free if not names.EXPLANATION.search(key)], names.LABEL)
    # Beside distractors any text could be the answer, a worked solution too.
    worked = [] if distractors and answers else [key for key in names.among(free, names.LABEL) if key not in answers]
    label = take("label", answers + worked)
    flags = take("flags", [] if columns.label else names.flags(free, options))
    if distractors and not label:
        raise ValueError(f"none of {listed(keys)} is known to hold the right answer. Set data.columns.label")
    has_remarks = any(names.bare(key) != names.plain(key) for key in question)
    usual_ids = [key for key in names.among(free, names.ID) if has_remarks or names.plain(key) in names.ID]
    ids = take("id", [key for key in free if key == schema.id] if schema.as_written else usual_ids[:1])
    evidence = take("evidence", names.among(free, ("evidence",))[:1])
    rest = [key for key in free if key not in OUR_KEYS and not (names.INDEX.fullmatch(key) and schema.has_index)]
    # HellaSwag's options end the passage.
    has_answers = options or distractors or label or columns.options
    if has_answers and not (question or columns.question == ABSENT or any(key.startswith("ending") for key in options)):
        # The only field that is left must be the question.
        named = [key for key in rest if not names.UNNAMED.fullmatch(key)]
        is_left = len(named) == 1 and not names.ABOUT.fullmatch(names.plain(named[0]))
        if is_left and (options or distractors) and not (context or columns.question or schema.names_question):
            return Roles(ids, context, named, options, distractors, label, flags, evidence, sorted({*rest} - {*named}))
        cause = f"the row has no 'question', and none of {listed(keys)} is known to hold it"
        raise ValueError(f"{cause}. Set data.columns.question, to - if there is only a passage")
    return Roles(ids, context, question, options, distractors, label, flags, evidence, rest)


def _options(keys: list[str], schema: Schema) -> list[str]:
    runs = names.series(keys)
    if schema.options and schema.options[0] in keys:
        return next((run for run in runs.values() if run[0] == schema.options[0]), [schema.options[0]])
    if (one := names.among(keys, names.OPTIONS)) and (names.plain(one[0]) in names.OPTIONS or not runs):
        return one[:1]
    wrong, maybe = names.distractors(keys), names.among(keys, names.MAYBE_OPTIONS)[:1]
    found = [run for run in runs.values() if names.is_exact(run[0]) or not (wrong or maybe)]
    if len(found) > 1:
        raise Ambiguous(f"{' or '.join(map(listed, found))} may be the options. Set data.columns.options")
    return found[0] if found else [] if wrong else maybe
