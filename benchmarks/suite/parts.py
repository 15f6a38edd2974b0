"""What `mcreason bench` can measure."""

import logging
import math
import os
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

from mcreason.benchmarks import layers
from mcreason.benchmarks.case import Case
from mcreason.benchmarks.fork_server import ForkServer
from mcreason.benchmarks.generation import benchmark_generation
from mcreason.benchmarks.suite import counts
from mcreason.benchmarks.suite.batch_search import Search
from mcreason.benchmarks.suite.contest import BenchOptions, Contest, Row
from mcreason.common.process_group import chunks
from mcreason.inference.batching import answering_dtype
from mcreason.modeling.evidence.generation.generator import Generator
from mcreason.modeling.inputs.batch import collate
from mcreason.training.config.recipe import Recipe
from mcreason.training.distributed.cluster import DTYPES
from mcreason.training.distributed.machine import cores, describe_machine
from mcreason.training.distributed.memory import Setup
from mcreason.training.planning import hardware, memory_plan, synthetic
from mcreason.training.planning.bench_results import FORMAT_VERSION

log = logging.getLogger(__name__)

COUNTED_STEPS = 4


class Bench(Contest):
    """Each part is a method that yields its figures whenever it has more of them."""

    def train(self) -> Iterator[list[Row]]:
        ours = self._ours()
        if self.options.also_memory:
            ours += self._ours(memory_cap=self.options.also_memory)[: len(self.attention)]
        if not self.options.baselines:
            return self._compare(ours)
        # The DaGATN paper states neither padding nor precision: a fixed length and fp32 are assumed.
        if self.recipe.model.head == "cegi" or self.recipe.evidence.sources:
            paper = Case("paper", micro_batch=self.batch, precision="fp16" if self.gpu else "fp32")
        else:
            paper = Case("paper", micro_batch=1, precision="fp32")
        sizes = [size for size in range(1, self.batch + 1) if self.batch % size == 0]
        tuned = [Case("tuned", micro_batch=size) for size in sizes]
        return self._compare([paper, Search(tuned, len(tuned) - 1, 1) if self.gpu else Search(tuned, 0, 2), *ours])

    def predict(self) -> Iterator[list[Row]]:
        precision = {dtype: name for name, dtype in DTYPES.items()}[answering_dtype("auto", self.device)]
        ours = self._ours(task="predict", precision=precision)
        if not self.options.baselines:
            return self._compare(ours)
        sizes = (4, 16, 32, 64, 128) if self.gpu else (1, 2, 4, 8)
        tuned = [Case("tuned", "predict", size, precision) for size in sizes]
        return self._compare([Search(tuned, 2, 1) if self.gpu else Search(tuned, 0, 2), *ours])

    def scaling(self) -> Iterator[list[Row]]:
        """The same global batch on more processes, each with the same share of the machine."""
        most = self.options.processes or max(1, torch.cuda.device_count())
        sizes = sorted({2**power for power in range(most.bit_length())} | {most})
        threads = max(1, cores() // most)
        attention = self.attention[0] if len(self.attention) == 1 else None  # the one that `train` would choose
        case = partial(Case, "ours", threads=threads, layout=self.layouts[0], attention=attention)
        for rows in self._compare([case(backend=b, processes=n) for b in self.options.backends for n in sizes]):
            alone = rows[0].get("questions_per_second")
            for row in rows:
                if alone and "error" not in row:
                    row["scaling_efficiency"] = row["questions_per_second"] / (row["processes"] * alone)
            yield rows

    def memory(self) -> Iterator[Row]:
        """`plan`'s estimate beside the peak, at the full length that it assumes: the first case's, and all `cases`."""
        capacity = min(hardware.capacity(self.device), self.options.memory or math.inf)
        setup, rows = Setup(self.device.type, self.precision, "single", 1), []
        for case in self._ours():
            job = self.jobs[case.layout]
            recipe = replace(job.recipe, model=replace(job.recipe.model, attention=case.attention or "auto"))  # type: ignore[arg-type]
            step = self._features(case.layout, [synthetic.longest_question(recipe)] * self.batch)
            footprint = memory_plan.Footprint.of(memory_plan.empty_reader(recipe.model, self.backbone), step[0])
            planned = memory_plan.make_plan(footprint, recipe.train, setup, int(capacity))
            # A forked process would not count the libraries' pages that it has not touched.
            result = replace(job, steps=[step], warmup=0, server=job.server if self.gpu else None).measure(case)
            figures = {key: result[key] for key in ("attention", "peak_memory_bytes", "error") if key in result}
            rows.append(asdict(case) | {"planned_bytes": planned.total} | figures)
            first: Row = {key: rows[0].get(key) for key in ("planned_bytes", "peak_memory_bytes", "error")}
            yield first | {"cases": rows}

    def operations(self) -> Iterator[list[Row]]:
        """Of one layer on a GPU, for shuffled steps as training takes them."""
        if not self.fast:
            log.info("Operations are counted only for the fast encoder")
            return
        rows = []
        for layout in self.layouts:
            steps = list(chunks(self._features(layout, self.pool[: COUNTED_STEPS * self.batch]), self.batch))
            rows += counts.layer_rows(self._recipe(layout).model, self.backbone, steps)
            yield rows

    def graph(self) -> Iterator[Row]:
        if self.recipe.model.head == "dagatn":
            job, width = self.jobs["separate"], self.backbone.architecture.hidden_size
            batch = collate(job.steps[job.warmup + self.steps // 2], 0)
            yield layers.graph_layer(batch, width, self.recipe.model.dagatn.heads, self.device)

    def generation(self) -> Iterator[Row]:
        """A decoder with random weights, which seldom ends a sentence before the length limit."""
        if "textual" not in self.recipe.evidence.sources:
            return
        config = self.recipe.evidence.textual.model
        shape = synthetic.architecture(config.backbone)
        if shape.model_type == "bert":
            log.warning("Generation is left out: for a BERT, run `python -m mcreason.benchmarks.generation`")
            return
        torch.manual_seed(0)
        generator = Generator(config, AutoModelForCausalLM.from_config(shape), synthetic.letter_tokenizer())
        yield benchmark_generation(generator.to(self.device), synthetic.letter_prompts(64 if self.gpu else 8))


def run_bench(recipe: Recipe, options: BenchOptions, server: ForkServer | None = None) -> Iterator[Row]:
    """The report, again and again as it grows."""
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(recipe, options, Path(folder), server)
        options.output.mkdir(parents=True, exist_ok=True)
        report = {
            "format_version": FORMAT_VERSION,
            "backbone": recipe.model.backbone,
            "layers": bench.backbone.architecture.num_hidden_layers,
            "head": recipe.model.head,
            "questions": Path(options.questions).name if options.questions else "generated",
            "tokenizer": options.tokenizer,
            "global_batch_size": bench.batch,
            "micro_batch_size": recipe.train.micro_batch_size,
            "steps": bench.steps,
            "rounds": options.rounds,
            "memory_cap": options.memory,
            **describe_machine(bench.device),
        }
        for part in options.parts:
            log.info("Measuring: %s", part)
            report[part] = None  # for one that does not apply to this recipe
            for figures in getattr(bench, part)():
                report[part] = figures
                if part in ("train", "scaling") and "hardware" not in report:  # for `plan`
                    report["hardware"] = asdict(hardware.measure(bench.device, bench.precision))
                yield report
        yield report
