"""Finding a backbone, checking it against the settings, and building its transformers model."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor
from transformers import AutoModel, AutoModelForSequenceClassification

from mcreason.common.checksums import verify_checksums
from mcreason.common.errors import UserError
from mcreason.common.files import read_json
from mcreason.modeling.backbones.adapters import layer_of
from mcreason.modeling.backbones.families import family_of
from mcreason.modeling.backbones.family import Family
from mcreason.modeling.backbones.labels import entailment_label
from mcreason.modeling.backbones.pretrained import BUILDING, adapter_refusal, load_config, load_model, load_tokenizer
from mcreason.modeling.config import MANIFEST, ModelConfig
from mcreason.modeling.heads.registry import head_class
from mcreason.modeling.inputs.features import Featurizer

log = logging.getLogger(__name__)

HEAD_WEIGHTS = "head.safetensors"
"""This and `MANIFEST` make a backbone's folder a saved model."""


def entailment_index(architecture: Any) -> int | None:
    return entailment_label(vars(architecture))


class Built(NamedTuple):
    model: Any
    pooler: dict[str, Tensor]
    """Taken out, as a parameter without a gradient breaks DDP and ZeRO-2. A saved model has it again."""
    entailment: dict[str, Tensor] | None
    """The weights of `Entailment`, if they were asked for and loaded."""


@dataclass
class Backbone:
    """All of a backbone but its weights."""

    architecture: Any
    tokenizer: Any

    @property
    def family(self) -> Family:
        return family_of(self.architecture)

    @classmethod
    def open(cls, config: ModelConfig, location: str | None = None) -> "Backbone":
        name = location or config.backbone
        architecture = load_config(name)
        if refusal := family_of(architecture).refusal(architecture):
            raise UserError(f"model.backbone: {name} is not supported: {refusal}")
        backbone = cls(architecture, load_tokenizer(name))
        backbone._check_tokenizer(name)
        backbone.check(config, name)
        for key, value in architecture.to_dict().items():
            if ("dropout" in key or key.endswith("_pdrop")) and type(value) in (int, float):
                setattr(architecture, key, config.dropout)
        return backbone

    def _check_tokenizer(self, name: str) -> None:
        tokenizer, rows = self.tokenizer, getattr(self.architecture, "vocab_size", None)
        template = self.family.template(tokenizer, as_pair=False) if tokenizer.is_fast else None
        if not rows and "text_config" in self.architecture.sub_configs:
            raise UserError(f"model.backbone: {name} is a multimodal model, and a backbone must be a text model alone")
        if not template or not rows:
            raise UserError(
                f"model.backbone: {name} is not an encoder such as DeBERTa, or a text decoder such as Llama: "
                "its tokenizer must give offsets and have start and separator tokens"
            )
        if len(tokenizer) > rows:  # which does no harm if the rest are special tokens that we never write
            used = {*tokenizer.get_vocab().values()} - {*tokenizer.all_special_ids}
            if max(*used, *template.start, *template.separator) >= rows:
                raise UserError(
                    f"model.backbone: the tokenizer of {name} has {len(tokenizer):,} tokens, but the model has "
                    f"embeddings for {rows:,}. They come from different models, or the embeddings were not resized."
                )

    def check(self, config: ModelConfig, name: str) -> None:
        """Refuse settings that this backbone cannot follow."""
        architecture, family = self.architecture, self.family
        if config.max_length > (limit := family.max_length(architecture) or config.max_length):
            raise UserError(f"model.max_length is {config.max_length}, but {name} takes at most {limit} tokens")
        if config.layout == "shared" and (refusal := family.sharing_refusal(architecture, config.max_length)):
            raise UserError(f"model.layout=shared does not work with {name}: {refusal}")
        if config.frozen_layers and not family.has_own_layers:
            raise UserError(f"model.frozen_layers: all layers of {name} share their weights, so none can be frozen")
        if (config.frozen_layers or 0) > architecture.num_hidden_layers:
            layers = architecture.num_hidden_layers
            raise UserError(f"model.frozen_layers is {config.frozen_layers}, but {name} has {layers} layers")
        if config.entailment and not family.classifier:
            raise UserError(f"model.entailment does not know the classifier of {name}, a {architecture.model_type}")
        if config.entailment and config.pretrained and entailment_index(architecture) is None:
            raise UserError(f"model.entailment needs an NLI classifier, and no label of {name} is called entailment")

    def featurizer(self, config: ModelConfig, head: Any = None) -> Featurizer:
        """`head` is the head or its class, where `config` is not to be trusted to name it."""
        return Featurizer(
            self.tokenizer,
            config.max_length,
            # The entailment logit needs a pair of segments, whatever the head.
            separate_question=(head or head_class(config)).separate_question and not config.entailment,
            template=self.family.template(self.tokenizer, as_pair=config.entailment),
            shared=config.layout == "shared",
            evidence_first=config.evidence_position == "first",
            omit=config.omit,
        )

    def build(self, weights: str | None, entailment: bool = False, **options: Any) -> Built:
        """The transformers model with fp32 weights from `weights`, or random ones. `options` go to the loader."""
        classifier = None
        if weights is None:
            with BUILDING:
                model = AutoModel.from_config(self.architecture, dtype=torch.float32, trust_remote_code=False)
        elif Path(weights, MANIFEST).is_file():
            model, classifier = self._from_saved(Path(weights), entailment, **options)
        elif entailment:
            whole = self._load(AutoModelForSequenceClassification, weights, **options)
            model, classifier = whole.base_model, self._classifier(whole)
        else:
            model = self._load(AutoModel, weights, optional="pooler.", **options)
        pooler = {}
        if getattr(model, "pooler", None) is not None:
            pooler, model.pooler = model.pooler.state_dict(prefix="pooler."), None
        self.family.prepare(model)
        return Built(model, pooler, classifier)

    def _load(self, kind: Any, name: str, optional: str | tuple[()] = (), **options: Any) -> Any:
        model, report = load_model(kind, name, config=self.architecture, dtype=torch.float32, **options)
        if getattr(model, "peft_config", None):  # transformers applies one that lies beside a config.json
            raise adapter_refusal(name)
        if missing := sorted(key for key in report["missing_keys"] if not key.startswith(optional)):
            raise UserError(
                f"model.backbone: {name} lacks {len(missing)} weights that its config.json calls for, "
                f"such as {missing[0]}"
            )
        layers = self.architecture.num_hidden_layers
        if any((layer_of(key) or 0) >= layers for key in report["unexpected_keys"]):
            log.warning(
                "The config.json of %s has %d layers, and its weights more. The rest are left out.", name, layers
            )
        return model

    def _classifier(self, whole: Any) -> dict[str, Tensor]:
        assert self.family.classifier
        dense, _, output = self.family.classifier
        logit = whole.get_submodule(output).weight.detach()[entailment_index(self.architecture)]
        return whole.get_submodule(dense).state_dict(prefix="dense.") | {"logit.weight": logit[None]}

    def _from_saved(self, folder: Path, entailment: bool, **options: Any) -> tuple[Any, dict[str, Tensor] | None]:
        verify_checksums(folder)
        manifest = read_json(folder / MANIFEST)
        renaming = {"key_mapping": {r"^encoder\.model\.": ""}} if manifest.get("format_version") == 1 else {}
        model = self._load(AutoModel, str(folder), optional="pooler.", **renaming, **options)
        if not entailment:
            return model, None
        if not manifest["model"].get("entailment"):
            raise UserError(f"model.entailment: {folder} was trained without it, and so has no NLI classifier")
        head = load_file(folder / HEAD_WEIGHTS)
        prefix = "entailment." if "entailment.logit.weight" in head else "head.entailment."
        return model, {name.removeprefix(prefix): value for name, value in head.items() if name.startswith(prefix)}
