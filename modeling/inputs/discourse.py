"""Elementary discourse units (DaGATN 3.2): text split at PDTB 2.0's explicit connectives and at four marks."""

import re
from importlib.resources import files
from typing import Literal, NamedTuple

CONNECTIVES = tuple(
    files("mcreason.modeling.inputs").joinpath("connectives.txt").read_text(encoding="utf-8").splitlines()
)

# Each half of a two-part connective, such as "if..then", splits by itself.
_PHRASES = sorted({half for entry in CONNECTIVES for half in entry.split("..")}, key=lambda p: (-len(p), p))
_CONNECTIVE = "|".join(r"\s+".join(phrase.split()) for phrase in _PHRASES)
# A lone initial is no abbreviation, as it cannot be told from "plan A. Then".
_ABBREVIATION = r"""
    (?:Mr|Mrs|Ms|Dr|Prof|St|Mt|Jr|Sr|vs|cf|approx)\.
  | Ph\.\ ?D\.?
  | (?:[A-Za-z]\.){2,} | [A-Za-z]\.[A-Za-z]\b           # U.S., e.g.
  | (?:[A-Z]\.\ ){1,3}[A-Z]\.                           # J. S. Bach
  | (?:etc|Inc|Ltd|Co|Corp|No|Fig|Vol|pp)\.(?=\ ?[a-z0-9,;])       # unless it also ends the sentence
"""
_DELIMITER = re.compile(
    rf"""
    (?<!\w)(?:{_ABBREVIATION}) | (?<=\d)[.,:](?=\d) | (?<!\S)\.(?=\d)
  | (?<!\w)(?<!\w[-'’])(?P<connective>(?i:{_CONNECTIVE}))(?![-'’]?\w)
  | (?P<mark>[.,;:])
    """,
    re.VERBOSE,
)
_WORD = re.compile(r"\w")


class Span(NamedTuple):
    """The characters `text[start:end]`."""

    start: int
    end: int
    kind: Literal["unit", "connective", "mark"]


def split(text: str) -> list[Span]:
    """The units and delimiters of `text`, in order. What lies between two delimiters is a unit if it has a word."""
    spans = []
    start = 0
    for match in _DELIMITER.finditer(text):
        if match.lastgroup:
            spans += _unit(text, start, match.start())
            spans.append(Span(*match.span(), "connective" if match["connective"] else "mark"))
            start = match.end()
    return spans + _unit(text, start, len(text))


def _unit(text: str, start: int, end: int) -> list[Span]:
    piece = text[start:end]
    if not _WORD.search(piece):
        return []
    return [Span(end - len(piece.lstrip()), start + len(piece.rstrip()), "unit")]
