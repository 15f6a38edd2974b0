"""Times batched, cached greedy decoding against decoding one prompt at a time with the stock transformers models.

python -m mcreason.benchmarks.generation BACKBONE FILE [--count 64]
"""

import argparse
import inspect
import json
import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM

from mcreason.benchmarks import report
from mcreason.benchmarks.bench import Bench, Results
from mcreason.common.errors import UserError
from mcreason.common.process_group import chunks
from mcreason.data.sources import Source
from mcreason.modeling.evidence.generation.decoding import DecodingConfig, generate_tokens
from mcreason.modeling.evidence.generation.generator import DESCRIPTION, Generator, GeneratorConfig
from mcreason.training.planning import synthetic

log = logging.getLogger(__name__)


@contextmanager
def _stock_body(generator: Generator) -> Iterator[Any]:
    """A decoder without its head, with transformers' own attention in place of the generator's."""
    config = generator.model.config
    ours, config._attn_implementation = config._attn_implementation, "sdpa"
    try:
        yield generator.model.base_model
    finally:
        config._attn_implementation = ours


def stock_states(generator: Generator, prompt: list[int], continuation: list[int]) -> Tensor:
    """The stock model's last states [tokens, width] for one sequence, under UniLM's mask if it is BERT."""
    model, device = generator.model, generator.device
    tokens = torch.tensor([prompt + continuation], device=device)
    if generator.vocabulary.mask is None:
        with _stock_body(generator) as body:
            return body(tokens, use_cache=False).last_hidden_state[0]
    places = torch.arange(tokens.shape[1], device=device)
    hidden = (places >= len(prompt)) & (places > places[:, None])  # [queries, keys]
    mask = torch.zeros_like(hidden, dtype=model.dtype).masked_fill(hidden, torch.finfo(model.dtype).min)
    segments = (places >= len(prompt)).long().clamp(max=model.config.type_vocab_size - 1)
    return model.bert(tokens, attention_mask=mask[None, None], token_type_ids=segments[None]).last_hidden_state[0]


def stock_logits(generator: Generator, prompt: list[int], written: list[int]) -> Tensor:
    """The next token's logits [vocabulary], computed from scratch. Only the last state is projected."""
    mask = generator.vocabulary.mask
    if mask is None:
        return generator.model.lm_head(stock_states(generator, prompt, written)[-1])
    return generator.model.cls(stock_states(generator, prompt, [*written, mask])[-1])


def uncached_greedy(generator: Generator, prompt: list[int], *, sentence: bool) -> list[int]:
    return _greedy(generator, lambda written: stock_logits(generator, prompt, written), sentence)


def cached_greedy(generator: Generator, prompt: list[int], *, sentence: bool) -> list[int]:
    """With a decoder's stock cache. The stock BERT encoder has none, so for BERT this is ours on a batch of one."""
    if generator.vocabulary.mask is not None:
        return batched_greedy(generator, [prompt], 1, sentence=sentence)[0]
    # The cache's name differs between versions of transformers.
    parameters = inspect.signature(generator.model.base_model.forward).parameters
    name, cache = "cache" if "cache" in parameters else "past_key_values", None

    def next_logits(written: list[int]) -> Tensor:
        nonlocal cache
        tokens = torch.tensor([written[-1:] or prompt], device=generator.device)
        with _stock_body(generator) as body:
            states, cache = body(tokens, use_cache=True, **{name: cache})[:2]
        return generator.model.lm_head(states[0, -1])

    return _greedy(generator, next_logits, sentence)


def batched_greedy(generator: Generator, prompts: list[list[int]], size: int, *, sentence: bool) -> list[list[int]]:
    """In batches of similar length, as evidence is generated."""
    results: dict[int, list[int]] = {}
    for batch in chunks(sorted(range(len(prompts)), key=lambda index: -len(prompts[index])), size):
        found = generate_tokens(generator, [prompts[index] for index in batch], DecodingConfig(), sentence=sentence)
        results |= {index: beams[0] for index, beams in zip(batch, found, strict=True)}
    return [results[index] for index in range(len(prompts))]


@torch.no_grad()
def _greedy(generator: Generator, next_logits: Callable[[list[int]], Tensor], sentence: bool) -> list[int]:
    banned_first, banned_later, stops = (mask.to(generator.device) for mask in generator.vocabulary.rules(sentence))
    written: list[int] = []
    while len(written) < generator.config.max_length:
        logits = next_logits(written).masked_fill(banned_later if written else banned_first, -torch.inf)
        written.append(int(logits.argmax()))
        if stops[written[-1]] and not generator.vocabulary.ends_in_title(written):
            break
    return written


def benchmark_generation(
    generator: Generator, prompts: Sequence[tuple[str, ...]], batch_size: int = DecodingConfig.batch_size
) -> dict[str, Any]:
    """Write one sentence for each prompt in three ways. Tokenising is not timed, and each way is warmed up first."""
    generator.eval()
    encoded = [generator.vocabulary.prompt(prompt) for prompt in prompts]
    ways: dict[str, Callable[[list[list[int]]], list[list[int]]]] = {
        "batched": lambda some: batched_greedy(generator, some, batch_size, sentence=True),
        "cached": lambda some: [cached_greedy(generator, prompt, sentence=True) for prompt in some],
        "uncached": lambda some: [uncached_greedy(generator, prompt, sentence=True) for prompt in some],
    }
    seconds, tokens = {}, {}
    for name, decode in ways.items():
        decode([min(encoded, key=len)])
        start = time.perf_counter()
        tokens[name] = decode(encoded)
        seconds[name] = time.perf_counter() - start
    differing = [index for index, row in enumerate(zip(*tokens.values(), strict=True)) if row.count(row[0]) < len(row)]
    return {
        "backbone": generator.config.backbone,
        "device": str(generator.device),
        "threads": torch.get_num_threads(),
        "batch_size": batch_size,
        "prompts": len(prompts),
        "prompt_tokens": sum(map(len, encoded)),
        "generated_tokens": sum(map(len, tokens["batched"])),
        "cached_baseline": "transformers" if generator.vocabulary.mask is None else "mcreason at batch size 1",
        "identical": not differing,
        "differing_prompts": differing,
        "seconds": seconds,
        "speedup_over_uncached": seconds["uncached"] / seconds["batched"],
        "speedup_over_cached": seconds["cached"] / seconds["batched"],
    }


def generation(bench: Bench) -> Results:
    """The part: a decoder with random weights, which seldom ends a sentence before the length limit."""
    if "textual" not in bench.recipe.evidence.sources:
        return
    config = bench.recipe.evidence.textual.model
    architecture = synthetic.architecture(config.backbone)
    if architecture.model_type == "bert":
        log.warning("Generation is left out: for a BERT, run `python -m mcreason.benchmarks.generation`")
        return
    torch.manual_seed(0)
    generator = Generator(config, AutoModelForCausalLM.from_config(architecture), synthetic.letter_tokenizer())
    figures = benchmark_generation(generator.to(bench.device), synthetic.letter_prompts(64 if bench.gpu else 8))
    rows = ([way, f"{figures['prompts'] / seconds:.2f}"] for way, seconds in figures["seconds"].items())
    yield figures, report.table(["Evidence generation", "prompts/s"], rows)


def main(arguments: Sequence[str] | None = None) -> int:
    """Print the result as JSON. The exit status is 1 if the tokens differ, and 2 for bad input."""
    parser = argparse.ArgumentParser(prog="python -m mcreason.benchmarks.generation", description="Time generation.")
    parser.add_argument("backbone", help="a decoder or a BERT (Hub name or folder), or a saved generator's folder")
    parser.add_argument("file", help="a file or NAME:SPLIT, whose passages and questions are the prompts")
    parser.add_argument("--count", type=int, default=64, help="how many questions (default: %(default)s)")
    parser.add_argument("--batch-size", type=int, default=DecodingConfig.batch_size, help="default: %(default)s")
    given = parser.parse_args(arguments)
    if min(given.count, given.batch_size) < 1:
        parser.error("--count and --batch-size must be at least 1")
    try:
        prompts = [(each.context, each.question) for each in Source(given.file, limit=given.count)]
        if not prompts:
            raise UserError(f"{given.file} has no questions.")
        if (Path(given.backbone) / DESCRIPTION).exists():
            generator = Generator.load(Path(given.backbone))
        else:
            generator = Generator.from_backbone(GeneratorConfig(backbone=given.backbone))
        generator.to("cuda" if torch.cuda.is_available() else "cpu")
        result = benchmark_generation(generator, prompts, given.batch_size)
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print(json.dumps(result, indent=2))
    return 0 if result["identical"] else 1


if __name__ == "__main__":
    sys.exit(main())
