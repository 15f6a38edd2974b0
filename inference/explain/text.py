"""From a question's tokens back to the user's own text: which unit each stretch is in, and what was cut."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from mcreason.common.question import Question
from mcreason.inference.explain.explanation import TextSpan
from mcreason.modeling.inputs.features import Features, Featurizer, Part, Segment

SpansByPart = dict[str, list[TextSpan]]
"""One option's texts by `_name`, in the order that the model reads them. Those that it never sees come last."""


def option_spans(featurizer: Featurizer, question: Question, features: Features) -> list[SpansByPart]:
    passage, asked, evidence, *options = featurizer.parts(question)
    own_parts = featurizer.own_evidence(question)
    own_texts = list(map(" ".join, question.option_evidence)) or [""] * len(options)
    shared = {
        "passage": (passage, question.context),
        "question": (asked, question.question),
        "evidence": (evidence, " ".join(question.evidence)),
    }
    cuts: dict[tuple[str, int], TextSpan] = {}  # a long text's tail is kept once, not once for each option
    result = []
    for index, row in enumerate(featurizer.sequences(question)[0]):
        whole = shared | {
            "option": (options[index], question.options[index]),
            "option_evidence": (own_parts[index], own_texts[index]),
        }
        read = _units_by_part(row, features["units"][index])
        skipped = {_name(part): part.skipped for part in row if part.ids}
        reading = {}
        for name in dict.fromkeys([*read, *whole]):
            part, text = whole[name]
            runs = list(_runs(text, part, read.get(name, []), skipped.get(name, 0)))
            if (end := sum(len(run.text) for run in runs)) < len(text):
                runs.append(cuts.get((text, end)) or cuts.setdefault((text, end), TextSpan(text[end:], "cut")))
            reading[name] = runs
        result.append(reading)
    return result


def whole_spans(question: Question) -> list[SpansByPart]:
    """`option_spans` for a model that has no featurizer to tell which of the text it read."""
    shared = {"passage": question.context, "question": question.question, "evidence": " ".join(question.evidence)}
    own_texts = list(map(" ".join, question.option_evidence)) or [""] * len(question.options)
    parts = (
        shared | {"option": option, "option_evidence": own}
        for option, own in zip(question.options, own_texts, strict=True)
    )
    return [{name: [TextSpan(text, "other")] if text else [] for name, text in each.items()} for each in parts]


def in_common(versions: Sequence[list[TextSpan]]) -> list[TextSpan]:
    """A text that all options read. Its units lose their numbers if an option's own evidence has shifted them."""
    first = versions[0]
    return first if all(runs == first for runs in versions) else [replace(run, unit=None) for run in first]


def _name(part: Part) -> str:
    return "option_evidence" if part.own and part.segment == Segment.EVIDENCE else part.segment.name.lower()


def _units_by_part(row: list[Part], units: list[int]) -> dict[str, list[int]]:
    """A sequence's units, token by token, for each text in it."""
    remaining = iter(units)
    taken = [(part, list(islice(remaining, len(part.ids)))) for part in row]
    return {_name(part): own for part, own in taken if own and part.segment != Segment.NONE}


def _runs(text: str, part: Part, units: list[int], skipped: int) -> Iterator[TextSpan]:
    """Yield `text` as far as the model read it: `skipped` tokens that were cut, then tokens that lie in these units."""
    whole = skipped + len(units) == len(part.ids)
    begin = min(part.offsets[skipped][0], len(part.text) - 1) if skipped else 0
    end = len(part.text) if whole else part.offsets[len(units) - 1][1] if units else 0
    places = _places(text, part.text, end)
    numbers = {role: unit for role, unit in zip(part.roles[skipped:], units, strict=False) if role >= 0}
    if done := places[begin] if begin else 0:
        yield TextSpan(text[:done], "cut")
    for index, span in enumerate(part.spans):
        if span.start >= end:
            break
        if span.end <= begin or (span.kind == "unit" and index not in numbers):  # a unit without a token is no node
            continue
        start, stop = places[max(span.start, begin)], places[min(span.end, end) - 1] + 1
        if done < start:
            yield TextSpan(text[done:start], "other")
        yield TextSpan(text[start:stop], span.kind, numbers.get(index))
        done = stop
    stop = len(text) if whole else places[end - 1] + 1 if end else 0
    if done < stop:
        yield TextSpan(text[done:stop], "other")


def _places(text: str, tidied: str, count: int) -> list[int]:
    """Where in `text` the first `count` characters of `tidied` are, which differs only in its white space."""
    places = [-1] * tidied.startswith(" ")
    for word in re.finditer(r"\S+", text):
        if len(places) >= count:
            break
        places += range(word.start(), min(word.end() + 1, word.start() + count))
    return places


def by_piece(runs: Sequence[TextSpan], pieces: Sequence[str]) -> list[list[TextSpan]]:
    """The runs of the pieces joined by spaces, as each piece's own. Unit numbers depend on the option, and go."""
    result = []
    index = start = first = 0  # the run at hand, and where it and the piece start
    for piece in pieces:
        own, last = [], first + len(piece)
        while index < len(runs) and start < last:
            run = runs[index]
            if text := run.text[max(0, first - start) : last - start]:
                own.append(replace(run, text=text, unit=None))
            if start + len(run.text) > last:
                break
            index, start = index + 1, start + len(run.text)
        result.append(own)
        first = last + 1
    return result
