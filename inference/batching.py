"""Answering within a device's memory: the precision, the size of a batch, and halving one that does not fit."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import torch

from mcreason.common.errors import OutOfMemory, UserError, is_out_of_memory
from mcreason.common.process_group import Group
from mcreason.modeling.inputs.bucketing import ANSWERING_TOKENS, bucket_by_size

log = logging.getLogger(__name__)

T = TypeVar("T")
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
USABLE_SHARE = 0.7
"""Of a GPU's free memory. The rest is for fragmentation, and for what the estimate misses."""


def answering_dtype(precision: str, device: torch.device) -> torch.dtype:
    """`auto` is 16 bits on a GPU, and fp32 on a CPU."""
    if precision in DTYPES:
        return DTYPES[precision]
    if precision != "auto":
        raise UserError(f"precision is {precision!r}, and must be auto or one of {', '.join(DTYPES)}")
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16


def not_finite(dtype: torch.dtype) -> UserError:
    remedy = "Its weights may be damaged." if dtype == torch.float32 else "Answer with --precision fp32."
    return UserError(f"the model's scores are not finite. {remedy}")


@contextmanager
def fitting(what: str, device: torch.device) -> Iterator[None]:
    """Turn running out of memory into a `UserError` that names `what`, for work that cannot be split."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise _no_room(what, device) from error


def _no_room(what: str, device: torch.device) -> OutOfMemory:
    remedy = "Free some, or answer on the CPU with CUDA_VISIBLE_DEVICES=''" if device.type == "cuda" else "Free some"
    return OutOfMemory(f"there is not enough memory on {device} for {what}. {remedy}.")


def width_of(architecture: Any) -> int:
    """Return the hidden size, or a usual one for a model that has no single one."""
    return getattr(architecture, "hidden_size", None) or 1024


def bytes_per_token(architecture: Any, length: int) -> int:
    """Return a bound on a token's memory in fp32: one layer's activations and attention scores, with no backward."""

    def largest(name: str, default: int) -> int:  # some models have a size for each layer
        size = getattr(architecture, name, None) or default
        return int(max(size) if isinstance(size, list | tuple) else size)

    hidden = width_of(architecture)
    feed_forward, heads = largest("intermediate_size", 4 * hidden), largest("num_attention_heads", 1)
    return int(4 * (24 * hidden + 3 * feed_forward + 4 * heads * length))


def token_budget(group: Group, token_bytes: int) -> int:
    """Tokens in a batch, the same for every process. Cards are shared, so it goes by what is free now."""
    device, fastest = group.device, ANSWERING_TOKENS[group.device.type]
    if device.type != "cuda":
        return fastest
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    free = min(group.gather(torch.cuda.mem_get_info(device)[0] + cached))
    return max(1, min(fastest, int(USABLE_SHARE * free / token_bytes)))


def map_in_batches(
    group: Group, sizes: Sequence[int], budget: int, work: Callable[[list[int]], Sequence[T]]
) -> list[T]:
    """One result for each index of `sizes`. A process that runs out of memory halves its batches from then on."""
    limit = budget

    def attempt(batch: list[int]) -> list[T]:
        nonlocal limit
        tokens = len(batch) * sizes[batch[0]]  # the first is the largest
        if len(batch) == 1 or tokens <= limit:
            try:
                return list(work(batch))
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if len(batch) == 1:
                    raise _no_room(f"one question of {tokens:,} tokens", group.device) from error
            # Only here, once the traceback is gone, are the failed batch's tensors free.
            if group.device.type == "cuda":
                torch.cuda.empty_cache()
            limit = tokens // 2
            log.info("Out of memory: answering %d tokens at a time", limit)
        middle = len(batch) // 2
        return attempt(batch[:middle]) + attempt(batch[middle:])

    return group.map(bucket_by_size(range(len(sizes)), sizes, budget), attempt, "Answering")
