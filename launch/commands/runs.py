from argparse import Namespace
from pathlib import Path
from typing import Any, TextIO

from mcreason.common.json_text import json_line
from mcreason.launch.flags import add_command


def add_to(top: Any) -> None:
    parser = add_command(top, "runs", runs)
    parser.add_argument(
        "folder", metavar="FOLDER", nargs="?", default="runs", help="of runs, or a search or a study; runs by default"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def runs(options: Namespace, results: TextIO) -> None:
    """List the runs in a folder: state, scores, time, memory, and the settings that differ."""
    from mcreason.training.runs import run_list

    rows = run_list.list_runs(Path(options.folder).expanduser())
    if options.json:
        print(json_line({"runs": rows}, results), file=results)
    else:
        print(run_list.render(rows) if rows else f"There are no runs in {options.folder}.", file=results)
