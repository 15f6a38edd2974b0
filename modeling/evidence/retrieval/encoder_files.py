"""A sentence encoder's files: which revision they are, and how sentence-transformers would run them."""

import hashlib
import json
import os
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from mcreason.common.checksums import checksum
from mcreason.common.errors import UserError
from mcreason.common.hub import split_revision
from mcreason.modeling.backbones.pretrained import fetch_weights, find_file, resolve_commit

_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
"""The keys of sentence-transformers before it had `pooling_mode`, in the order in which it joins their vectors."""
_DESCRIPTIONS = (
    *("*config.json", "config_sentence_transformers.json", "modules.json", "[0-9]*_*/config.json"),
    *("tokenizer.json", "special_tokens_map.json", "added_tokens.json", "vocab.*", "merges.txt", "*.model"),
)
_ACTIVATIONS = ("Identity", "Tanh")


@dataclass(frozen=True)
class EncoderSettings:
    """The defaults are for a plain transformers model."""

    pooling: tuple[str, ...] = ("mean",)
    pools_prompt: bool = True
    max_length: int | None = None
    lower_case: bool = False
    query_prompt: str = ""
    sentence_prompt: str = ""
    projections: tuple[tuple[str, str], ...] = ()
    """The weights' file and the activation of each linear layer after the pooling."""


class EncoderFiles:
    def __init__(self, name: str) -> None:
        """`name` is a folder, a name on the Hub or `NAME@REVISION`. This downloads the weights, and loads none."""
        self.is_local = os.path.isdir(folder := os.path.expanduser(name))
        try:
            self.location = folder if self.is_local else f"{split_revision(name)[0]}@{resolve_commit(name)}"
            """The folder, or the name with its commit."""
            fetch_weights(self.location)
            self.settings = self._read_settings()
        except UserError as error:
            raise UserError(f"cannot use the sentence encoder {name}: {error}. The method bm25 needs none.") from error
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"the sentence encoder {name} has a damaged config file: {error!r}") from error

    def digest(self) -> str:
        """The same for encoders that give the same embeddings, wherever their folders are."""
        files = {name: checksum(Path(self.location, name)) for name in self._names()} if self.is_local else None
        return hashlib.sha256(json.dumps([files or self.location, asdict(self.settings)]).encode()).hexdigest()

    def copy_to(self, target: Path) -> None:
        """Copy a local encoder's own files, and nothing else that lies in its folder."""
        for name in self._names():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(Path(self.location, name), target / name)

    def file(self, name: str) -> Path:
        if not (path := find_file(self.location, name)):
            raise UserError(f"its {name} is missing")
        return path

    def _names(self) -> list[str]:
        folder = Path(self.location)
        weights = "model*.safetensors*" if any(folder.glob("model*.safetensors")) else "pytorch_model*.bin*"
        found = {path for pattern in (*_DESCRIPTIONS, weights) for path in folder.glob(pattern) if path.is_file()}
        return sorted({path.relative_to(folder).as_posix() for path in found} | set(dict(self.settings.projections)))

    def _json(self, name: str, required: bool = False) -> Any:
        path = self.file(name) if required else find_file(self.location, name)
        return json.loads(path.read_bytes()) if path else {}

    def _read_settings(self) -> EncoderSettings:
        if not (modules := self._json("modules.json")):
            return EncoderSettings()
        pooling, projections = {}, []
        for module in modules:
            kind, folder = module["type"].rpartition(".")[2], module["path"]
            if ".." in Path(folder).parts or Path(folder).is_absolute():
                raise UserError(f"its module {kind} lies outside its folder")
            if kind == "Pooling":
                pooling = self._json(f"{folder}/config.json", required=True)
            elif kind == "Dense":
                activation = self._json(f"{folder}/config.json", required=True)["activation_function"].split(".")[-1]
                if activation not in _ACTIVATIONS:
                    raise UserError(f"its activation {activation} is not supported")
                self.file(weights := f"{folder}/model.safetensors")
                projections.append((weights, activation))
            elif (kind, folder) != ("Transformer", "") and (kind != "Normalize" or module is not modules[-1]):
                raise UserError(f"its module {kind} in {folder or 'the top folder'} is not supported")
        modes = pooling.get("pooling_mode") or [mode for flag, mode in _POOLING_FLAGS.items() if pooling.get(flag)]
        modes = [modes] if isinstance(modes, str) else modes or ["mean"]
        if unknown := set(modes) - set(_POOLING_FLAGS.values()):
            raise UserError(f"its pooling {min(unknown)} is not supported")
        text, whole = self._json("sentence_bert_config.json"), self._json("config_sentence_transformers.json")
        prompts = whole.get("prompts") or {}
        default = prompts.get(whole.get("default_prompt_name")) or ""
        return EncoderSettings(
            pooling=tuple(modes),
            pools_prompt=pooling.get("include_prompt", True),
            max_length=text.get("max_seq_length"),
            lower_case=text.get("do_lower_case", False),
            query_prompt=prompts.get("query") or default,
            sentence_prompt=next(filter(None, map(prompts.get, ("document", "passage", "corpus"))), default),
            projections=tuple(projections),
        )
