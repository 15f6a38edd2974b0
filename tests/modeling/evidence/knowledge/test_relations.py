import pytest

from mcreason.common.errors import UserError
from mcreason.data.documents.triples import read_triples
from mcreason.data.relations import CONCEPTNET_100K, RELATIONS, Triple, find_relation
from mcreason.modeling.evidence.knowledge.relations import sentence


@pytest.mark.parametrize(
    ("triple", "expected"),
    [
        (("trouble", "PartOf", "life"), "Trouble is part of life."),
        (("gannet", "IsA", "ocean bird"), "Gannet is an ocean bird."),
        (("furlong", "IsA", "unit"), "Furlong is a unit."),
        (("furlong", "IsA", "a distance"), "Furlong is a distance."),
        (("ladle", "UsedFor", "serve broth"), "Ladle is used for serving broth."),
        (("ladle", "AtLocation", "galley"), "Ladle can be found in galley."),
        (("ladle", "AtLocation", "on hook"), "Ladle can be found on hook."),
        (("broth", "ReceivesAction", "freeze in tub"), "Broth can be frozen in tub."),
        (("swim upstream", "HasSubevent", "you get cold"), "Swimming upstream can involve getting cold."),
        (("otter", "Desires", "eat clam"), "Otter wants to eat clam."),
        (("otter", "Desires", "fish"), "Otter wants fish."),
        (("{brace}", "HasA", "etc."), "{brace} has etc."),
    ],
)
def test_sentence(triple, expected):
    assert sentence(Triple(*triple)) == expected


def test_each_relation_has_its_own_wording_and_is_found_by_it():
    sentences = {sentence(Triple("zorb", relation, "quux")) for relation in RELATIONS}
    assert len(sentences) == len(RELATIONS)
    assert all("zorb" in text.lower() and text.endswith("quux.") and text[0].isupper() for text in sentences)
    assert [find_relation(RELATIONS[relation].words) for relation in RELATIONS] == list(RELATIONS)


@pytest.mark.parametrize("typed", ["IsA", "isa", "ISA", "/r/IsA", "/r/IsA/", " is a ", "is_a", "is-a"])
def test_typed_relation(typed):
    assert find_relation(typed) == "IsA"


def test_unknown_relation_names_the_nearest():
    with pytest.raises(UserError, match="'UseFor'.*nearest is UsedFor"):
        find_relation("UseFor")


def test_trained_relations_are_those_of_conceptnet_100k(public_data):
    found = {triple.relation for triple in read_triples(public_data / "conceptnet100k" / "train100k.txt.gz")}
    assert found == set(CONCEPTNET_100K)
    assert len(found) == 34
