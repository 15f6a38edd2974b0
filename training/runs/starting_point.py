"""`train.init_from`: the saved model or checkpoint whose weights a run starts from."""

import hashlib
from contextlib import suppress
from pathlib import Path

from torch import Tensor

from mcreason.common.checksums import checksum, verify_checksums
from mcreason.common.errors import UserError
from mcreason.common.files import atomic_write, link_tree
from mcreason.inference import checkpoint, saved
from mcreason.inference.locate import find_model, is_checkpoint
from mcreason.modeling.backbones import adapters
from mcreason.modeling.reader import Reader
from mcreason.training.distributed.engine import WEIGHT
from mcreason.training.runs.init_from import model_settings
from mcreason.training.runs.names import START


class StartingPoint:
    def __init__(self, name: str, kept: bool = False) -> None:
        """Finds and verifies it, and loads no weights. `kept` marks a run's own links to it."""
        self.kept = kept
        self.path = Path(name).expanduser()
        self.is_checkpoint = is_checkpoint(self.path)
        self.frozen: str | None = None
        """For a checkpoint that leaves its frozen weights to the backbone, their digest."""
        if self.is_checkpoint:
            self.frozen = checkpoint.verify(self.path).get("frozen")
        else:
            self.path = find_model(name)
            saved.read_manifest(self.path)
            verify_checksums(self.path)

    @classmethod
    def of_run(cls, folder: Path, name: str) -> "StartingPoint":
        """Prefer what the run in `folder` has kept, as the model `name` may have moved, changed or gone."""
        with suppress(UserError):
            return cls(str((folder / START).absolute()), kept=True)
        return cls(name)

    def keep(self, folder: Path) -> None:
        """Link it into a run's folder. No checkpoint has the frozen weights, so resuming needs them from here."""
        if not self.kept:
            with atomic_write(folder / START) as aside:
                link_tree(self.path, aside)

    def digest(self) -> str:
        sums = [checksum(path) for path in sorted(self.path.glob("*.safetensors"))]
        return hashlib.sha256(" ".join(sums).encode()).hexdigest()

    def fill(self, reader: Reader) -> None:
        if not self.is_checkpoint:
            saved.fill(reader, saved.read_weights(self.path), self.path)
            return
        weights = {name: value for name, kind, value in checkpoint.tensors(self.path) if kind == WEIGHT}
        if self.frozen:
            rest = {name: value.data for name, value in reader.named_parameters() if name not in weights}
            has_values = not any(value.is_meta for value in rest.values())  # a run's first check has only shapes
            if has_values and checkpoint.frozen_digest(rest) != self.frozen:
                raise UserError(
                    f"train.init_from: {self.path} holds only the weights that were trained, and this recipe's model "
                    "does not have the frozen ones that went with them. Give that run's `model` folder, which is whole."
                )
            weights |= rest
        if all(adapters.stock_name(name) for name in weights):
            saved.fill(reader, weights, self.path)
        else:
            self._fill_with_adapters(reader, weights)

    def _fill_with_adapters(self, reader: Reader, weights: dict[str, Tensor]) -> None:
        """A checkpoint's adapters are not merged, so they are the same function only at the same rank and scale."""
        own = dict(reader.named_parameters())
        fits = own.keys() == weights.keys() and all(own[name].shape == weights[name].shape for name in own)
        same_scale = self.kept or model_settings(str(self.path)).get("model.lora.scale") == reader.config.lora.scale
        if not (fits and same_scale):
            raise UserError(
                f"train.init_from: {self.path} holds adapters, which need the head and the model.lora settings of its "
                "run. Give that run's `model` folder, where they are merged."
            )
        for name, parameter in own.items():
            parameter.data.copy_(weights[name])
