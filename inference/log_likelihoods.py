"""A causal language model's log-likelihoods of continuations. R rows of L tokens make a batch, with T targets."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, AutoModelForMultimodalLM
from transformers.models.auto import modeling_auto

from mcreason.common.errors import UserError
from mcreason.common.process_group import Group
from mcreason.inference import batching
from mcreason.inference.locate import cannot_answer
from mcreason.inference.peft_adapter import base_of
from mcreason.inference.prefix_tree import PrefixTree, Request, build_trees
from mcreason.inference.transformers_model import TransformersModel
from mcreason.modeling.backbones.family import mask_bias
from mcreason.modeling.backbones.pretrained import load_config

MAX_LENGTH = 8192
"""Tokens in a prompt with its option, if the model takes that many. A mask's memory grows with the square."""
MAX_NODES = 4096
LOGITS_AT_ONCE = 2**23 - 2**16
"""Under 32 MiB, above which the C allocator would map new pages for every part."""

SHARE_PREFIXES = (
    *("llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe", "gemma", "gemma2", "gemma3_text"),
    *("gemma3", "phi3", "olmo2", "smollm3", "gpt2", "gpt_neox"),
)
"""The model types known to go by the given positions and mask alone. ALiBi and recurrent layers do not.

Any other type takes the plain path: its own forward pass, once for each option.
"""

_AUTO_CLASSES = (
    (AutoModelForCausalLM, modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES),
    (AutoModelForImageTextToText, modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES),
    (AutoModelForMultimodalLM, modeling_auto.MODEL_FOR_MULTIMODAL_LM_MAPPING_NAMES),
)


class LanguageModel(TransformersModel):
    def __init__(self, name: str, group: Group, precision: str = "auto") -> None:
        config = load_config(base_of(name))
        auto_class = next((each for each, types in _AUTO_CLASSES if config.model_type in types), None)
        if auto_class is None or config.is_encoder_decoder:
            raise cannot_answer(name)
        super().__init__(auto_class, name, config, group, precision)
        self._check_causal()
        self.max_length = _max_length(self.config) - self.virtual_tokens
        self.max_shared_length = 0
        """Longer requests are computed one by one, since a tree's mask would replace the model's sliding window."""
        if self.model.config.model_type in SHARE_PREFIXES and not self.reads_alone:
            self.max_shared_length = getattr(self.config, "sliding_window", None) or self.max_length

    def _check_causal(self) -> None:
        """A model whose tokens see those after them would read each option's tokens as it predicts them."""
        tokens = torch.tensor([[3, 4, 5, 6], [3, 4, 7, 8]], device=self.group.device)
        with self.trial():
            first, second = self.logits(input_ids=tokens)[:, -4:-2].float()
        tolerance = 1e-4 if self.dtype == torch.float32 else 0.1
        if (first - second).abs().max() > tolerance * first.abs().max():
            raise UserError(f"{self.name} is no causal language model: its tokens see those that follow them")

    def log_likelihoods(self, requests: Sequence[Request]) -> list[float]:
        """For each request, the sum over its continuation's tokens."""
        if not requests:
            return []
        longest = max(len(request.tokens) for request in requests)
        token_bytes = batching.bytes_per_token(self.config, max(longest, MAX_NODES // 4))
        budget = batching.token_budget(self.group, token_bytes)
        shared = {index: each for index, each in enumerate(requests) if len(each.tokens) <= self.max_shared_length}
        trees = build_trees(shared, min(budget, MAX_NODES), break_even=6 * batching.width_of(self.config))
        found = self._run(trees, budget, self._score_trees)
        if rest := [index for index in range(len(requests)) if index not in shared]:
            chains = [PrefixTree() for _ in rest]
            for chain, index in zip(chains, rest, strict=True):
                chain.add(index, requests[index])
            with_logits = token_bytes + 8 * self.config.vocab_size
            budget = 1 if self.reads_alone else budget * token_bytes // with_logits
            found |= self._run(chains, budget, self._score_chains)
        if not all(map(math.isfinite, found.values())):
            raise batching.not_finite(self.dtype)
        return [found[index] for index in range(len(requests))]

    def _run(
        self, trees: list[PrefixTree], budget: int, score: Callable[[list[PrefixTree]], Tensor]
    ) -> dict[int, float]:
        def work(batch: list[int]) -> list[dict[int, float]]:
            chosen = [trees[index] for index in batch]
            with self.running():
                terms = iter(score(chosen).tolist())
            sums: list[dict[int, float]] = [{} for _ in chosen]
            for tree, totals in zip(chosen, sums, strict=True):
                for target in tree.targets:
                    totals[target.request] = totals.get(target.request, 0.0) + next(terms)
            return sums

        results = batching.map_in_batches(self.group, list(map(len, trees)), budget, work)
        return {index: total for totals in results for index, total in totals.items()}

    def _score_trees(self, trees: list[PrefixTree]) -> Tensor:
        """Each target's log-probability, [T]. The output layer sees only the nodes that predict one."""
        ends = self._padded([tree.ends for tree in trees])
        nodes = torch.arange(ends.shape[1], device=ends.device)
        ends = torch.maximum(ends, nodes + 1)  # padding sees itself
        visible = (nodes[:, None] >= nodes) & (nodes[:, None] < ends[:, None, :])  # [R, L, L]
        hidden = self.model.base_model(
            input_ids=self._padded([tree.tokens for tree in trees]),
            position_ids=self._padded([tree.positions for tree in trees]),
            attention_mask=mask_bias(visible, self.model),
            use_cache=False,
        ).last_hidden_state
        return self._score_targets(trees, hidden, 0, self._logits)

    def _padded(self, rows: list[list[int]]) -> Tensor:
        return pad_sequence(list(map(torch.tensor, rows)), batch_first=True).to(self.group.device)

    def _logits(self, hidden: Tensor) -> Tensor:
        logits = self.model.get_output_embeddings()(hidden)
        cap = getattr(self.model.config, "final_logit_softcapping", None)
        return cap * torch.tanh(logits / cap) if cap else logits

    def _score_chains(self, chains: list[PrefixTree]) -> Tensor:
        """`_score_trees` for trees of one request, by the model's own forward pass. Right padding needs no mask."""
        tokens = self._padded([[*chain.tokens, chain.targets[-1].token] for chain in chains])
        options = {}
        if "logits_to_keep" in self.parameters:
            options["logits_to_keep"] = tokens.shape[1] - min(chain.targets[0].node for chain in chains)
        logits = self.logits(input_ids=tokens, **options)
        return self._score_targets(chains, logits, tokens.shape[1] - logits.shape[1], lambda rows: rows)

    def _score_targets(
        self, trees: list[PrefixTree], states: Tensor, first_node: int, to_logits: Callable[[Tensor], Tensor]
    ) -> Tensor:
        places = [(row, each.node - first_node, each.token) for row, tree in enumerate(trees) for each in tree.targets]
        terms = []
        for part in torch.tensor(places, device=states.device).split(max(1, LOGITS_AT_ONCE // self.config.vocab_size)):
            rows, nodes, tokens = part.unbind(1)
            terms.append(-F.cross_entropy(to_logits(states[rows, nodes]).float(), tokens, reduction="none"))
        return torch.cat(terms)


def _max_length(config: Any) -> int:
    limits = [MAX_LENGTH, getattr(config, "max_position_embeddings", None), getattr(config, "max_seq_len", None)]
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":  # past this length, one long row would change the whole batch's positions
        limits.append(rope.get("original_max_position_embeddings"))
    return min(limit for limit in limits if limit and limit > 0)
