"""The words and phrases of a text that could be subjects in the graph, with their parts of speech."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from mcreason.data.relations import ADJECTIVE, NOUN, VERB

OTHER = "OTHER"
MAX_PHRASE_WORDS = 4
_CACHED_WORDS = 2**16


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_ARTICLES = _set("a an the some this these those any another every each no")
_POSSESSIVES = _set("my your his her its our their 's")
_BEFORE_VERB = _set("i we they he she you to can could will would shall should may might must 'll 'd")
_AUXILIARIES = _set("do does did")
_BEFORE_STATE = _set("be feel seem get become so very too")
_PARTICLES = _set("up down out off away over")
_PREPOSITIONS = _set("to in on at of for with from into about through by") | _PARTICLES
_FUNCTION_WORDS = _ARTICLES | _POSSESSIVES | _BEFORE_VERB | _PREPOSITIONS | _set("today tonight tomorrow yesterday nt")
# Words that the tagger takes for content but that say nothing alone, among them the stock wording of questions.
_VAGUE_WORDS = _set(
    "be have do get go make take let seem become happen want need try use put come give know think say tell find "
    "someone something somebody somewhere anyone anything anybody everyone everything everybody nothing nobody none "
    "thing stuff person one other own same such many much more most few several lot kind sort type way bit "
    "narrator writer speaker author passage reason cause result fact "
    "likely possible plausible probable true different next last"
)
_TOKEN = re.compile(r"\w+?(?=n't\b)|n't\b|'(?:s|m|d|re|ve|ll)\b|\w+(?:-\w+)*|[^\w\s]")
_SPELT_OUT = {"n't": "not", "'m": "am", "'re": "are", "'ve": "have", "ca": "can", "wo": "will"}
_PHRASE = re.compile(r"[NAV]*N|N(PN|PAN)|V[NAV]?P?[NAV]{0,2}")


class Word(NamedTuple):
    text: str
    lemma: str
    pos: str


class Entity(NamedTuple):
    text: str
    """As a sentence should name it: "parking lot", "go fishing"."""
    pos: str
    subjects: tuple[str, ...]
    """How a graph may spell it. The first is ConceptNet-100K's way: "park lot", "go fish"."""
    compact: bool
    """One word, a compound noun, or a verb with its object. Other phrases count only if the graph has them."""


def tokens(text: str) -> list[str]:
    """Lower-case words and marks. Ordinary and pre-tokenised text ("is n't") give the same."""
    return [_SPELT_OUT.get(token, token) for token in _TOKEN.findall(text.lower().replace("’", "'"))]


def is_no_answer(option: str) -> bool:
    """Whether an option only points at the others, as CosmosQA's "None of the above choices ." does."""
    return bool(re.fullmatch(r"\W*(none|all) of (the above|these)( choices| options| answers)?\W*", option.lower()))


@lru_cache(_CACHED_WORDS)
def frequency(phrase: str) -> float:
    """Zipf frequency, the base-10 logarithm of uses per billion words. A phrase has that of its rarest word."""
    from wordfreq import zipf_frequency

    return min((zipf_frequency(word, "en") for word in phrase.split()), default=0.0)


@lru_cache(_CACHED_WORDS)
def lemmas(word: str) -> dict[str, str]:
    """The word's lemma under each part of speech that it can have."""
    from lemminflect import getAllLemmas

    if word == "people":
        return {NOUN: "person"}
    found = {pos: forms[0] for pos, forms in getAllLemmas(word).items()}
    if not found and word.endswith("s") and not word.endswith("ss") and frequency(word[:-1]) > frequency(word):
        return {NOUN: word[:-1]}
    return found


@lru_cache(_CACHED_WORDS)
def usual_pos(word: str) -> str:
    """The word's commonest part of speech. Names, which the lexicon knows only in capitals, are nouns."""
    from textblob.en import parser

    if word in _FUNCTION_WORDS or len(word) < 2 or not word[0].isalpha():
        return OTHER
    ((_, penn),) = parser.find_tags([word])
    pos = {"NN": NOUN, "VB": VERB, "JJ": ADJECTIVE}.get(penn[:2], OTHER)
    possible = [other for other in (NOUN, VERB, ADJECTIVE) if other in lemmas(word)]
    return pos if pos == OTHER or pos in possible or not possible else possible[0]


def stem(word: str) -> str:
    """The lemma out of context, as ConceptNet-100K has it: "building" is "build" even as a noun."""
    found = lemmas(word)
    if VERB in found and (word.endswith(("ing", "ed")) or word == "clothes"):
        return found[VERB]
    return found.get(usual_pos(word), word)


@lru_cache(_CACHED_WORDS)
def _is_content(word: str) -> bool:
    return usual_pos(word) != OTHER and stem(word) not in _VAGUE_WORDS


def content_words(text: str) -> frozenset[str]:
    """The stems of the text's nouns, verbs and adjectives, less those that say nothing."""
    return frozenset(stem(word) for word in tokens(text) if _is_content(word))


def tag(text: str) -> list[Word]:
    """Each word's usual part of speech, corrected by its neighbours: textblob's tagger itself ignores them."""
    texts = tokens(text)
    words: list[Word] = []
    before = Word("", "", OTHER)
    for word, after in zip(texts, [*texts[1:], "."], strict=False):
        pos = _pos_in_context(before, word, after)
        words.append(Word(word, lemmas(word).get(pos, word), pos))
        is_adverb = pos == OTHER and word not in _FUNCTION_WORDS and "ADV" in lemmas(word)
        if not (is_adverb or word == "not") or before.text not in _BEFORE_VERB | _AUXILIARIES:
            before = words[-1]
    return words


def _pos_in_context(before: Word, word: str, after: str) -> str:
    pos, possible = usual_pos(word), lemmas(word)
    if pos == OTHER:
        return pos
    opens_noun_phrase = before.text in _ARTICLES or before.text in _POSSESSIVES or before.pos == ADJECTIVE
    takes_object = after in _ARTICLES or after in _POSSESSIVES - {"'s"} or after in ("him", "them", "me", "it")
    if pos == VERB and before.lemma in _BEFORE_STATE and word.endswith("ed"):
        return ADJECTIVE
    if opens_noun_phrase and pos == VERB:
        if NOUN in possible:
            return NOUN
        if before.pos != ADJECTIVE and word.endswith(("ing", "ed")) and usual_pos(after) == NOUN:
            return ADJECTIVE
    if pos == VERB and NOUN in possible and before.text in _PREPOSITIONS - {"to"} and not word.endswith("ing"):
        return NOUN
    if pos != VERB and VERB in possible and not opens_noun_phrase:
        if before.text == "to":
            # "to school" and "to book a room": the word itself has to settle it.
            moves = takes_object or after in _PARTICLES or usual_pos(after) == NOUN
            return VERB if possible[VERB] == word and moves else pos
        if before.text in _BEFORE_VERB or (takes_object and before.pos == OTHER and before.text not in _PREPOSITIONS):
            return VERB
        if word.endswith("ing") and (before.lemma in ("be", "go") or takes_object):
            return VERB
    return pos


@lru_cache(256)
def entities(text: str) -> tuple[Entity, ...]:
    """Every mention, in the order of the text. Phrases overlap, leave out articles and never cross punctuation."""
    words = tag(text)
    return tuple(entity for start in range(len(words)) for entity in _entities_at_start(words[start : start + 6]))


def _entities_at_start(words: list[Word]) -> Iterator[Entity]:
    """The entities that begin with the first of these words."""
    if words[0].pos == OTHER:
        return
    phrase: list[Word] = []
    pattern = ""
    for end, word in enumerate(words, 1):
        if word.text in _ARTICLES or word.text in _POSSESSIVES:
            if pattern[-1] in "NA" and word.text != "'s":
                return
            continue
        if len(phrase) == MAX_PHRASE_WORDS or (word.pos == OTHER and word.text not in _PREPOSITIONS):
            return
        phrase.append(word)
        pattern += "P" if word.pos == OTHER else word.pos[0]
        complete = word.pos != OTHER or word.text in _PARTICLES
        if complete and (end == 1 or _PHRASE.fullmatch(pattern)) and any(_is_content(w.text) for w in phrase):
            yield _entity(phrase, pattern, words[:end])


def _entity(phrase: list[Word], pattern: str, span: list[Word]) -> Entity:
    first, texts = phrase[0], [word.text for word in phrase]
    if len(phrase) == 1:
        # "building" may be listed under "build", but "training" must not find the facts about trains.
        short = stem(first.text)
        if first.pos == ADJECTIVE:
            name = f"be {short}"
        elif first.text == "clothes" or (first.text.endswith("ing") and usual_pos(short) == VERB):
            name = short
        else:
            name = first.lemma
        return Entity(first.lemma, first.pos, tuple(dict.fromkeys((name, first.lemma))), True)
    pos = VERB if first.pos == VERB else NOUN
    text = " ".join([first.lemma, *texts[1:]] if pos == VERB else [*texts[:-1], phrase[-1].lemma])
    stems = [first.lemma if pos == VERB else stem(first.text), *map(stem, texts[1:])]
    subjects = [" ".join(stems), text]
    if pos == VERB and any(word.text in _POSSESSIVES for word in span):
        rest = ("your" if word.text in _POSSESSIVES else stem(word.text) for word in span[1:])
        subjects.append(" ".join([stems[0], *rest]))
    # Without an article between them, an inflected verb and a noun are seldom verb and object: "frozen peas".
    adjacent = len(span) == 2
    compact = (pattern == "NN" and adjacent) or (pattern == "VN" and (first.text == first.lemma or not adjacent))
    compact = compact and all(map(_is_content, texts))
    return Entity(text, pos, tuple(dict.fromkeys(subjects)), compact)
