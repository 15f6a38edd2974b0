"""What the folder of a PEFT adapter says of itself. It loads no torch."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from mcreason.common.errors import UserError
from mcreason.common.files import read_json
from mcreason.common.hub import ADAPTER_CONFIG


class Adapter(NamedTuple):
    folder: Path
    settings: dict[str, Any]
    """The content of its adapter_config.json."""

    @property
    def is_embedded(self) -> bool:
        """Whether the folder holds its base model too. transformers then loads both by itself."""
        weights = [*self.folder.glob("model*.safetensors"), *self.folder.glob("pytorch_model*.bin")]
        return (self.folder / "config.json").is_file() and bool(weights)

    @property
    def base(self) -> str:
        """The base model's folder, or its name on the Hub with any revision."""
        if self.is_embedded:
            return str(self.folder)
        name, revision = self.settings.get("base_model_name_or_path"), self.settings.get("revision")
        if not name or not isinstance(name, str):
            raise UserError("it names none")
        name = os.path.expanduser(name)
        return f"{name}@{revision}" if revision and not os.path.isdir(name) else name

    @property
    def own_config(self) -> dict[str, Any]:
        """The content of any config.json beside the adapter. A classifier's may have labels that its base lacks."""
        return read_json(path) if (path := self.folder / "config.json").is_file() else {}

    @property
    def acts_on_each_token(self) -> bool:
        """Whether it is known to treat a token alike in any row or batch: LoRA, unless a phrase turns that on."""
        return self.settings.get("peft_type") == "LORA" and not self.settings.get("alora_invocation_tokens")

    @property
    def has_tokenizer(self) -> bool:
        return (self.folder / "tokenizer_config.json").is_file()


def read_adapter(location: str | Path) -> Adapter | None:
    path = Path(location, ADAPTER_CONFIG)
    return Adapter(path.parent, read_json(path)) if path.is_file() else None


def base_of(name: str) -> str:
    """Return an adapter's base model, or any other model itself."""
    return adapter.base if (adapter := read_adapter(name)) else name
