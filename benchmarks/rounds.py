"""Timing cases in interleaved rounds, after a search for the tuned baseline's fastest settings."""

import logging
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace

from mcreason.benchmarks.bench import Bench, total_tokens
from mcreason.benchmarks.case import OUT_OF_MEMORY, Case, Row, Steps
from mcreason.benchmarks.runner import measure
from mcreason.modeling.inputs.features import batch_tokens, encoded_tokens
from mcreason.training.distributed.memory import ModelSize
from mcreason.training.planning import step_time

log = logging.getLogger(__name__)

SLOWER = 1.1
"""A candidate that takes this many times the best one's time is clearly slower."""

Timer = Callable[[Case], float]
"""Runs a case, and returns its seconds, or infinity if it failed."""


@dataclass(frozen=True)
class BaselineSearch:
    """The search for the tuned baseline's micro-batch, gradient checkpointing and `torch.compile`."""

    candidates: Sequence[Case]
    """The cases by rising micro-batch."""
    start: int
    patience: int
    """How many clearly slower candidates in a row end a direction. On a CPU one may be noise."""
    compile: bool = False

    def fastest(self, time: Timer) -> Case:
        if len(self.candidates) == 1 and not self.compile:
            return self.candidates[0]
        seconds = self._walk(self.candidates, time)
        # Recomputing can only pay if memory stopped the search.
        if math.inf in seconds.values() and self.candidates[0].task == "train":
            seconds |= self._walk([replace(case, checkpointing=True) for case in self.candidates], time)
        if self.compile and min(seconds.values()) < math.inf:
            compiled = replace(min(seconds, key=seconds.__getitem__), compiled=True)
            seconds[compiled] = time(compiled)
        return min(seconds, key=seconds.__getitem__)

    def _walk(self, candidates: Sequence[Case], time: Timer) -> dict[Case, float]:
        """Go up from `start` and then down, each until it gets slower. Nothing above a failure is tried."""
        seconds: dict[Case, float] = {}
        for upwards, cases in (True, candidates[self.start :]), (False, candidates[: self.start][::-1]):
            slow = 0
            for case in cases:
                seconds[case] = time(case)
                slow = slow + 1 if seconds[case] > SLOWER * min(seconds.values()) else 0
                if slow == self.patience or (upwards and seconds[case] == math.inf):
                    break
        return seconds


def compare(bench: Bench, entries: Sequence[Case | BaselineSearch]) -> Iterator[list[Row]]:
    """Yield a row for each case so far, after every measurement.

    Each round times every case once, and every other round goes backwards, so a drift in speed favours none.
    """
    searched: list[Row] = []

    def middle_step(case: Case) -> Steps:
        return [bench.steps[case.layout][bench.step_count // 2]]

    def time(case: Case) -> float:
        steps = bench.steps[case.layout] if bench.gpu or case.task == "predict" else middle_step(case)
        result = _measure(bench, case, steps, "search")
        searched.append({"case": case.label, "seconds": result.get("seconds"), "error": result.get("error")})
        return result.get("seconds", math.inf)

    cases = [entry if isinstance(entry, Case) else entry.fastest(time) for entry in entries]
    results: dict[Case, list[Row]] = {case: [] for case in cases}
    for number in range(bench.options.rounds):
        for case in cases[:: -1 if number % 2 else 1]:
            if not any("error" in result for result in results[case]):
                results[case].append(_measure(bench, case, bench.steps[case.layout], f"round {number + 1}"))
                rows = [_row(bench, each, results[each]) for each in cases if results[each]]
                for row in rows:
                    row |= {"searched": searched} if row["contender"] == "tuned" else {}
                    row["speedups"] = _speedups(row, rows)
                yield rows
    for case in cases if bench.options.profile else ():
        if "error" not in results[case][0]:
            _measure(bench, case, middle_step(case), "profile")


def _measure(bench: Bench, case: Case, steps: Steps, stage: str) -> Row:
    output, name = bench.options.output, ", ".join(filter(None, [case.label, case.layout, case.attention]))
    slug = "-".join("".join(letter if letter.isalnum() else " " for letter in f"{case.task} {name}").split())
    trace = output.absolute() / f"trace-{slug}.json" if stage == "profile" else None
    result = measure(case, bench.recipe_in(case.layout), steps, bench.folder, bench.options.memory, trace)
    if not all(map(math.isfinite, result.get("losses", ()))):  # a wrong kernel may well be a fast one
        result = {"error": "the loss is not finite", "output": str(result["losses"])}
    if "error" not in result:
        rate, gigabytes = sum(map(len, steps)) / result["seconds"], result["peak_memory_bytes"] / 2**30
        log.info("%s: %s: %.2f s, %.2f questions/s, %.2f GB", stage, name, result["seconds"], rate, gigabytes)
    elif result["error"] == OUT_OF_MEMORY:
        log.info("%s: %s: %s", stage, name, OUT_OF_MEMORY)
    else:
        with (output / "failures.log").open("a", encoding="utf-8") as file:
            print(f"=== {case.task}: {name}", result.get("output", ""), sep="\n", file=file)
        log.info("%s: %s: %s (see %s)", stage, name, result["error"], file.name)
    return result


def _row(bench: Bench, case: Case, results: list[Row]) -> Row:
    if "error" in results[-1]:
        return {**asdict(case), "error": results[-1]["error"]}
    first, questions = results[0], [question for step in bench.steps[case.layout] for question in step]
    times = [result["seconds"] for result in results]
    seconds, length = statistics.median(times), step_time.mean_length(questions)
    tokens = sum(map(encoded_tokens, questions))
    flops = step_time.encoder_flops(ModelSize(**first["model_size"]), tokens, length, training=case.task == "train")
    peak = bench.hardware(first["precision"])
    share = case.processes * (case.threads / peak.threads if case.threads and not bench.gpu else 1)
    return {
        **asdict(case),
        **{key: first.get(key) for key in ("precision", "attention", "model_size", "fit", "losses", "thread_settings")},
        "sizes": list(map(batch_tokens, questions)),
        "mean_length": length,
        "seconds": times,
        "questions_per_second": len(questions) / seconds,
        "tokens_per_second": sum(map(total_tokens, questions)) / seconds,
        "spread": (max(times) - min(times)) / seconds,
        "peak_memory_bytes": max(result["peak_memory_bytes"] for result in results),
        "phases": {phase: spent / times[0] for phase, spent in first["phases"].items()},
        "flop_utilisation": flops / seconds / (share * peak.flops),
    }


def _speedups(row: Row, rows: list[Row]) -> dict[str, list[float]]:
    """Each round's speed ratio of ours over each baseline, and over ours in the separate layout or on other threads."""
    speedups = {}
    for other in rows:
        if row["contender"] != "ours" or row["backend"] or "error" in row or "error" in other:
            continue
        differing = [key for key in ("layout", "attention", "memory_cap", "threads") if row[key] != other[key]]
        if other["contender"] != "ours":
            name = other["contender"]
        elif differing == ["layout"] and other["layout"] == "separate":
            name = "separate"
        elif differing == ["threads"] and other["threads"]:
            name = f"{other['threads']} thread(s)"
        else:
            continue
        speedups[name] = [theirs / ours for ours, theirs in zip(row["seconds"], other["seconds"], strict=False)]
    return speedups
