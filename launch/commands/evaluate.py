from argparse import Namespace
from collections.abc import Iterator
from typing import Any, TextIO

from mcreason.common.json_text import json_line
from mcreason.launch.answers import add_models_and_file, answer_job, open_another
from mcreason.launch.flags import add_command
from mcreason.launch.processes import process_group

CONTROLS = {"none": "with no evidence", "other": "with another question's evidence"}


def add_to(top: Any) -> None:
    parser = add_command(top, "evaluate", evaluate)
    add_models_and_file(parser)
    parser.add_argument("--by", action="append", default=[], metavar="FIELD", help="also for each of its values")
    parser.add_argument(
        "--evidence",
        choices=("own", *CONTROLS),
        default="own",
        help="each question reads its own (the default), none, or another question's",
    )
    parser.add_argument(
        "--seen",
        action="append",
        default=[],
        metavar="TRAIN",
        help="what the model trained on, such as reclor:train, besides its own record",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def evaluate(options: Namespace, results: TextIO) -> None:
    """Score a model on labelled questions."""
    job = answer_job(options.models, options, labelled=True)
    seen = [open_another(name, options) for name in options.seen]
    from mcreason.inference import evaluation

    with process_group() as group:
        scores = evaluation.evaluate(job, group, by=options.by, seen=seen, evidence=options.evidence)
    print(json_line(scores, results) if options.json else "\n".join(_lines(scores, options.seen)), file=results)


def _seen_lines(scores: dict[str, Any], training_files: list[str]) -> Iterator[str]:
    from mcreason.inference.scoring import accuracy_line, span

    count, where = scores.get("seen_count"), " or ".join([*training_files, "training"])
    if (unseen := scores.get("unseen")) and (count or training_files):
        line = accuracy_line(unseen["accuracy"], unseen["majority_accuracy"], unseen["count"], unseen["tie_count"])
        yield f"without the {count} seen in {where}: {line}, 95% interval {span(unseen['interval'])}"
    elif count:
        yield f"all {count} are seen in {where}"
    if scores.get("seen_complete") is False:
        cause = "a model, or one that it started from, kept no record. --seen TRAIN names its training file"
        yield f"it is unknown how many {'more ' if count else ''}were seen in training: {cause}"


def _lines(scores: dict[str, Any], training_files: list[str]) -> Iterator[str]:
    from mcreason.common.markdown import markdown_table
    from mcreason.inference.scoring import accuracy_line, span, table_rows

    yield accuracy_line(scores["accuracy"], scores["majority_accuracy"], scores["count"], scores["tie_count"])
    yield f"95% interval {span(scores['interval'])}"
    yield f"calibration error {scores['calibration_error']:.1%}"
    if answered := scores.get("answered"):
        line = f"answered {answered['count']} of {scores['count']} ({answered['coverage']:.1%})"
        line += f" for a target of {scores['threshold']['target_accuracy']:.1%}"
        if used := answered["count"] - answered["new_count"]:
            line += f"; {used} of those set the threshold or were trained on, and are not scored"
        if answered["new_count"]:
            line += f": accuracy {answered['accuracy']:.1%}, 95% interval {span(answered['interval'])}"
        yield line
    if scores["cut_count"]:
        yield f"{scores['cut_count']} cut to the model's length"
    if "scoring" in scores:
        yield f"scoring: {scores['scoring']}"
    if searches := scores.get("retrieval"):
        how = " and ".join(f"{each['corpus']} ({each['method']}, top {each['top_k']})" for each in searches)
        yield f"{scores['sourced_count']} of {scores['count']} read sentences from {how}"
    if "evidence" in scores:
        yield f"answered {CONTROLS[scores['evidence']]}"
    if "unlabelled" in scores:
        yield f"skipped {scores['unlabelled']} without a label"
    if "bad_rows" in scores:
        yield f"skipped {scores['bad_rows']} by data.bad_rows=skip"
    yield from _seen_lines(scores, training_files)
    for name, groups in scores.get("by", {}).items():
        yield f"\n{markdown_table(table_rows(name, groups))}"
