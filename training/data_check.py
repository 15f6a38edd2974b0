"""What `mcreason data check` reports about a file."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tqdm import tqdm

from mcreason.common.errors import UserError
from mcreason.data.bank_summary import summarize, summary_lines
from mcreason.data.overlap import folded, overlapping, question_key, short_digest, to_compare_with
from mcreason.data.sources import Source
from mcreason.data.twins import twin_groups
from mcreason.modeling.inputs.features import PARTS, Featurizer
from mcreason.training.config.recipe import Recipe
from mcreason.training.finetune.choice import supported_settings

EXAMPLES = 5

Report = dict[str, Any]


def choose_inputs(recipe: Recipe, auto: set[str]) -> dict[str, Any]:
    """Return the `auto` settings that decide what is cut, as `train` picks them. Its backbones all tokenize alike."""
    chosen: dict[str, Any] = {"evidence.sources": ["given"]} if "evidence.sources" in auto else {}
    if "model.backbone" not in auto and any(key.startswith("model.") for key in auto):
        with suppress(UserError):  # the report says what is wrong with the backbone
            chosen |= {key: value for key, value in supported_settings(recipe.model, auto)[0].items() if key in auto}
    return chosen


def check(source: Source, recipe: Recipe, against: Source | None = None) -> Report:
    """The whole file is read before a tokenizer loads. Memory grows by a few digests for each question, and
    by its words if there is another file to compare with.
    """
    report = {"file": source.title, **_counts(source), "twins": _twins(source), "read": source.account()}
    overlap = _overlap(source, to_compare_with(against)) if against else None
    return report | {"summary": summarize(source), "overlap": overlap, "cut": _cuts(source, recipe)}


def _counts(source: Source) -> Report:
    sizes: Counter[int] = Counter()
    labels: Counter[int] = Counter()
    having: Counter[str] = Counter()
    ids, passages = set(), set()
    golds: dict[bytes, bytes | None] = {}
    repeats: list[tuple[str, str]] = []
    conflicts: dict[bytes, tuple[str, str]] = {}
    for question, place, *_ in source.entries():
        sizes[len(question.options)] += 1
        ids.add(short_digest(question.id))
        if passage := folded(question.context):
            having["passage"] += 1
            passages.add(short_digest(passage))
        having["evidence"] += bool(question.all_evidence)
        having["repeat"] += len(set(map(str.strip, question.options))) < len(question.options)
        gold, identity = None, question_key(question)
        if question.label is not None:
            labels[question.label] += 1
            gold = short_digest(folded(question.options[question.label]))
        if identity in golds and len(repeats) < EXAMPLES:
            repeats.append((question.id, place))
        golds[identity] = golds.get(identity) or gold
        if gold and gold != golds[identity]:
            conflicts.setdefault(identity, (question.id, place))
    count, labelled = sizes.total(), labels.total()
    return {
        "count": count,
        "bad_rows": source.bad_rows(),
        "labelled": labelled,
        "with_passage": having["passage"],
        "passages": len(passages),
        "with_evidence": having["evidence"],
        "options": dict(sorted(sizes.items())),
        "with_repeated_option": having["repeat"],
        "labels": {index: labels[index] for index in range(max(sizes))} if labelled else {},
        "majority_accuracy": max(labels.values()) / labelled if labelled else None,
        "repeated_ids": count - len(ids),
        "duplicates": {"count": count - len(golds), **_examples(repeats)},
        "conflicts": {"count": len(conflicts), **_examples(list(conflicts.values()))},
    }


def _twins(source: Source) -> Report:
    """The questions that are twins of an earlier one. Duplicates are among them."""
    later = {position for group in twin_groups(source) for position in group[1:]}
    entries = enumerate(source.entries() if later else ())
    found = [(entry.question.id, entry.place) for position, entry in entries if position in later]
    return {"count": len(later), **_examples(found)}


def _examples(found: list[tuple[str, str]]) -> Report:
    return {"ids": [id_ for id_, _ in found[:EXAMPLES]], "places": [place for _, place in found[:EXAMPLES]]}


def _overlap(source: Source, other: Source) -> Report:
    """How many of the first file's questions are in the other, exactly or nearly, and how many passages."""
    identities, passages = set(), set()
    for question in other:
        identities.add(question_key(question))
        passages.add(short_digest(folded(question.context)))
    passages.discard(short_digest(""))
    by_passage = sum(short_digest(folded(question.context)) in passages for question in source)
    same = [(question.id, place) for question, place, *_ in source.entries() if question_key(question) in identities]
    nearly = sum(overlapping(source, other)) - len(same)
    return {"file": other.title, "questions": len(same), **_examples(same), "nearly": nearly, "passages": by_passage}


def _cuts(source: Source, recipe: Recipe) -> Report:
    from mcreason.modeling.backbones.backbone import Backbone

    report: Report = {"backbone": recipe.model.backbone, "max_length": recipe.model.max_length}
    try:
        featurizer: Featurizer = Backbone.open(recipe.model).featurizer(recipe.model)
    except UserError as error:
        return report | {"error": str(error)}
    featurizer.cutting = recipe.train.cutting
    counts: Counter[str] = Counter()
    questions = replace(source, evidence="given" in recipe.evidence.sources)
    for question in tqdm(questions, desc="Counting tokens", unit=" questions", delay=3, mininterval=1, leave=False):
        cut = featurizer(question)["cut"]
        counts.update(part for part, tokens in zip(PARTS, cut, strict=True) if tokens)
        counts["questions"] += any(cut)
    return report | {"questions": counts["questions"], "parts": {part: counts[part] for part in PARTS}}


def describe(report: Report) -> str:
    """The report for people."""
    lines = {"file": report["file"]}
    if read := report["read"]:
        lines["file"] += f", with the schema of {read['data_set']}" if read["data_set"] else ""
        lines["read as"] = "; ".join(f"{role}: {', '.join(map(repr, keys))}" for role, keys in read["columns"].items())
        if read["labels"]:
            lines["labels as"] = "; ".join(f"{name!r} is {meaning}" for name, meaning in read["labels"].items())
    lines["questions"] = (
        "{count:,}; {labelled:,} labelled, {with_passage:,} with a passage ({passages:,} different), "
        "{with_evidence:,} with evidence, {repeated_ids:,} with an earlier one's id"
    ).format(**report)
    if report["bad_rows"]:
        lines["bad rows"] = f"{report['bad_rows']:,} left out"
    sizes = ", ".join(f"{size} in {count:,}" for size, count in report["options"].items())
    lines["options"] = f"{sizes}; {report['with_repeated_option']:,} repeat an option"
    if report["labelled"]:
        shares = (f"{index}: {count:,} ({count / report['labelled']:.1%})" for index, count in report["labels"].items())
        lines["labels"] = f"{', '.join(shares)}; majority {report['majority_accuracy']:.1%}"
    duplicates, conflicts = report["duplicates"], report["conflicts"]
    lines["duplicates"] = (
        f"{duplicates['count']:,}{_such_as(duplicates)}; "
        f"{conflicts['count']:,} with conflicting labels{_such_as(conflicts)}"
    )
    lines["twins"] = f"{report['twins']['count']:,} of an earlier question{_such_as(report['twins'])}"
    if report["labelled"]:
        lines |= summary_lines(report["summary"])
    if overlap := report["overlap"]:
        lines["overlap"] = (
            f"{overlap['questions']:,} are in {overlap['file']}{_such_as(overlap)}; "
            f"{overlap['nearly']:,} more are there as twins or in nearly the same words; "
            f"{overlap['passages']:,} have their passage there"
        )
    cut = report["cut"]
    if "error" in cut:
        lines["cut"] = f"not counted: {cut['error']}"
    else:
        parts = ", ".join(f"{part} {count:,}" for part, count in cut["parts"].items())
        share = f"{cut['questions']:,} ({cut['questions'] / report['count']:.1%})"
        lines["cut"] = f"{share} at {cut['max_length']} tokens of {cut['backbone']}: {parts}"
    return "\n".join(f"{name:<12}{words}" for name, words in lines.items())


def _such_as(found: Report) -> str:
    examples = [f"{id_!r} at {place}" for id_, place in zip(found["ids"], found["places"], strict=True)]
    return f" (such as {'; '.join(examples)})" if examples else ""
