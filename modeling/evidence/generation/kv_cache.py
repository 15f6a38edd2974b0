"""Running a generator a token at a time, on keys and values that are written once."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mcreason.modeling.evidence.generation.generator import Generator
from mcreason.modeling.evidence.generation.sequences import TokenizedExample, pack_examples
from mcreason.modeling.evidence.generation.transformer import Tokens


def upload(numbers: Sequence[int], device: torch.device) -> Tensor:
    """Copy to the device without waiting for it."""
    return torch.tensor(numbers).to(device, non_blocking=True)


class KVCache:
    """One row for each prompt, allocated at full size.

    A prompt's beams share its row. Each step adds a slot for each beam, and a beam is no more than the set of slots
    that it sees, so reordering beams moves a boolean mask and no keys or values.
    """

    def __init__(self, generator: Generator, prompts: Sequence[list[int]], beams: int) -> None:
        self.transformer = generator.transformer
        self.mask_id = generator.vocabulary.mask
        self.beams = beams
        self.layers: list[Tensor] = []  # each [rows, 2 * kv_heads, capacity, size]
        # Packed with a target of one token, a prompt ends in the state that predicts that token.
        batch = pack_examples([TokenizedExample(prompt, [0]) for prompt in prompts], self.mask_id).to(generator.device)
        self.used = batch.visible.shape[1]
        capacity = self.used + beams * generator.config.max_length
        self.positions = upload([len(prompt) for prompt in prompts], generator.device)  # [rows]
        in_prompt = torch.arange(capacity, device=generator.device) < self.positions[:, None]
        self.visible = in_prompt[:, None].repeat(1, beams, 1)  # [rows, beams, capacity]

        def attend(index: int, qkv: Tensor) -> Tensor:
            query, kv = self.transformer.split(batch.padded(qkv))
            self.layers.append(kv.new_empty(*kv.shape[:2], capacity, kv.shape[3]))
            self.layers[index][:, :, : self.used] = kv
            return self.transformer.attention(index, query, kv, batch.visible)[batch.slots]

        states = self.transformer.states(batch.tokens, attend, batch.target_at)
        self.states = states[:, None].expand(-1, beams, -1)
        """[rows, beams, width]: what predicts each beam's next token."""

    def extend(self, parents: Tensor, tokens: Tensor) -> None:
        """Make beam b of each row the beam `parents[b]` followed by `tokens[b]`. Both are [rows, beams]."""
        rows, beams = tokens.shape
        start, stop = self.used, self.used + beams
        own = torch.eye(beams, dtype=torch.bool, device=tokens.device).expand(rows, -1, -1)
        self.visible = self.visible.take_along_dim(parents[:, :, None], dim=1)
        self.visible[:, :, start:stop] = own
        visible = self.visible[:, :, :stop]
        positions = self.positions[:, None].expand(-1, beams)
        if self.mask_id is not None:
            # Each beam's [MASK] comes along, in a slot that the next step overwrites.
            tokens = torch.cat([tokens, torch.full_like(tokens, self.mask_id)], dim=1)
            positions = torch.cat([positions, positions + 1], dim=1)
            visible = torch.cat([visible.repeat(1, 2, 1), torch.cat([torch.zeros_like(own), own], dim=1)], dim=2)
        end = visible.shape[2]

        def attend(index: int, qkv: Tensor) -> Tensor:
            query, kv = self.transformer.split(qkv.unflatten(0, (rows, -1)))
            stored = self.layers[index][:rows, :, :end]
            stored[:, :, start:] = kv
            return self.transformer.attention(index, query, stored, visible)

        wanted = torch.arange(tokens.numel(), device=tokens.device).view(rows, -1)[:, -beams:].flatten()
        new = Tokens(tokens.flatten(), positions.flatten(), tokens.new_ones(tokens.numel(), dtype=torch.bool))
        self.states = self.transformer.states(new, attend, wanted).unflatten(0, (rows, beams))
        self.positions = self.positions + 1
        self.used = stop

    def drop(self, finished: Sequence[bool]) -> list[int]:
        """Drop rows, and return the old index of each that is left.

        The last rows move into the gaps, so at most one row is copied for each that is dropped.
        """
        kept = [row for row, done in enumerate(finished) if not done]
        order = list(range(len(kept)))
        for gap in range(len(kept)):
            if finished[gap]:
                order[gap] = kept.pop()
                for layer in self.layers:
                    layer[gap, :, : self.used] = layer[order[gap], :, : self.used]
        index = upload(order, self.visible.device)
        self.visible, self.positions, self.states = self.visible[index], self.positions[index], self.states[index]
        return order
