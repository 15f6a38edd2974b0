"""Choosing the questions to show, and explaining those alone."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import get_args

from mcreason.common.errors import UserError
from mcreason.common.process_group import Group
from mcreason.common.question import Question
from mcreason.data.sources import Source
from mcreason.inference.answering import Answerer, BaseAnswerer, ReaderAnswerer, mean_of_scores
from mcreason.inference.citations import has_retrieved, without_retrieved
from mcreason.inference.explain import ablation, inside, text
from mcreason.inference.explain.explanation import Explanation, Option, Outcome
from mcreason.inference.explain.page import VIEWS, Description, LeftOut, Only, Page
from mcreason.inference.job import model_inputs
from mcreason.inference.models import FoundModel
from mcreason.modeling.evidence.evidence_sources import add_evidence
from mcreason.modeling.heads.entailment import GATE_SCALE
from mcreason.modeling.inputs.features import PARTS

log = logging.getLogger(__name__)

LIMIT = 50
QUESTIONS_AT_ONCE = 32
"""Few, since answering stops once the page is full."""


def explain_file(found: FoundModel, source: Source, *, only: Only = "all", limit: int | None = LIMIT) -> Page:
    """`explain`, after a pass over the file that finds any bad row before weights load."""
    found.require_explainable()
    source = replace(source, mend=found.mend)
    labelled = sum(question.label is not None for question in source)
    if only == "wrong" and not labelled:
        raise UserError(f"--only wrong needs the right answers, and {source.title} has none. Try --only unsure.")
    page = explain(found.open(Group()), source, only=only, limit=limit)
    title = "Standard input" if source.name == "-" else Path(source.name).name
    return replace(page, title=title, inputs=(source.name, *model_inputs(found)))


def explain(
    model: BaseAnswerer, questions: Iterable[Question], *, only: Only = "all", limit: int | None = LIMIT
) -> Page:
    """A page on the first `limit` questions that pass the filter, or on all of them if it is None."""
    if only not in get_args(Only):
        raise UserError(f"only is {only!r}, and must be one of {', '.join(get_args(Only))}")
    if limit is not None and limit < 1:
        raise UserError(f"limit is {limit}, and must be at least 1, or None for no limit")
    description = _describe(model)
    left: Counter[str] = Counter()
    shown: list[Explanation] = []
    numbered = enumerate(questions, 1)
    with model.group.progress(desc="Explaining", total=limit, unit="question", leave=False, delay=2) as bar:
        while len(shown) != limit:
            room = limit - len(shown) if limit and only == "all" else QUESTIONS_AT_ONCE
            if not (chunk := dict(islice(numbered, min(room, QUESTIONS_AT_ONCE)))):
                break
            if only == "wrong":
                labelled = {number: question for number, question in chunk.items() if question.label is not None}
                left["unlabelled"] += len(chunk) - len(labelled)
                chunk = labelled
            for outcome, sources in _answer(model, chunk):
                if len(shown) == limit:
                    left["past_limit"] += 1
                elif only == "all" or getattr(outcome, only):
                    shown.append(_explain(model, outcome, sources))
                    bar.update()
                else:
                    left["filtered"] += 1
    left["past_limit"] += sum(1 for _ in numbered)
    if left["unlabelled"] and not shown and not left["filtered"]:
        raise UserError("no question has a label, so none can be wrong. Ask for the unsure ones, or for all.")
    names = [questions.name] if isinstance(questions, Source) else []
    folders = [model.folder] if isinstance(model, Answerer) else []
    page = Page(shown, LeftOut(**left), only, description, inputs=(*folders, *names))
    log.info("%s", page.summary)
    return page


def _answer(model: BaseAnswerer, questions: dict[int, Question]) -> Iterator[tuple[Outcome, list[str]]]:
    evidenced = list(add_evidence(questions.values(), model.sources))
    rows, _ = model.final_score([each.question for each in evidenced])
    for number, (question, sources), probabilities in zip(questions, evidenced, rows, strict=True):
        yield Outcome(number, question, probabilities), sources


def _explain_from_outside(model: BaseAnswerer, outcome: Outcome, sources: list[str]) -> Explanation:
    """For a model that transformers runs, of which only the answers are known."""
    readings = text.whole_spans(outcome.question)
    evidence, without_evidence = ablation.pieces(model, outcome.question, sources, readings)
    return Explanation(
        **vars(outcome),
        passage=readings[0]["passage"],
        asked=readings[0]["question"],
        options=[Option(reading["option"], None, None) for reading in readings],
        evidence=evidence,
        without_evidence=without_evidence,
        cut={},
        without_head=None,
        cut_somewhere=model.score([outcome.question])[1][0],
    )


def _explain(model: BaseAnswerer, outcome: Outcome, sources: list[str]) -> Explanation:
    if not isinstance(model, ReaderAnswerer):
        return _explain_from_outside(model, outcome, sources)
    question, view = outcome.question, model.reader.head.page_view
    features = model.featurizer(question)
    readings = text.option_spans(model.featurizer, question, features)
    seen = inside.trace(model, features) if view or (model.reader.entailment and not model.scoring) else None
    chains = inside.chains(seen, features, readings) if seen and view == "graphs" else None
    capsules = inside.capsules(seen, features) if seen and view == "routing" else None
    options = [
        Option(reading["option"], chains[index] if chains else None, capsules[index] if capsules else None)
        for index, reading in enumerate(readings)
    ]
    evidence, without_evidence = ablation.pieces(model, question, sources, readings)
    without_head = seen.without_head if seen else None
    if without_head and model.reads_twice and has_retrieved(question):
        bare = inside.trace(model, model.featurizer(without_retrieved(question))).without_head
        without_head = bare and mean_of_scores(bare, without_head)
    cut = dict(zip(PARTS, features["cut"], strict=True))
    return Explanation(
        **vars(outcome),
        passage=readings[0]["passage"],
        asked=text.in_common([reading["question"] for reading in readings]),
        options=options,
        evidence=evidence,
        without_evidence=without_evidence,
        cut={segment: tokens for segment, tokens in cut.items() if tokens},
        without_head=without_head,
    )


def _describe(model: BaseAnswerer) -> Description:
    if not isinstance(model, Answerer):
        config = model.reader.config if isinstance(model, ReaderAnswerer) else None
        title = "A model with no training"
        return Description(title, None, config, tuple(model.sources), None, model.reads_twice, model.scoring)
    reader, head = model.reader, model.reader.head
    if head.page_view not in (None, *VIEWS):
        raise UserError(f"the head's page_view is {head.page_view!r}, and must be None, {' or '.join(VIEWS)}")
    gate = GATE_SCALE * head.get_parameter("entailment_gate.weight").item() if reader.entailment else None
    return Description(head.title, head.page_view, reader.config, tuple(model.sources), gate, model.reads_twice)
