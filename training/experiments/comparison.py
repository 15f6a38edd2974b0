"""Whether runs really differ: McNemar's exact test on their answers to the same questions."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from scipy.special import betainc

from mcreason.common.errors import DamagedFile, UserError
from mcreason.common.files import read_versioned
from mcreason.common.markdown import markdown_table, markdown_text
from mcreason.data.sources import content_digest
from mcreason.data.splits import sources_of
from mcreason.inference import scoring
from mcreason.training.config.loading import DEFAULTS, from_flat
from mcreason.training.runs import run_folder
from mcreason.training.runs.record import read_record
from mcreason.training.runs.run_list import TRIALS
from mcreason.training.runs.run_settings import as_typed, differing_settings

if TYPE_CHECKING:
    from mcreason.inference.answering import Answer

LEVEL = 0.05
ANEW = "Give --on FILE to have the models answer the same questions."


class AnswerRow(NamedTuple):
    id: str
    label: int
    probabilities: list[float]
    question: str | None = None

    @classmethod
    def of(cls, answer: "Answer") -> "AnswerRow":
        question = answer.question
        return cls(question.id, question.label or 0, answer.probabilities, question.question)

    @property
    def prediction(self) -> int:
        return self.probabilities.index(max(self.probabilities))


def folder_of(name: str) -> Path:
    """The run's folder, if `name` is a run, its model or a search."""
    path = Path(name).expanduser()
    if (path / TRIALS).is_file():
        from mcreason.inference.locate import find_model

        path = find_model(path)
    return path.parent if path.name == "model" and not (path / run_folder.RECORD).exists() else path


def settings_that_differ(names: Sequence[str]) -> list[dict[str, Any]]:
    """Empty for a model that has no run beside it."""
    return differing_settings([read_record(folder_of(name)) for name in names])


def stored_answers(runs: Sequence[str], split: str) -> list[list[AnswerRow]]:
    """Ids may repeat or be row numbers, so it is the data's digest that says that the questions are the same."""
    sheets, records = [], []
    for run in runs:
        path = folder_of(run)
        if not (path / run_folder.RECORD).exists():
            raise UserError(f"{run} is not a run's folder: it has no {run_folder.RECORD}. {ANEW}")
        records.append(read_versioned(path / run_folder.RECORD, run_folder.FORMAT_VERSION))
        sheets.append(_read(path / f"{split}_predictions.jsonl"))
        if records[-1]["data"][f"data.{split}"] != records[0]["data"][f"data.{split}"]:
            raise UserError(f"{runs[0]} and {run} were scored on different {split} questions. {ANEW}")
    texts = _texts(records[0], split) or [None] * len(sheets[0])
    return [[row._replace(question=text) for row, text in zip(sheet, texts, strict=True)] for sheet in sheets]


def _read(path: Path) -> list[AnswerRow]:
    if not path.exists():
        raise UserError(f"{path.parent} has no {path.name}. {ANEW}")
    try:
        lines = map(json.loads, path.read_bytes().splitlines())
        rows = [AnswerRow(line["id"], line["label"], line["probabilities"]) for line in lines]
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedFile(f"{path} is damaged: {error}") from error
    if any(row.label is None for row in rows):
        raise UserError(f"the questions of {path} have no labels, so their answers cannot be scored")
    return rows


def _texts(record: dict[str, Any], split: str) -> Sequence[str | None] | None:
    """The questions, if their file is still there and unchanged."""
    with suppress(UserError):
        source = sources_of(from_flat(DEFAULTS | record["settings"]).data)[split]
        if content_digest(source) == record["data"][f"data.{split}"]:
            return [question.question for question in source]
    return None


def mcnemar(only_first: float, only_second: float) -> float:
    """The two-sided p-value, from the counts of questions that only one of two runs got right.

    The incomplete beta function is the binomial's tail, and also takes the fractions that ties give.
    """
    fewer, more = sorted((only_first, only_second))
    return min(1.0, 2 * float(betainc(more, fewer + 1, 0.5))) if more else 1.0


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted for being several."""
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[index] = highest = min(1.0, max(highest, (len(p_values) - rank) * p_values[index]))
    return adjusted


def _whole_if_possible(count: float) -> float:
    return int(count) if count.is_integer() else count


def compare(names: Sequence[str], sheets: Sequence[Sequence[AnswerRow]]) -> dict[str, Any]:
    right = [[scoring.credit(row.probabilities, row.label) for row in sheet] for sheet in sheets]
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
    differing = [
        {"id": rows[0].id, "question": rows[0].question, "label": rows[0].label, "predictions": predictions}
        for rows in zip(*sheets, strict=True)
        if len(set(predictions := [row.prediction for row in rows])) > 1
    ]
    return {"runs": runs, "pairs": pairs, "differing": differing}


def render(result: dict[str, Any], max_shown: int) -> str:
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
        tests.append([pair["first"], pair["second"], *figures, f"{p:.3g}", "differ" if p < LEVEL else "may be noise"])
    method = "McNemar's exact test" + ", adjusted by Holm's method" * (len(runs) > 2)
    blocks = [
        markdown_table(scoring.table_rows("run", {run["run"]: run for run in runs})),
        *(
            f"{markdown_text(run['run'])} had no training, and answers by {run['scoring']}."
            for run in runs
            if run.get("scoring")
        ),
        *(f"{markdown_text(run['run'])}: {scoring.tie_note(run['tie_count'])}." for run in runs if run["tie_count"]),
        *_settings_table(runs),
        markdown_table(tests),
        f"{method}. It covers the choice of questions; for the luck of a seed, see `mcreason study`.",
        f"The answers differ on {len(differing)} of {runs[0]['count']} questions"
        + (f"; these are the first {max_shown}." if 0 < max_shown < len(differing) else "."),
    ]
    if shown := differing[:max_shown]:
        rows = [[row["id"], row["label"], *row["predictions"], (row["question"] or "")[:80]] for row in shown]
        blocks.append(markdown_table([["id", "label", *(run["run"] for run in runs), "question"], *rows]))
    return "\n\n".join(blocks)


def _settings_table(runs: Sequence[dict[str, Any]]) -> list[str]:
    """A cell is blank where a run does not use the setting."""
    runs = [run for run in runs if run.get("settings")]
    rows = [
        [key, *(as_typed(run["settings"][key], digits=6) if key in run["settings"] else "" for run in runs)]
        for key in DEFAULTS
        if any(key in run["settings"] for run in runs)
    ]
    return [markdown_table([["setting", *(run["run"] for run in runs)], *rows])] if rows else []
