"""A language model's log-likelihoods and their time, beside lm-eval's: `python -m mcreason.benchmarks.likelihood`.

lm-eval is no dependency: `pip install lm-eval` first. Both get the same prompts as text, and the same loaded weights.
"""

import argparse
import json
import logging
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from transformers.utils.logging import disable_progress_bar

from mcreason.common.errors import UserError
from mcreason.common.process_group import Group
from mcreason.data.sources import Source
from mcreason.inference.batching import DTYPES
from mcreason.inference.models import FoundModel
from mcreason.inference.untrained import LikelihoodAnswerer

Pair = tuple[str, str]
"""A prompt and a continuation."""


def timed(work: Callable[[], list[float]]) -> tuple[list[float], float]:
    """The results are Python's numbers, so a GPU has finished by then."""
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def peer_run(ours: LikelihoodAnswerer, pairs: Sequence[Pair], batch_size: int) -> tuple[list[float], float]:
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    peer = HFLM(ours.model.model, tokenizer=ours.prompter.tokenizer, batch_size=batch_size)
    requests = [Instance("loglikelihood", {}, pair, index) for index, pair in enumerate(pairs)]
    return timed(lambda: [value for value, _ in peer.loglikelihood(requests, disable_tqdm=True)])


def peer_search(ours: LikelihoodAnswerer, pairs: Sequence[Pair], batch_sizes: Sequence[int]) -> dict[int, float]:
    """The seconds at each batch size, on one largest batch of the requests that are nearest the median length.

    lm-eval sorts by length, so these need as little padding as a batch of the whole run does.
    """
    lengths = map(len, ours.prompter.tokenizer(["".join(pair) for pair in pairs])["input_ids"])
    ordered = [pair for _, pair in sorted(zip(lengths, pairs, strict=True))]
    first = max(0, (len(ordered) - max(batch_sizes)) // 2)
    sample = ordered[first : first + max(batch_sizes)]
    peer_run(ours, sample[:2], 2)  # warm-up
    seconds = {}
    for size in batch_sizes:
        seconds[size] = peer_run(ours, sample, size)[1]
        print(f"lm-eval, batch size {size}: {seconds[size]:.2f} s for {len(sample)} requests", file=sys.stderr)
    return seconds


def measure(model: str, file: str, limit: int, precision: str, batch_sizes: Sequence[int] | None) -> dict[str, Any]:
    try:
        from lm_eval import __version__ as peer_version
    except ImportError as error:
        raise UserError(f"this benchmark needs its peer: pip install lm-eval ({error})") from error
    questions, group, found = list(Source(file, limit)), Group(), FoundModel(model)
    if found.kind != "causal":
        raise UserError(f"{model} is not a causal language model")
    ours = LikelihoodAnswerer(found.location, group, precision, found.prompting)
    pairs = [(prompt, reply) for prompt, replies in map(ours.prompter.texts, questions) for reply in replies]
    usual_sizes = (8, 16, 32, 64, 128, 256) if group.device.type == "cuda" else (1, 2, 4, 8, 16, 32)
    search = peer_search(ours, pairs, batch_sizes or usual_sizes)
    best = min(search, key=search.__getitem__)

    ours.log_likelihoods(questions[:1])  # warm-up
    our_values, our_seconds = timed(lambda: [value for row in ours.log_likelihoods(questions)[0] for value in row])
    print(f"mcreason: {our_seconds:.1f} s", file=sys.stderr)
    peer_values, peer_seconds = peer_run(ours, pairs, best)
    return {
        "model": model,
        "questions": len(questions),
        "device": str(group.device),
        "threads": torch.get_num_threads(),
        "precision": precision,
        "lm_eval_version": peer_version,
        "lm_eval_search_seconds": search,
        "lm_eval_batch_size": best,
        "lm_eval_seconds": peer_seconds,
        "seconds": our_seconds,
        "speedup": peer_seconds / our_seconds,
        "largest_difference": max(abs(a - b) for a, b in zip(our_values, peer_values, strict=True)),
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m mcreason.benchmarks.likelihood", description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a Hub name or a folder")
    parser.add_argument("--file", default="reclor:dev", help="a file of questions, or NAME:SPLIT")
    parser.add_argument("--questions", type=int, default=200, metavar="N", help="the first N; 200 by default")
    parser.add_argument("--precision", choices=tuple(DTYPES), default="fp32", help="of both; fp32 by default")
    parser.add_argument("--batch-sizes", type=int, nargs="+", metavar="N", help="those to try for lm-eval")
    options = parser.parse_args(arguments)
    if min([options.questions, *(options.batch_sizes or [])]) < 1:
        parser.error("--questions and --batch-sizes must be 1 or more")
    disable_progress_bar()
    logging.disable(logging.WARNING)  # lm-eval warns each time that it is given a loaded model
    try:
        result = measure(options.model, options.file, options.questions, options.precision, options.batch_sizes)
    except UserError as error:
        parser.exit(2, f"error: {error}\n")
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
