"""A text's words as retrieval and the relevance threshold compare them. It needs no lexicon and no tagger.

Saved indexes and thresholds depend on all of this. Each records the `WORDS_VERSION` with which it was made and is used
with that one, so a change needs a new version beside the old ones.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

import regex

WORDS_VERSION = 2
"""Version 1 takes runs of letters and digits, and is that of whatever records none. Version 2 differs outside ASCII
alone: it normalises the text, keeps vowel signs in their words, and splits the scripts that have no spaces."""

_LETTERS_AND_DIGITS = re.compile(r"[^\W_]+")
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = regex.compile(
    rf"(?V1)(?P<unspaced>(?:[[{_UNSPACED}]&&\p{{L}}]\p{{M}}*)+)|(?:[[\p{{L}}\p{{N}}]--[[{_UNSPACED}]&&\p{{L}}]]\p{{M}}*)+"
)
_LETTER = regex.compile(r"\P{M}\p{M}*")
_HAN, _HANGUL = regex.compile(r"\p{Han}"), regex.compile(r"\p{Hangul}")
# What one writer puts in a word and another leaves out: joiners and soft hyphens, Hebrew's and Arabic's vowel points,
# Arabic's stretching, Russian's stress, and the dot that Turkish İ leaves in lower case.
_OPTIONAL = regex.compile(
    r"(?V1)[\p{Cf}--\u200b]|[[\u0591-\u05c7\u064b-\u065f\u0670]&&\p{M}]|\u0640|(?<=\p{Cyrillic})\u0301|(?<=i)\u0307"
)
_CHINESE_GRAMMAR = frozenset("的了是在和与與也都就而及或之着著有这這那个個吗嗎呢吧么麼什哪一不上里裡们們")
_KOREAN_PARTICLES = frozenset("은는이가을를에의도와과로")
_GRAMMAR = """
    a an the this that these those some any each every all both other another such same own more most much many i me
    my we us our you your he him his she her it its they them their myself yourself himself herself itself ourselves
    themselves what which who whom whose when where why how there here am is are was were be been being do does did
    doing have has had having can cannot could may might must shall should will would s t n d m ll re ve ca wo don
    doesn didn isn aren wasn weren hasn haven hadn couldn shouldn wouldn and or but nor so if then than because as
    while until though although no not only just very too also of in on at to for from by with without into onto
    about over under above below between through during before after up down out off again
"""
_STOP_WORDS = frozenset(_GRAMMAR.split())
# The wording of triples' templates and of stock questions, which any two texts may share by chance.
_FILLER = """
    find found use lead make made want require involve begin end cause create define relate part reason example
    kind type way one thing something someone somebody anything person people get got go went take happen
    like likely possible plausible true fact following none choice narrator writer speaker author
"""
_ENGLISH_SHARE = 0.75
"""Of a text's letters, those in words that English has. Medical English has about 0.9, and French 0.67."""
_RAREST_ZIPF = 1.5


def is_english(text: str) -> bool:
    from wordfreq import zipf_frequency

    words = Counter(word for word in _LETTERS_AND_DIGITS.findall(text.lower()) if word.isalpha())
    letters = {word: len(word) * count for word, count in words.items()}
    known = sum(each for word, each in letters.items() if word.isascii() and zipf_frequency(word, "en") >= _RAREST_ZIPF)
    return known >= _ENGLISH_SHARE * sum(letters.values())


def words_of_run(defaults_version: int) -> int:
    """The version of the words with which the threshold of a run that began with these defaults works."""
    return 1 if defaults_version == 1 else 2


@lru_cache(2**17)
def _stem(word: str) -> str:
    from snowballstemmer import stemmer

    return str(stemmer("english").stemWord(word))  # A stemmer has state, so threads cannot share one.


def _words(text: str) -> Iterator[str]:
    folded = _OPTIONAL.sub("", unicodedata.normalize("NFKC", text).casefold()).replace("ё", "е")
    for found in _WORD.finditer(folded):
        yield from _pieces(found[0]) if found["unspaced"] else [found[0]]


def _pieces(run: str) -> list[str]:
    """Where words cannot be told apart without a lexicon, each pair of neighbouring letters stands in for them.

    A Chinese character is often a word by itself, and so is a Korean syllable before its particle.
    """
    letters = _LETTER.findall(run)
    if len(letters) == 1:
        return [] if run in _CHINESE_GRAMMAR else letters
    alone = [letter for letter in letters if _HAN.match(letter) and letter not in _CHINESE_GRAMMAR]
    if len(letters) == 2 and _HANGUL.match(run) and letters[1] in _KOREAN_PARTICLES:
        alone = letters[:1]
    return alone + [first + second for first, second in pairwise(letters)]


def terms(text: str, version: int = WORDS_VERSION) -> list[str]:
    """The English Snowball stems of the words that are not stop words. Other languages match by spelling."""
    words = _LETTERS_AND_DIGITS.findall(text.lower()) if version == 1 or text.isascii() else _words(text)
    # The stemmer is slow, and every suffix that it knows is in ASCII.
    return [_stem(word) if word[-1].isascii() else word for word in words if word not in _STOP_WORDS]


@lru_cache(1)
def _filler() -> frozenset[str]:
    return frozenset(terms(_FILLER))


def content_terms(text: str, version: int = WORDS_VERSION) -> frozenset[str]:
    """The distinct terms that say what a text is about."""
    return frozenset(terms(text, version)) - _filler()
