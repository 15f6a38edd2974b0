"""Batched greedy decoding, beam search and seeded sampling."""

import hashlib
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mcreason.common.errors import UserError
from mcreason.modeling.evidence.generation.generator import Generator
from mcreason.modeling.evidence.generation.kv_cache import KVCache, upload
from mcreason.modeling.evidence.generator_config import DecodingConfig


class _Beam(NamedTuple):
    tokens: list[int]
    live: bool


def generate(
    generator: Generator, prompts: Sequence[tuple[str, ...]], config: DecodingConfig, *, sentence: bool
) -> list[list[str]]:
    """Decode one batch with a generator in evaluation mode. Returns each prompt's texts, best first.

    A text stops at the end token or after `max_length` tokens, and with `sentence` at the end of its first sentence.
    """
    vocabulary = generator.vocabulary
    results = generate_tokens(generator, list(map(vocabulary.prompt, prompts)), config, sentence=sentence)
    return [list(map(vocabulary.decode, beams)) for beams in results]


@torch.no_grad()
def generate_tokens(
    generator: Generator, prompts: Sequence[list[int]], config: DecodingConfig, *, sentence: bool
) -> list[list[list[int]]]:
    """`generate` on token ids. Each result includes the token that stopped it.

    Greedy decoding and sampling are a search with one beam. A beam that has stopped keeps its place and score.
    The host reads from the device once a step, and keeps the texts and decides which of them have stopped.
    """
    device, vocabulary = generator.device, generator.vocabulary
    beams, rules = count_beams(generator, config), vocabulary.rules(sentence)
    banned_first, banned_later = (mask.to(device, non_blocking=True) for mask in rules[:2])
    stops = set(rules.stops.nonzero()[:, 0].tolist())
    randomness = [_seeded(config.seed, prompt, device) for prompt in prompts] if config.strategy == "sample" else []

    def extended(parent: _Beam, token: int) -> _Beam:
        if token < 0:
            return _Beam(parent.tokens, live=False)
        written = [*parent.tokens, token]
        stopped = token in stops and not vocabulary.ends_in_title(written)
        return _Beam(written, live=not stopped and len(written) < generator.config.max_length)

    cache = KVCache(generator, prompts, beams)
    found = [[_Beam([], live=beam == 0) for beam in range(beams)] for _ in prompts]
    rows = list(range(len(prompts)))  # the prompt in each row of the cache
    scores = torch.full((len(rows), beams), -math.inf, device=device)
    scores[:, 0] = 0
    for step in range(generator.config.max_length):
        live = upload([i for i, beam in enumerate(beam for row in rows for beam in found[row]) if beam.live], device)
        states = cache.states.flatten(0, 1)[live]
        log_probs = generator.transformer.logits(states).log_softmax(1)  # [live beams, vocabulary]
        diverged = log_probs[:, 0].isnan().any()
        log_probs.masked_fill_(banned_later if step else banned_first, -math.inf)
        if randomness:
            log_probs = _perturbed(log_probs, [randomness[row] for row in rows], config)
        scores, parents, tokens = _best(log_probs, scores, live)

        chosen_parents, chosen, flags = torch.stack([parents, tokens, diverged.long().expand_as(tokens)]).tolist()
        if flags[0][0]:
            raise UserError(
                "The generator's scores are not finite: its training diverged, or its precision is too low."
            )
        for row, row_parents, row_tokens in zip(rows, chosen_parents, chosen, strict=True):
            found[row] = [extended(found[row][p], token) for p, token in zip(row_parents, row_tokens, strict=True)]
        finished = [not any(beam.live for beam in found[row]) for row in rows]
        if all(finished):
            break
        if any(finished):
            kept = cache.drop(finished)
            rows, index = [rows[row] for row in kept], upload(kept, device)
            scores, parents, tokens = scores[index], parents[index], tokens[index]
        cache.extend(parents, tokens.clamp(min=0))
    return [[beam.tokens for beam in row] for row in found]


def count_beams(generator: Generator, config: DecodingConfig) -> int:
    if config.strategy != "beam":
        return 1
    if config.beams > (choices := int((~generator.vocabulary.rules(False).banned_first).sum())):
        raise UserError(
            f"{config.beams} beams are too many: only {choices} of the generator's tokens can begin a text."
        )
    return config.beams


def _best(log_probs: Tensor, scores: Tensor, live: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The scores, parents and tokens [rows, beams] of the next beams. A stopped beam goes on with the token -1.

    `live` has the place, among all rows' beams, of each row of `log_probs`.
    """
    rows, beams = scores.shape
    gains = scores.new_full((rows * beams, beams), -math.inf)
    gains[:, 0] = 0
    tokens = torch.full_like(gains, -1, dtype=torch.long)
    gains[live], tokens[live] = log_probs.topk(beams, dim=1)
    scores, chosen = (scores.reshape(-1, 1) + gains).view(rows, -1).topk(beams, dim=1)
    return scores, chosen // beams, tokens.view(rows, -1).gather(1, chosen)


def _seeded(seed: int, prompt: list[int], device: torch.device) -> torch.Generator:
    digest = hashlib.sha256(f"{seed} {prompt}".encode()).digest()
    return torch.Generator(device).manual_seed(int.from_bytes(digest[:8], "little"))


def _perturbed(log_probs: Tensor, randomness: list[torch.Generator], config: DecodingConfig) -> Tensor:
    """Add Gumbel noise, after which each row's largest entry is a sample.

    Rounding differs a little between batches. It changes this draw only at a near tie of two entries, whereas it would
    move every boundary of a cumulative distribution.
    """
    size = log_probs.shape[1]
    if 0 < config.top_k < size:
        log_probs = log_probs.masked_fill(log_probs < log_probs.topk(config.top_k, dim=1).values[:, -1:], -math.inf)
    uniform = torch.stack([torch.rand(size, generator=source, device=log_probs.device) for source in randomness])
    return log_probs - config.temperature * (-uniform.clamp(min=1e-20).log()).log()
