"""What `mcreason evaluate` reports."""

from collections.abc import Sequence
from typing import Any

from mcreason.common.errors import UserError
from mcreason.common.process_group import Group
from mcreason.data.overlap import passage_key
from mcreason.data.sources import Source
from mcreason.inference import scoring
from mcreason.inference.job import AnswerJob, without_labels


def evaluate(
    job: AnswerJob, group: Group, *, by: Sequence[str] = (), seen: Sequence[Source] = (), evidence: str = "own"
) -> dict[str, Any]:
    """The scores, also for each value of the fields in `by`, and without the questions that overlap `seen`."""
    fields = [name.strip().lower() for name in by]
    if unknown := set(fields) - job.fields:
        known = ", ".join(sorted(job.fields)[:50]) or "none"
        raise UserError(f"no question in {job.source.title} has a field {min(unknown)}; their other fields: {known}")
    scores = scoring.report(job.answers(group, evidence), fields, _seen_flags(job, seen) if seen else None)
    if job.unlabelled:
        scores["unlabelled"] = job.unlabelled
    if job.scoring:
        scores["scoring"] = job.scoring
    if evidence != "own":
        scores["evidence"] = evidence
    return scores


def _seen_flags(job: AnswerJob, seen: Sequence[Source]) -> list[bool]:
    known = {passage_key(question) for source in seen for question in without_labels(source)}
    return [passage_key(question) in known for question in job.questions()]
