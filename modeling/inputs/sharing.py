"""Which tokens the backbone reads: in the shared layout, a question's common text once and then each option's own.

Each option has a start token of its own at position 0, and its positions go on from the question's end. It sees no
other option, so the fast encoder's work grows with the number of options, and not with its square.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mcreason.modeling.inputs.features import Features


class Packing(NamedTuple):
    """T tokens laid end to end, out of the options' sequences [S, L]. All of it stays on the host."""

    lengths: list[int]
    """Of the sequences that the backbone reads."""
    sources: Tensor  # [T]: where each token comes from, as an index into S * L
    real: Tensor  # [R]: the places in S * L that are not padding
    copies: Tensor | None = None  # [R]: the token whose vector each of those places gets; None if each has its own
    positions: Tensor | None = None  # [T]; None if they count from 0 in each sequence
    owners: Tensor | None = None  # [T]: 0 for shared text, and k for the k-th option of its sequence


def pack_tokens(questions: Sequence[Features], width: int, split_at: int | None = None) -> Packing:
    """With `split_at`, options that would take a sequence past that length go in another, with the shared text again.

    That changes nothing for a decoder, whose shared text sees no option.
    """
    lengths = [len(row) for question in questions for row in question["input_ids"]]
    real = np.flatnonzero(np.arange(width) < np.array(lengths)[:, None])
    if not questions[0]["shared"]:
        return Packing(lengths, torch.from_numpy(real), torch.from_numpy(real))

    lengths, sources, positions, owners, copies = [], [], [], [], []
    row = total = 0
    for question in questions:
        owner = 0
        for flags, places in zip(question["shared"], question["positions"], strict=True):
            shared, own = np.flatnonzero(flags), np.flatnonzero(np.logical_not(flags))
            if owner and split_at and lengths[-1] + len(own) > split_at:
                owner = 0
            if not owner:
                lengths.append(0)
                start = total
            owner += 1
            copy = np.empty(len(flags), np.int64)
            for tokens, whose in [(shared, 0), (own, owner)] if owner == 1 else [(own, owner)]:
                sources.append(row * width + tokens)
                positions.append(np.array(places)[tokens])
                owners.append(np.full(len(tokens), whose))
                lengths[-1] += len(tokens)
                total += len(tokens)
            copy[shared], copy[own] = start + np.arange(len(shared)), total - len(own) + np.arange(len(own))
            copies.append(copy)
            row += 1
    joined = [torch.from_numpy(np.concatenate(parts)) for parts in (sources, copies, positions, owners)]
    return Packing(lengths, joined[0], torch.from_numpy(real), *joined[1:])
