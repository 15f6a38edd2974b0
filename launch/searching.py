"""The commands for many runs: `search`, `study` and `compare`."""

import json
import logging
import os
from argparse import Namespace
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from mcreason.launch.options import BACKENDS, FILE_HELP, add_command, count, natural, take_overrides
from mcreason.modeling.errors import UserError

if TYPE_CHECKING:
    from mcreason.launch.workers import Slot

log = logging.getLogger(__name__)


def add_commands(top: Any) -> None:
    searching = parser = add_command(top, "search", search, recipe=True)
    parser.add_argument("--trials", type=count, metavar="N", help="over all workers; 20, or a whole grid, by default")
    parser.add_argument(
        "--space", metavar="SPACE", help="a YAML file, dagatn-paper or cegi-paper; the head's by default"
    )
    parser.add_argument("--sampler", choices=("tpe", "random", "grid"), help="the space's own, or tpe, by default")
    parser.add_argument("--pruner", choices=("median", "halving", "none"), default="median", help="median by default")
    parser.add_argument("--seed", type=natural, default=0, metavar="N", help="of the sampler")
    parser.add_argument("--storage", metavar="URL", help="a PostgreSQL database; $MCREASON_STORAGE by default")
    parser.add_argument("--name", help="of the study in that database; the recipe's by default")

    studying = parser = add_command(top, "study", study)
    parser.add_argument("name", metavar="NAME", help="a shipped table, such as dagatn-table5, or a YAML file")
    parser.add_argument(
        "overrides", metavar="KEY=VALUE", nargs="*", default=[], help="or VARIANT:KEY=VALUE for one row"
    )
    parser.add_argument("--seeds", type=count, metavar="N", help="how many seeds; 3 in the shipped studies")
    parser.add_argument("--part", action="append", default=[], metavar="NAME", help="only this part, such as reclor")
    parser.add_argument("--dry-run", action="store_true", help="list the runs, and train none")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    for parser in searching, studying:
        parser.add_argument(
            "--workers", type=count, metavar="W", help="runs at once here; all GPUs are used by default"
        )
        parser.add_argument("--processes", dest="each", type=count, default=1, metavar="N", help="in each run")
        parser.add_argument("--backend", dest="each_backend", choices=BACKENDS, help="of each run; ddp by default")

    parser = add_command(top, "compare", compare)
    parser.add_argument(
        "runs", metavar="RUN", nargs="+", help="two or more run folders; KEY=VALUE says how to read FILE"
    )
    parser.add_argument("--split", choices=("dev", "test"), default="dev", help="whose stored answers; dev by default")
    parser.add_argument("--on", dest="file", metavar="FILE", help=f"answer these anew: {FILE_HELP}")
    parser.add_argument("--show", type=natural, default=20, metavar="N", help="differing questions; 20 by default")
    parser.add_argument("--json", action="store_true", help="print one JSON object, with all differing questions")
    parser.set_defaults(words="runs")


def search(options: Namespace, results: TextIO) -> None:
    """Search a recipe's settings for the best dev accuracy, or go on with the search in its output folder."""
    from mcreason.launch import workers
    from mcreason.training.recipe import load_recipe, parse_overrides
    from mcreason.training.search import jobs, records, storage, trials
    from mcreason.training.search.space import load_space, settings_of

    overrides, stem = parse_overrides(options.overrides), Path(options.recipe).stem
    recipe = load_recipe(options.recipe, overrides)
    if "output" not in overrides and Path(recipe.output) == Path("runs", stem):
        recipe.output = str(Path("runs", f"search-{stem}"))
    if not (recipe.data.train and recipe.data.dev):
        raise UserError("a search needs data.train, and data.dev to score its trials")
    space = load_space(options.space or recipe.model.head)
    space.sampler = options.sampler or space.sampler
    for key in overrides.keys() & space.distributions.keys():
        log.warning("%s is not searched, since the command sets it", key)
        del space.distributions[key]
    if not space.distributions:
        raise UserError("the space has no key left to search")
    address = options.storage or os.environ.get("MCREASON_STORAGE")
    url, slots = storage.parse_url(address) if address else None, _slots(options)
    digests = jobs.data_digests(replace(recipe, data=replace(recipe.data, test=None)))
    name = options.name or (stem if url else "search")
    plan = trials.Plan(name, recipe, digests, space, options.trials, options.pruner, options.seed)

    folder = Path(recipe.output).expanduser()
    jobs.claim_folder(folder, trials.MARKER, trials.FORMAT_VERSION)
    with storage.open_storage(url, folder) as (database, locks):
        work = trials.Search(plan, database, locks)
        log.info("Searching %s by %s, %d at a time", ", ".join(space.distributions), space.sampler, len(slots))
        workers.run(work, slots, "trial")
        best = work.conclude()
        states = Counter(records.STATES.get(trial.state, "running") for trial in work.trials())
    print(f"{states.total()} trials:", ", ".join(f"{n} {state}" for state, n in sorted(states.items())), file=results)
    print(
        f"best: trial {best.number}, dev accuracy {best.value:.1%}:", jobs.show(settings_of(best.params)), file=results
    )
    print("recipe:", folder / records.BEST, file=results)
    print("model:", Path(best.user_attrs["folder"], "model"), file=results)


def study(options: Namespace, results: TextIO) -> None:
    """Train a table's variants over several seeds, and print their mean and spread beside the paper's figures."""
    from mcreason.modeling.files import write_json, written_aside
    from mcreason.training.search import design as designs
    from mcreason.training.search import jobs

    design, stem = designs.load_design(options.name), Path(options.name).stem
    overrides = designs.scoped_overrides(design, options.overrides)
    folder = Path(overrides[""].pop("output", None) or Path("runs", f"study-{stem}")).expanduser()
    designs.narrow(design, options.part, options.seeds)
    runs = list(designs.runs_of(design, overrides))
    if options.dry_run:
        for run in runs:
            words = design.parts[run.part].recipe, jobs.show(run.settings), f"--only {design.only}" * bool(design.only)
            print(f"{run.part} {run.variant}, seed {run.seed}:".strip(), *filter(None, words), file=results)
        return
    from mcreason.launch import workers
    from mcreason.training.search import study as studies
    from mcreason.training.search import table

    slots = _slots(options)
    jobs.claim_folder(folder, studies.MARKER, studies.FORMAT_VERSION)
    work = studies.Study(runs, design.only, folder)
    try:
        workers.run(work, slots, "run")
    finally:
        work.locks.close()
        result = table.results(design, runs, work)
        write_json(folder / f"{stem}.table.json", result)
        with written_aside(folder / f"{stem}.table.md") as aside:
            aside.write_text(table.render(result), encoding="utf-8")
    print(json.dumps(result) if options.json else table.render(result).rstrip(), file=results)
    if work.failures:
        raise UserError(f"{len(work.failures)} run(s) failed. The same command tries them again.")


def compare(options: Namespace, results: TextIO) -> None:
    """Test whether runs differ in accuracy on the same questions, and list the questions on which they differ."""
    from mcreason.launch.answering import answers
    from mcreason.training import comparison

    options.runs = take_overrides(options, options.runs)
    if len(options.runs) < 2:
        raise UserError("compare needs two runs or more")
    if options.overrides and not options.file:
        raise UserError(f"{options.overrides[0]} says how to read a file, so it needs --on FILE")
    if options.file:
        sheets = []
        for run in options.runs:
            with answers([run], options, labelled=True) as (_, answered):
                sheets.append([comparison.Row.of(answer) for answer in answered])
    else:
        sheets = comparison.stored_answers(options.runs, options.split)
    result = comparison.compare(options.runs, sheets)
    print(json.dumps(result) if options.json else comparison.render(result, options.show), file=results)


def _slots(options: Namespace) -> list["Slot"]:
    from mcreason.launch import processes, workers

    if processes.is_worker():
        raise UserError("this command starts its own processes: run it without a launcher, with --workers")
    return workers.make_slots(options.workers, options.each, options.each_backend, workers.visible_gpus())
