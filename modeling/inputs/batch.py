"""Features as tensors.

The shape letters of `modeling/`: Q questions make S sequences, one for each option, padded to L tokens. The backbone
reads T tokens in all, H wide, with A attention heads of width D. There are N discourse units, and E edges in a graph.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from mcreason.modeling.inputs.features import NO_UNIT, Features, Segment
from mcreason.modeling.inputs.sharing import Packing, pack_tokens

SPLIT_TOKENS = 512
"""A decoder's attention is dense, so its shared sequences stay within this or twice the longest option's view."""


@dataclass(frozen=True)
class Batch:
    input_ids: Tensor  # [S, L]
    segments: Tensor  # [S, L]
    lengths: list[int]  # [S], kept on the host
    longest_without_evidence: int  # the most tokens of passage, question and option in one sequence
    option_rows: Tensor  # [Q, most options]: the sequence of each option
    option_mask: Tensor  # [Q, most options]: False where a question has fewer
    labels: Tensor  # [Q], -1 for none
    unit_tokens: Tensor  # the tokens that lie in a unit, as indices into S * L
    token_units: Tensor  # their units, as indices into N
    unit_positions: Tensor  # [N]: each unit's place in its own sequence
    connective_edges: Tensor  # [2, E]: source and target, both ways, with every unit's edge to itself
    punctuation_edges: Tensor  # [2, E]
    option_edges: Tensor | None  # [2, E]: between an option's units and those of passage and evidence
    pooled_tokens: Tensor  # [S]: the token that stands for each sequence, as an index into S * L
    packing: Packing

    def pooled(self, tokens: Tensor) -> Tensor:
        """[S, L, H] to [S, H]: an encoder's first token, or a decoder's last."""
        return tokens.flatten(0, 1).index_select(0, self.pooled_tokens)

    def by_question(self, scores: Tensor) -> Tensor:
        """A score for each sequence [S], as fp32 [Q, most options] with -inf for the options that a question lacks."""
        rows = scores.float().index_select(0, self.option_rows.flatten()).view_as(self.option_rows)
        return rows.masked_fill(~self.option_mask, -torch.inf)

    def to(self, device: torch.device, non_blocking: bool = True) -> "Batch":
        tensors = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        return replace(self, **{k: v.to(device, non_blocking=non_blocking) for k, v in tensors.items()})  # type: ignore[arg-type]


def collate(
    questions: Sequence[Features], pad_id: int, pad_to: int = 0, *, causal: bool = False, option_edges: bool = False
) -> Batch:
    """Pad to the longest sequence, or to `pad_to` if that is more. `causal` is for a decoder."""
    input_ids = [row for question in questions for row in question["input_ids"]]
    lengths = [len(row) for row in input_ids]
    width = max(pad_to, *lengths)
    units = _padded([row for question in questions for row in question["units"]], width, NO_UNIT)
    connectives = [row for question in questions for row in question["connectives"]]

    unit_counts = torch.tensor([len(row) for row in connectives])
    first_units = unit_counts.cumsum(0) - unit_counts
    positions = torch.arange(int(unit_counts.sum())) - first_units.repeat_interleave(unit_counts)
    by_connective = torch.tensor([joined for row in connectives for joined in row], dtype=torch.bool)
    unit_tokens = (units != NO_UNIT).flatten().nonzero()[:, 0]

    option_counts = torch.tensor([len(question["input_ids"]) for question in questions])
    option_mask = torch.arange(int(option_counts.max())) < option_counts[:, None]
    segments = _padded([row for question in questions for row in question["segments"]], width, Segment.NONE)
    token_units = (units + first_units[:, None]).flatten()[unit_tokens]
    pooled = torch.arange(len(lengths)) * width
    return Batch(
        input_ids=_padded(input_ids, width, pad_id),
        segments=segments,
        lengths=lengths,
        longest_without_evidence=int(((segments != Segment.NONE) & (segments != Segment.EVIDENCE)).sum(1).max()),
        option_rows=option_mask.flatten().cumsum(0).view_as(option_mask) - 1,
        option_mask=option_mask,
        labels=torch.tensor([-1 if question["label"] is None else question["label"] for question in questions]),
        unit_tokens=unit_tokens,
        token_units=token_units,
        unit_positions=positions,
        connective_edges=_edges(by_connective),
        punctuation_edges=_edges(~by_connective & (positions > 0)),
        option_edges=_option_edges(segments.flatten()[unit_tokens], token_units, unit_counts) if option_edges else None,
        pooled_tokens=pooled + torch.tensor(lengths) - 1 if causal else pooled,
        packing=pack_tokens(questions, width, split_at=max(SPLIT_TOKENS, 2 * width) if causal else None),
    )


def _padded(rows: list[list[int]], width: int, fill: int) -> Tensor:
    table = np.full((len(rows), width), fill, dtype=np.int64)
    for line, row in zip(table, rows, strict=True):
        line[: len(row)] = row
    return torch.from_numpy(table)


def _edges(joined_to_previous: Tensor) -> Tensor:
    units = torch.arange(len(joined_to_previous))
    later = units[joined_to_previous]
    return torch.stack([torch.cat([units, later - 1, later]), torch.cat([units, later, later - 1])])


def _option_edges(token_segments: Tensor, token_units: Tensor, unit_counts: Tensor) -> Tensor:
    units = torch.arange(int(unit_counts.sum()))
    segments = torch.zeros_like(units).scatter_(0, token_units, token_segments)
    option, context = segments == Segment.OPTION, (segments == Segment.PASSAGE) | (segments == Segment.EVIDENCE)
    pairs = [torch.cartesian_prod(own[option[own]], own[context[own]]) for own in units.split(unit_counts.tolist())]
    edges = torch.cat(pairs).T
    return torch.cat([units.expand(2, -1), edges, edges.flip(0)], 1)
