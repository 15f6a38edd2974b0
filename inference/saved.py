"""A saved model: a folder with all that it takes to answer, whose backbone transformers loads. See docs/formats.md."""

import copy
import math
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.overrides import TorchFunctionMode

from mcreason import __version__
from mcreason.common.checksums import verify_checksums
from mcreason.common.errors import DamagedFile, UserError
from mcreason.common.files import read_versioned, write_json
from mcreason.inference import stock_head
from mcreason.inference.checkpoint import CheckpointModel
from mcreason.inference.locate import is_checkpoint
from mcreason.modeling.backbones import adapters
from mcreason.modeling.backbones.backbone import HEAD_WEIGHTS, Backbone
from mcreason.modeling.backbones.pretrained import BUILDING
from mcreason.modeling.backbones.skeleton import for_answering
from mcreason.modeling.config import MANIFEST as MANIFEST
from mcreason.modeling.config import ModelConfig
from mcreason.modeling.heads.base import Head
from mcreason.modeling.heads.registry import HEADS, import_head
from mcreason.modeling.reader import Reader

FORMAT_VERSION = 3
WEIGHTS = "model.safetensors"
EVIDENCE = "evidence"
_BACKBONE = "encoder.model."
_POOLER = f"{_BACKBONE}pooler."


def save_reader(folder: Path, reader: Reader, weights: Mapping[str, Tensor], details: Mapping[str, Any]) -> None:
    """`weights` take the place of the reader's own parameters of those names."""
    model = reader.encoder.model
    whole = {name: weights.get(name, own).detach().float().cpu() for name, own in reader.named_parameters()}
    whole = {name: weight.contiguous() for name, weight in adapters.merged(reader, whole).items()}
    stock = stock_head.for_saved_model(reader, whole, details)
    backbone = {name.removeprefix(_BACKBONE): whole.pop(name) for name in list(whole) if name.startswith(_BACKBONE)}
    save_file(backbone | reader.pooler_weights | stock.tensors, folder / WEIGHTS, metadata={"format": "pt"})
    save_file(whole, folder / HEAD_WEIGHTS)
    architecture = copy.deepcopy(reader.backbone.architecture)
    architecture.update({"architectures": [type(model).__name__], "dtype": "float32"} | stock.config)
    architecture.save_pretrained(folder)
    reader.backbone.tokenizer.save_pretrained(folder)
    manifest = {"format_version": FORMAT_VERSION, "mcreason": __version__, "model": asdict(reader.config)}
    write_json(folder / MANIFEST, {**manifest, **details})


def read_manifest(folder: Path) -> dict[str, Any]:
    """This and `load_reader` also take a checkpoint."""
    if is_checkpoint(folder):
        manifest = CheckpointModel(folder).manifest()
    else:
        manifest = read_versioned(folder / MANIFEST, FORMAT_VERSION)
    if missing := {"model", "mend", "evidence"} - manifest.keys():
        raise DamagedFile(f"{folder / MANIFEST} is damaged: it lacks {min(missing)}")
    temperature = manifest.setdefault("temperature", 1.0)
    if not isinstance(temperature, int | float) or not 0 < temperature < math.inf:
        raise DamagedFile(f"{folder / MANIFEST} is damaged: its temperature is not a positive number")
    cegi = manifest["model"].get("cegi") if isinstance(manifest["model"], dict) else None
    if isinstance(cegi, dict) and "token_limit" in cegi:  # version 1's name
        cegi["activation_clamp"] = cegi.pop("token_limit")
    return manifest


def read_weights(folder: Path) -> dict[str, Tensor]:
    """By their names in a reader. It checks the whole folder for damage first."""
    version = read_manifest(folder)["format_version"]
    verify_checksums(folder)
    weights = _read(folder / WEIGHTS)
    if version == 1:
        return weights
    backbone = {_BACKBONE + name: each for name, each in weights.items() if not name.startswith(stock_head.STOCK_ONLY)}
    return backbone | _read(folder / HEAD_WEIGHTS)


def _read(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise DamagedFile(f"{path} is missing or damaged: {error}") from error


class _NoRandomInit(TorchFunctionMode):
    """Leaves new weights as they were allocated. Unlike transformers' `no_init_weights`, it holds for one thread."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(function, "__name__", "")
        # Only those of `torch.nn.init`. A truncated normal calls the tensor's own method until the values fit.
        if name in ("uniform_", "normal_", "kaiming_uniform_") and function is not getattr(Tensor, name, None):
            return args[0] if args else kwargs["tensor"]
        return function(*args, **kwargs)


def load_reader(folder: Path, head: type[Head] | str | None = None, *, skeleton: bool = False) -> Reader:
    """A model with an outside head loads only if the caller names its class, since importing that runs its code.

    With `skeleton` it loads sooner, and may serve only to answer on a CPU.
    """
    checkpoint = CheckpointModel(folder) if is_checkpoint(folder) else None
    weights = {} if checkpoint else read_weights(folder)
    try:
        config = TypeAdapter(ModelConfig).validate_python(read_manifest(folder)["model"])
    except ValidationError as error:
        raise DamagedFile(f"{folder / MANIFEST} is damaged: {error.errors()[0]['msg']}") from error
    for name in "config.json", "tokenizer.json", "tokenizer_config.json":
        if not checkpoint and not (folder / name).is_file():
            raise DamagedFile(f"{folder / name} is missing")
    kind = _outside_head(folder, config, head)
    location = str(folder)
    if checkpoint:
        weights, location = checkpoint.weights(config), checkpoint.backbone_files()
    with BUILDING, _NoRandomInit():  # a head may draw for itself, from the numbers that a run in another thread uses
        backbone = Backbone.open(config, location)
        backbone = for_answering(backbone, config) if skeleton else backbone
        reader = Reader(config, backbone, pretrained=False, head=kind, with_adapters=False)
    fill(reader, weights, folder)
    return reader.eval()


def _outside_head(folder: Path, config: ModelConfig, named: type[Head] | str | None) -> type[Head] | None:
    if config.head in HEADS:
        return None
    if named is None:
        raise UserError(
            f"the model in {folder} has the head {config.head}, and loading it would run that code. If you trust it, "
            f'name it: --head {config.head}, or head="{config.head}" in Python.'
        )
    if not isinstance(named, str) and not (isinstance(named, type) and issubclass(named, Head)):
        raise UserError(f"head must be a subclass of mcreason.Head, or its name as package.module:Class, not {named!r}")
    kind = import_head(named) if isinstance(named, str) else named
    if kind.__name__ != config.head.partition(":")[2] and named != config.head:  # its module may have moved
        raise UserError(f"the model in {folder} has the head {config.head}, not {kind.__name__}")
    return kind.variant(config)


def fill(reader: Reader, weights: Mapping[str, Tensor], origin: Path) -> None:
    """Give `reader` the weights of a whole model, which must be all of its own and no others. Adapters start anew."""
    pooler = {name.removeprefix(_BACKBONE): value for name, value in weights.items() if name.startswith(_POOLER)}
    given = {name: value for name, value in weights.items() if not name.startswith(_POOLER)}
    own = {stock: value for name, value in reader.named_parameters() if (stock := adapters.stock_name(name))}
    for name in sorted(given.keys() | own.keys()):
        if name not in given or name not in own or given[name].shape != own[name].shape:
            partial = not any("embed" in name or "wte" in name for name in given)
            hint = " A checkpoint holds no frozen weights: give its run's model." if partial else ""
            raise UserError(f"the weights in {origin} are those of another model: {name} does not fit.{hint}")
    for name, parameter in own.items():
        parameter.data.copy_(given[name])
    reader.restart_adapters()
    reader.pooler_weights |= pooler
