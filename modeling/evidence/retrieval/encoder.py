"""Texts to unit vectors, by a pretrained sentence encoder. It computes in fp32 on any device."""

import copy
from collections.abc import Callable, Sequence

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from mcreason.common.errors import UserError
from mcreason.modeling.backbones.pretrained import BUILDING, load_config, load_model, load_tokenizer
from mcreason.modeling.evidence.retrieval.encoder_files import EncoderFiles
from mcreason.modeling.inputs.bucketing import bucket_by_size

MAX_TOKENS = 512
"""Of a text, unless the encoder has a lower limit."""
BATCH_TOKENS = {"cpu": 1024, "cuda": 8192}


class SentenceEncoder:
    """A call changes nothing in it, so threads may share it."""

    def __init__(self, files: EncoderFiles, device: torch.device) -> None:
        from transformers import AutoModel

        self.settings, self.device, self.name = files.settings, device, files.location
        architecture, tokenizer = load_config(self.name), load_tokenizer(self.name)
        if architecture.is_encoder_decoder:
            raise UserError(f"the sentence encoder {self.name} is an encoder-decoder, which is not supported")
        with BUILDING, torch.random.fork_rng([]):  # a missing pooler is drawn at random, and a run must not notice
            model, report = load_model(AutoModel, self.name, dtype=torch.float32)
        if missing := [key for key in report["missing_keys"] if not key.startswith("pooler.")]:
            raise UserError(f"the weights of the sentence encoder {self.name} lack {min(missing)}")
        self.model = model.to(device).eval()
        self._projections = [
            ({key: value.float().to(device) for key, value in load_file(files.file(name)).items()}, activation)
            for name, activation in self.settings.projections
        ]
        positions = getattr(architecture, "max_position_embeddings", MAX_TOKENS + 2) - 2  # RoBERTa's start at 2
        self.max_length = min(MAX_TOKENS, self.settings.max_length or min(tokenizer.model_max_length, positions))
        self._pad = tokenizer.pad_token_id or 0
        self._splitter = copy.deepcopy(tokenizer.backend_tokenizer)
        self._splitter.no_padding()
        self._splitter.no_truncation()
        self._splitter.encode_special_tokens = True  # a user's "[SEP]" is text
        self._truncating = copy.deepcopy(self._splitter)
        self._truncating.encode_special_tokens = True
        self._truncating.enable_truncation(self.max_length)
        self.width = self.queries(["width"]).shape[1]

    def queries(self, texts: Sequence[str]) -> np.ndarray:
        return self._embed(texts, self.settings.query_prompt, lambda count: None)

    def sentences(self, texts: Sequence[str], advance: Callable[[int], object] = lambda count: None) -> np.ndarray:
        """`advance` is told how many texts each batch had."""
        return self._embed(texts, self.settings.sentence_prompt, advance)

    def last_tokens(self, text: str, count: int) -> str:
        offsets = self._splitter.encode(text, add_special_tokens=False).offsets
        return text[offsets[-count][0] :] if len(offsets) > count else text

    def _embed(self, texts: Sequence[str], prompt: str, advance: Callable[[int], object]) -> np.ndarray:
        cased = str.lower if self.settings.lower_case else str
        rows = [self._truncating.encode(cased(prompt + text)).ids or [self._pad] for text in texts]
        unpooled = 0
        if prompt and not self.settings.pools_prompt:
            special = self._truncating.encode(cased(prompt)).special_tokens_mask
            unpooled = len(special) - special[-1]
        vectors: dict[int, np.ndarray] = {}
        for batch in bucket_by_size(range(len(rows)), list(map(len, rows)), BATCH_TOKENS[self.device.type]):
            vectors.update(zip(batch, self._forward([rows[index] for index in batch], unpooled), strict=True))
            advance(len(batch))
        embeddings = np.stack([vectors[index] for index in range(len(rows))])
        if not np.isfinite(embeddings).all():
            raise UserError(f"the embeddings of {self.name} are not finite. Its weights may be damaged.")
        return embeddings

    @torch.no_grad()
    def _forward(self, rows: list[list[int]], unpooled: int) -> np.ndarray:
        """The first `unpooled` tokens are read, and left out of the pooling."""
        ids = pad_sequence(list(map(torch.tensor, rows)), batch_first=True, padding_value=self._pad).to(self.device)
        lengths = torch.tensor(list(map(len, rows)), device=self.device)[:, None]
        places = torch.arange(ids.shape[1], device=self.device)
        with torch.autocast(self.device.type, enabled=False):
            tokens = self.model(input_ids=ids, attention_mask=(places < lengths).long()).last_hidden_state
            mask = (places < lengths) & (places >= (lengths - 1).clamp(max=unpooled))
            vectors = torch.cat([pool(tokens, mask, mode) for mode in self.settings.pooling], dim=1)
            for weights, activation in self._projections:
                vectors = functional.linear(vectors, weights["linear.weight"], weights.get("linear.bias"))
                vectors = vectors.tanh() if activation == "Tanh" else vectors
            return functional.normalize(vectors, dim=1).cpu().numpy()


def pool(tokens: Tensor, mask: Tensor, mode: str) -> Tensor:
    """From [texts, tokens, width] to [texts, width], over the tokens in `mask`."""
    places = mask * torch.arange(1, mask.shape[1] + 1, device=mask.device)
    if mode in ("cls", "lasttoken"):
        chosen = (mask.long() if mode == "cls" else places).argmax(1)
        return tokens[torch.arange(len(tokens), device=tokens.device), chosen]
    if mode == "max":
        return tokens.masked_fill(~mask[..., None], -torch.inf).amax(1)
    weights = (places if mode == "weightedmean" else mask).to(tokens.dtype)[..., None]
    total = weights.sum(1)
    return (tokens * weights).sum(1) / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)
