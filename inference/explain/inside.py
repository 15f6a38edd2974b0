"""What a head computes on its way to the scores, read from its taps while the model answers."""

from collections import defaultdict
from contextlib import ExitStack
from threading import get_ident
from typing import Any, NamedTuple, get_args

import torch
from torch import Tensor, nn

from mcreason.inference.answering import ReaderAnswerer
from mcreason.inference.calibration import tempered
from mcreason.inference.explain.explanation import Attention, Capsule, Graph, Pool, Unit
from mcreason.inference.explain.text import SpansByPart
from mcreason.modeling.heads.base import Tap
from mcreason.modeling.heads.cegi import MATCHED_WITH
from mcreason.modeling.inputs.batch import Batch
from mcreason.modeling.inputs.features import Features, Segment

POOLS: dict[Pool, tuple[Segment, Segment]] = {
    "context": (Segment.PASSAGE, Segment.EVIDENCE),
    "asked": (Segment.QUESTION, Segment.OPTION),
}


class Trace(NamedTuple):
    batch: Batch
    values: dict[str, Tensor]
    """The last that went through each tap, by the tap's name in the head."""
    without_head: list[float] | None
    """The probabilities by the entailment logit that the head adds to, if there is one."""


def trace(model: ReaderAnswerer, features: Features) -> Trace:
    reader, thread = model.reader, get_ident()
    seen: dict[nn.Module, tuple[Any, Tensor]] = {}

    def record(module: nn.Module, inputs: Any, output: Tensor) -> None:
        if get_ident() == thread:  # other threads may be answering on the same model
            seen[module] = inputs, output

    taps = {module: name for name, module in reader.head.named_modules() if isinstance(module, Tap)}
    with ExitStack() as hooks:
        for module in reader.head, reader.entailment, *taps:
            if module is not None:
                hooks.enter_context(module.register_forward_hook(record))
        model.probabilities([features])
    (_, batch), _ = seen[reader.head]
    values = {name: seen[tap][1].float().cpu() for tap, name in taps.items() if tap in seen}
    alone = None
    if reader.entailment:
        alone = tempered(seen[reader.entailment][1][0].softmax(0).tolist(), model.temperature)
    return Trace(batch.to(torch.device("cpu"), non_blocking=False), values, alone)


def chains(seen: Trace, features: Features, readings: list[SpansByPart]) -> list[list[Unit]]:
    """DaGATN's units for each option."""
    batch = seen.batch
    edges = {"connective": batch.connective_edges, "punctuation": batch.punctuation_edges, "option": batch.option_edges}
    steps = {
        graph: [
            _shares(pairs, value) for name, value in seen.values.items() if pairs is not None and f".{graph}." in name
        ]
        for graph, pairs in edges.items()
    }
    pooled = _by_unit(batch, seen.values["answer.pooling"].sum(1))  # a token is in one pool only
    members = torch.stack([torch.isin(batch.segments, torch.tensor(pool)) for pool in POOLS.values()], 1)  # [S, 2, L]
    even = _by_unit(batch, (members / members.sum(2, keepdim=True).clamp(min=1)).sum(1))

    result, first = [], 0
    for reading, connectives in zip(readings, features["connectives"], strict=True):
        units: list[Unit] = []
        between = ""
        for segment, runs in reading.items():
            for run in runs:
                if run.unit is not None:
                    node = first + run.unit
                    unit = Unit(
                        text=run.text,
                        segment=segment,
                        delimiters=" ".join(between.split()),
                        joined_by="connective" if connectives[run.unit] else "punctuation" if units else None,
                        attention={
                            graph: [_along_chain(each, node) for each in steps[graph]] for graph in get_args(Graph)
                        },
                        pooled=pooled[node],
                        pool="asked" if segment in ("question", "option") else "context",
                        even=even[node],
                        option_attention=[
                            {other - first: share for other, share in each[node].items()} for each in steps["option"]
                        ],
                    )
                    units.append(unit)
                    between = ""
                elif run.kind != "cut":
                    between += run.text
            between += " "
        result.append(units)
        first += len(units)
    return result


def _by_unit(batch: Batch, weights: Tensor) -> list[float]:
    """The tokens' weights [S, L], summed over each unit."""
    tokens = weights.flatten()[batch.unit_tokens]
    return tokens.new_zeros(len(batch.unit_positions)).index_add(0, batch.token_units, tokens).tolist()


def _shares(edges: Tensor, weights: Tensor) -> dict[int, dict[int, float]]:
    """Edges [2, E] and their weights [E, heads], by the unit that attends and then by the one attended to."""
    shares: dict[int, dict[int, float]] = defaultdict(dict)
    for (source, target), weight in zip(edges.T.tolist(), weights.mean(1).tolist(), strict=True):
        shares[target][source] = weight
    return shares


def _along_chain(shares: dict[int, dict[int, float]], node: int) -> Attention:
    return Attention(shares[node].get(node - 1), shares[node][node], shares[node].get(node + 1))


def capsules(seen: Trace, features: Features) -> list[Capsule]:
    couplings = seen.values["couplings"][0].unflatten(1, (len(MATCHED_WITH), -1))  # [options, segments, columns]
    present = {Segment(segment) for row in features["segments"] for segment in row}
    return [
        Capsule(
            length, {each.name.lower(): row for each, row in zip(MATCHED_WITH, rows, strict=True) if each in present}
        )
        for length, rows in zip(seen.values["lengths"][0].tolist(), couplings.tolist(), strict=True)
    ]
