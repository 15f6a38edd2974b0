"""The flags of the commands that train many runs, and the runner that they describe."""

import argparse
import sys
from typing import TYPE_CHECKING

from mcreason.common.errors import UserError
from mcreason.launch.flags import count
from mcreason.training.distributed.machine import BACKENDS

if TYPE_CHECKING:
    from mcreason.training.experiments.jobs import Runner


def add_workers(parser: argparse.ArgumentParser) -> None:
    """For a command that trains many runs. `job_runner` takes these."""
    parser.add_argument("--workers", type=count, metavar="W", help="runs at once; by default, as many as fit")
    parser.add_argument("--processes", dest="each", type=count, default=1, metavar="N", help="in each run")
    parser.add_argument("--backend", dest="each_backend", choices=BACKENDS, help="of each run; ddp by default")


def job_runner(options: argparse.Namespace) -> "Runner":
    from mcreason.launch import processes, warm_worker, workers

    if processes.is_worker():
        raise UserError("this command starts its own processes: run it without a launcher, with --workers")
    if "torch" not in sys.modules:  # the workers then import it while this process does
        warm_worker.start_importing()
    resources = workers.Resources(options.workers, options.each, options.each_backend, workers.visible_gpus())
    warned: set[str] = set()
    return lambda work, unit: workers.run(work, resources, unit, warned)
