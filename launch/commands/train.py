import logging
from argparse import Namespace
from pathlib import Path
from typing import Any, TextIO

from mcreason.common.errors import UserError
from mcreason.common.json_text import json_line
from mcreason.common.startup import without_gc
from mcreason.launch.flags import add_command, add_processes, natural
from mcreason.training.distributed.machine import BACKENDS
from mcreason.training.runs.names import EVIDENCE, MODEL

STAGE_FIGURES = (
    *("initial_perplexity", "dev_perplexity", "bleu_2", "bleu_3", "self_bleu_2", "self_bleu_3"),
    *("perplexity", "bilinear_score", "novel_triples", "novel_objects", "scorer_accuracy"),
)


def add_to(top: Any) -> None:
    parser = add_command(top, "train", train, recipe=True)
    parser.epilog = "For your own file: train finetune data.train=FILE. A run's folder as RECIPE resumes that run."
    parser.set_defaults(precheck=precheck)
    parser.add_argument("--backend", choices=BACKENDS, help="ddp by default")
    parser.add_argument("--max-restarts", type=natural, default=0, metavar="N", help="resume if a process dies")
    partly = parser.add_mutually_exclusive_group()
    partly.add_argument("--only", choices=("textual", "factual"), help="train this evidence generator and stop")
    partly.add_argument("--dry-run", action="store_true", help="check everything, print the cost, and write nothing")
    parser.add_argument("--profile", action="store_true", help="time a few steps by phase and rank, and trace a few")
    parser.add_argument("--json", action="store_true", help="print the summary or the dry run as one JSON object")
    add_processes(parser)


def precheck(options: Namespace) -> None:
    """Refuse a bad key or a missing file before any process is started. The processes give the warnings."""
    from mcreason.training.preflight import checked_recipe

    logging.disable(logging.WARNING)
    try:
        checked_recipe(options.recipe, _overrides(options), options.only)
    finally:
        logging.disable(logging.NOTSET)


def train(options: Namespace, results: TextIO) -> None:
    """Train a model from a recipe, or go on with the run in its output folder."""
    from mcreason.training.preflight import recipe_to_train

    recipe = recipe_to_train(options.recipe, _overrides(options), options.only)
    if options.dry_run:
        from mcreason.training.planning.dry_run import dry_run

        report, lines = dry_run(recipe, options.processes or 1, options.backend)
    else:
        with without_gc():
            from mcreason.training import run

        report = run.train(recipe, options.backend, options.only)
        lines = _result_lines(report, Path(recipe.output), options.only)
    print(json_line(report, results) if options.json else "\n".join(lines), file=results)


def _overrides(options: Namespace) -> dict[str, Any]:
    from mcreason.training.config.loading import parse_overrides

    for word in options.overrides:
        if "=" not in word and Path(word).is_file():
            raise UserError(f"expected KEY=VALUE, but got {word!r}. To train on that file, write data.train={word}")
    overrides = parse_overrides(options.overrides)
    if options.profile:
        overrides["train.profile"] = True
    return overrides


def _result_lines(summary: dict[str, Any], folder: Path, only: str | None) -> list[str]:
    from mcreason.inference.scoring import accuracy_line

    lines = []
    for stage, report in summary["stages"].items():
        if figures := [f"{key} {report[key]:.4g}" for key in STAGE_FIGURES if key in report]:
            lines.append(f"{stage}: {', '.join(figures)}")
    if only:
        return [*lines, f"generator: {folder / EVIDENCE / only / MODEL}"]
    lines += [f"{split} data: {source}" for split, source in summary.get("data", {}).items()]
    lines += [f"{split} bad rows: {count} left out" for split, count in summary.get("bad_rows", {}).items() if count]
    if estimate := summary.get("cross_validation"):
        heading = f"{len(estimate['folds'])}-fold cross-validation"
        lines += _comparison(heading, estimate.get("untrained"), estimate["accuracy"], estimate)
    if untrained := summary.get("untrained"):
        lines += _comparison("dev", untrained, summary["dev_accuracy"], untrained)
    for split, majority in ("dev", "majority_accuracy"), ("test", "test_majority_accuracy"):
        if majority in summary:
            counts = summary[f"{split}_count"], summary.get(f"{split}_tie_count", 0)
            line = accuracy_line(summary[f"{split}_accuracy"], summary[majority], *counts)
            if seen := (summary.get("overlap") or {}).get(split):
                line += f"; {seen} of them were also trained on, which flatters it. `evaluate` scores the others"
            lines.append(f"{split} {line}")
    # Earlier releases compared with inputs that the model had never trained on.
    if (effect := summary.get("evidence_effect")) and "mismatched_evidence" not in effect:
        lines.append(f"dev accuracy without evidence {effect['without_evidence']:.1%}")
    elif "evidence_effect" in summary:
        lines.append("whether evidence helps was not measured: train again with 'evidence.sources=[]', and compare")
    if "submission" in summary:
        lines.append(f"submission: {folder / summary['submission']}")
    if "no_submission" in summary:
        lines.append(f"no submission: {summary['no_submission']}")
    return [*lines, f"model: {folder / MODEL}"]


def _comparison(heading: str, untrained: dict[str, Any] | None, trained: float, scores: dict[str, Any]) -> list[str]:
    """`scores` has the questions' `count` and `majority_accuracy`."""
    from mcreason.common.markdown import markdown_table
    from mcreason.inference.scoring import interval, span

    count = scores["count"]
    accuracies = {"majority": scores["majority_accuracy"]}
    if untrained:
        accuracies["untrained"] = untrained["accuracy"]
    accuracies["trained"] = trained
    rows = [[name, f"{value:.1%}", span(interval(value * count, count))] for name, value in accuracies.items()]
    lines = ["", markdown_table([[f"{heading}, {count} questions", "accuracy", "95% interval"], *rows]), ""]
    if untrained and trained <= untrained["accuracy"]:
        lines.append("Training did not beat the untrained model on these questions.")
    return lines
