"""CEGI's generator (section 4.1, Eq. 1 to 3), textual or factual, on GPT-2, a later decoder or BERT."""

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AutoModelForCausalLM, AutoModelForMaskedLM

from mcreason.common.errors import UserError
from mcreason.common.files import atomic_write, read_versioned, write_json
from mcreason.modeling.backbones.pretrained import BUILDING, load_config, load_model, load_tokenizer
from mcreason.modeling.evidence.generation.sequences import Example, GeneratorBatch, pack_examples
from mcreason.modeling.evidence.generation.transformer import (
    DECODER_TYPES,
    Bert,
    Decoder,
    Gpt2,
    Transformer,
    fp32_linear,
)
from mcreason.modeling.evidence.generation.vocabulary import Vocabulary
from mcreason.modeling.evidence.generator_config import GeneratorConfig

FORMAT_VERSION = 1
DESCRIPTION = "generator.json"
WEIGHTS = "model.safetensors"
OPTION_HEAD = "option_head.safetensors"

_DROPOUTS = {
    "gpt2": ("embd_pdrop", "attn_pdrop", "resid_pdrop"),
    "bert": ("hidden_dropout_prob", "attention_probs_dropout_prob"),
    **dict.fromkeys(DECODER_TYPES, ("attention_dropout", "resid_pdrop")),
}
_UNSUPPORTED = (
    "add_cross_attention",
    "attn_logit_softcapping",
    "final_logit_softcapping",
    "use_bidirectional_attention",
)


def check_backbone(config: GeneratorConfig) -> Any:
    """Refuse a backbone that cannot serve, without loading weights. Returns its transformers configuration."""
    found = load_config(config.backbone)
    if found.model_type not in _DROPOUTS:
        raise UserError(
            f"{config.backbone} is a {found.model_type} model, and a generator needs a GPT-2 or a BERT, "
            f"such as openai-community/gpt2, or a decoder of one of these types: {', '.join(DECODER_TYPES)}."
        )
    if found.model_type == "bert" and getattr(found, "position_embedding_type", "absolute") != "absolute":
        raise UserError(f"{config.backbone} has relative positions, which a generator cannot use.")
    for key in _UNSUPPORTED:
        if getattr(found, key, None):
            raise UserError(f"{config.backbone} sets {key} in its config.json, which a generator cannot use.")
    # Within a sliding window, and before long-context positions set in, every token attends as in a short text.
    limits = [getattr(found, key, None) for key in ("sliding_window", "original_max_position_embeddings")]
    limit = min(filter(None, [found.max_position_embeddings, *limits]))
    if config.max_prompt_length + config.max_length > limit:
        raise UserError(
            f"The generator's max_prompt_length ({config.max_prompt_length}) and max_length ({config.max_length}) "
            f"add up to more than the {limit} positions that {config.backbone} attends to."
        )
    return found


class Generator(nn.Module):
    """A language model that continues a prompt, with a head that scores options."""

    option_weight: float = 0.5
    """λ in Eq. 3."""
    learn_prompt: bool = False
    """Whether Eq. 1 covers the prompt as well as the target. BERT sees its whole prompt, and so ignores this."""
    gradient_checkpointing: bool = False

    def __init__(self, config: GeneratorConfig, model: Any, tokenizer: Any) -> None:
        """`model` is a causal language model or a BertForMaskedLM."""
        super().__init__()
        model_type = model.config.model_type
        self.config = config
        self.model = model
        runners: dict[str, Callable[[Any], Transformer]] = {"bert": Bert, "gpt2": Gpt2}
        self.transformer = runners.get(model_type, Decoder)(model)
        self.vocabulary = Vocabulary(
            tokenizer, model.config.vocab_size, config.max_prompt_length, config.max_length, model_type=model_type
        )
        with BUILDING:
            self.option_head = nn.Linear(model.config.hidden_size, 1, bias=False)
        # GPT-2's last states have entries in the hundreds, which a random head would turn into a large first loss.
        nn.init.zeros_(self.option_head.weight)
        self.train()

    @property
    def device(self) -> torch.device:
        return self.option_head.weight.device

    def collate(self, examples: Sequence[Example]) -> GeneratorBatch:
        return pack_examples([self.vocabulary.example(example) for example in examples], self.vocabulary.mask)

    def forward(self, batch: GeneratorBatch) -> Tensor:
        """Each example's loss (Eq. 3), [examples] in fp32."""
        at, ids = batch.target_at, batch.target_ids
        if self.learn_prompt:
            at, ids = torch.cat([at, batch.prompt_at]), torch.cat([ids, batch.prompt_ids])
        states = self._states(batch, torch.cat([at, batch.option_at.flatten()]))
        nll, count = self._nll(batch, states[: len(at)], at, ids)  # Eq. 1
        scores = fp32_linear(self.option_head, states[len(at) :]).view_as(batch.option_at)  # [examples, options]
        choice = F.cross_entropy(scores.masked_fill(~batch.option_mask, -math.inf), batch.labels, reduction="none")
        return nll / count + self.option_weight * choice

    def target_nll(self, batch: GeneratorBatch) -> tuple[Tensor, Tensor]:
        """The negative log-likelihood of each target, and its number of tokens with the end token: both [examples]."""
        return self._nll(batch, self._states(batch, batch.target_at), batch.target_at, batch.target_ids)

    def _states(self, batch: GeneratorBatch, at: Tensor) -> Tensor:
        def attend(index: int, qkv: Tensor) -> Tensor:
            query, kv = self.transformer.split(batch.padded(qkv))
            return self.transformer.attention(index, query, kv, batch.visible).index_select(0, batch.slots)

        checkpointing = self.gradient_checkpointing and self.training
        return self.transformer.states(batch.tokens, attend, at, checkpointing)

    def _nll(self, batch: GeneratorBatch, states: Tensor, at: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
        nll = F.cross_entropy(self.transformer.logits(states), ids, reduction="none")
        return batch.padded(nll, at).sum(1), batch.padded(torch.ones_like(ids), at).sum(1)

    @classmethod
    def from_backbone(cls, config: GeneratorConfig, **options: Any) -> "Generator":
        """A generator with fp32 weights and a new option head, in training mode. `options` go to the loader."""
        found = check_backbone(config)
        found.update({key: config.dropout for key in _DROPOUTS[found.model_type] if hasattr(found, key)})
        kind = AutoModelForMaskedLM if found.model_type == "bert" else AutoModelForCausalLM
        tokenizer = load_tokenizer(config.backbone)
        options |= {"config": found, "dtype": torch.float32, "use_safetensors": True}
        model, report = load_model(kind, config.backbone, **options)
        if missing := report["missing_keys"]:
            raise UserError(f"{config.backbone} is not a whole language model: it lacks {min(missing)}.")
        return cls(config, model, tokenizer)

    def save(self, folder: Path, state_dict: Mapping[str, Tensor] | None = None) -> None:
        """Write a folder that replaces `folder`, and that transformers can read too.

        `state_dict` holds weights by their `named_parameters()` name, which are saved in place of the module's own.
        """
        weights: dict[str, Tensor] = dict(self.named_parameters())  # A tied weight appears once.
        if unknown := set(state_dict or {}) - set(self.state_dict()):
            raise ValueError(f"the generator has no weights named {sorted(unknown)}")
        weights = {
            name.removeprefix("model."): (state_dict or {}).get(name, own).detach().float().cpu().contiguous()
            for name, own in weights.items()
        }
        with atomic_write(folder) as aside:
            aside.mkdir()
            save_file({"weight": weights.pop("option_head.weight")}, aside / OPTION_HEAD)
            save_file(weights, aside / WEIGHTS, metadata={"format": "pt"})
            self.model.config.save_pretrained(aside)
            self.vocabulary.tokenizer.save_pretrained(aside)
            digest = hashlib.sha256(f"{self.config.max_prompt_length} {self.config.max_length}".encode())
            for name in (WEIGHTS, "config.json", "tokenizer.json"):
                with (aside / name).open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
            content = {"fingerprint": digest.hexdigest(), "config": asdict(self.config)}
            write_json(aside / DESCRIPTION, {"format_version": FORMAT_VERSION, **content})

    @classmethod
    def load(cls, folder: Path) -> "Generator":
        """A saved generator, on the CPU and in evaluation mode. Its `config.backbone` is the folder."""
        description = read_versioned(folder / DESCRIPTION, FORMAT_VERSION)
        try:
            generator = cls.from_backbone(GeneratorConfig(**{**description["config"], "backbone": str(folder)}))
            generator.option_head.load_state_dict(load_file(folder / OPTION_HEAD))
        except (KeyError, TypeError, OSError, SafetensorError) as error:
            raise UserError(f"The generator in {folder} is damaged: {error}") from error
        return generator.eval()


def fingerprint(folder: Path) -> str:
    """A hash, made when the generator was saved, of all in it that decides what it writes."""
    description = read_versioned(folder / DESCRIPTION, FORMAT_VERSION)
    if "fingerprint" not in description:
        raise UserError(f"{folder / DESCRIPTION} is damaged: it has no fingerprint.")
    return str(description["fingerprint"])
