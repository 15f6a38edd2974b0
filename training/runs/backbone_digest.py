"""Knowing a backbone by its content, so that it may move between a stop and a resume, but not change."""

import hashlib
import json

from mcreason.common.checksums import checksum
from mcreason.common.errors import UserError
from mcreason.common.files import read_json
from mcreason.modeling.backbones.pretrained import fetch_weights, find_file

_DESCRIPTIONS = ("config.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
_VOCABULARIES = ("vocab.*", "merges.txt", "*.model")


def backbone_digest(name: str, weights: bool) -> str:
    """Return a digest of the files that transformers reads. `weights` says whether those count."""
    files = {file: path for file in (*_DESCRIPTIONS, "tokenizer.json") if (path := find_file(name, file))}
    if "config.json" not in files:
        raise UserError(f"the backbone {name} has no config.json")
    if "tokenizer.json" not in files:
        files |= {path.name: path for pattern in _VOCABULARIES for path in files["config.json"].parent.glob(pattern)}
    if weights:
        first = fetch_weights(name)
        for file in set(read_json(first)["weight_map"].values()) if first.suffix == ".json" else [first.name]:
            if not (path := find_file(name, file)):
                raise UserError(f"the backbone {name} lacks {file}")
            files[file] = path
    checksums = {file: checksum(path) for file, path in files.items()}
    return hashlib.sha256(json.dumps(checksums, sort_keys=True).encode()).hexdigest()
