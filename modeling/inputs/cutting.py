"""How much of its options a question keeps when it is too long, for readers and language models alike."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from statistics import median_low

LONG_OPTION = 64
"""An option is long if it has more tokens than this, or than a third of the room, and than twice the median option."""


def option_limit(
    room: int,
    passage: int,
    question: int,
    evidence: int,
    options: Sequence[int],
    combine: Callable[[Iterable[int]], int] = max,
) -> int:
    """Return the most tokens that an option keeps. All arguments count tokens.

    A long option is cut before anything else. Others are cut last, but leave half of the room to the question if it
    needs that much, and a quarter to question and passage. `combine` is `sum` if one sequence holds all options.
    """

    def fitting(space: int) -> int:
        limits = range(1, max(options) + 1)
        return bisect_right(limits, space, key=lambda limit: combine(min(each, limit) for each in options))

    reserved = min(passage + question, max(min(question, room // 2), room // 4))
    ordinary = max(min(LONG_OPTION, room // 3), 2 * median_low(options))
    return max(fitting(room - passage - question - evidence), min(ordinary, fitting(room - reserved)), 1)
