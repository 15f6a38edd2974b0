"""`mcreason study`."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any, TextIO

from mcreason.common.errors import UserError
from mcreason.launch.flags import add_command, add_workers, count, worker_slots


def add_to(top: Any) -> None:
    parser = add_command(top, "study", study)
    parser.add_argument("name", metavar="NAME", help="a shipped table, such as dagatn-table5, or a YAML file")
    parser.add_argument(
        "overrides", metavar="KEY=VALUE", nargs="*", default=[], help="or VARIANT:KEY=VALUE for one row"
    )
    parser.add_argument("--seeds", type=count, metavar="N", help="how many seeds; 3 in the shipped studies")
    parser.add_argument("--part", action="append", default=[], metavar="NAME", help="only this part, such as reclor")
    parser.add_argument("--dry-run", action="store_true", help="list the runs, and train none")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_workers(parser)


def study(options: Namespace, results: TextIO) -> None:
    """Train a table's variants over several seeds, and print their mean and spread beside the paper's figures."""
    from mcreason.common.files import atomic_write, write_json
    from mcreason.training.experiments.study import design as designs
    from mcreason.training.runs.run_settings import show

    design, stem = designs.load_design(options.name), Path(options.name).stem
    overrides = designs.scoped_overrides(design, options.overrides)
    folder = Path(overrides[""].pop("output", None) or Path("runs", f"study-{stem}")).expanduser()
    designs.narrow(design, options.part, options.seeds)
    runs = list(designs.runs_of(design, overrides, folder))
    if options.dry_run:
        for run in runs:
            words = design.parts[run.part].recipe, show(run.settings), f"--only {design.only}" * bool(design.only)
            print(f"{run.part} {run.variant}, seed {run.seed}:".strip(), *filter(None, words), file=results)
        return
    from mcreason.launch import workers
    from mcreason.training.experiments.search import jobs
    from mcreason.training.experiments.study import study_runs as studies
    from mcreason.training.experiments.study import table

    slots = worker_slots(options)
    jobs.claim_folder(folder, studies.MARKER, studies.FORMAT_VERSION)
    work = studies.Study(runs, design.only, folder)
    try:
        workers.run(work, slots, "run")
    finally:
        work.locks.close()
        result = table.results(design, runs, work)
        write_json(folder / f"{stem}.table.json", result)
        with atomic_write(folder / f"{stem}.table.md") as aside:
            aside.write_text(table.render(result), encoding="utf-8")
    print(json.dumps(result) if options.json else table.render(result).rstrip(), file=results)
    if work.failures:
        raise UserError(f"{len(work.failures)} run(s) failed. The same command tries them again.")
