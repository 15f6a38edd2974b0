"""Knowing a backbone by its content, so that it may move between a stop and a resume, but not change."""

import hashlib
import json
from pathlib import Path

from transformers.utils import cached_file

from mcreason.common.checksums import checksum
from mcreason.common.files import read_json
from mcreason.modeling.backbones.pretrained import loading

_DESCRIPTIONS = ("config.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
_VOCABULARIES = ("vocab.*", "merges.txt", "*.model")
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")


def backbone_digest(name: str, weights: bool) -> str:
    """Of the files that transformers reads, in a folder or from the Hub. `weights` says whether those count."""
    with loading(name):
        folder = Path(str(cached_file(name, "config.json"))).parent
        names = [file for file in _DESCRIPTIONS if _find(name, file)]
        if _find(name, "tokenizer.json"):
            names.append("tokenizer.json")
        else:
            names += sorted(path.name for pattern in _VOCABULARIES for path in folder.glob(pattern))
        if weights:
            names += _weight_files(name)
        checksums = {file: checksum(Path(str(cached_file(name, file)))) for file in names}
    return hashlib.sha256(json.dumps(checksums, sort_keys=True).encode()).hexdigest()


def _weight_files(name: str) -> list[str]:
    for file in _WEIGHTS:
        if path := _find(name, file):
            return sorted(set(read_json(Path(path))["weight_map"].values())) if file.endswith(".json") else [file]
    return []


def _find(name: str, file: str) -> str | None:
    return cached_file(
        name, file, _raise_exceptions_for_missing_entries=False, _raise_exceptions_for_connection_errors=False
    )
