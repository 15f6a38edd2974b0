"""Reading a checkpoint, and making a whole model of it with what its run knows. See docs/formats.md."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import xxhash
from safetensors import safe_open
from torch import Tensor

from mcreason.common.errors import DamagedFile, UserError
from mcreason.common.files import file_digest, read_json, read_versioned
from mcreason.common.process_group import Group
from mcreason.common.settings import nested
from mcreason.inference.locate import EVIDENCE, MODEL, RUN_RECORD, START, STATE, find_model, is_checkpoint, saved_in
from mcreason.modeling.backbones import adapters
from mcreason.modeling.backbones.backbone import Backbone
from mcreason.modeling.backbones.pretrained import BUILDING
from mcreason.modeling.config import ModelConfig
from mcreason.modeling.evidence.evidence_sources import EvidenceSource, given, open_source, open_sources, with_threshold
from mcreason.modeling.evidence.words import words_of_run
from mcreason.modeling.reader import Reader

FORMAT_VERSION = 2


def state_checksum(state: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(state, sort_keys=True).encode()).hexdigest()


def verify(path: Path) -> dict[str, Any]:
    """Return its state."""
    state = read_versioned(path / STATE, FORMAT_VERSION)
    if state.pop("checksum", None) != state_checksum(state):
        raise DamagedFile(f"{path / STATE} is damaged: its checksum does not match")
    for name, digest in state["files"].items():
        if not (path / name).is_file() or file_digest(path / name) != digest:
            raise DamagedFile(f"{path / name} is missing or damaged: its checksum does not match")
    return state


def tensors(path: Path) -> Iterator[tuple[str, str, Tensor]]:
    """Yield each tensor with its parameter's name and its kind, one in memory at a time."""
    for file_name in read_versioned(path / STATE, FORMAT_VERSION)["files"]:
        with safe_open(path / file_name, "pt") as file:
            for key in file.keys():  # noqa: SIM118
                kind, name = key.split("/", 1)
                yield name, kind, file.get_tensor(key)


def frozen_digest(weights: Mapping[str, Tensor]) -> str | None:
    """What a checkpoint keeps in place of the weights that are not trained, if there are any."""
    digest = xxhash.xxh3_128()
    for name in sorted(weights):
        digest.update(name.encode())
        digest.update(weights[name].cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest() if weights else None


class CheckpointModel:
    """A checkpoint in its run, which has the settings, the evidence and the way to any frozen weights."""

    def __init__(self, path: Path) -> None:
        self.path, self.run = path, path.resolve().parents[1]
        self.settings = read_json(self.run / RUN_RECORD).get("settings") or {}
        if "model.backbone" not in self.settings:
            raise DamagedFile(f"{self.run / RUN_RECORD} is damaged: it lacks the settings")
        self.best_model = saved_in(self.run)

    def manifest(self) -> dict[str, Any]:
        """As a saved model's. No temperature has been fitted to these weights."""
        tree = nested(self.settings)
        mend, sources = self.settings.get("data.mend", True), self.settings.get("evidence.sources", [])
        return {"format_version": FORMAT_VERSION, "model": tree["model"], "mend": mend, "evidence": sources}

    def backbone_files(self) -> str:
        """Where the backbone's config and tokenizer are."""
        return str(self.best_model or self.settings["model.backbone"])

    def sources(self, group: Group, opened: Mapping[str, EvidenceSource]) -> dict[str, EvidenceSource]:
        names = self.manifest()["evidence"]
        if self.best_model:
            return open_sources(self.best_model / EVIDENCE, names, group, opened)
        if self.settings.get("evidence.shared") and set(names) - {"given"}:
            raise UserError(f"{self.path} has its evidence in evidence.shared: it answers once its run has a `model`")
        stages, opened = self.run / EVIDENCE, {"given": given, **opened}
        sources = {name: opened.get(name) or open_source(stages / name / MODEL, group) for name in names}
        words_version = words_of_run(read_json(self.run / RUN_RECORD).get("defaults_version", 1))
        return with_threshold(sources, self.settings.get("evidence.min_relevance", 0), words_version)

    def weights(self, config: ModelConfig) -> dict[str, Tensor]:
        """Return all of a reader's, with any adapters merged."""
        digest = verify(self.path).get("frozen")
        trained = {name: value for name, kind, value in tensors(self.path) if kind == "weight"}
        if not digest:
            return trained
        origin = self._frozen_origin(config)
        bare = replace(config, backbone=origin, head="plain", entailment=False)
        with BUILDING, torch.random.fork_rng([]):
            reader = Reader(bare, Backbone.open(bare), pretrained=True)
        own = reader.encoder.named_parameters("encoder")
        frozen = {name: value.data for name, value in own if name not in trained}
        if frozen_digest(frozen) != digest:
            raise UserError(
                f"{self.path} holds only the weights that were trained, and {origin} no longer has the frozen ones "
                "that went with them. Give the run's `model` folder, which is whole."
            )
        return adapters.merged(reader, trained | frozen)

    def _frozen_origin(self, config: ModelConfig) -> str:
        if self.best_model and not config.lora.rank:  # merging would have changed them
            return str(self.best_model)
        start = str(kept) if (kept := self.run / START).is_dir() else self.settings.get("train.init_from")
        return str(find_model(start)) if start and not is_checkpoint(Path(start).expanduser()) else config.backbone
