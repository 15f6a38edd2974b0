"""How preparing data, resuming and saving grow with the job, and what LoRA saves.

python -m mcreason.benchmarks.scale data [--count 250000]
python -m mcreason.benchmarks.scale checkpoint RECIPE [KEY=VALUE ...] [--pretrained]
python -m mcreason.benchmarks.scale lora RECIPE [KEY=VALUE ...] [--pretrained]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from mcreason.benchmarks.case import InMemory
from mcreason.common.errors import UserError
from mcreason.data.sources import Source
from mcreason.modeling.backbones.backbone import Backbone
from mcreason.modeling.reader import Reader
from mcreason.training.config.loading import load_recipe, parse_overrides
from mcreason.training.config.loop_config import LoopConfig
from mcreason.training.distributed.cluster import Cluster
from mcreason.training.distributed.memory import peak_bytes
from mcreason.training.feature_cache import FeatureSet
from mcreason.training.loop.schedule import Schedule
from mcreason.training.loop.stepper import Stepper
from mcreason.training.planning import synthetic
from mcreason.training.runs import checkpoints

LORA_RANK = 8


def _own_bytes() -> int:
    """Leaves out mapped files, which the system drops when it needs the room."""
    info = psutil.Process().memory_info()
    return info.rss - getattr(info, "shared", 0)


def measure(work: Callable[[], object]) -> dict[str, float]:
    before, finished = _own_bytes(), threading.Event()
    samples = [before]

    def sample() -> None:
        while not finished.wait(0.02):
            samples.append(_own_bytes())

    threading.Thread(target=sample, daemon=True).start()
    began, computed = time.perf_counter(), time.process_time()
    work()
    finished.set()
    return {
        "seconds": round(time.perf_counter() - began, 3),
        "cpu_seconds": round(time.process_time() - computed, 3),
        "extra_megabytes": round((max(*samples, _own_bytes()) - before) / 2**20),
    }


def data(name: str, overrides: dict[str, Any], count: int) -> dict[str, Any]:
    recipe = load_recipe(name, overrides)
    featurizer = Backbone.open(recipe.model).featurizer(recipe.model)
    FeatureSet(Source("logic:dev"), featurizer)  # the imports

    def at(size: int) -> dict[str, Any]:
        source = Source("logic:train", size)
        schedule = Schedule(LoopConfig(), size)
        figures = {"prepare": measure(lambda: FeatureSet(source, featurizer))}
        features = FeatureSet(source, featurizer)
        return {**figures, "last_batch": measure(lambda: features.take(schedule.indices(schedule.steps_per_epoch)))}

    return {str(size): at(size) for size in (count // 10, count)}


def checkpoint(name: str, overrides: dict[str, Any], folder: Path, pretrained: bool = False) -> dict[str, Any]:
    """One optimizer step on two generated questions, one at a time, and then a save and a load."""
    recipe = load_recipe(name, {"train.global_batch_size": 2, "train.micro_batch_size": 1, **overrides})
    backbone = Backbone(synthetic.architecture(recipe.model.backbone), synthetic.word_tokenizer())
    questions = synthetic.questions(synthetic.lengths_for(recipe), False, recipe.train.global_batch_size)
    features = list(map(backbone.featurizer(recipe.model), questions))
    reader = Reader(recipe.model, Backbone.open(recipe.model) if pretrained else backbone, pretrained)
    cluster = Cluster(recipe.train)
    stepper = Stepper(InMemory(reader, features), recipe.train, cluster)
    loss, norm = stepper.step(1)[:2]
    figures = {
        "parameters": stepper.task.shape.parameters,
        "trained_parameters": stepper.task.shape.trained_parameters,
        "step": {"loss": loss.item(), "grad_norm": norm.item(), "peak_megabytes": peak_bytes(cluster.device) // 2**20},
        "save": measure(lambda: checkpoints.save(folder, stepper.engine, {"step": 1}, keep=1)),
        "verify_and_load": measure(lambda: checkpoints.load(checkpoints.newest(folder) or folder, stepper.engine)),
    }
    size = sum(path.stat().st_size for path in folder.glob("step-*/*"))
    return {**figures, "megabytes_on_disk": round(size / 2**20, 3)}


def lora(name: str, overrides: list[str], pretrained: bool) -> dict[str, Any]:
    """`checkpoint` with and without adapters, each in a process of its own so that its peak is its own."""
    rank = load_recipe(name, parse_overrides(overrides)).model.lora.rank or LORA_RANK
    figures = {}
    for kind, setting in ("full", "null"), ("lora", rank):
        words = [
            "checkpoint",
            name,
            *overrides,
            f"model.lora.rank={setting}",
            *(["--pretrained"] if pretrained else []),
        ]
        done = subprocess.run([sys.executable, "-m", "mcreason.benchmarks.scale", *words], stdout=subprocess.PIPE)
        if done.returncode:
            raise UserError(f"measuring {kind} training ended with exit code {done.returncode}")
        figures[kind] = json.loads(done.stdout)
    full, adapted = figures["full"], figures["lora"]
    return {
        **figures,
        "rank": rank,
        "memory_share": round(adapted["step"]["peak_megabytes"] / full["step"]["peak_megabytes"], 4),
        "checkpoint_share": round(adapted["megabytes_on_disk"] / full["megabytes_on_disk"], 4),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m mcreason.benchmarks.scale")
    parser.add_argument("what", choices=("data", "checkpoint", "lora"))
    parser.add_argument("recipe", nargs="?", default="quickstart")
    parser.add_argument("overrides", metavar="KEY=VALUE", nargs="*", help="such as model.lora.rank=16")
    parser.add_argument("--count", type=int, default=250_000, help="questions; a tenth of them is measured too")
    parser.add_argument("--pretrained", action="store_true", help="load the backbone's weights; random by default")
    given = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MCREASON_CACHE"] = folder
        try:
            overrides = parse_overrides(given.overrides)
            if given.what == "data":
                figures = data(given.recipe, overrides, given.count)
            elif given.what == "checkpoint":
                figures = checkpoint(given.recipe, overrides, Path(folder), given.pretrained)
            else:
                figures = lora(given.recipe, given.overrides, given.pretrained)
        except UserError as error:
            parser.exit(2, f"error: {error}\n")
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
