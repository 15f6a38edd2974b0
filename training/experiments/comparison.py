"""Whether runs, or groups of seeds, really differ on the same questions."""

import math
from collections.abc import Sequence
from itertools import combinations, islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mcreason.common.errors import UserError
from mcreason.common.markdown import markdown_table, markdown_text
from mcreason.common.question import Question
from mcreason.inference import scoring
from mcreason.training.config.loading import DEFAULTS
from mcreason.training.experiments.groups import Group, folder_of
from mcreason.training.experiments.scored_questions import (
    overlap_count,
    overlap_note,
    passages_or_guess,
    questions_of,
    unseen_mask,
)
from mcreason.training.experiments.significance import SIGNIFICANCE_LEVEL, Difference, holm, judge, mcnemar, verdict
from mcreason.training.runs.answers import read_predictions
from mcreason.training.runs.record import read_record
from mcreason.training.runs.run_settings import as_typed, differing_settings

if TYPE_CHECKING:
    from mcreason.common.process_group import Group as ProcessGroup
    from mcreason.inference.job import AnswerJob

ANEW = "Give --on FILE to have the models answer the same questions."


class AnswerRow(NamedTuple):
    id: str
    label: int
    probabilities: list[float]

    @property
    def prediction(self) -> int:
        return self.probabilities.index(max(self.probabilities))


def compare_stored(groups: Sequence[Group], split: str) -> dict[str, Any]:
    """Ids may repeat or be row numbers, so it is the data's digest that says that the questions are the same."""
    runs, sheets = [run for group in groups for run in group.runs], []
    digests: set[str | None] = set()
    for run in runs:
        if not (record := read_record(folder := folder_of(run))):
            raise UserError(f"{run} is not a run's folder. {ANEW}")
        if not (rows := read_predictions(folder, split)):
            raise UserError(f"{folder} has no {split}_predictions.jsonl. {ANEW}")
        if any(row["label"] is None for row in rows):
            raise UserError(f"the {split} questions of {folder} have no labels, so their answers cannot be scored")
        if len(digests := digests | {record.digests.get(f"data.{split}")}) > 1:
            raise UserError(f"{runs[0]} and {run} were scored on different {split} questions. {ANEW}")
        sheets.append([AnswerRow(**row) for row in rows])
    result = _compare(groups, sheets, questions_of(folder_of(runs[0]), split))
    for row, group in zip(result["runs"], groups, strict=True):
        row["caveat"] = group.caveat if split == "dev" else None
    counts = {folder: count for folder in map(folder_of, runs) if (count := overlap_count(folder, split))}
    masks = [mask for folder in counts if (mask := unseen_mask(folder, split)) is not None]
    if len(masks) < len(counts):  # the data has moved or changed
        return result | {"seen_count": max(counts.values()), "unseen": None}
    return result | _overlap(groups, sheets, masks)


def compare_anew(groups: Sequence[Group], job: "AnswerJob", processes: "ProcessGroup") -> dict[str, Any]:
    """`job` has a model for each run of each group, in order."""
    sheets = [
        [AnswerRow(each.question.id, each.question.label or 0, each.probabilities) for each in answers]
        for answers in (job.answers_of(model, processes) for model in job.models)
    ]
    result, ways = _compare(groups, sheets, list(job.questions())), {model.name: model.scoring for model in job.models}
    for row, group in zip(result["runs"], groups, strict=True):
        row["scoring"] = ways[group.runs[0]]
    saved = [model for model in job.models if model.kind == "saved"]
    masks = [np.array([each not in model.seen for each in job.questions(model.mend)]) for model in saved]
    return result | _overlap(groups, sheets, masks)


def _overlap(
    groups: Sequence[Group], sheets: Sequence[Sequence[AnswerRow]], unseen: Sequence[np.ndarray]
) -> dict[str, Any]:
    """Count the questions that any model trained on, if there are some, and score each group on the others."""
    if (new := np.all(unseen, axis=0)).all():
        return {}
    credits = (np.array(_credits(sheet))[new] for sheet in sheets)
    scores = {each.name: float(np.mean(list(islice(credits, len(each.runs))))) for each in groups if new.any()}
    return {"seen_count": int((~new).sum()), "unseen": scores or None}


def _compare(
    groups: Sequence[Group], sheets: Sequence[Sequence[AnswerRow]], questions: Sequence[Question] | None
) -> dict[str, Any]:
    names = [group.name for group in groups]
    if len(sheets) == len(groups):
        result = compare(names, sheets, questions)
    else:
        remaining = iter(sheets)
        by_group = [list(islice(remaining, len(group.runs))) for group in groups]
        result = compare_seeds(names, by_group, passages_or_guess(questions, len(sheets[0])))
    settings = differing_settings([read_record(folder_of(group.runs[0])) for group in groups])
    for row, own in zip(result["runs"], settings, strict=True):
        shown = {key: value for key, value in own.items() if key != "train.seed" or len(sheets) == len(groups)}
        row |= {"settings": shown, "scoring": None, "caveat": None}
    return result


def compare_seeds(
    names: Sequence[str], groups: Sequence[Sequence[Sequence[AnswerRow]]], passages: np.ndarray
) -> dict[str, Any]:
    """Test each pair of groups as a study does, over seeds and questions."""
    credits = [np.array([_credits(sheet) for sheet in sheets]) for sheets in groups]
    places = list(combinations(range(len(names)), 2))
    gaps = [Difference.between(credits[second], credits[first], passages) for first, second in places]
    pairs = []
    for (first, second), gap, test in zip(places, gaps, judge(gaps), strict=True):
        pair = {"first": names[first], "second": names[second], **test, "adjusted_p_value": test["p_value"]}
        pairs.append(pair | {"p_value": gap.p_value(), "verdict": verdict(names[first], names[second], test)})
    runs = [
        {"run": name, "accuracy": float(rows.mean()), "accuracies": rows.mean(1).tolist(), "count": len(passages)}
        for name, rows in zip(names, credits, strict=True)
    ]
    return {"runs": runs, "pairs": pairs}


def _credits(sheet: Sequence[AnswerRow]) -> list[float]:
    return [scoring.credit(row.probabilities, row.label) for row in sheet]


def _whole_if_possible(count: float) -> float:
    return int(count) if count.is_integer() else count


def compare(
    names: Sequence[str], sheets: Sequence[Sequence[AnswerRow]], questions: Sequence[Question] | None = None
) -> dict[str, Any]:
    """Test each pair of single runs by McNemar's exact test."""
    right = list(map(_credits, sheets))
    count = len(sheets[0])
    pairs: list[dict[str, Any]] = []
    for first, second in combinations(range(len(names)), 2):
        gaps = [one - other for one, other in zip(right[first], right[second], strict=True)]
        wins, losses = (_whole_if_possible(math.fsum(max(0, sign * gap) for gap in gaps)) for sign in (1, -1))
        # Bonett and Price's interval, which adds one question to each side.
        up, down = (wins + 1) / (count + 2), (losses + 1) / (count + 2)
        margin = 1.96 * math.sqrt((up + down - (up - down) ** 2) / (count + 2))
        pairs.append(
            {
                **{"first": names[first], "second": names[second], "only_first": wins, "only_second": losses},
                "difference": (wins - losses) / count,
                "interval": [max(-1, up - down - margin), min(1, up - down + margin)],
                "p_value": mcnemar(wins, losses),
            }
        )
    for pair, adjusted in zip(pairs, holm([pair["p_value"] for pair in pairs]), strict=True):
        pair["adjusted_p_value"] = adjusted
    runs = [
        {"run": name, **scoring.scores((row.probabilities for row in sheet), (row.label for row in sheet))}
        for name, sheet in zip(names, sheets, strict=True)
    ]
    texts = [question.question for question in questions] if questions else [None] * count
    differing = [
        {"id": rows[0].id, "question": text, "label": rows[0].label, "predictions": predictions}
        for text, *rows in zip(texts, *sheets, strict=True)
        if len(set(predictions := [row.prediction for row in rows])) > 1
    ]
    return {"runs": runs, "pairs": pairs, "differing": differing}


def render(result: dict[str, Any], max_shown: int) -> str:
    if "differing" not in result:
        return _render_seeds(result)
    runs, differing = result["runs"], result["differing"]
    tests: list[list[object]] = [
        ["first", "second", "difference", "95% interval", "only first", "only second", "p", ""]
    ]
    for pair in result["pairs"]:
        p = pair["adjusted_p_value"]
        figures = (
            f"{pair['difference']:+.1%}",
            scoring.span(pair["interval"]),
            round(pair["only_first"], 2),
            round(pair["only_second"], 2),
        )
        tests.append(
            [
                pair["first"],
                pair["second"],
                *figures,
                f"{p:.3g}",
                "differ" if p < SIGNIFICANCE_LEVEL else "may be noise",
            ]
        )
    method = "McNemar's exact test" + ", adjusted by Holm's method" * (len(runs) > 2)
    blocks = [
        markdown_table(scoring.table_rows("run", {run["run"]: run for run in runs})),
        *_remarks(result),
        *(f"{markdown_text(run['run'])}: {scoring.tie_note(run['tie_count'])}." for run in runs if run["tie_count"]),
        *_settings_table(runs),
        markdown_table(tests),
        f"{method}. It covers the choice of questions; for the luck of a seed, compare groups of seeds.",
        f"The answers differ on {len(differing)} of {runs[0]['count']} questions"
        + (f"; these are the first {max_shown}." if 0 < max_shown < len(differing) else "."),
    ]
    if shown := differing[:max_shown]:
        rows = [[row["id"], row["label"], *row["predictions"], (row["question"] or "")[:80]] for row in shown]
        blocks.append(markdown_table([["id", "label", *(run["run"] for run in runs), "question"], *rows]))
    return "\n\n".join(blocks)


def _render_seeds(result: dict[str, Any]) -> str:
    runs = result["runs"]
    rows = [
        [run["run"], run["count"], f"{run['accuracy']:.1%}", ", ".join(f"{each:.1%}" for each in run["accuracies"])]
        for run in runs
    ]
    method = "The tests cover seeds and questions, and p is corrected for their number."
    if any(len(run["accuracies"]) == 1 for run in runs):
        method += " A single run is taken to vary as the other side's seeds do; two single runs say nothing of seeds."
    return "\n\n".join(
        [
            markdown_table([["runs", "questions", "mean accuracy", "each seed"], *rows]),
            *_remarks(result),
            *_settings_table(runs),
            "\n".join(f"- {markdown_text(pair['verdict'])}" for pair in result["pairs"]),
            method,
        ]
    )


def _remarks(result: dict[str, Any]) -> list[str]:
    runs = result["runs"]
    remarks = [(run, f"had no training, and answers by {run['scoring']}") for run in runs if run.get("scoring")]
    remarks += [(run, run["caveat"]) for run in runs if run.get("caveat")]
    lines = [f"{markdown_text(run['run'])} {remark}." for run, remark in remarks]
    if count := result.get("seen_count"):
        unseen = ", ".join(f"{markdown_text(name)} {score:.1%}" for name, score in (result["unseen"] or {}).items())
        lines.append(overlap_note(count, runs[0]["count"], "scored", unseen))
    return lines


def _settings_table(runs: Sequence[dict[str, Any]]) -> list[str]:
    """A cell is blank where a run does not use the setting."""
    runs = [run for run in runs if run.get("settings")]
    rows = [
        [key, *(as_typed(run["settings"][key], digits=6) if key in run["settings"] else "" for run in runs)]
        for key in DEFAULTS
        if any(key in run["settings"] for run in runs)
    ]
    return [markdown_table([["setting", *(run["run"] for run in runs)], *rows])] if rows else []
