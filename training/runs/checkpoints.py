"""Checkpoints that any backend writes, and that any backend and number of processes reads. See docs/formats.md."""

import logging
import re
import shutil
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import Tensor

from mcreason.common.errors import DamagedFile, UserError
from mcreason.common.files import atomic_write, file_digest, read_versioned, recover, write_json
from mcreason.inference.checkpoint import FORMAT_VERSION, state_checksum, tensors, verify
from mcreason.inference.locate import STATE
from mcreason.training.distributed.engine import MOMENTS, WEIGHT, Engine

log = logging.getLogger(__name__)

SHARD_BYTES = 128 * 2**20


def save(folder: Path, engine: Engine, progress: dict[str, Any], keep: int) -> None:
    """Write `folder/step-N`, a shard at a time. Every process must call this, and the main one writes."""
    cluster = engine.cluster
    state = {
        "format_version": FORMAT_VERSION,
        **progress,
        "optimizer_steps": engine.optimizer_steps(),
        "loss_scale": engine.loss_scale() if cluster.precision == "fp16" else None,
        "files": {},
    }
    target = folder / f"step-{progress['step']:08d}"
    with atomic_write(target) if cluster.is_main else nullcontext() as aside:
        if aside:
            aside.mkdir()
        for number, shard in enumerate(_shards(engine, weights_only=not state["optimizer_steps"])):
            if aside:
                path = aside / f"{number:04d}.safetensors"
                save_file({key: value.cpu().contiguous() for key, value in shard.items()}, path)
                state["files"][path.name] = file_digest(path)
            shard.clear()
        if aside:
            write_json(aside / STATE, {**state, "checksum": state_checksum(state)})
    if cluster.is_main:
        for old in _all(folder)[:-keep]:
            shutil.rmtree(old.rename(old.with_name(f".{old.name}.partial")))
    cluster.wait()


def _shards(engine: Engine, weights_only: bool) -> Iterator[dict[str, Tensor]]:
    shard: dict[str, Tensor] = {}
    size = 0
    for name in engine.parameters:
        for kind in (WEIGHT,) if weights_only else (WEIGHT, *MOMENTS):
            shard[f"{kind}/{name}"] = value = engine.read(name, kind)
            size += value.nbytes
            if size >= SHARD_BYTES:
                yield shard
                shard, size = {}, 0
    if shard:
        yield shard


def leaves_out_weights(path: Path) -> bool:
    return bool(read_versioned(path / STATE, FORMAT_VERSION).get("frozen"))


def newest(folder: Path, up_to: int | None = None) -> Path | None:
    """The newest whole checkpoint, or the newest up to that step. Damaged ones are renamed, not removed."""
    recover(folder)
    for path in reversed(_all(folder)):
        if up_to is not None and int(path.name.removeprefix("step-")) > up_to:
            continue
        try:
            verify(path)
            return path
        except DamagedFile as error:
            kept = path.with_name(f"damaged-{path.name}")
            shutil.rmtree(kept, ignore_errors=True)
            path.rename(kept)
            log.warning("%s. That checkpoint is now %s, and the run goes back to the one before, if any.", error, kept)
    return None


def load(path: Path, engine: Engine, frozen: str | None = None) -> dict[str, Any]:
    """Put a verified checkpoint into `engine`, whose frozen weights have that digest, and return its state."""
    state = read_versioned(path / STATE, FORMAT_VERSION)
    if state.get("frozen") != frozen:
        raise UserError(
            f"{path} was trained on other frozen weights than the model now has. Put model.backbone and "
            "train.init_from back as they were, or set output=NEW_FOLDER to start afresh."
        )
    engine.set_optimizer_steps(state["optimizer_steps"])
    missing = set(engine.parameters)
    for name, kind, value in tensors(path):
        if name not in engine.parameters or engine.parameters[name].shape != value.shape:
            raise UserError(f"{path} is a checkpoint of another model: {name} does not fit")
        engine.write(name, kind, value)
        missing.discard(name)
    if missing:
        raise UserError(f"{path} is a checkpoint of another model: it lacks {min(missing)}")
    if state["loss_scale"] and engine.cluster.precision == "fp16":
        engine.set_loss_scale(**state["loss_scale"])
    return state


def _all(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("step-*") if re.fullmatch(r"step-\d+", path.name))
