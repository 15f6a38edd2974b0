"""One measurement, in processes of its own."""

import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch.profiler import profile

from mcreason.benchmarks.fork_server import ForkServer
from mcreason.benchmarks.stopwatch import Stopwatch
from mcreason.common.devices import default_device
from mcreason.common.errors import OutOfMemory, is_out_of_memory
from mcreason.common.files import write_json
from mcreason.inference.answering import ReaderAnswerer
from mcreason.modeling.backbones.backbone import Backbone
from mcreason.modeling.inputs.batch import Batch
from mcreason.modeling.inputs.features import Features, batch_tokens
from mcreason.modeling.reader import Reader
from mcreason.training.config.loading import flatten, from_flat, to_tree
from mcreason.training.config.recipe import Recipe
from mcreason.training.distributed import memory
from mcreason.training.distributed.cluster import DTYPES, Cluster
from mcreason.training.loop.schedule import Schedule
from mcreason.training.loop.stepper import Stepper

OUT_OF_MEMORY = "out of memory"


@dataclass(frozen=True)
class Case:
    contender: str
    """`paper`, `tuned` or `ours`."""
    task: str = "train"
    micro_batch: int | None = None
    precision: str | None = None
    """The recipe's by default."""
    backend: str | None = None
    processes: int = 1
    threads: int | None = None
    checkpointing: bool = False
    layout: str = "separate"
    """That of the `Measurer`'s recipe and features."""
    attention: str | None = None
    """The recipe's by default."""
    memory_cap: int | None = None
    """In place of the `Measurer`'s."""

    @property
    def label(self) -> str:
        name = f"{self.backend} on {self.processes}" if self.backend else self.contender
        details = [f"micro-batch {self.micro_batch}"] if self.micro_batch else []
        if self.checkpointing:
            details.append("checkpointing")
        if self.memory_cap:
            details.append(f"within {self.memory_cap / 2**30:g} GB")
        return f"{name} ({', '.join(details)})" if details else name


@dataclass
class Measurer:
    """What all cases of one layout share."""

    recipe: Recipe
    steps: list[list[Features]]
    """Each step's questions, grouped by length."""
    warmup: int
    folder: Path
    memory_cap: int | None = None
    traces: Path | None = None
    server: ForkServer | None = None
    """Forks the cases of one process. Without it they start afresh."""

    def measure(self, case: Case) -> dict[str, Any]:
        """The case's figures, or its `error` and all its `output`."""
        spec, result, log = (self.folder / name for name in ("case.json", "result.json", "case.log"))
        result.unlink(missing_ok=True)
        names = case.task, case.layout, case.attention, case.backend or "single", str(case.processes)
        details = {
            "recipe": flatten(to_tree(self.recipe)),
            "case": asdict(case),
            "device": default_device().type,
            "steps": self.steps,
            "warmup": self.warmup,
            "memory_cap": case.memory_cap or self.memory_cap,
            "trace": self.traces and str(self.traces / f"trace-{'-'.join(filter(None, names))}.json"),
        }
        spec.write_text(json.dumps(details), encoding="utf-8")
        alone = case.processes == 1 and case.backend in (None, "ddp")
        code = self.server.run(spec, log) if self.server and alone else None
        if code is None:
            code = self._start_afresh(case, spec, log)
        if code == 0:
            return json.loads(result.read_bytes())
        output = log.read_text(encoding="utf-8", errors="replace")
        if code == -signal.SIGKILL or OUT_OF_MEMORY in output or "SIGKILL" in output:
            return {"error": OUT_OF_MEMORY, "output": output}
        causes = (
            re.findall(r"^[\w.]*(?:Error|error|Exception): .*", output, re.MULTILINE) or output.strip().splitlines()
        )
        return {"error": (causes or [f"exit code {code}"])[-1], "output": output}

    def _start_afresh(self, case: Case, spec: Path, log: Path) -> int:
        command = [sys.executable, "-m", "mcreason", "bench-case", str(spec), "--processes", str(case.processes)]
        command += ["--backend", case.backend] if case.backend else []
        threads = {"OMP_NUM_THREADS": str(case.threads)} if case.threads else {}
        with log.open("wb") as file:
            return subprocess.run(command, stdout=file, stderr=file, env={**os.environ, **threads}).returncode


class InMemory:
    """A reader's training examples, without a feature cache."""

    def __init__(self, reader: Reader, questions: Sequence[Features]) -> None:
        self.model, self.questions, self.collate = reader, questions, reader.collate
        self.sizes = [batch_tokens(question) for question in questions]
        longest = max(len(ids) for question in questions for ids in question["input_ids"])
        self.shape = memory.ModelShape.of_reader(reader, longest, max(self.sizes))

    def batch(self, indices: list[int], epoch: int) -> Batch:
        return self.collate([self.questions[index] for index in indices])

    def checkpoint_layers(self) -> None:
        self.model.encoder.checkpoint_layers()


def tokens_of(question: Features) -> int:
    """In all its options' sequences, whichever the layout."""
    return sum(map(len, question["input_ids"]))


def run_case(path: Path) -> None:
    """The body of the processes that `Measurer.measure` starts."""
    spec = json.loads(path.read_bytes())
    recipe, case = from_flat(spec["recipe"]), Case(**spec["case"])
    if case.threads:
        torch.set_num_threads(case.threads)
    if spec["memory_cap"] and torch.cuda.is_available():
        index = int(os.environ.get("LOCAL_RANK", 0))
        total = torch.cuda.get_device_properties(index).total_memory
        torch.cuda.set_per_process_memory_fraction(min(1.0, spec["memory_cap"] / total), index)
    recipe.train.precision = case.precision or recipe.train.precision  # type: ignore[assignment]
    recipe.model.attention = case.attention or recipe.model.attention  # type: ignore[assignment]
    if case.contender != "ours":
        recipe.model.encoder = "stock"
    cluster = Cluster(recipe.train, case.backend)
    watch = Stopwatch(cluster.device)
    try:
        reader = _random_reader(recipe, cluster)
        if case.contender == "ours":
            reader.choose_attention(cluster.device, DTYPES[cluster.precision], cluster)
        if case.contender != "ours":
            figures = _baseline(reader, recipe, case, spec, cluster.precision, watch)
        elif case.task == "train":
            figures = _train(reader, recipe, cluster, spec, watch)
        else:
            figures = _predict(reader, cluster, spec, watch)
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            raise OutOfMemory(OUT_OF_MEMORY) from error
        raise
    figures = {"peak_memory_bytes": memory.peak_bytes(cluster.device), "phases": watch.phases, **figures}
    figures |= {
        "seconds": max(cluster.gather(watch.seconds)),
        "peak_memory_bytes": max(cluster.gather(figures["peak_memory_bytes"])),
        "precision": cluster.precision,
        "attention": attention_in_use(reader),
        "shape": asdict(InMemory(reader, _timed_questions(spec)).shape),
    }
    cluster.on_main(lambda: write_json(path.with_name("result.json"), figures))
    cluster.close()


def attention_in_use(reader: Reader) -> str:
    if reader.encoder.fast and reader.attention:
        return reader.attention.backend
    return f"stock {reader.encoder.model.config._attn_implementation}"


def _timed_questions(spec: dict[str, Any]) -> list[Features]:
    return [question for step in spec["steps"][spec["warmup"] :] for question in step]


def _random_reader(recipe: Recipe, cluster: Cluster) -> Reader:
    """Its weights are drawn on the device, which for a large model takes a GPU a moment and a CPU half a minute."""
    backbone = Backbone.open(recipe.model)
    # A real run asks for the free memory while its model is still on the host.
    free = cluster.memory()
    cluster.memory = lambda: free  # type: ignore[method-assign]
    torch.manual_seed(recipe.train.seed)
    with cluster.device:
        reader = Reader(recipe.model, backbone, pretrained=False)
    if cluster.zero and cluster.device.type == "cuda":  # in a real run ZeRO-2 never has the fp32 model on the GPU
        reader.cpu()
        torch.cuda.reset_peak_memory_stats(cluster.device)
    return reader


def _baseline(
    reader: Reader, recipe: Recipe, case: Case, spec: dict[str, Any], precision: str, watch: Stopwatch
) -> dict[str, Any]:
    from accelerate.state import AcceleratorState

    from mcreason.benchmarks import baselines

    AcceleratorState._reset_state(reset_partial_state=True)  # Trainer makes its own
    # torch's default, which mcreason turns off. cuDNN plans each new shape slowly, but the warm-up has them all.
    torch.backends.cuda.enable_cudnn_sdp(True)
    if case.checkpointing:
        reader.encoder.checkpoint_layers()
    arguments = spec["steps"], spec["warmup"], case.micro_batch or 1, precision, watch
    if case.task == "predict":
        baselines.predict_tuned(reader, *arguments)
    else:
        train = baselines.train_paper if case.contender == "paper" else baselines.train_tuned
        train(reader.train(), recipe.train, *arguments)
    return {}


def _train(reader: Reader, recipe: Recipe, cluster: Cluster, spec: dict[str, Any], watch: Stopwatch) -> dict[str, Any]:
    """The timed steps are one shuffled epoch over the questions that the baselines are timed on."""
    task = InMemory(reader, _timed_questions(spec))
    task.collate = watch.as_data(task.collate)
    epoch = Schedule(recipe.train, len(task.sizes)).steps_per_epoch
    stepper = Stepper(task, replace(recipe.train, max_steps=2 * epoch + 1), cluster)
    watch.watch(reader, stepper.engine.optimizer)
    timed = range(epoch + 1, 2 * epoch + 1)
    for step in timed[: spec["warmup"]]:
        stepper.step(step)
    cluster.wait()
    watch.start()
    results = [stepper.step(step) for step in timed]
    watch.stop()
    figures = {
        "losses": [sum(cluster.gather(result[0].item())) for result in results],
        "grad_norms": [result[1].item() for result in results],
        "peak_memory_bytes": memory.peak_bytes(cluster.device),
        "fit": asdict(stepper.fit),
        "engine": type(stepper.engine.wrapped).__name__,
    }
    if spec["trace"] or cluster.world_size > 1:
        with profile() as profiler:
            stepper.step(2 * epoch + 1)
        events = [event for event in profiler.key_averages() if event.key.startswith(("gloo:", "nccl:"))]
        microseconds = sum(max(event.cpu_time_total, event.device_time_total) for event in events)
        figures["phases"] = {**watch.phases, "communication": epoch * microseconds / 1e6}
        if spec["trace"] and cluster.is_main:
            profiler.export_chrome_trace(spec["trace"])
    return figures


def _predict(reader: Reader, cluster: Cluster, spec: dict[str, Any], watch: Stopwatch) -> dict[str, Any]:
    answerer = ReaderAnswerer(reader, cluster, cluster.precision)
    watch.watch(reader)
    for steps in spec["steps"][: spec["warmup"]], spec["steps"][spec["warmup"] :]:
        questions = [question for step in steps for question in step]
        watch.start()
        answerer.probabilities(questions)
        watch.stop()
    return {}
