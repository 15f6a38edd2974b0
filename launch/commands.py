"""What each command does. Its docstring is its line in `--help`."""

import json
import os
from argparse import Namespace
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from mcreason.launch.options import FILE_HELP, add_command, count, natural, print_json
from mcreason.modeling.errors import UserError

if TYPE_CHECKING:
    from mcreason.modeling.group import Group
    from mcreason.modeling.model import Answer
    from mcreason.modeling.question import Question

STAGE_FIGURES = (
    *("initial_perplexity", "dev_perplexity", "bleu_2", "bleu_3", "self_bleu_2", "self_bleu_3"),
    *("perplexity", "bilinear_score", "novel_triples", "novel_objects", "scorer_accuracy"),
)


def add_commands(top: Any) -> None:
    parsers = {"train": (parser := add_command(top, "train", train, recipe=True))}
    parser.add_argument("--backend", choices=("ddp", "zero2", "zero2-offload"), help="ddp by default")
    parser.add_argument("--max-restarts", type=natural, default=0, metavar="N", help="resume if a process dies")
    parser.add_argument("--only", choices=("textual", "factual"), help="train this evidence generator and stop")

    for run in evaluate, predict, evidence:
        parsers[run.__name__] = parser = add_command(top, run.__name__, run)
        parser.add_argument("model", metavar="MODEL", help="the `model` folder of a run")
        parser.add_argument("file", metavar="FILE", help=FILE_HELP)
    parsers["evaluate"].add_argument("--json", action="store_true", help="print one JSON object")

    parsers["complete"] = parser = add_command(top, "complete", complete)
    parser.add_argument("model", metavar="MODEL", help="a factual generator, or a run or model that has one")
    parser.add_argument("file", metavar="FILE", help="a table with a subject and a relation in each row")
    parser.add_argument("--beams", type=count, metavar="N", help="objects for each row, by beam search")
    for parser in parsers.values():
        parser.add_argument("--processes", type=count, metavar="N", help="processes on this machine, one for each GPU")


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
            line = _accuracy_line(summary[f"{split}_accuracy"], summary[majority], summary[f"{split}_count"])
            print(split, line, file=results)
    if "submission" in summary:
        print("submission:", Path(recipe.output, summary["submission"]), file=results)
    print("model:", Path(recipe.output, "model"), file=results)


def evaluate(options: Namespace, results: TextIO) -> None:
    """Score a saved model on labelled questions."""
    from mcreason.training.reader_task import accuracy

    with _answers(options, labelled=True) as answers:
        rows = [(answer.probabilities, answer.question.label or 0) for answer in answers]
    scores = accuracy([probabilities for probabilities, _ in rows], [label for _, label in rows])
    line = _accuracy_line(scores["accuracy"], scores["majority_accuracy"], scores["count"])
    print(json.dumps(scores) if options.json else line, file=results)


def predict(options: Namespace, results: TextIO) -> None:
    """Answer questions, as JSON Lines."""
    with _answers(options, labelled=False) as answers:
        for answer in answers:
            row = {"id": answer.question.id, "prediction": answer.prediction, "probabilities": answer.probabilities}
            print_json(row, results)


def evidence(options: Namespace, results: TextIO) -> None:
    """Print questions with the evidence that a model or a generator makes for them, as JSON Lines."""
    from mcreason.modeling import saved
    from mcreason.modeling.evidence import sources
    from mcreason.modeling.model import evidence_sources
    from mcreason.training.evidence.pipeline import write_evidenced

    path = Path(options.model).expanduser()
    with _group() as group:
        alone = [path, *(path / saved.EVIDENCE / kind / "model" for kind in ("textual", "factual"))]
        alone = [folder for folder in alone if (folder / sources.DESCRIPTION).exists()]
        found: dict[str, sources.EvidenceSource]
        if alone and not (path / "model").exists():
            found = {sources.kind_of(folder): sources.open_source(folder, group) for folder in alone}
            questions = _checked(options.file, mend=True)
        else:
            path = saved.find_model(path)
            found = evidence_sources(path, group)
            questions = _checked(options.file, saved.read_manifest(path)["mend"])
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
    with _group() as group:
        source = sources.open_source(folder, group, options.beams and {"strategy": "beam", "beams": options.beams})
        assert isinstance(source, sources.Factual)
        for pairs in chunks(rows, sources.QUESTIONS_AT_ONCE):
            objects = source.complete(pairs)
            for subject, relation in pairs:
                print_json({"subject": subject, "relation": relation, "objects": objects[subject, relation]}, results)


def _checked(file: str, mend: bool, labelled: bool = False) -> Iterable["Question"]:
    """The file's questions, after a pass that finds any bad row before weights load or results are printed."""
    from mcreason.training.data.sources import Source

    source = Source(file, mend=mend)
    questions = source.labelled() if labelled else iter(source)
    if source.is_pipe():
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            raise UserError(f"{file} is a pipe, which several processes cannot share. Save it as a file.")
        return list(questions)
    deque(questions, maxlen=0)
    return source


@contextmanager
def _group() -> Iterator["Group"]:
    if "RANK" not in os.environ:
        from mcreason.modeling.group import Group

        yield Group()
        return
    from mcreason.training.cluster import Cluster
    from mcreason.training.config import TrainConfig

    cluster = Cluster(TrainConfig())
    yield cluster
    cluster.close()


@contextmanager
def _answers(options: Namespace, labelled: bool) -> Iterator[Iterator["Answer"]]:
    from mcreason.modeling import saved
    from mcreason.modeling.model import Model

    folder = saved.find_model(options.model)
    questions = _checked(options.file, saved.read_manifest(folder)["mend"], labelled)
    with _group() as group:
        yield Model(folder, group).answer(questions)


def _accuracy_line(accuracy: float, majority: float, count: int) -> str:
    return f"accuracy {accuracy:.1%} (majority baseline {majority:.1%}, {count} questions)"
