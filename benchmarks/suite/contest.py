"""Putting all contenders on the same questions, model and hardware, and timing them in turns."""

import logging
import math
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import torch

from mcreason.benchmarks.case import OUT_OF_MEMORY, Case, Measurer, tokens_of
from mcreason.benchmarks.fork_server import ForkServer
from mcreason.benchmarks.suite.batch_search import Search
from mcreason.common.devices import best_precision, default_device
from mcreason.common.errors import UserError
from mcreason.common.process_group import chunks
from mcreason.common.question import Question
from mcreason.data.sources import Source
from mcreason.modeling.backbones.backbone import Backbone
from mcreason.modeling.inputs.features import Features, batch_tokens, encoded_tokens
from mcreason.training.config.recipe import Recipe
from mcreason.training.distributed.cluster import check_gpus
from mcreason.training.distributed.launcher_settings import BACKENDS
from mcreason.training.distributed.memory import ModelShape
from mcreason.training.planning import hardware, memory_plan, step_time, synthetic

log = logging.getLogger(__name__)

GROUPED_STEPS = 50
"""Trainer's sampler sorts this many steps' questions by length at a time."""

Row = dict[str, Any]


@dataclass
class BenchOptions:
    parts: Sequence[str]
    output: Path
    questions: str | None = None
    tokenizer: str | None = None
    steps: int | None = None
    rounds: int = 3
    layers: int | None = None
    processes: int | None = None
    backends: Sequence[str] = BACKENDS
    memory: int | None = None
    also_memory: int | None = None
    profile: bool = False
    baselines: bool = True
    layouts: Sequence[str] | None = None
    attention: Sequence[str] | None = None


def grouped_steps(sizes: Sequence[int], batch: int, count: int) -> list[list[int]]:
    """`count` steps spread evenly from long to short, out of those that grouping by length would make."""
    groups = list(chunks(sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True), batch))
    return [groups[int((number + 0.5) * len(groups) / count)] for number in range(count)]


class Contest:
    def __init__(self, recipe: Recipe, options: BenchOptions, folder: Path, server: ForkServer | None = None) -> None:
        self.options, self.device = options, default_device()
        self.gpu = self.device.type == "cuda"
        if (options.memory or options.also_memory) and not self.gpu:
            raise UserError("--memory and --also-memory cap a GPU's memory, and this machine has none")
        check_gpus(options.processes or 1)
        self.precision = best_precision() if recipe.train.precision == "auto" else recipe.train.precision
        self.peak = cache(partial(hardware.peak_flops, self.device))
        self.layouts = options.layouts or [recipe.model.layout]
        self.recipe = self._without_weights(recipe, folder / "backbone")
        self.backbone = Backbone.open(self.recipe.model)
        self.fast = memory_plan.is_fast(self.recipe.model, self.backbone)
        self.attention = self._attention_backends()

        self.batch = recipe.train.global_batch_size
        count = options.steps or (20 if self.gpu else 4)
        self.pool = self._questions(max(count, GROUPED_STEPS) * self.batch)
        needed = {"separate", *self.layouts}
        self.featurizers = {each: self.backbone.featurizer(self._recipe(each).model) for each in needed}
        sizes = list(map(tokens_of, self._features("separate", self.pool)))
        chosen = [[self.pool[index] for index in step] for step in grouped_steps(sizes, self.batch, count)]
        self.jobs = {}
        for layout in needed:
            timed = [self._features(layout, step) for step in chosen]
            # No allocator may grow while the clock runs, and on a GPU no kernel may be loaded or compiled.
            warmup = timed if self.gpu else timed[:1]
            steps, within = warmup + timed, self._recipe(layout)
            self.jobs[layout] = Measurer(within, steps, len(warmup), folder, options.memory, server=server)
        self.steps = count

    def _without_weights(self, recipe: Recipe, folder: Path) -> Recipe:
        """The recipe, on a backbone that is only a shape and a tokenizer."""
        options, name = self.options, recipe.model.backbone
        shape = synthetic.architecture(name)
        if options.layers:
            synthetic.cut_layers(shape, options.layers)
        if options.tokenizer or options.questions:
            tokenizer = synthetic.real_tokenizer(options.tokenizer or name, shape)
        else:
            tokenizer = synthetic.word_tokenizer()
        for layout in self.layouts:
            Backbone(shape, tokenizer).check(replace(recipe.model, layout=layout, pretrained=False), name)  # type: ignore[arg-type]
        location = synthetic.save_backbone(folder, shape, tokenizer)
        return replace(recipe, model=replace(recipe.model, backbone=str(location), pretrained=False))

    def _attention_backends(self) -> Sequence[str | None]:
        if not self.gpu or not self.fast:
            if self.options.attention:
                raise UserError("--attention is for the fast encoder on a GPU, which this benchmark does not run")
            return [None]
        if self.recipe.model.attention != "auto":
            return self.options.attention or [self.recipe.model.attention]
        return self.options.attention or (["sdpa", "triton"] if find_spec("triton") else ["sdpa"])

    def _questions(self, count: int) -> list[Question]:
        recipe, evidence = self.recipe, bool(self.recipe.evidence.sources)
        if not self.options.questions:
            return list(synthetic.questions(synthetic.lengths_for(recipe), evidence, count))
        found = list(Source(self.options.questions, count, recipe.data.mend, evidence).labelled())
        if evidence and not any(question.all_evidence for question in found):
            log.info("The questions have no evidence, so other questions' text of the usual length stands in for it")
            found = synthetic.with_stand_in_evidence(found, self.backbone.tokenizer)
        return list(islice(cycle(found), count))

    def _recipe(self, layout: str) -> Recipe:
        return replace(self.recipe, model=replace(self.recipe.model, layout=layout))  # type: ignore[arg-type]

    def _features(self, layout: str, questions: Iterable[Question]) -> list[Features]:
        return list(map(self.featurizers[layout], questions))

    def _timed(self, layout: str) -> list[Features]:
        job = self.jobs[layout]
        return [question for step in job.steps[job.warmup :] for question in step]

    def _ours(self, **settings: Any) -> list[Case]:
        return [Case("ours", layout=a, attention=b, **settings) for a in self.layouts for b in self.attention]

    def _compare(self, entries: Sequence[Case | Search]) -> Iterator[list[Row]]:
        """The cases take turns. Of a search's candidates, the one that is fastest in the first round goes on."""
        results: dict[Case, list[Row]] = {}

        def time(case: Case) -> float:
            traces = self.options.output if self.options.profile and case not in results else None
            result = replace(self.jobs[case.layout], traces=traces).measure(case)
            if not all(map(math.isfinite, result.get("losses", ()))):  # a wrong kernel may well be a fast one
                result = {"error": "the loss is not finite", "output": str(result["losses"])}
            results.setdefault(case, []).append(result)
            self._announce(case, result)
            return result.get("seconds", math.inf)

        cases = []
        for entry in entries:
            if isinstance(entry, Search):
                cases.append(entry.fastest(time))
            else:
                time(entry)
                cases.append(entry)
            yield [self._row(case, results[case]) for case in cases]
        for _ in range(self.options.rounds - 1):
            for case in cases:
                if "error" not in results[case][0]:
                    time(case)
                    yield [self._row(case, results[case]) for case in cases]

    def _announce(self, case: Case, result: Row) -> None:
        name = ", ".join(filter(None, [case.label, case.layout, result.get("attention", case.attention)]))
        if "error" not in result:
            rate, gigabytes = self.batch * self.steps / result["seconds"], result["peak_memory_bytes"] / 2**30
            log.info("%s: %.2f s, %.2f questions/s, %.1f GB", name, result["seconds"], rate, gigabytes)
        elif result["error"] == OUT_OF_MEMORY:
            log.info("%s: %s", name, OUT_OF_MEMORY)
        else:
            path = self.options.output / "failures.log"
            with path.open("a", encoding="utf-8") as file:
                print(f"=== {case.task}: {name}", result.get("output", ""), sep="\n", file=file)
            log.info("%s: %s (see %s)", name, result["error"], path)

    def _row(self, case: Case, results: list[Row]) -> Row:
        if errors := [result["error"] for result in results if "error" in result]:
            return {**asdict(case), "error": errors[0]}
        first, questions = results[0], self._timed(case.layout)
        times = [result["seconds"] for result in results]
        seconds, length = statistics.median(times), step_time.mean_length(questions)
        tokens = sum(map(encoded_tokens, questions))
        flops = step_time.encoder_flops(ModelShape(**first["shape"]), tokens, length, training=case.task == "train")
        share = case.processes * (case.threads / torch.get_num_threads() if case.threads and not self.gpu else 1)
        return {
            **asdict(case),
            **{key: first.get(key) for key in ("precision", "attention", "shape", "fit", "losses")},
            "sizes": list(map(batch_tokens, questions)),
            "mean_length": length,
            "seconds": times,
            "questions_per_second": len(questions) / seconds,
            "tokens_per_second": sum(map(tokens_of, questions)) / seconds,
            "spread": (max(times) - min(times)) / seconds,
            "peak_memory_bytes": max(result["peak_memory_bytes"] for result in results),
            "phases": {phase: spent / times[0] for phase, spent in first["phases"].items()},
            "flop_utilisation": flops / seconds / (share * self.peak(first["precision"])),
        }
