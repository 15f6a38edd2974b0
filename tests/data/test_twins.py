import random
from dataclasses import replace

import pytest

from mcreason.common.question import Question
from mcreason.data.twins import Fingerprint, TwinIndex, linked_groups, twin_groups

OWL = Question("owl", "", "Which well-known bird doesn't sleep at night?", ("The owl", "The hen", "The café's duck"), 0)


def are_twins(one, other):
    return TwinIndex([one]).find(other) is not None or TwinIndex([other]).find(one) is not None


def generic(options, label=0):
    return Question("", "", "Which is true?", tuple(options), label)


@pytest.mark.parametrize(
    "changes",
    [
        {"question": "WHICH WELL KNOWN BIRD DOESNT  SLEEP AT NIGHT", "options": ("the owl.", "A", "B")},
        {"question": "“Which well–known bird doesn´t sleep at\u00a0night\u200b？”"},
        {"options": ("The cafe\u0301’s duck", "The owl", "The hen"), "label": None},
        {"options": ("A swan", "The owl"), "label": 1},
        {"options": ("A swan", "The owl"), "label": None},
        {"label": 2},
        {"context": "Which well-known bird", "question": "doesn't sleep at night?"},
    ],
)
def test_twins(changes):
    twin = replace(OWL, **changes)
    assert are_twins(OWL, twin) and are_twins(twin, OWL)
    assert TwinIndex([generic("xy"), OWL, OWL]).find(twin) == 1
    assert TwinIndex([generic("xy"), OWL, OWL]).find_all([twin]) == {1, 2}


@pytest.mark.parametrize(
    "texts", [("6-3?", "6/3?", "6 * 3?", "6+3?", "63?", "-63?"), ("कल?", "काल?", "कुल?"), ("?", "!"), ("🦉?", "🐔?")]
)
def test_signs_that_change_the_question_make_no_twins(texts):
    assert len(twin_groups(replace(OWL, question=text) for text in texts)) == len(texts)


def test_another_passage_or_answer_makes_no_twin():
    assert not are_twins(OWL, replace(OWL, context="In a zoo."))
    assert not are_twins(OWL, replace(OWL, options=("The nightjar", "The hen")))


def test_a_generic_stem_makes_no_twins():
    rng = random.Random(0)
    own_options = [generic([f"Fact {n}", f"Myth {n}"]) for n in range(30)]
    stock_answer = [generic([f"Tale {n}", "None of these"], 1) for n in range(30)]
    from_a_pool = [generic([*rng.sample("abcdef", 3), f"Lie {n}"]) for n in range(30)]
    questions = [*own_options, *stock_answer, *from_a_pool]
    assert len(twin_groups(questions)) == 90
    assert TwinIndex(questions).find(generic(["New", "None of these"], 1)) is None
    twins = [generic(["myth 3", "FACT 3"], 1), generic(["Fact 4", "Another myth"])]
    assert [group for group in twin_groups(questions + twins) if group[1:]] == [[3, 90], [4, 91]]


def test_any_number_of_variants_of_one_question_are_twins():
    assert len(twin_groups(replace(OWL, options=("The owl", f"Bird {n}")) for n in range(50))) == 1


def test_groups_are_linked_through_others():
    assert linked_groups(["a", "b", "c", "", "cd", "da", "b"]) == [[0, 2, 4, 5], [1, 6], [3]]


def test_the_digests_that_saved_models_hold_do_not_change():
    found = Fingerprint.of(replace(OWL, context="It is 6-3."))
    assert (found.passage, found.whole, found.answer) == (
        8112528475024935753,
        12253845968023104215,
        14248069486573615091,
    )
