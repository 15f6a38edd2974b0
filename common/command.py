"""Starting `mcreason` as a child process."""

import os
import sys

LAUNCHER = "MCREASON_LAUNCHER"
"""The variable that holds the parent's process id. A child that has it ends when that process does."""


def mcreason_command(*arguments: object) -> list[str]:
    """The argv of `mcreason ARGUMENTS` under this interpreter."""
    return [sys.executable, "-m", "mcreason", *map(str, arguments)]


def child_environment(**variables: str) -> dict[str, str]:
    """The environment for a child that must not outlive this process."""
    return {**os.environ, LAUNCHER: str(os.getpid()), **variables}
