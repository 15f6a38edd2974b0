"""The commands that train, and those that use a generator: `train`, `evidence` and `complete`."""

from argparse import Namespace
from pathlib import Path
from typing import Any, TextIO

from mcreason.launch.answering import accuracy_line, checked, process_group
from mcreason.launch.options import (
    BACKENDS,
    MODEL_HELP,
    add_command,
    add_file,
    add_processes,
    count,
    natural,
    print_json,
)
from mcreason.modeling.errors import UserError

STAGE_FIGURES = (
    *("initial_perplexity", "dev_perplexity", "bleu_2", "bleu_3", "self_bleu_2", "self_bleu_3"),
    *("perplexity", "bilinear_score", "novel_triples", "novel_objects", "scorer_accuracy"),
)


def add_commands(top: Any) -> None:
    parser = add_command(top, "train", train, recipe=True)
    parser.add_argument("--backend", choices=BACKENDS, help="ddp by default")
    parser.add_argument("--max-restarts", type=natural, default=0, metavar="N", help="resume if a process dies")
    parser.add_argument("--only", choices=("textual", "factual"), help="train this evidence generator and stop")
    add_processes(parser)

    parser = add_command(top, "evidence", evidence)
    parser.add_argument("model", metavar="MODEL", help=f"{MODEL_HELP}, or a generator")
    add_file(parser)
    add_processes(parser)

    parser = add_command(top, "complete", complete)
    parser.add_argument("model", metavar="MODEL", help="a factual generator, or a run or model that has one")
    parser.add_argument("file", metavar="FILE", help="a table with a subject and a relation in each row")
    parser.add_argument("--beams", type=count, metavar="N", help="objects for each row, by beam search")
    add_processes(parser)


def train(options: Namespace, results: TextIO) -> None:
    """Train a model from a recipe, or go on with the run in its output folder."""
    from mcreason.training.recipe import load_recipe, parse_overrides

    recipe = load_recipe(options.recipe, parse_overrides(options.overrides))
    from mcreason.training import run

    summary = run.train(recipe, options.backend, options.only)
    for stage, report in summary["stages"].items():
        if figures := [f"{key} {report[key]:.4g}" for key in STAGE_FIGURES if key in report]:
            print(f"{stage}: {', '.join(figures)}", file=results)
    if options.only:
        print("generator:", Path(recipe.output, "evidence", options.only, "model"), file=results)
        return
    for split, majority in ("dev", "majority_accuracy"), ("test", "test_majority_accuracy"):
        if majority in summary:
            line = accuracy_line(summary[f"{split}_accuracy"], summary[majority], summary[f"{split}_count"])
            print(split, line, file=results)
    if "submission" in summary:
        print("submission:", Path(recipe.output, summary["submission"]), file=results)
    print("model:", Path(recipe.output, "model"), file=results)


def evidence(options: Namespace, results: TextIO) -> None:
    """Print questions with the evidence that a model or a generator makes for them, as JSON Lines."""
    from mcreason.modeling import saved
    from mcreason.modeling.evidence import sources
    from mcreason.modeling.model import evidence_sources
    from mcreason.training.evidence.pipeline import write_evidenced

    path = Path(options.model).expanduser()
    with process_group() as group:
        alone = [path, *(path / saved.EVIDENCE / kind / "model" for kind in ("textual", "factual"))]
        alone = [folder for folder in alone if (folder / sources.DESCRIPTION).exists()]
        found: dict[str, sources.EvidenceSource]
        if alone and not (path / "model").exists():
            found = {sources.kind_of(folder): sources.open_source(folder, group) for folder in alone}
            questions = checked(options, mend=True).source
        else:
            path = saved.find_model(options.model)
            found = evidence_sources(path, group)
            questions = checked(options, saved.read_manifest(path)["mend"]).source
        if not found.keys() - {"given"}:
            raise UserError(f"the model in {path} has no generator: it was trained without generated evidence")
        write_evidenced(sources.add_evidence(questions, found), results)


def complete(options: Namespace, results: TextIO) -> None:
    """Complete a table of subjects and relations with a factual generator, as JSON Lines."""
    from mcreason.modeling.evidence import sources
    from mcreason.modeling.evidence.config import MAX_BEAMS
    from mcreason.modeling.group import chunks
    from mcreason.training.data.corpora import read_pairs
    from mcreason.training.data.download import resolve
    from mcreason.training.evidence.stages import find_trained

    if (options.beams or 1) > MAX_BEAMS:
        raise UserError(f"--beams is {options.beams}, and the limit is {MAX_BEAMS}")
    folder, _ = find_trained(options.model, "factual")
    rows = list(read_pairs(resolve(options.file)))
    with process_group() as group:
        source = sources.open_source(folder, group, options.beams and {"strategy": "beam", "beams": options.beams})
        assert isinstance(source, sources.Factual)
        for pairs in chunks(rows, sources.QUESTIONS_AT_ONCE):
            objects = source.complete(pairs)
            for subject, relation in pairs:
                print_json({"subject": subject, "relation": relation, "objects": objects[subject, relation]}, results)
