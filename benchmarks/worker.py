"""The body of a case's processes: build the model, warm it up, and time it."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import torch
from accelerate.state import AcceleratorState
from torch.profiler import profile

from mcreason.benchmarks.case import OUT_OF_MEMORY, Case, Row
from mcreason.benchmarks.stopwatch import Stopwatch
from mcreason.common.errors import OutOfMemory, is_out_of_memory
from mcreason.common.files import write_json
from mcreason.inference.answering import ReaderAnswerer
from mcreason.modeling.backbones.backbone import Backbone
from mcreason.modeling.inputs.batch import Batch
from mcreason.modeling.inputs.features import Features, batch_tokens
from mcreason.modeling.reader import Reader
from mcreason.training.config.loading import from_flat
from mcreason.training.config.loop_config import TrainConfig
from mcreason.training.config.recipe import Recipe
from mcreason.training.distributed import memory
from mcreason.training.distributed.cluster import DTYPES, Cluster
from mcreason.training.loop.schedule import Schedule
from mcreason.training.loop.stepper import Stepper


class InMemory:
    """A reader's training examples, without a feature cache."""

    def __init__(self, reader: Reader, questions: Sequence[Features]) -> None:
        self.model, self.questions, self.collate = reader, questions, reader.collate
        self.sizes = [batch_tokens(question) for question in questions]
        longest = max(len(ids) for question in questions for ids in question["input_ids"])
        self.model_size = memory.ModelSize.of_reader(reader, longest, max(self.sizes))

    def batch(self, indices: list[int], epoch: int) -> Batch:
        return self.collate([self.questions[index] for index in indices])

    def checkpoint_layers(self) -> None:
        self.model.encoder.checkpoint_layers()


def run_case(path: Path) -> None:
    """Run the case that `runner.measure` wrote to `path`, and write `result.json` beside it."""
    spec = json.loads(path.read_bytes())
    recipe, case, steps = from_flat(spec["recipe"]), Case(**spec["case"]), spec["steps"]
    questions = [question for step in steps for question in step]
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
    watch = Stopwatch(cluster.device, Path(spec["trace"]) if spec["trace"] and cluster.is_main else None)
    figures: Row = {}
    try:
        reader = _random_reader(recipe, cluster)
        if case.contender != "ours":
            from mcreason.benchmarks import baselines  # Trainer's imports would add to the memory of ours

            AcceleratorState._reset_state(reset_partial_state=True)  # Trainer makes its own
            baselines.run(reader, recipe.train, case, steps, cluster.precision, watch)
        elif case.task == "train":
            figures = _train(reader, recipe.train, cluster, questions, watch)
        else:
            _predict(reader, cluster, questions, watch)
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            raise OutOfMemory(OUT_OF_MEMORY) from error
        raise
    stock = f"stock {reader.encoder.model.config._attn_implementation}"
    figures |= {
        "seconds": max(cluster.gather(watch.seconds)),
        "phases": watch.phases,
        "peak_memory_bytes": max(cluster.gather(watch.peak_bytes)),
        "precision": cluster.precision,
        "attention": reader.attention.backend if reader.encoder.fast and reader.attention else stock,
        "model_size": asdict(InMemory(reader, questions).model_size),
        "thread_settings": {"threads": torch.get_num_threads(), "spin_count": os.environ.get("GOMP_SPINCOUNT")},
    }
    cluster.on_main(lambda: write_json(path.with_name("result.json"), figures))
    cluster.close()


def _random_reader(recipe: Recipe, cluster: Cluster) -> Reader:
    """Draw the weights on the device, which for a large model takes a GPU a moment and a CPU half a minute."""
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


def _train(reader: Reader, train: TrainConfig, cluster: Cluster, questions: list[Features], watch: Stopwatch) -> Row:
    """Time one shuffled epoch over the questions that the baselines are timed on."""
    reader.choose_attention(cluster.device, DTYPES[cluster.precision], cluster)
    task = InMemory(reader, questions)
    task.collate = watch.as_data(task.collate)
    epoch = Schedule(train, len(questions)).steps_per_epoch
    train = replace(train, max_steps=2 * epoch + 1)
    stepper, timed = Stepper(task, train, cluster), range(epoch + 1, 2 * epoch + 1)
    watch.watch(reader, stepper.engine.optimizer)
    if watch.gpu:
        for step in timed:
            stepper.step(step)
    else:  # a first step begins with the largest micro-batch, so one more question for each process is enough
        short = Schedule(replace(train, global_batch_size=cluster.world_size), len(questions))
        schedule, stepper.schedule = stepper.schedule, short
        stepper.step(1)
        stepper.schedule = schedule
    cluster.wait()
    watch.start()
    results = [stepper.step(step) for step in timed]
    watch.stop()
    if cluster.world_size > 1:
        with profile() as profiler:
            stepper.step(2 * epoch + 1)
        events = [event for event in profiler.key_averages() if event.key.startswith(("gloo:", "nccl:"))]
        microseconds = sum(max(event.cpu_time_total, event.device_time_total) for event in events)
        watch.phases["communication"] = epoch * microseconds / 1e6
    return {"losses": [sum(cluster.gather(result[0].item())) for result in results], "fit": asdict(stepper.fit)}


def _predict(reader: Reader, cluster: Cluster, questions: list[Features], watch: Stopwatch) -> None:
    answerer = ReaderAnswerer(reader, cluster, cluster.precision)
    watch.watch(reader)
    answerer.probabilities(questions if watch.gpu else questions[:4])
    watch.start()
    answerer.probabilities(questions)
    watch.stop()
