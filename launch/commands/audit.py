from argparse import Namespace
from pathlib import Path
from typing import Any, TextIO

from mcreason.common.json_text import json_line
from mcreason.launch.flags import FILE_HELP, add_command, count
from mcreason.launch.worker_flags import add_workers, job_runner


def add_to(top: Any) -> None:
    parser = add_command(top, "audit", audit)
    parser.add_argument("file", metavar="FILE", help=FILE_HELP)
    parser.add_argument("overrides", metavar="KEY=VALUE", nargs="*", default=[], help="settings, as for train finetune")
    parser.add_argument("--output", "-o", type=Path, required=True, metavar="PATH", help="an .xlsx, .csv or .jsonl")
    parser.add_argument("--seeds", type=count, default=2, metavar="N", help="how many must agree; 2 by default")
    parser.add_argument("--json", action="store_true", help="print the summary as one JSON object")
    add_workers(parser)


def audit(options: Namespace, results: TextIO) -> None:
    """Find a question bank's wrong keys, giveaways and duplicates."""
    from mcreason.training.audit.running import Audit, describe
    from mcreason.training.config.loading import parse_overrides

    job = Audit(options.file, options.output.expanduser(), parse_overrides(options.overrides), options.seeds)
    summary = job.run(job_runner(options))
    lines = [f"{name:<16}{words}" for name, words in (describe(summary) | {"sheet": job.output}).items()]
    print(json_line(summary, results) if options.json else "\n".join(lines), file=results)
