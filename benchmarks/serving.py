"""The `serve` part: `mcreason serve` beside a plain FastAPI endpoint, each in a process of its own, on loopback."""

import copy
import http.client
import json
import logging
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from mcreason.benchmarks.bench import Bench, Results
from mcreason.benchmarks.case import Row
from mcreason.benchmarks.report import table
from mcreason.common.command import child_environment, mcreason_command
from mcreason.common.errors import UserError
from mcreason.common.question import Question
from mcreason.inference import saved
from mcreason.inference.export.exporting import export
from mcreason.inference.export.stock_model import can_express
from mcreason.inference.models import FoundModel, LoadOptions
from mcreason.inference.server.config import TOKEN_VARIABLE
from mcreason.modeling.backbones.backbone import Backbone
from mcreason.modeling.reader import Reader
from mcreason.training.planning import synthetic

log = logging.getLogger(__name__)

CLIENTS = 8
FULL_LENGTH_EVERY = 20
"""In the test of memory, one question in this many has its full length."""
BASELINES = {"plain FastAPI, in threads": "/predict", "plain FastAPI, in turn": "/predict?take_turns=true"}


class Server(NamedTuple):
    process: psutil.Process
    address: str


class Load(NamedTuple):
    seconds: float
    latencies: list[float]


def serve(bench: Bench) -> Results:
    """Both sides run the plain head, since transformers has no other."""
    if not can_express(bench.backbone.architecture, None):
        log.info("Serving is measured only on a backbone that transformers has a multiple-choice class for")
        return
    layouts = bench.options.layouts or ("separate", "shared")
    questions = [each.without_evidence() for each in bench.questions[: bench.step_count * bench.batch]]
    figures: Row = {"clients": CLIENTS, "rows": _compare(bench, layouts, questions)}
    yield figures, _text(figures)
    figures["memory"] = _memory(bench, layouts[0])
    yield figures, _text(figures)


def _compare(bench: Bench, layouts: Sequence[str], questions: list[Question]) -> list[Row]:
    """The contenders take turns in each round, and a speedup is over that round's faster baseline."""
    models = {layout: _saved_model(bench, layout) for layout in {"separate", *layouts}}
    contenders: dict[tuple[str, str], tuple[Server, str]] = {}
    with ExitStack() as stack:
        if bench.options.baselines:
            exported = bench.folder / "exported"
            export(FoundModel(models["separate"], LoadOptions("fp32")), exported, "transformers")
            plain = stack.enter_context(_running([sys.executable, "-m", "mcreason.benchmarks.plain_server", exported]))
            contenders |= {(name, "separate"): (plain, path) for name, path in BASELINES.items()}
        for layout in layouts:
            contenders["mcreason serve", layout] = stack.enter_context(_ours(models[layout])), "/predict"
        for server, path in contenders.values():
            _load(server, path, questions[:CLIENTS])
        rounds = [
            {key: _load(server, path, questions) for key, (server, path) in contenders.items()}
            for _ in range(bench.options.rounds)
        ]
    fastest = [min((each[key].seconds for key in each if key[0] in BASELINES), default=0) for each in rounds]
    rows = []
    for key in contenders:
        loads = [each[key] for each in rounds]
        median, tail = np.percentile([seconds for load in loads for seconds in load.latencies], [50, 99])
        rows.append(
            {
                "contender": key[0],
                "layout": key[1],
                "requests": len(questions) * len(loads),
                "questions_per_second": len(questions) / statistics.median(load.seconds for load in loads),
                "median_seconds": float(median),
                "p99_seconds": float(tail),
                "speedups": [best / load.seconds for best, load in zip(fastest, loads, strict=True) if best],
            }
        )
    return rows


def _memory(bench: Bench, layout: str) -> Row:
    """Resident memory after each tenth of many distinct requests. One layer and short questions make that quick."""

    def distinct(number: int, question: Question) -> Question:
        if number % FULL_LENGTH_EVERY:
            return Question(str(number), "", f"{number} {question.question[:30]}", ("yes", question.options[0][:30]))
        return replace(question.without_evidence(), context=f"{number} {question.context}")

    questions, tenth = map(distinct, range(sys.maxsize), cycle(bench.questions)), -(-bench.options.requests // 10)
    resident = []
    with _ours(_saved_model(bench, layout, layers=1)) as server:
        for _ in range(10):
            _load(server, "/predict", list(islice(questions, tenth)))
            resident.append(server.process.memory_info().rss)
    return {"requests": 10 * tenth, "layout": layout, "resident_bytes": resident}


def _saved_model(bench: Bench, layout: str, layers: int | None = None) -> Path:
    config = replace(bench.recipe_in(layout).model, head="plain")
    architecture, folder = copy.deepcopy(bench.backbone.architecture), bench.folder / f"served-{layout}-{layers}"
    if layers:
        synthetic.cut_layers(architecture, layers)
        config = replace(config, frozen_layers=None)
    reader = Reader(config, Backbone(architecture, bench.backbone.tokenizer), pretrained=False, with_adapters=False)
    folder.mkdir()
    saved.save_reader(folder, reader, {}, {"mend": True, "evidence": []})
    return folder


def _ours(model: Path) -> AbstractContextManager[Server]:
    return _running(mcreason_command("serve", model, "--port", 0))


@contextmanager
def _running(command: Sequence[str | Path]) -> Iterator[Server]:
    """A server prints its address once it listens."""
    environment = child_environment(**{TOKEN_VARIABLE: ""})
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment) as child:
        try:
            if not (child.stdout and (url := child.stdout.readline().strip())):
                raise UserError("a server of the benchmark did not start: its error is above")
            yield Server(psutil.Process(child.pid), url.removeprefix("http://"))
        finally:
            child.kill()


def _load(server: Server, path: str, questions: Sequence[Question]) -> Load:
    """Each client keeps a connection, and sends one question as soon as it has the last one's answer."""
    bodies = iter([json.dumps({"questions": [each.to_json()]}).encode() for each in questions])

    def client(_: int) -> list[float]:
        latencies = []
        with closing(http.client.HTTPConnection(server.address)) as connection:
            for body in bodies:
                sent = time.perf_counter()
                connection.request("POST", path, body, {"Content-Type": "application/json"})
                reply = connection.getresponse()
                text = reply.read()
                latencies.append(time.perf_counter() - sent)
                if reply.status != 200:
                    raise UserError(f"a server of the benchmark answered {reply.status}: {text[:200]!r}")
        return latencies

    start = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        latencies = [seconds for own in pool.map(client, range(CLIENTS)) for seconds in own]
    return Load(time.perf_counter() - start, latencies)


def _text(figures: Row) -> str:
    def cells(row: Row) -> list[str]:
        ratios = row["speedups"]
        speedup = f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})" if ratios else ""
        times = (f"{1000 * row[key]:.0f} ms" for key in ("median_seconds", "p99_seconds"))
        return [row["contender"], row["layout"], f"{row['questions_per_second']:.2f}", speedup, *times]

    header = ["Serving", "layout", "questions/s", "over the faster baseline", "median latency", "99th percentile"]
    note = f"The plain head, {CLIENTS} clients, and {figures['rows'][0]['requests']} requests of one question each."
    if memory := figures.get("memory"):
        sizes = ", ".join(f"{each / 2**20:.0f}" for each in memory["resident_bytes"])
        note += (
            f" Resident memory after each tenth of {memory['requests']:,} distinct requests, with one layer and "
            f"mostly short questions: {sizes} MB."
        )
    return f"{table(header, map(cells, figures['rows']))}\n\n{note}"
