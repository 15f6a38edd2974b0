"""The attention kernels' share of the work: a block is a run of consecutive tokens of one sequence.

DeBERTa's position terms pass between kernels as `terms` [2, A, area]. There each token has a row as wide as its own
sequence has positions, whose column m is its query's product with K (or its key's with Q) for a partner at position m.
"""

from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from mcreason.modeling.kernels.sequences import PackedSequences, aligned


class Blocks(NamedTuple):
    table: Tensor  # [blocks, 10], as `read_block` and `read_ranges` name the columns
    marks: Tensor | None  # [T, 2] positions and owners, unless the sequences are plain
    rows: int
    area: int


def plan_blocks(packing: PackedSequences, size: int) -> Blocks:
    positions, owners = packing.positions.numpy(), packing.owners.numpy()
    rows, area = [], 0
    for start, length in zip(packing.starts, packing.lengths, strict=True):
        at, owned = positions[start : start + length], owners[start : start + length]
        width = aligned(length if packing.plain else int(at.max()) + 1)
        shared = length if packing.plain else int(owned.searchsorted(1))
        for first in range(0, length, size):
            last = min(first + size, length) - 1
            skip_from, skipped, stop = 0, 0, length
            if first >= shared:  # options' tokens pass over the other options
                skip_from = -(-shared // size) * size
                skipped = max(int(owned.searchsorted(owned[first])) // size * size - skip_from, 0)
                stop = int(owned.searchsorted(owned[last], "right"))
            low, high = (first, last) if packing.plain else (at[first : last + 1].min(), at[first : last + 1].max())
            rows.append((start, length, first, area, width, low, high, skip_from, skipped, stop - skipped))
        area += length * width
    table = packing.send(torch.from_numpy(np.array(rows, dtype=np.int32)))
    marks = None if packing.plain else packing.send(torch.stack([packing.positions, packing.owners], dim=1).int())
    return Blocks(table, marks, len(rows), area)


@triton.jit
def read_block(table):
    """Its sequence's start and length, its own offset there, and the sequence's place and width in `terms`."""
    row = table + tl.program_id(0) * 10
    place, width = tl.multiple_of(tl.load(row + 3), 8), tl.multiple_of(tl.load(row + 4), 8)
    return tl.load(row), tl.load(row + 1), tl.load(row + 2), place, width


@triton.jit
def read_ranges(table):
    """Its lowest and highest position; then the `count` partners to visit, which leave out `skipped` at `skip_from`."""
    row = table + tl.program_id(0) * 10
    return tl.load(row + 5), tl.load(row + 6), tl.load(row + 7), tl.load(row + 8), tl.load(row + 9)


@triton.jit
def read_marks(marks, start, offsets, real):
    """The positions and owners of some tokens of a sequence."""
    if marks is None:
        positions, owners = offsets, offsets * 0
    else:
        pairs = marks + 2 * (start + offsets)
        positions, owners = tl.load(pairs, real, 0), tl.load(pairs + 1, real, 0)
    return positions, owners


@triton.jit
def load_rows(base, rows, real, STRIDE: tl.constexpr, D: tl.constexpr, PADDED: tl.constexpr):
    """[rows, PADDED], with zeros past D and in the rows that are not real."""
    columns = tl.arange(0, PADDED)[None, :]
    return tl.load(base + rows[:, None] * STRIDE + columns, real[:, None] & (columns < D), 0.0)


@triton.jit
def store_rows(base, rows, real, values, STRIDE: tl.constexpr, D: tl.constexpr, PADDED: tl.constexpr):
    columns = tl.arange(0, PADDED)[None, :]
    tl.store(base + rows[:, None] * STRIDE + columns, values, real[:, None] & (columns < D))


@triton.jit
def product(left, right):
    """fp32 keeps its precision, as three products in TF32. 16-bit inputs are not affected."""
    return tl.dot(left, right, input_precision="tf32x3")
