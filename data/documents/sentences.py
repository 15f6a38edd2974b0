"""Where sentences end, in any script. The rules are the same for every format, so one book gives one set."""

import re
import unicodedata
from collections.abc import Iterator

MAX_SENTENCE_CHARACTERS = 2000
PIECE_CHARACTERS = 400
"""Prose that goes on past the limit with no sentence end, such as a book's index, is cut into pieces of this size."""

# Those of Chinese and Japanese, Indian scripts, Arabic and Urdu, Armenian, Ethiopic, Burmese, Khmer and Tibetan.
_OTHER_STOPS = "。！？｡।॥؟۔։።፧။។៕།"
_CLOSERS = r"""["'”’“»«)\]」』）》]"""
_ENDED = re.compile(rf"[.!?．{_OTHER_STOPS}]{_CLOSERS}*$")
_STOP = re.compile(
    rf"(?<![.!?])(?P<latin>[.!?]++)(?:{_CLOSERS}| »)*+(?:\[\d+\])*+ "
    r"|(?<=[\u3040-\u30ff\u3400-\u9fff])(?:[!?]++|\.)(?![とっ])(?=[\u3040-\u30ff\u3400-\u9fff])"  # typed in ASCII
    rf"|(?:(?<![{_OTHER_STOPS}])[{_OTHER_STOPS}]++|．(?!\d))[”’»)」』）》]*+(?![とっ,，、]) ?"
    r"|(?<=[ก-๛]{40}) (?=[ก-ฮเ-ไ])"  # Thai has no stops, and a space after a long clause instead.
)
_NEXT_WORD = re.compile(r"""["'“‘„«(\[¿¡ ]{0,3}(\w{0,20}\.?)""")

_NEVER_LAST = "mr mrs ms dr st mt prof rev gen capt sr sra mme vs cf viz approx e.g i.e z.b bzw vgl ca см т.е डॉ"
_BEFORE_A_NUMBER = (
    "no nos nr p pp vol fig figs eq ch chap sec art tab ex ref al c v jan feb mar apr aug sep sept oct nov dec рис стр"
)
_FIRST_WORDS = "A An The This That These Those It Its He She They We You In If When But There"
_ABBREVIATIONS, _NUMBERED, _OPENERS = (
    frozenset(each.split()) for each in (_NEVER_LAST, _BEFORE_A_NUMBER, _FIRST_WORDS)
)
_NO_INITIAL = re.compile(r"(?:\d [CFKLNV]|\b(?i:vitamin|type|class|group|figure|appendix|point|letter) [A-Z])$")

# Ligatures, Hebrew's and Arabic's presentation forms, and the radicals that fonts give for Chinese characters.
_GLYPHS = re.compile("[\ufb00-\ufdff\ufe70-\ufefc\u2f00-\u2fd5]+")
_UNSEEN = re.compile("[\x00-\x08\x0e-\x1b\x7f\u2060\ufeff\ufffc]|\xad(?!$)")


def clean(text: str) -> str:
    """A line with single spaces, and with letters in place of typesetters' glyphs. A soft hyphen stays at its end."""
    if not (text.isascii() and text.isprintable()):
        text = _GLYPHS.sub(lambda found: unicodedata.normalize("NFKC", found[0]), _UNSEEN.sub("", text.strip()))
        text = unicodedata.normalize("NFC", text)
    return " ".join(text.split())


def is_ended(text: str) -> bool:
    return bool(_ENDED.search(text[-8:]))


def sentence_starts(text: str) -> Iterator[int]:
    """The offset of each sentence after the first, in a text with single spaces."""
    start = 0
    for stop in _STOP.finditer(text):
        if stop.end() < len(text) and (not stop["latin"] or _ends_sentence(text, start, stop)):
            yield (start := stop.end())


def _ends_sentence(text: str, start: int, stop: re.Match[str]) -> bool:
    word = text[max(start, stop.start() - 20) : stop.start()].rpartition(" ")[2].lstrip("\"'“‘([")
    following = found[1] if (found := _NEXT_WORD.match(text, stop.end())) else ""
    is_lower = following[:1].islower() and following.islower()
    if text[stop.end()] in ".,;:":
        return False
    if stop["latin"] != ".":
        return not is_lower
    if word.lower() in _ABBREVIATIONS or (word.lower() in _NUMBERED and following[:1].isdigit()):
        return False
    if word.replace(".", "").isdigit():
        return stop.start() - start > len(word)  # or it numbers a heading
    if (len(word) == 1 and word.isupper()) or ("." in word and all(len(part) <= 2 for part in word.split("."))):
        return following in _OPENERS or bool(_NO_INITIAL.search(text, max(start, stop.start() - 20), stop.start()))
    # Where sentences start with a capital, a stop between a short word and a small letter is an abbreviation's.
    return not (is_lower and (word == "etc" or (len(word) <= 4 and text[start].isupper())))


def split(text: str) -> Iterator[tuple[int, str]]:
    """Each sentence with its offset."""
    start = 0
    for end in (*sentence_starts(text), len(text)):
        yield start, text[start:end].rstrip()
        start = end


def pieces(sentence: str) -> Iterator[tuple[int, str]]:
    """The sentence itself, or if it is over the limit its pieces, each with its offset."""
    start = 0
    while len(sentence) > MAX_SENTENCE_CHARACTERS and len(sentence) - start > PIECE_CHARACTERS:
        end = sentence.rfind(" ", start + 1, start + PIECE_CHARACTERS) + 1 or start + PIECE_CHARACTERS
        yield start, sentence[start:end].rstrip()
        start = end
    yield start, sentence[start:]
