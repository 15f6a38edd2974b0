"""`mcreason doctor`: checks that this machine trains correctly, on tiny models and without a network."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import torch
from transformers import AutoModel

from mcreason.common.command import mcreason_command
from mcreason.common.devices import best_precision, default_device, free_memory, gpu_problem
from mcreason.modeling.backbones.backbone import Backbone
from mcreason.modeling.config import ModelConfig
from mcreason.modeling.kernels import scatter
from mcreason.modeling.kernels.selection import choose_attention
from mcreason.modeling.reader import Reader
from mcreason.training.distributed.cluster import DTYPES
from mcreason.training.distributed.machine import cores, describe_machine
from mcreason.training.planning import synthetic
from mcreason.training.runs.metrics_log import read_metrics

BACKBONES = {
    "DeBERTa 1": "microsoft/deberta-xlarge-mnli",
    "DeBERTa 3": "cross-encoder/nli-deberta-v3-xsmall",
    "RoBERTa": "FacebookAI/roberta-large",
}
TOLERANCES = {"fp32": 1e-4, "bf16": 0.1, "fp16": 0.02}
TINY = {
    "num_hidden_layers": 2,
    "hidden_size": 128,  # heads of 64 dimensions, as in the real ones, so one verdict on attention serves both
    "num_attention_heads": 2,
    "intermediate_size": 128,
    "vocab_size": 512,
}
QUESTIONS = synthetic.Lengths(30, 6, 6), False, 9
RUN_SECONDS = 600


class TinyRun(NamedTuple):
    precision: str = "fp32"
    backend: str = "ddp"
    processes: int = 1
    on_cpu: bool = False


REFERENCE = TinyRun(on_cpu=True)


class Finding(NamedTuple):
    state: str
    """`ok`, `skipped` or `FAILED`."""
    name: str
    detail: str


class Skip(Exception):
    pass


def _check(name: str, work: Callable[[], str], remedy: str) -> Finding:
    try:
        return Finding("ok", name, work())
    except Skip as reason:
        return Finding("skipped", name, str(reason))
    except Exception as error:  # whatever breaks is this check's finding, and the others still run
        cause = (str(error).strip() or repr(error)).splitlines()[0].rstrip(".")
        return Finding("FAILED", name, f"{cause}. {remedy}")


def _agreement(ours: list[torch.Tensor], theirs: list[torch.Tensor], precision: str) -> str:
    errors = torch.stack([(a.float() - b).norm() / b.norm() for a, b in zip(ours, theirs, strict=True)])
    if not errors.max() <= TOLERANCES[precision]:
        raise ValueError(f"they differ by {errors.max():.1e}, and {TOLERANCES[precision]:.0e} is allowed")
    return f"they agree within {errors.max():.1e}"


class Doctor:
    def __init__(self, folder: Path, quick: bool, pool: ThreadPoolExecutor) -> None:
        self.folder, self.quick, self.pool, self.device = folder, quick, pool, default_device()
        self.gpu = self.device.type == "cuda"
        self.processes = min(2, torch.cuda.device_count()) if self.gpu else 2
        self.precisions = ["fp32", "fp16"] if best_precision() == "fp16" else list(DTYPES)
        if quick:
            self.precisions = [best_precision()]
        self.tiny = cache(self._save_tiny)
        self.start = cache(self._start)

    def findings(self) -> Iterator[Finding]:
        machine = describe_machine(self.device)
        found = (f"{name} {version or 'missing'}" for name, version in machine["versions"].items())
        yield Finding("ok", "versions", ", ".join(found))
        yield _check("devices", partial(self._devices, machine["device"]), "Until then, training refuses to start.")
        # Before the runs start, as it times the GPU.
        yield _check(f"attention, {best_precision()}", self._attention, "Train with model.attention=sdpa.")
        runs = self._runs()
        for _, run, _ in runs:  # they go on beside the other checks
            if not self._obstacle(run):
                self.start(REFERENCE)
                self.start(run)
        yield _check("compiler", self._compiler, "Check PATH.")
        rebuild = "pip install --no-build-isolation --no-cache-dir --force-reinstall --no-deps torch-scatter"
        yield _check("torch-scatter", self._scatter, f"Rebuild it for this torch: {rebuild}")
        for precision in self.precisions:
            for name in BACKBONES:
                compare = partial(self._encoders, name, precision)
                yield _check(f"fast and stock {name}, {precision}", compare, "Train with model.encoder=stock.")
        for name, run, remedy in runs:
            yield _check(name, partial(self._like_reference, run), remedy)

    def _runs(self) -> list[tuple[str, TinyRun, str]]:
        """Return (the name of the check, its run, the remedy) for each run."""
        runs = [("training from a saved backbone", TinyRun(best_precision(), on_cpu=not self.gpu), "No run can work.")]
        if self.quick:
            return runs
        network = "Check that processes can reach 127.0.0.1, and see GLOO_SOCKET_IFNAME and NCCL_DEBUG=INFO."
        runs.append(("process group, DDP on 2", TinyRun(processes=2), network))
        remedy = "Train with --backend ddp or another train.precision, and see `ds_report`."
        for precision in self.precisions:
            runs.append((f"ZeRO-2 and one process, {precision}", TinyRun(precision, "zero2", self.processes), remedy))
        if self.gpu:
            runs.append(("ZeRO-2 with offload", TinyRun(best_precision(), "zero2-offload", self.processes), remedy))
        return runs

    def _devices(self, name: str) -> str:
        if problem := gpu_problem():
            raise ValueError(problem)
        if not self.gpu:
            return f"no GPU; {name}"
        return f"{torch.cuda.device_count()} x {name}, {free_memory(self.device) / 2**30:.1f} GiB free on the first"

    def _attention(self) -> str:
        verdict = choose_attention("auto", self.device, DTYPES[best_precision()])
        times = " and ".join(f"{1000 * seconds:.2f} ms with {name}" for name, seconds in verdict.seconds.items())
        return f"{verdict}; a layer takes {times}" if times else str(verdict)

    def _compiler(self) -> str:
        needed = ["g++", "nvcc"] if self.gpu else ["g++"]
        if missing := [tool for tool in needed if not shutil.which(tool)]:
            raise Skip(f"install {' and '.join(missing)} to build torch-scatter; Triton needs only a C compiler")
        return f"{' and '.join(needed)} found"

    def _scatter(self) -> str:
        if not find_spec("torch_scatter"):
            remedy = "torch's own scatter serves, or pip install --no-build-isolation torch-scatter"
            raise Skip(f"torch_scatter is not installed: {remedy}")
        kernels = scatter.kernels_for(self.device.type)
        if kernels is scatter.TORCH:
            raise ValueError(f"it is installed, but does not load for {self.device.type}")
        arguments = torch.randn(40, 5, device=self.device), torch.arange(40, device=self.device) % 7, 7
        return _agreement([kernels.softmax(*arguments)], [scatter.TORCH.softmax(*arguments)], "fp32")

    def _obstacle(self, run: TinyRun) -> str | None:
        if run.processes > self.processes:
            return "there is one GPU"
        if run.backend != "ddp" and not find_spec("deepspeed"):
            return "deepspeed is not installed: pip install deepspeed"
        if run.backend != "ddp" and run.precision == "fp16" and not self.gpu:
            return "DeepSpeed's fp16 is for GPUs"
        return None

    def _like_reference(self, run: TinyRun) -> str:
        if obstacle := self._obstacle(run):
            raise Skip(obstacle)
        ours, theirs = self.start(run).result(), self.start(REFERENCE).result()
        if run == REFERENCE:
            return f"{len(ours[0])} steps, and a saved model"
        compared = 1 if run.precision == "fp16" else 2  # fp16 skips steps, without a norm, until its scale is found
        return "against fp32 on the CPU, " + _agreement(ours[:compared], theirs[:compared], run.precision)

    def _start(self, run: TinyRun) -> Future[list[torch.Tensor]]:
        return self.pool.submit(self._train, run, self.tiny("DeBERTa 1").backbone)

    def _train(self, run: TinyRun, backbone: str) -> list[torch.Tensor]:
        """The losses and gradient norms of a whole `mcreason train`."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        questions = folder / "questions.jsonl"
        questions.write_text("".join(json.dumps(each.to_json()) + "\n" for each in synthetic.questions(*QUESTIONS)))
        settings = {
            "output": folder / "run",
            "model.backbone": backbone,
            "model.dropout": 0,
            "model.attention": "auto" if run.precision == best_precision() else "sdpa",  # each would hold a trial
            "data.train": questions,
            "data.dev": questions,
            "train.global_batch_size": 3,
            "train.lr": 2e-4,
            "train.log_every": 1,
            "train.precision": run.precision,
            "train.timeout_seconds": RUN_SECONDS / 4,
        }
        command = mcreason_command("train", "quickstart")
        command += [f"{key}={value}" for key, value in settings.items()]
        command += ["--backend", run.backend, "--processes", str(run.processes)]
        environment = {**os.environ, "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
        if run.on_cpu or not self.gpu:
            environment |= {"CUDA_VISIBLE_DEVICES": "", "ACCELERATE_USE_CPU": str(self.gpu)}
        done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=RUN_SECONDS)
        if done.returncode:
            raise ValueError((done.stderr.strip().splitlines() or [f"exit code {done.returncode}"])[-1])
        steps = [line for line in read_metrics(folder / "run") if "loss" in line]
        return [torch.tensor([line[key] or torch.inf for line in steps]) for key in ("loss", "grad_norm")]

    def _encoders(self, name: str, precision: str) -> str:
        config = self.tiny(name)
        torch.manual_seed(0)
        reader = Reader(config, Backbone.open(config), pretrained=True).to(self.device).train()
        features = list(map(reader.featurizer(), synthetic.questions(*QUESTIONS)))
        batch = reader.collate(features).to(self.device)
        probe = torch.randn(*batch.input_ids.shape, TINY["hidden_size"], device=self.device)
        probe *= batch.segments[..., None] > 0
        results = []
        for fast in True, False:
            reader.encoder.fast = fast
            with torch.autocast(self.device.type, DTYPES[precision], enabled=fast and precision != "fp32"):
                output = reader.encoder(batch) * probe
            gradients = torch.autograd.grad(output.sum(), list(reader.encoder.parameters()))
            results.append([output.detach(), torch.cat([gradient.flatten() for gradient in gradients])])
        return _agreement(results[0], results[1], precision)

    def _save_tiny(self, name: str) -> ModelConfig:
        """A folder like a published backbone's, weights included, as loading them takes branches of its own."""
        architecture = synthetic.architecture(BACKBONES[name])
        architecture.update({**TINY, "initializer_range": 0.07})
        location = synthetic.save_backbone(self.folder / name, architecture, synthetic.word_tokenizer())
        torch.manual_seed(0)
        AutoModel.from_config(architecture).save_pretrained(location)
        return ModelConfig(str(location), dropout=0.0)


def examine(quick: bool = False) -> Iterator[Finding]:
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(max(1, cores() // 2)) as pool:
        yield from Doctor(Path(folder), quick, pool).findings()
