"""Grouping examples into batches by their size in tokens."""

from collections.abc import Iterable, Sequence

FASTEST_TOKENS = {"cpu": 1024, "cuda": 32768}
"""Larger batches than these are no faster."""
ANSWERING_TOKENS = {"cpu": 2560, "cuda": 32768}
"""The same without a backward pass, which leaves more of a CPU's cache to the batch."""


def bucket_by_size(
    indices: Iterable[int], sizes: Sequence[int], budget: int, max_examples: int | None = None
) -> list[list[int]]:
    """Batches of similar sizes, largest first, each within `budget` once padded, and of `max_examples` at most.

    An example that is over the budget by itself is a batch of one.
    """
    batches: list[list[int]] = []
    for index in sorted(indices, key=lambda index: -sizes[index]):
        if batches and len(batches[-1]) != max_examples and (len(batches[-1]) + 1) * sizes[batches[-1][0]] <= budget:
            batches[-1].append(index)
        else:
            batches.append([index])
    return batches
