"""Packing a prompt and its continuations into one sequence.

The target and each option are branches that see the prompt but not each other, so the prompt is computed once.
A decoder predicts a token from the one before. BERT predicts it, as UniLM does, from a [MASK] at its own position,
which sees the prompt and the earlier tokens, and which nothing else sees: one pass then predicts the whole target.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from mcreason.modeling.evidence.generation.transformer import Tokens

PROMPT, TARGET, FIRST_OPTION, PADDING = 0, 1, 2, -1


class Example(NamedTuple):
    """What a generator learns from."""

    prompt: tuple[str, ...]
    """Parts such as passage and question, or subject and relation. Empty parts are dropped, and there may be none."""
    target: str
    """The text to write after the prompt."""
    options: tuple[str, ...] = ()
    label: int | None = None
    """The right option's index. Without one the options are ignored."""


class TokenizedExample(NamedTuple):
    """An example as token ids."""

    prompt: list[int]
    target: list[int]
    options: Sequence[list[int]] = ()
    label: int = 0


class GeneratorBatch(NamedTuple):
    """The tokens of all examples end to end, without padding. Fields that end in `_at` are indices of those tokens."""

    ids: Tensor  # [tokens]
    positions: Tensor  # [tokens]
    after_prompt: Tensor  # [tokens], bool
    slots: Tensor  # [tokens], each token's place in the flattened [examples, length] grid that attention works on
    visible: Tensor  # [examples, length, length], whether a query sees a key
    target_at: Tensor  # [target tokens], the tokens whose states predict...
    target_ids: Tensor  # [target tokens], ...these
    prompt_at: Tensor  # [prompt tokens], the same for the prompt; empty for BERT
    prompt_ids: Tensor  # [prompt tokens]
    option_at: Tensor  # [examples, options], each option's last token
    option_mask: Tensor  # [examples, options]
    labels: Tensor  # [examples]

    @property
    def tokens(self) -> Tokens:
        return Tokens(self.ids, self.positions, self.after_prompt)

    def to(self, device: torch.device | str) -> "GeneratorBatch":
        return GeneratorBatch(*(field.to(device, non_blocking=True) for field in self))

    def padded(self, values: Tensor, at: Tensor | None = None) -> Tensor:
        """Spread values [tokens, ...] of all tokens, or those `at`, over a grid of zeros [examples, length, ...]."""
        examples, length, _ = self.visible.shape
        grid = values.new_zeros(examples * length, *values.shape[1:])
        return grid.index_copy_(0, self.slots if at is None else self.slots[at], values).unflatten(
            0, (examples, length)
        )


class _Token(NamedTuple):
    id: int
    position: int
    branch: int
    is_mask: bool = False


def pack_examples(examples: Sequence[TokenizedExample], mask_id: int | None) -> GeneratorBatch:
    """`mask_id` is BERT's [MASK], or None for a decoder."""
    rows: list[Tensor] = []
    target_at: list[int] = []
    prompt_at: list[int] = []
    option_at: list[Tensor] = []
    offset = 0
    for prompt, target, options, _ in examples:
        start = len(prompt)
        row = _branch(prompt, 0, PROMPT) + _branch(target[:-1], start, TARGET)
        if mask_id is None:
            prompt_at += range(offset, offset + start - 1)
        else:
            row += [_Token(mask_id, start + step, TARGET, is_mask=True) for step in range(len(target))]
        target_at += range(offset + len(row) - len(target), offset + len(row))
        ends = []
        for index, option in enumerate(options):
            row += _branch(option, start, FIRST_OPTION + index)
            ends.append(offset + len(row) - 1)
        # Without options there is one stand-in. A choice of one costs nothing, yet gives the option head a gradient.
        option_at.append(torch.tensor(ends or [offset]))
        rows.append(torch.tensor(row))
        offset += len(row)

    ids, positions, branches, is_mask = pad_sequence(rows, batch_first=True, padding_value=PADDING).unbind(2)
    real = branches != PADDING
    tokens = ids[real]
    prompt_indices = torch.tensor(prompt_at, dtype=torch.long)
    option_indices = pad_sequence(option_at, batch_first=True, padding_value=PADDING)
    return GeneratorBatch(
        ids=tokens,
        positions=positions[real],
        after_prompt=branches[real] != PROMPT,
        slots=real.flatten().nonzero()[:, 0],
        visible=_visible(positions, branches, is_mask.bool(), bidirectional_prompt=mask_id is not None),
        target_at=torch.tensor(target_at),
        target_ids=torch.tensor([token for example in examples for token in example.target]),
        prompt_at=prompt_indices,
        prompt_ids=tokens[prompt_indices + 1],
        option_at=option_indices.clamp(min=0),
        option_mask=option_indices != PADDING,
        labels=torch.tensor([example.label for example in examples]),
    )


def _branch(ids: list[int], start: int, branch: int) -> list[_Token]:
    return [_Token(token, position, branch) for position, token in enumerate(ids, start)]


def _visible(positions: Tensor, branches: Tensor, is_mask: Tensor, bidirectional_prompt: bool) -> Tensor:
    """From [examples, length] to [examples, queries, keys]. Every token sees itself, so padding makes no NaN."""
    in_prompt = (branches == PROMPT)[:, None, :]
    same_branch = branches[:, None, :] == branches[:, :, None]
    earlier = positions[:, None, :] < positions[:, :, None]
    visible = (in_prompt | same_branch) & earlier & ~is_mask[:, None, :]
    if bidirectional_prompt:
        visible |= in_prompt
    return visible | torch.eye(positions.shape[1], dtype=torch.bool)
