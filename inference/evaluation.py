"""What `mcreason evaluate` reports."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mcreason.common.errors import UserError
from mcreason.common.process_group import Group
from mcreason.data.overlap import to_compare_with
from mcreason.data.seen import DEV_SEEN, UNKNOWN, Seen
from mcreason.data.sources import Source
from mcreason.inference import scoring
from mcreason.inference.job import AnswerJob

if TYPE_CHECKING:
    from mcreason.inference.answering import Answer


def evaluate(
    job: AnswerJob, group: Group, *, by: Sequence[str] = (), seen: Sequence[Source] = (), evidence: str = "own"
) -> dict[str, Any]:
    """The scores, also for each value of the fields in `by`, and without the questions that were trained on.

    Those are known from the models' own records, and from the training files in `seen`.
    """
    fields = [name.strip().lower() for name in by]
    if unknown := set(fields) - job.fields:
        known = ", ".join(sorted(job.fields)[:50]) or "none"
        raise UserError(f"no question in {job.source.title} has a field {min(unknown)}; their other fields: {known}")
    records = _training_records(job, seen)
    answered: list[float | None] = []  # each question's credit, or None where the model abstained
    sourced: list[bool] = []

    def noted(answer: "Answer") -> "Answer":
        sourced.append(bool(answer.sources))
        if job.abstains and answer.question.label is not None:
            answered.append(None if answer.abstained else scoring.credit(answer.probabilities, answer.question.label))
        return answer

    scores = scoring.report(map(noted, job.answers(group, evidence)), fields, _seen_flags(job, records))
    if threshold := job.find_threshold(group, evidence):
        scores["answered"] = _answered_scores(job, answered, records)
        scores["threshold"] = threshold._asdict()
    if not all(record.complete for record, _ in records):
        scores |= {key: scores.get(key) for key in ("seen_count", "unseen")} | {"seen_complete": False}
    if job.unlabelled:
        scores["unlabelled"] = job.unlabelled
    if bad_rows := job.source.bad_rows():
        scores["bad_rows"] = bad_rows
    if job.scoring:
        scores["scoring"] = job.scoring
    if evidence != "none" and job.cites:
        lookups = [model.lookup.describe() for model in job.models if model.lookup]
        scores["retrieval"] = [each for index, each in enumerate(lookups) if each not in lookups[:index]]
        scores["sourced_count"] = sum(sourced)
    if evidence != "own":
        scores["evidence"] = evidence
    return scores


def _answered_scores(
    job: AnswerJob, credits: Sequence[float | None], records: Sequence[tuple[Seen, bool]]
) -> dict[str, Any]:
    """The accuracy is of new questions alone. Those that set the threshold reach the target by construction."""
    model = job.models[0]
    held_out = model.options.held_out
    used = Seen.read(Path(model.location) / DEV_SEEN) if held_out is None else Seen.of(held_out)
    flags = _seen_flags(job, [*records, (used, model.mend or held_out is not None)]) or [False] * len(credits)
    new = [credit for credit, flag in zip(credits, flags, strict=True) if credit is not None and not flag]
    count = sum(credit is not None for credit in credits)
    figures = {"accuracy": sum(new) / len(new), "interval": scoring.interval(sum(new), len(new))} if new else {}
    return {"count": count, "coverage": count / len(credits), "new_count": len(new), **figures}


def _training_records(job: AnswerJob, files: Sequence[Source]) -> list[tuple[Seen, bool]]:
    """Return what each file or saved model has seen, and whether its text was mended."""
    own = [(model.seen, model.mend) for model in job.models if model.kind == "saved"]
    if files:  # they make up for a missing record
        own = [(Seen(record.digests), mend) for record, mend in own]
    return own + [(Seen.of(to_compare_with(file)), True) for file in files]


def _seen_flags(job: AnswerJob, records: Sequence[tuple[Seen, bool]]) -> list[bool] | None:
    """Return for each question whether any record has it, or None if nothing is known."""
    flags = [[each in record for each in job.questions(mend)] for record, mend in records if record != UNKNOWN]
    return list(map(any, zip(*flags, strict=True))) if flags else None
