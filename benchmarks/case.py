"""One timed case: what it is, and running it in processes of its own, so that its peak memory is its own."""

import json
import multiprocessing
import os
import re
import signal
import subprocess
import threading
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from mcreason.common.command import child_environment, mcreason_command
from mcreason.common.devices import default_device
from mcreason.modeling.inputs.features import Features
from mcreason.training.config.loading import flatten, to_tree
from mcreason.training.config.recipe import Recipe

OUT_OF_MEMORY = "out of memory"
PRELOADED = ["torch._dynamo", "mcreason.benchmarks.worker", "mcreason.benchmarks.baselines"]

Row = dict[str, Any]
Steps = list[list[Features]]


@dataclass(frozen=True)
class Case:
    contender: str
    """`paper`, `tuned` or `ours`."""
    task: str = "train"
    micro_batch: int | None = None
    precision: str | None = None
    """None is the recipe's, as for `attention`."""
    backend: str | None = None
    processes: int = 1
    threads: int | None = None
    checkpointing: bool = False
    layout: str = "separate"
    attention: str | None = None
    memory_cap: int | None = None
    """A GPU's cap for this case alone."""
    compiled: bool = False

    @property
    def label(self) -> str:
        name = f"{self.backend} on {self.processes}" if self.backend else self.contender
        details = [f"micro-batch {self.micro_batch}"] if self.micro_batch else []
        details += [flag for flag in ("checkpointing", "compiled") if getattr(self, flag)]
        if self.memory_cap:
            details.append(f"within {self.memory_cap / 2**30:g} GB")
        if self.threads and not self.backend:
            details.append(f"{self.threads} thread(s)")
        return f"{name} ({', '.join(details)})" if details else name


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
    from mcreason.benchmarks.worker import run_case

    def die_with_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    threading.Thread(target=die_with_parent, daemon=True).start()
    with log.open("wb") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    run_case(spec)
