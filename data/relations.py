"""ConceptNet's relations, and triples as sentences whose words are not inflected."""

import difflib
import re
from typing import NamedTuple

from mcreason.common.errors import UserError

NOUN, VERB, ADJECTIVE = "NOUN", "VERB", "ADJ"


class Triple(NamedTuple):
    subject: str
    relation: str
    object: str
    weight: float = 1.0


class Relation(NamedTuple):
    words: str
    """The relation in a generator's prompt. Changing it changes what trained generators are asked."""
    template: str
    """`s` is the subject and `o` the object; `Slot` explains what follows a colon."""
    subjects: tuple[str, ...]
    """The parts of speech that its subjects have."""


_THING, _ACTION, _EITHER, _ANY = (NOUN,), (VERB,), (NOUN, VERB), (NOUN, VERB, ADJECTIVE)

CONCEPTNET_100K = {
    "AtLocation": Relation("at location", "{s} can be found {o:in}", _THING),
    "CapableOf": Relation("capable of", "{s} can {o}", _THING),
    "Causes": Relation("causes", "{s:ing} can lead to {o:ing}", _ANY),
    "CausesDesire": Relation("causes desire", "{s:ing} makes you want {o:to}", _ANY),
    "CreatedBy": Relation("created by", "{s} is created by {o:ing}", _THING),
    "DefinedAs": Relation("defined as", "{s} is defined as {o}", (NOUN, ADJECTIVE)),
    "DesireOf": Relation("desire of", "{s} has a desire for {o:ing}", _THING),
    "Desires": Relation("desires", "{s} wants {o:to}", _THING),
    "HasA": Relation("has a", "{s} has {o}", _THING),
    "HasFirstSubevent": Relation("has first subevent", "{s:action} begins with {o:action}", _ACTION),
    "HasLastSubevent": Relation("has last subevent", "{s:action} ends with {o:action}", _ACTION),
    "HasPainCharacter": Relation("has pain character", "the pain of {s:ing} feels like {o:ing}", _EITHER),
    "HasPainIntensity": Relation("has pain intensity", "the pain of {s:ing} is {o}", _EITHER),
    "HasPrerequisite": Relation("has prerequisite", "{s:action} requires {o:ing}", _ACTION),
    "HasProperty": Relation("has property", "{s:ing} is {o}", _EITHER),
    "HasSubevent": Relation("has subevent", "{s:action} can involve {o:action}", _ACTION),
    "InheritsFrom": Relation("inherits from", "{s} has the traits of {o}", _THING),
    "InstanceOf": Relation("instance of", "{s} is an example of {o}", _THING),
    "IsA": Relation("is a", "{s:ing} is {o:a}", _ANY),
    "LocatedNear": Relation("located near", "{s} is near {o}", _THING),
    "LocationOfAction": Relation("location of action", "{s:action} takes place {o:in}", _ACTION),
    "MadeOf": Relation("made of", "{s} is made of {o}", _THING),
    "MotivatedByGoal": Relation("motivated by goal", "one reason for {s:action} is {o:to}", _ACTION),
    "NotCapableOf": Relation("not capable of", "{s} cannot {o}", _THING),
    "NotDesires": Relation("not desires", "{s} does not want {o:to}", _THING),
    "NotHasA": Relation("not has a", "{s} does not have {o}", _THING),
    "NotHasProperty": Relation("not has property", "{s} is not {o}", _THING),
    "NotIsA": Relation("not is a", "{s} is not {o:a}", _THING),
    "NotMadeOf": Relation("not made of", "{s} is not made of {o}", _THING),
    "PartOf": Relation("part of", "{s} is part of {o}", _THING),
    "ReceivesAction": Relation("receives action", "{s} can be {o:done}", _THING),
    "RelatedTo": Relation("related to", "{s:ing} is related to {o:ing}", _ANY),
    "SymbolOf": Relation("symbol of", "{s} is a symbol of {o}", _THING),
    "UsedFor": Relation("used for", "{s:ing} is used for {o:action}", _EITHER),
}
# ConceptNet 5's remaining relations are about spelling, etymology or links to other sites.
RELATIONS = CONCEPTNET_100K | {
    "Antonym": Relation("opposite of", "{s} is the opposite of {o}", _ANY),
    "DistinctFrom": Relation("distinct from", "{s} is different from {o}", _ANY),
    "Entails": Relation("entails", "{s:action} entails {o:action}", _ACTION),
    "HasContext": Relation("has context", "{s:ing} is a term of {o}", _ANY),
    "MannerOf": Relation("manner of", "{s:action} is a way of {o:action}", _ACTION),
    "NotUsedFor": Relation("not used for", "{s:ing} is not used for {o:action}", _EITHER),
    "ObstructedBy": Relation("obstructed by", "{s:ing} can be prevented by {o:ing}", _EITHER),
    "SimilarTo": Relation("similar to", "{s} is similar to {o}", _ANY),
    "Synonym": Relation("same as", "{s} means the same as {o}", _ANY),
}


def concept(text: str) -> str:
    """A subject or object as graphs hold it: lower case, with single spaces."""
    return " ".join(text.lower().replace("_", " ").split())


_PLACED = re.compile(r"(at|in|on|near|under|inside|outside|behind|by|around|above|below|next to) ")


class Slot(str):
    """A lemmatised phrase in a template. The forms `a` and `in` put that word in front unless the phrase has its own.

    The other forms inflect, which needs a lexicon, so here they change nothing.
    """

    def __format__(self, form: str) -> str:
        text = str(self)
        if form == "in":
            return text if _PLACED.match(text) else f"in {text}"
        if form == "a":
            bare = _PLACED.match(text) or re.match(r"(an?|the|one|not?|his|her|your|their|my)\b", text)
            return text if bare else f"{'an' if re.match(r'[aeio]|u(?!ni[^mn]|s[eu]|ten)', text) else 'a'} {text}"
        return text


def plain_sentence(triple: Triple, slot: type[Slot] = Slot) -> str:
    """`Triple("trouble", "PartOf", "life")` is "Trouble is part of life."."""
    text = RELATIONS[triple.relation].template.format(s=slot(triple.subject), o=slot(triple.object)).rstrip(" .")
    return f"{text[0].upper()}{text[1:]}."


def _key(typed: str) -> str:
    return re.sub(r"[\s_-]", "", typed.lower()).removeprefix("/r/").rstrip("/")


_BY_KEY = {_key(typed): name for name, relation in RELATIONS.items() for typed in (name, relation.words)}


def match_relation(typed: str) -> str | None:
    """The relation that `isa`, `/r/IsA`, `IS_A` or `is a` stands for, or None."""
    return typed if typed in RELATIONS else _BY_KEY.get(_key(typed))


def find_relation(typed: str) -> str:
    """As `match_relation`, but an unknown relation is an error that names the nearest."""
    if relation := match_relation(typed):
        return relation
    (nearest,) = difflib.get_close_matches(_key(typed[:100]), _BY_KEY, n=1, cutoff=0)
    raise UserError(f"{typed[:100]!r} is not a known relation. The nearest is {_BY_KEY[nearest]}.")
