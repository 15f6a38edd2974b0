"""A model as transformers' auto classes load it, with any PEFT adapter on it, for answering."""

import inspect
import re
import threading
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from mcreason.common.errors import UserError
from mcreason.common.process_group import Group
from mcreason.inference import batching
from mcreason.inference.peft_adapter import Adapter, read_adapter
from mcreason.modeling.backbones.pretrained import load_model, load_tokenizer, loading
from mcreason.modeling.kernels.linear import linear, onednn_is_faster


def tokenizer_of(name: str) -> Any:
    adapter = read_adapter(name)
    return load_tokenizer(adapter.base if adapter and not adapter.has_tokenizer else name)


class _FastestLinear(TorchFunctionMode):
    """For this thread, a stock model's linear layers go through `kernels.linear`."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return linear(*args) if function is F.linear and not kwargs else function(*args, **(kwargs or {}))


class TransformersModel:
    def __init__(self, auto_class: Any, name: str, config: Any, group: Group, precision: str) -> None:
        self.name, self.group, self.dtype = name, group, batching.answering_dtype(precision, group.device)
        self.adapter = adapter = read_adapter(name)
        self._task_ids = adapter is not None and _takes_task_ids(adapter)
        with batching.fitting(f"the weights of {name}", group.device):
            if adapter and not adapter.is_embedded:
                whole = _load_adapted(auto_class, adapter, config, self.dtype)
                self.model = whole.get_base_model()
            else:
                whole = self.model = _load_whole(auto_class, name, config, self.dtype)
            self._whole = whole.to(group.device).eval()
        self.config = self.model.config.get_text_config()
        self.embedded: int | None = getattr(self.config, "vocab_size", None)
        """How many tokens it has embeddings for."""
        self.parameters = inspect.signature(self.model.forward).parameters.keys()
        """What the model's forward pass takes."""
        self.virtual_tokens: int = (adapter and adapter.settings.get("num_virtual_tokens")) or 0
        """The positions that a learnt prompt takes from the text."""
        self.reads_alone = adapter is not None and not adapter.acts_on_each_token
        """Each sequence gets a pass of its own, one at a time. Some adapters mix a batch's rows, or set hooks."""
        self._lock = threading.Lock() if self.reads_alone else nullcontext()

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._lock, torch.no_grad(), _FastestLinear() if onednn_is_faster() else nullcontext():
            yield

    @contextmanager
    def trial(self) -> Iterator[None]:
        """`running` for a first pass, which shows whether this model can read text alone."""
        try:
            with batching.fitting(f"the weights of {self.name}", self.group.device), self.running():
                yield
        except UserError:
            raise
        except Exception as error:  # each architecture and adapter has its own
            said = (str(error).strip() or repr(error)).splitlines()[0]
            raise UserError(f"transformers loads {self.name}, but cannot run it on text ({said})") from error

    def logits(self, **inputs: Any) -> Tensor:
        """The model's own forward pass, adapter and all. Call it within `running`."""
        tokens = inputs["input_ids"]
        if "use_cache" in self.parameters:
            inputs["use_cache"] = False
        if self._task_ids:
            inputs["task_ids"] = tokens.new_zeros(len(tokens))
        if self.adapter:  # PEFT extends the mask over a learnt prefix
            inputs.setdefault("attention_mask", torch.ones_like(tokens))
        return self._whole(**inputs).logits


def _takes_task_ids(adapter: Adapter) -> bool:
    tasks = adapter.settings.get("num_tasks") or adapter.settings.get("n_tasks") or 0
    if tasks > 1:
        raise UserError(f"the adapter {adapter.folder} has {tasks} tasks, and a question does not say which is its own")
    return tasks == 1


def _load_whole(auto_class: Any, name: str, config: Any, dtype: torch.dtype, replaced: Container[str] = ()) -> Any:
    """`replaced` holds the names of weights that an adapter brings. Any other that is missing would be random."""
    model, report = load_model(auto_class, name, replaced, config=config, dtype=dtype)
    if missing := sorted(key for key in report["missing_keys"] if key not in replaced):
        also = ", and so does the adapter" if replaced else ""
        raise UserError(f"{name} is no whole {type(model).__name__}: it lacks the weight {missing[0]}{also}")
    return model


def _load_adapted(auto_class: Any, adapter: Adapter, config: Any, dtype: torch.dtype) -> Any:
    """The adapter is never merged: in 16 bits, that would round much of it away."""
    from peft import PeftModel, load_peft_weights

    folder = str(adapter.folder)
    if not any(adapter.folder.glob("adapter_model.*")):  # or PEFT would look for the folder on the Hub
        raise UserError(f"the adapter {folder} has no weights, such as adapter_model.safetensors")
    with loading(folder, "adapter"):
        stored = load_peft_weights(folder, device="cpu")
    prefix = "base_model." if adapter.settings.get("num_virtual_tokens") else "base_model.model."
    shapes = {key.removeprefix(prefix): value.shape for key, value in stored.items()}
    del stored
    model = _load_whole(auto_class, adapter.base, config, dtype, shapes)
    model.config.use_cache = False  # answering needs none, and some adapters refuse one
    with loading(folder, "adapter"), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # every process must draw the same rows for added tokens
        _resize_embeddings(model, adapter, shapes)
        # Only a mixture of adapters has others, and PEFT wants them named again.
        others = {"adapters": adapter.settings["adapters"]} if adapter.settings.get("adapters") else {}
        options: dict[str, Any] = {"torch_device": "cpu", "strict_adapter_check": "ignore"}
        adapted = PeftModel.from_pretrained(model, folder, **options, **others)
        report = adapted.load_adapter(folder, adapted.active_adapter, **options)  # only this call gives one
    # PEFT's own check would also refuse the second copy that it saves of a resized module.
    unused = [key for key in report.unexpected_keys if not re.search(r"\.(modules_to_save|original_module)\.", key)]
    for keys, fault in (report.missing_keys, "lacks the weight"), (unused, "has no place for its weight"):
        if keys:
            raise UserError(f"the adapter {folder} does not fit {adapter.base}: it {fault} {min(keys)}")
    return adapted


def _resize_embeddings(model: Any, adapter: Adapter, shapes: Mapping[str, torch.Size]) -> None:
    """Give them the rows that they had in training: as many as the adapter stores, or else as its tokenizer needs."""
    layers = model.get_input_embeddings(), model.get_output_embeddings()
    names = [name for name, module in model.named_modules() if any(module is layer for layer in layers)]
    keys = (f"{name}{wrapper}.weight" for name in names for wrapper in ("", ".base_layer", ".token_adapter.base_layer"))
    rows = len(layers[0].weight)
    if stored := [shapes[key][0] for key in keys if key in shapes]:
        wanted = stored[0]
    else:
        wanted = max(rows, len(load_tokenizer(str(adapter.folder)))) if adapter.has_tokenizer else rows
    if wanted != rows:
        model.resize_token_embeddings(wanted)
