"""Lookup time, memory and recall in a large corpus: `python -m mcreason.benchmarks.retrieval`.

Embedding a million sentences takes a CPU about an hour, so the large corpus is made up. The encoder embeds `--real`
sentences. Each made-up sentence joins two of those, and its vector is the normalised sum of theirs, written straight
into the cache. All else is what a user runs: parsing, indexing, quantising, and lookups with their queries' encoding.
Each step has a process of its own, whose peak memory it reports. No reader is loaded.
"""

import argparse
import json
import multiprocessing
import os
import re
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from mcreason.common.errors import UserError
from mcreason.common.question import Question
from mcreason.data.documents.corpus import corpus_path, read_corpus
from mcreason.data.sources import Source
from mcreason.modeling.evidence.generator_config import RetrievalConfig
from mcreason.modeling.evidence.retrieval.corpus import index_corpus
from mcreason.modeling.evidence.retrieval.index import SentenceIndex

Figures = dict[str, Any]
TOP_K = RetrievalConfig.top_k
_PLAIN = re.compile(r"[^.!?;\"]{10,140}\.")
"""A sentence that a parser leaves whole when it is joined to another."""


def _clocks() -> np.ndarray:
    """Seconds of wall time and of all threads' CPU time. Other jobs on the machine inflate the second much less."""
    return np.array([time.perf_counter(), time.process_time()])


def _named(times: np.ndarray) -> Figures:
    return dict(zip(("wall", "cpu"), times.round(2).tolist(), strict=True))


def real_sentences(corpora: Sequence[str], count: int) -> list[str]:
    found: dict[str, None] = {}
    for sentence in (each for name in corpora for each in read_corpus(corpus_path(name))):
        if _PLAIN.fullmatch(sentence.text):
            found[sentence.text] = None
        if len(found) == count:
            break
    return list(found)


def time_indexing(corpus: Path) -> Figures:
    start = _clocks()
    folder = index_corpus(str(corpus)).folder
    return {"seconds": _named(_clocks() - start), "sentences": len(SentenceIndex(folder))}


def time_vectors(
    corpora: Sequence[Path], real: list[str], pairs: np.ndarray, questions: list[Question], encoder_name: str
) -> Figures:
    """Fill the cache with each corpus's made-up vectors and their codes, and compare the two searches."""
    from mcreason.common.devices import default_device
    from mcreason.modeling.evidence.retrieval.embeddings import EmbeddingFile, embeddings_folder
    from mcreason.modeling.evidence.retrieval.encoder import SentenceEncoder
    from mcreason.modeling.evidence.retrieval.encoder_files import EncoderFiles
    from mcreason.modeling.evidence.retrieval.nearest import ExactSearch, QuantisedSearch

    files = EncoderFiles(encoder_name)
    encoder, start = SentenceEncoder(files, default_device()), _clocks()
    embedded = encoder.sentences(real)
    figures: Figures = {"embedded_per_second": _named(len(real) / (_clocks() - start)), "quantising_seconds": {}}
    queries = encoder.queries([f"{each.question} {option}" for each in questions for option in each.options])

    def recall(fast: QuantisedSearch, vectors: np.ndarray) -> float:
        exact, found = ExactSearch(vectors), 0
        for part in np.array_split(queries, -(-len(queries) // 50)):
            for ours, theirs in zip(fast(part, TOP_K), exact(part, TOP_K), strict=True):
                found += len({number for _, number in ours} & {number for _, number in theirs})
        return found / (TOP_K * len(queries))

    stored = embedded.astype(np.float16)
    figures["recall_real"] = recall(QuantisedSearch(stored, "real"), stored)
    for corpus in corpora:
        index = SentenceIndex(index_corpus(str(corpus)).folder)
        file = EmbeddingFile(embeddings_folder(index, files.digest()), len(index), encoder.width)
        for block in file.blocks():
            sums = embedded[pairs[block.start : block.stop]].sum(1)
            with file.lock(block):
                file.write(block, sums / np.linalg.norm(sums, axis=1, keepdims=True))
        start = _clocks()
        search = QuantisedSearch(file.vectors(), file.folder.name)
        figures["quantising_seconds"][len(index)] = _named(_clocks() - start)
    return figures | {"recall_made_up": recall(search, file.vectors())}


def time_lookups(corpus: Path, config: RetrievalConfig, questions: list[Question]) -> Figures:
    """One question at a time, with all its options, after one more to warm up."""
    import torch

    from mcreason.common.process_group import Group
    from mcreason.modeling.evidence.retrieval.source import RetrievalSource

    source, times = RetrievalSource(index_corpus(str(corpus)).folder, config, Group()), []
    source([Question("warm-up", "", "What melts ice?", ("heat", "cold"))])
    for question in questions:
        start = _clocks()
        source([question])
        times.append(1000 * (_clocks() - start))
    spread = dict(
        zip(("median_ms", "p95_ms", "max_ms"), map(_named, np.percentile(times, [50, 95, 100], 0)), strict=True)
    )
    return {"mean_ms": _named(np.mean(times, 0)), **spread, "threads": torch.get_num_threads()}


def _with_memory(step: Callable[..., Figures], *arguments: Any) -> Figures:
    figures, unit = step(*arguments), 1 if sys.platform == "darwin" else 1024
    return figures | {"peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9}


def _in_new_process(step: Callable[..., Figures], *arguments: Any) -> Figures:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_memory, step, *arguments).result()


def measure(options: argparse.Namespace, folder: Path) -> Figures:
    real = real_sentences(options.corpus, options.real)
    questions = list(islice(Source(options.file), options.questions))
    if len(real) ** 2 < options.sentences:
        raise UserError(f"{len(real):,} real sentences are too few to make {options.sentences:,} pairs")
    os.environ["MCREASON_CACHE"] = str(folder / "cache")
    drawn = np.random.default_rng(0).choice(len(real) ** 2, options.sentences, replace=False)
    pairs = np.stack(np.divmod(drawn, len(real)), axis=1)
    corpora = {size: folder / f"{size}.txt" for size in (options.sentences // 4, options.sentences)}
    figures: Figures = {"real_sentences": len(real), "questions": len(questions), "indexing": []}
    for size, corpus in corpora.items():
        with corpus.open("w", encoding="utf-8") as file:
            file.writelines(f"{real[one][:-1]}; {real[other]}\n" for one, other in pairs[:size])
        figures["indexing"].append(indexed := _in_new_process(time_indexing, corpus))
        if indexed["sentences"] != size:
            raise UserError(f"{size:,} made-up sentences were indexed as {indexed['sentences']:,}: use another corpus")
    figures["vectors"] = _in_new_process(time_vectors, list(corpora.values()), real, pairs, questions, options.encoder)
    for method in "bm25", "dense", "hybrid":
        figures[method] = _in_new_process(time_lookups, corpus, RetrievalConfig(method, options.encoder), questions)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", nargs="?", default="openbookqa:train", help="the questions; %(default)s")
    parser.add_argument(
        "--corpus", nargs="+", default=["openbookqa:book", "conceptnet100k:train"], help="the real sentences' sources"
    )
    parser.add_argument("--sentences", type=int, default=1_000_000, help="in the made-up corpus; %(default)s")
    parser.add_argument("--real", type=int, default=15_000, help="sentences to embed; %(default)s")
    parser.add_argument("--questions", type=int, default=100, help="%(default)s")
    parser.add_argument("--encoder", default=RetrievalConfig.encoder, help="%(default)s")
    options = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as folder:
            print(json.dumps(measure(options, Path(folder)), indent=2))
    except UserError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
