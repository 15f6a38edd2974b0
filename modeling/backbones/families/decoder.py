"""Causal language models as backbones, through transformers."""

from typing import Any

from torch import Tensor

from mcreason.modeling.backbones.family import Family, mask_bias
from mcreason.modeling.inputs.template import Template

SHARING = (
    *("llama", "mistral", "qwen2", "qwen3", "smollm3", "olmo2", "gemma", "gemma2", "gemma3_text"),
    *("phi", "phi3", "gpt2", "gpt_neox"),
)
"""The model types that take any positions and mask. ALiBi or recurrent layers would ignore them, and leak options."""


class Decoder(Family):
    causal = True

    def template(self, tokenizer: Any, as_pair: bool) -> Template | None:
        """Parts are lines, which a language model reads better than special tokens."""
        newline = tokenizer.encode("\n", add_special_tokens=False)[-1:] or [tokenizer.eos_token_id]
        start = [] if tokenizer.bos_token_id is None else [tokenizer.bos_token_id]
        return None if None in newline else Template(start, newline, newline, causal=True)

    def sharing_refusal(self, config: Any, max_length: int) -> str | None:
        if config.model_type not in SHARING:
            return f"mcreason cannot give a {config.model_type} model the positions and the mask that it takes"
        if max_length > (getattr(config, "sliding_window", None) or max_length):
            return f"model.max_length is over its attention's window of {config.sliding_window} tokens"
        return None

    def run(self, model: Any, inputs: dict[str, Tensor], mask: Tensor) -> Tensor:
        """No real token sees the padding on its right, so it needs no mask."""
        return model(input_ids=inputs["input_ids"], use_cache=False).last_hidden_state

    def run_shared(self, model: Any, inputs: dict[str, Tensor], positions: Tensor, visible: Tensor) -> Tensor:
        bias = mask_bias(visible & (positions[:, :, None] >= positions[:, None]), model)
        return model(
            inputs["input_ids"], position_ids=positions, attention_mask=bias, use_cache=False
        ).last_hidden_state
