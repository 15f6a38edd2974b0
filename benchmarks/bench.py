"""What all parts of a benchmark share: the model without its weights, the questions, and the report."""

import logging
import pkgutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import cache, cached_property, partial
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from mcreason.benchmarks import report
from mcreason.benchmarks.case import Row, Steps
from mcreason.benchmarks.options import PARTS, BenchOptions
from mcreason.common.devices import best_precision, default_device
from mcreason.common.errors import UserError
from mcreason.common.process_group import chunks
from mcreason.common.question import Question
from mcreason.data.outputs import check_output, check_output_folder
from mcreason.data.sources import Source
from mcreason.modeling.backbones.backbone import Backbone
from mcreason.modeling.inputs.features import Features
from mcreason.training.config.recipe import Recipe
from mcreason.training.distributed.cluster import check_gpus
from mcreason.training.distributed.machine import describe_machine
from mcreason.training.planning import hardware, memory_plan, synthetic
from mcreason.training.planning.bench_results import FORMAT_VERSION

log = logging.getLogger(__name__)

GROUPED_STEPS = 50
"""Trainer's sampler sorts this many steps' questions by length at a time."""

Results = Iterator[tuple[Any, str]]
"""What a part yields: (figures, text)."""


def total_tokens(question: Features) -> int:
    """The tokens in all the options' sequences, whichever the layout."""
    return sum(map(len, question["input_ids"]))


class Bench:
    """`given_recipe` is the user's, and `recipe` has a backbone with random weights. `folder` is for scratch files."""

    def __init__(self, recipe: Recipe, options: BenchOptions, folder: Path) -> None:
        self.given_recipe, self.options, self.folder, self.device = recipe, options, folder, default_device()
        self.gpu = self.device.type == "cuda"
        self.batch, self.step_count = recipe.train.global_batch_size, options.steps or (20 if self.gpu else 4)
        if (options.memory or options.also_memory) and not self.gpu:
            raise UserError("--memory and --also-memory cap a GPU's memory, and this machine has none")
        if self.batch % (options.tuned_micro_batch or 1):
            raise UserError(f"--tuned-micro-batch must divide train.global_batch_size, which is {self.batch}")
        check_gpus(options.max_processes or 1)
        self.precision = best_precision() if recipe.train.precision == "auto" else recipe.train.precision
        self.hardware = cache(partial(hardware.measure, self.device))
        self.layouts = options.layouts or [recipe.model.layout]
        self.recipe = self._without_weights(recipe)
        self.backbone = Backbone.open(self.recipe.model)
        self.fast = memory_plan.is_fast(self.recipe.model, self.backbone)
        self.attention = self._attention_backends()
        self.questions = self._questions(max(self.step_count, GROUPED_STEPS) * self.batch)

    def recipe_in(self, layout: str) -> Recipe:
        return replace(self.recipe, model=replace(self.recipe.model, layout=layout))  # type: ignore[arg-type]

    def features(self, layout: str, questions: Iterable[Question]) -> list[Features]:
        return list(map(self.backbone.featurizer(self.recipe_in(layout).model), questions))

    @cached_property
    def steps(self) -> dict[str, Steps]:
        """Each layout's timed steps: spread evenly from long to short, out of those that grouping by length makes."""
        sizes = list(map(total_tokens, self.features("separate", self.questions)))
        groups = list(chunks(sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True), self.batch))
        chosen = [groups[int((number + 0.5) * len(groups) / self.step_count)] for number in range(self.step_count)]
        return {
            layout: [self.features(layout, (self.questions[index] for index in step)) for step in chosen]
            for layout in {"separate", *self.layouts}
        }

    def _without_weights(self, recipe: Recipe) -> Recipe:
        """The recipe, on a backbone that is only an architecture and a tokenizer."""
        options, name = self.options, recipe.model.backbone
        architecture = synthetic.architecture(name)
        if options.layers:
            synthetic.cut_layers(architecture, options.layers)
        if options.tokenizer or options.questions:
            tokenizer = synthetic.real_tokenizer(options.tokenizer or name, architecture)
        else:
            tokenizer = synthetic.word_tokenizer()
        for layout in self.layouts:
            Backbone(architecture, tokenizer).check(replace(recipe.model, layout=layout, pretrained=False), name)  # type: ignore[arg-type]
        location = synthetic.save_backbone(self.folder / "backbone", architecture, tokenizer)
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


def run_bench(recipe: Recipe, options: BenchOptions) -> str:
    """Run the parts, and return the report's text. The files are written after each case, so a stop loses none."""
    options = replace(options, output=options.output.expanduser())
    if options.questions and Path(options.questions).expanduser().is_file():  # it may lie beside the report
        for name in "bench.json", "bench.md", "bench.png":
            check_output(options.output / name, [options.questions])
    elif options.questions:
        check_output_folder(options.output, [options.questions])
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(recipe, options, Path(folder))
        options.output.mkdir(parents=True, exist_ok=True)
        figures: Row = {
            "format_version": FORMAT_VERSION,
            "backbone": recipe.model.backbone,
            "layers": bench.backbone.architecture.num_hidden_layers,
            "head": recipe.model.head,
            "questions": Path(options.questions).name if options.questions else "generated",
            "tokenizer": options.tokenizer,
            "global_batch_size": bench.batch,
            "micro_batch_size": recipe.train.micro_batch_size,
            "steps": bench.step_count,
            "rounds": options.rounds,
            "memory_cap": options.memory,
            **describe_machine(bench.device),
        }
        texts = {"heading": report.heading(figures)}
        for part in options.parts:
            log.info("Measuring: %s", part)
            figures[part] = None
            for result in pkgutil.resolve_name(f"mcreason.benchmarks.{PARTS[part]}")(bench):
                figures[part], texts[part] = result
                if part in ("train", "scaling"):  # for `plan`
                    figures["hardware"] = asdict(bench.hardware(bench.precision))
                report.write(figures, texts.values(), options.output)
    text = report.write(figures, texts.values(), options.output)
    report.plot(figures, options.output / "bench.png")
    return text
