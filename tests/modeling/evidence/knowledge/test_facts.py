import csv
import json
import os
import subprocess
import sys
from dataclasses import replace
from itertools import islice, permutations

import pytest

from mcreason.common.question import Question
from mcreason.data.documents.triples import read_triples
from mcreason.data.relations import CONCEPTNET_100K, Triple
from mcreason.modeling.evidence.knowledge.facts import FactFinder, FactsConfig
from mcreason.modeling.evidence.knowledge.graph_index import Graph, build_graph

RIVER = [
    ("otter", "AtLocation", "estuary"),
    ("otter", "HasA", "whisker"),
    ("otter", "HasA", "fur"),
    ("otter", "HasA", "claw"),
    ("kayak", "MadeOf", "fiberglass"),
    ("meadow", "HasA", "clover"),
    ("desert", "HasA", "dune"),
    ("violin", "HasA", "peg"),
]
QUESTION = Question(
    "1", "We paddled our kayaks past the otters .", "Where were the otters ?", ("an estuary", "a meadow", "a desert"), 0
)


@pytest.fixture
def finder(tmp_path_factory):
    def make(triples, **settings):
        path = tmp_path_factory.mktemp("graph") / "graph.sqlite"
        build_graph((Triple(*triple) for triple in triples), path)
        return FactFinder(Graph(path), FactsConfig(**settings))

    return make


def about(text):
    return Question("1", "", text, ("yes", "no"))


def test_links_come_first_and_subjects_vary(finder):
    facts = finder(RIVER, max_facts=4).facts(QUESTION, {})
    assert facts[0] == "Otter can be found in estuary."
    assert len(facts) == 4
    assert len({fact.split()[0] for fact in facts}) >= 3
    assert not any("Violin" in fact for fact in finder(RIVER, max_facts=20).facts(QUESTION, {}))


def test_options_can_be_left_out_of_the_choice(finder):
    other = replace(QUESTION, options=("fur", "a violin"))
    reads, blind = (finder(RIVER, max_facts=20, use_options=use) for use in (True, False))
    assert "Meadow has clover." in reads.facts(QUESTION, {})
    assert {fact.split()[0] for fact in blind.facts(QUESTION, {})} == {"Otter", "Kayak"}
    for ask in FactFinder.requests, lambda found, question: found.facts(question, {}):
        assert ask(reads, QUESTION) != ask(reads, other)
        assert ask(blind, QUESTION) == ask(blind, other)


def test_rare_subjects_come_before_common_ones(finder):
    found = finder([("car", "HasA", "seat"), ("kayak", "HasA", "seat")])
    assert found.facts(about("A car and a kayak?"), {}) == ["Kayak has seat.", "Car has seat."]


def test_part_of_speech_filter(finder):
    found = finder([("book", "HasA", "cover"), ("book", "UsedFor", "study"), ("book", "HasPrerequisite", "money")])
    assert sorted(found.facts(about("Is the book here?"), {})) == ["Book has cover.", "Book is used for studying."]
    assert found.facts(about("Will they book it?"), {}) == ["Booking requires money."]


def test_relative_frequency_filter(finder):
    triples = [("water", "HasA", "meniscus"), ("water", "HasA", "surface")]
    assert finder(triples).facts(about("Is it water?"), {}) == ["Water has surface."]
    assert len(finder(triples, frequency_margin=5).facts(about("Is it water?"), {})) == 2


def test_common_words_filter(finder):
    triples = [("year", "HasA", "season")]
    assert finder(triples).facts(about("Which year?"), {}) == []
    assert finder(triples, common_words=0).facts(about("Which year?"), {}) == ["Year has season."]


def test_objects_per_relation_filter(finder):
    assert finder(RIVER, max_objects=2).facts(about("An otter?"), {}) == ["Otter can be found in estuary."]
    assert len(finder(RIVER, max_objects=3).facts(about("An otter?"), {})) == 4


def test_facts_use_the_questions_spelling(finder):
    found = finder([("park lot", "HasA", "meter"), ("wash your hand", "HasPrerequisite", "basin")])
    facts = found.facts(about("He washed his hands, in a parking lot."), {})
    assert sorted(facts) == ["Parking lot has meter.", "Washing hands requires basin."]


def test_none_of_the_above_is_not_searched(finder):
    found = finder([("choice", "IsA", "decision")])
    assert found.facts(Question("1", "", "Why ?", ("None of the above choices .", "no")), {}) == []
    assert found.facts(Question("1", "", "Why ?", ("The choices .", "no")), {}) == ["Choice is a decision."]


def test_requests_extend_the_graph(finder):
    requests = finder(RIVER).requests(QUESTION)
    assert len({subject for subject, _ in requests}) == len(requests) == 4
    assert ("otter", "HasProperty") in requests
    assert ("estuary", "AtLocation") in requests
    assert finder(RIVER).requests(about("Why did she sneeze?")) == [("sneeze", "MotivatedByGoal")]
    assert finder(RIVER).requests(about("Who is Xqzlorp?")) == []
    assert finder(RIVER, completions=0).requests(QUESTION) == []


def test_generated_facts_are_cleaned_and_filtered(finder):
    found, question = finder(RIVER), about("Is it water?")
    (request,) = found.requests(question)
    junk = [
        "",
        " ",
        ".",
        "water",
        "Waters",
        "wet wet",
        "cold and cold",
        "a a",
        "<|endoftext|>",
        "something",
        "deliquescent",
    ]
    assert found.facts(question, {request: junk}) == []
    assert found.facts(question, {request: [*junk, " Clear.", "clear"]}) == ["Water is clear."]
    assert finder(RIVER, max_objects=1).facts(question, {request: ["clear", "cold"]}) == []


def test_only_the_questions_texts_matter(finder):
    found = finder(RIVER, max_facts=20)
    requests = found.requests(QUESTION)
    completions = {request: ["green", "large"] for request in requests}
    facts = found.facts(QUESTION, completions)
    assert len(facts) > len(found.facts(QUESTION, {}))
    found.facts(about("They kayak and desert the otter."), {})
    of_other_questions = {("otter", "CapableOf"): ["paddle kayak"], ("kayak", "PartOf"): ["estuary"]}
    for options in permutations(QUESTION.options):
        other = replace(QUESTION, id="2", options=options, label=2, evidence=("A violin.",))
        assert found.requests(other) == requests
        assert found.facts(other, completions | of_other_questions) == facts


FIND = """
import json, sys
from pathlib import Path
from mcreason.modeling.evidence.knowledge.facts import FactFinder, FactsConfig
from mcreason.modeling.evidence.knowledge.graph_index import Graph
from mcreason.common.question import Question

finder = FactFinder(Graph(Path(sys.argv[1])), FactsConfig())
questions = [Question(**row) for row in json.load(sys.stdin)]
print(json.dumps([answer for q in questions for answer in (finder.requests(q), finder.facts(q, {}))]))
"""


def in_another_process(path, questions, hash_seed):
    rows = json.dumps([question.to_json() for question in questions])
    environment = {**os.environ, "PYTHONHASHSEED": str(hash_seed)}
    return json.loads(
        subprocess.check_output([sys.executable, "-c", FIND, path], input=rows, text=True, env=environment)
    )


def test_hash_randomisation_changes_nothing(finder):
    path = finder(RIVER).graph.path
    first = in_another_process(path, [QUESTION], 1)
    assert all(first)
    assert in_another_process(path, [QUESTION], 2) == first


@pytest.mark.slow
def test_real_questions(public_data, tmp_path):
    path = tmp_path / "graph.sqlite"
    build_graph(read_triples(public_data / "conceptnet100k" / "train100k.txt.gz"), path)
    with open(public_data / "cosmosqa" / "valid.csv", encoding="utf-8", newline="") as file:
        questions = [
            Question(row["id"], row["context"], row["question"], tuple(row[f"answer{i}"] for i in range(4)))
            for row in islice(csv.DictReader(file), 150)
        ]
    answers = in_another_process(path, questions, 1)
    requests, facts = answers[::2], answers[1::2]
    assert sum(map(len, facts)) > 4.5 * len(questions)
    assert sum(map(len, requests)) > 3.5 * len(questions)
    assert {relation for pairs in requests for _, relation in pairs} <= set(CONCEPTNET_100K)
    backwards = in_another_process(path, [replace(q, options=q.options[::-1]) for q in questions[::-1]], 2)
    assert (backwards[::2][::-1], backwards[1::2][::-1]) == (requests, facts)
