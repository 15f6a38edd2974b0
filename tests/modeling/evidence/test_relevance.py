from dataclasses import replace

import pytest

from mcreason.common.errors import UserError
from mcreason.common.question import MAX_CHARACTERS, Question
from mcreason.modeling.evidence.controls import mismatched
from mcreason.modeling.evidence.evidence_sources import add_evidence, given, with_threshold
from mcreason.modeling.evidence.relevance import Sentences, relevance
from mcreason.modeling.evidence.words import content_terms

QUESTION = Question("1", "I found the feelings hard.", "Where do the boats stay?", ("in a harbor", "in a barn"))


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("Feeling can be found in hat.", 0),
        ("Zebras have stripes.", 0),
        ("It is.", 0),
        ("Boat.", 0),
        ("Boat can be found in harbor.", 1),
        ("Sailors keep old boats in harbors.", 1 / 4),
    ],
)
def test_relevance_counts_the_matches_after_the_first(sentence, expected):
    topic = content_terms(" ".join([QUESTION.context, QUESTION.question, *QUESTION.options]))
    assert relevance(sentence, topic) == expected


def test_the_threshold_judges_an_options_sentences_by_that_option_alone():
    link, weak = "Boat can be found in harbor.", "Feeling can be found in hat."
    question = replace(QUESTION, evidence=(weak, link), option_evidence=((weak, link), (link,)))
    ((kept, _),) = add_evidence([question], with_threshold({"given": given}, 0.1))
    assert (kept.evidence, kept.option_evidence) == ((link,), ((link,), ()))
    assert next(add_evidence([question], with_threshold({"given": given}, 0))).question == question


def test_a_row_says_whose_each_sentence_is_and_where_it_came_from():
    question = replace(QUESTION, evidence=("g",), option_evidence=((), ("g2",)))
    sources = {"retrieved": lambda questions: [Sentences(by_option=[["r1", "r1b"], ["r2"]])], "given": given}
    row = next(add_evidence([question], sources)).to_json()
    assert {key: value for key, value in row.items() if "evidence" in key} == {
        "evidence": ["g"],
        "evidence_sources": ["given"],
        "option_evidence": [["r1", "r1b"], ["r2", "g2"]],
        "option_evidence_sources": [["retrieved", "retrieved"], ["retrieved", "given"]],
    }
    assert next(add_evidence([question], {})).question == QUESTION
    with pytest.raises(UserError, match="question 1 cannot take its evidence"):
        list(add_evidence([question], {"textual": lambda questions: [Sentences(["x" * MAX_CHARACTERS])]}))


@pytest.mark.parametrize("count", [2, 3, 50])
def test_mismatched_evidence_is_a_seeded_derangement(count):
    questions = [
        Question(str(n), "", "?", tuple("abcd"[: 2 + n % 3]), 0, (str(n),), option_evidence=((str(n),),) * (2 + n % 3))
        for n in range(count)
    ]
    mixed = mismatched(questions)
    assert [each.without_evidence() for each in mixed] == [each.without_evidence() for each in questions]
    assert sorted(each.evidence for each in mixed) == sorted(each.evidence for each in questions)
    for each in mixed:
        assert each.evidence != (each.id,) and set(each.option_evidence) == {each.evidence}
    assert mismatched(questions) == mixed and (count < 50 or mismatched(questions, seed=1) != mixed)
    assert mismatched(questions[:1]) == [questions[0].without_evidence()]
