"""What a question bank gives away with no model: its keys' positions and lengths, and its duplicates."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from mcreason.common.question import Question
from mcreason.data.twins import TwinIndex, linked_groups

SIGNIFICANCE_LEVEL = 0.01


class Duplicate(NamedTuple):
    twin: int
    """The position of a twin: one whose key disagrees, if there is any."""
    keys_disagree: bool
    """By the right options' texts, not their letters."""
    is_first: bool


def find_duplicates(questions: Iterable[Question]) -> dict[int, Duplicate]:
    """Return an entry for the position of each question that has a twin."""
    index, found = TwinIndex(questions), {}
    answers = [each.answer for each in index.fingerprints]
    for group in linked_groups(index.keys):
        first_with = {answers[position]: position for position in reversed(group) if answers[position] is not None}
        for position in group if len(group) > 1 else ():
            own, is_first = answers[position], position == group[0]
            rivals = [other for answer, other in first_with.items() if own not in (None, answer)]
            found[position] = Duplicate(min(rivals, default=group[is_first]), bool(rivals), is_first)
    return found


def against_chance(outcomes: Sequence[tuple[float, float]], tests: int = 1) -> dict[str, Any]:
    """Test whether guessing could hit so often. An outcome is (1 for a hit or else 0, a guess's chance of one).

    It is the binomial's upper tail, which errs on the safe side where the chances differ, times the number of `tests`
    from which this one may be picked (Bonferroni).
    """
    from scipy.special import betainc

    count, hits = len(outcomes), sum(hit for hit, _ in outcomes)
    chance = sum(each for _, each in outcomes) / max(count, 1)
    p_value = min(1.0, tests * float(betainc(hits, count - hits + 1, chance))) if hits else 1.0
    return {"count": count, "share": hits / max(count, 1), "chance": chance, "p_value": p_value}


def in_words(test: dict[str, Any]) -> str:
    return "{share:.1%} of {count:,} questions, where chance gives {chance:.1%} (p = {p_value:.2g})".format(**test)


def summarize(questions: Iterable[Question]) -> dict[str, Any]:
    """`questions` is read twice. The tests count twins once, and a longest option only where it has no equal."""
    duplicates, keys, longest = find_duplicates(questions), [], []
    for position, question in enumerate(questions):
        if question.label is not None and (position not in duplicates or duplicates[position].is_first):
            lengths = [len(option.strip()) for option in question.options]
            keys.append((question.label, len(lengths)))
            if lengths.count(max(lengths)) == 1:
                longest.append((lengths[question.label] == max(lengths), 1 / len(lengths)))
    width = max((options for _, options in keys), default=1)
    positions = [
        against_chance([(key == index, 1 / size) for key, size in keys if index < size], width) | {"index": index}
        for index in range(width)
    ]
    return {
        "key_position": min(positions, key=lambda test: (test["p_value"], test["chance"] - test["share"])),
        "longest_option": against_chance(longest),
        "with_twin": len(duplicates),
        "with_disagreeing_twin": sum(each.keys_disagree for each in duplicates.values()),
    }


def summary_lines(summary: dict[str, Any]) -> dict[str, str]:
    """Return the summary for people, by each line's heading."""

    def verdict(test: dict[str, Any], option: str) -> str:
        finding = "favoured" if test["p_value"] < SIGNIFICANCE_LEVEL else "no clear bias"
        return f"{finding}: the key is {option} in {in_words(test)}" if test["count"] else "no question can show a bias"

    return {
        "position": verdict(summary["key_position"], f"option number {summary['key_position']['index'] + 1}"),
        "length": verdict(summary["longest_option"], "the longest option"),
        "twins' keys": "{with_disagreeing_twin:,} disagree, of {with_twin:,} questions with a twin".format(**summary),
    }
