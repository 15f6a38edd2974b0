"""Training on several processes for a Python caller, which no launcher has started."""

import subprocess
import sys
import tempfile
from collections import deque
from pathlib import Path
from typing import Any

from mcreason.common import exits
from mcreason.common.command import child_environment, mcreason_command
from mcreason.common.errors import UserError
from mcreason.training.config.loading import write_recipe
from mcreason.training.config.recipe import Recipe


def train_in_subprocess(recipe: Recipe, processes: int, backend: str | None) -> None:
    """Run `mcreason train`. Its messages go to `sys.stderr`, and its failure is raised as a `UserError`."""
    with tempfile.TemporaryDirectory() as scratch:
        write_recipe(path := Path(scratch, "recipe.yaml"), recipe)
        command = mcreason_command(
            "train", path, "--processes", processes, *(["--backend", backend] if backend else [])
        )
        streams: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "errors": "replace"}
        recent: deque[str] = deque(maxlen=200)
        with subprocess.Popen(command, env=child_environment(), **streams) as child:
            try:
                for line in child.stderr or ():
                    recent.append(line)
                    sys.stderr.write(line)
            except KeyboardInterrupt:
                child.terminate()  # it finishes the step and saves
                child.communicate()
                raise
    if child.returncode:
        raise UserError(exits.last_error("".join(recent)))
