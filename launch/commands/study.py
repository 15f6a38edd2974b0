from argparse import Namespace
from typing import Any, TextIO

from mcreason.common.errors import UserError
from mcreason.common.json_text import json_line
from mcreason.launch.flags import add_command, count
from mcreason.launch.worker_flags import add_workers, job_runner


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
    """Train a table's variants over several seeds, print their mean and spread, and test whether they differ."""
    from mcreason.training.experiments.study import running, table

    plan = running.plan_study(options.name, options.overrides, options.part, options.seeds)
    if options.dry_run:
        print(*running.describe_runs(plan), sep="\n", file=results)
        return
    result = running.run_study(plan, job_runner(options))
    print(json_line(result, results) if options.json else table.render(result).rstrip(), file=results)
    if failed := {run["folder"] for run in result["runs"] if run["error"]}:
        raise UserError(f"{len(failed)} run(s) failed. The same command tries them again.")
