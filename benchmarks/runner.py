"""Running a case in processes of its own, so that its peak memory is its own."""

import json
import multiprocessing
import os
import re
import signal
import subprocess
import threading
from dataclasses import asdict
from pathlib import Path

from mcreason.benchmarks.case import OUT_OF_MEMORY, Case, Row, Steps
from mcreason.benchmarks.worker import run_case
from mcreason.common.command import child_environment, mcreason_command
from mcreason.common.devices import default_device
from mcreason.training.config.loading import flatten, to_tree
from mcreason.training.config.recipe import Recipe

PRELOADED = ["torch._dynamo", "mcreason.benchmarks.runner", "mcreason.benchmarks.baselines"]


def measure(
    case: Case, recipe: Recipe, steps: Steps, folder: Path, memory_cap: int | None = None, trace: Path | None = None
) -> Row:
    """Time `steps`. Return the case's figures, or its `error` and all its `output`."""
    spec, result, log = (folder / name for name in ("case.json", "result.json", "case.log"))
    result.unlink(missing_ok=True)
    details = {
        "recipe": flatten(to_tree(recipe)),
        "case": asdict(case),
        "steps": steps,
        "memory_cap": case.memory_cap or memory_cap,
        "trace": trace and str(trace),
    }
    spec.write_text(json.dumps(details), encoding="utf-8")
    # CUDA does not survive a fork if any import has initialised it, and a backend needs the launcher.
    forks = default_device().type == "cpu" and case.backend is None
    code = _fork(spec, log) if forks else _start_afresh(case, spec, log)
    if code == 0:
        return json.loads(result.read_bytes())
    output = log.read_text(encoding="utf-8", errors="replace")
    if code == -signal.SIGKILL or OUT_OF_MEMORY in output or "SIGKILL" in output:
        return {"error": OUT_OF_MEMORY, "output": output}
    causes = re.findall(r"^[\w.]*(?:Error|error|Exception): .*", output, re.MULTILINE) or output.strip().splitlines()
    return {"error": (causes or [f"exit code {code}"])[-1], "output": output}


def _start_afresh(case: Case, spec: Path, log: Path) -> int:
    backend = ["--backend", case.backend] if case.backend else []
    command = mcreason_command("bench-case", spec, "--processes", case.processes, *backend)
    threads = {"OMP_NUM_THREADS": str(case.threads)} if case.threads else {}
    with log.open("wb") as file:
        return subprocess.run(command, stdout=file, stderr=file, env=child_environment(**threads)).returncode


def _fork(spec: Path, log: Path) -> int | None:
    """Run the case in a fork of a process that has only imported the libraries, which saves about ten seconds."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    child = context.Process(target=_run_forked, args=(spec, log))
    child.start()
    try:
        child.join()
    finally:
        child.kill()
    return child.exitcode


def _run_forked(spec: Path, log: Path) -> None:
    def die_with_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    threading.Thread(target=die_with_parent, daemon=True).start()
    with log.open("wb") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    run_case(spec)
