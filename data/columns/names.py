"""The usual names of a question's parts, the likeliest first. They are compared as `plain` spells them."""

import re
from collections.abc import Iterable
from functools import lru_cache
from string import ascii_lowercase

QUESTION = ("question", "questiontext", "questionstem", "stem")
MAYBE_QUESTION = ("query", "prompt", "problem", "goal", "q", "sentence", "sent2", "input", "instruction", "text")
"""The question, if nothing has a better name."""
SEVERAL = ("questions", "problems", "qas")
_PASSAGE = ("context", "passage", "article", "paragraph", "ctx", "premise", "story", "document", "background", "text")
PASSAGE = (*_PASSAGE, *(f"{name}s" for name in _PASSAGE))
RARER_PASSAGE = (
    *("passagetext", "readingpassage", "readingtext", "reading", "stimulus", "scenario", "vignette"),
    *("dialogue", "dialog", "sent1"),
)
SCORED = ("mc1targets", "targetscores")
"""Mappings from each option's text to its score."""
OPTIONS = ("options", "choices", "endings", "answerchoices", "answeroptions", "candidates", "alternatives", *SCORED)
MAYBE_OPTIONS = ("answers", "choice", "option")
LABEL = (
    *("correctanswer", "rightanswer", "label", "answer", "answerkey", "correct", "gold", "target", "key", "cop", "ans"),
    *("solution", "groundtruth", "goldlabel", "goldanswer", "goldindex", "answerlabel", "answerletter", "answertext"),
    *("answeridx", "answerindex", "correctoption", "correctchoice", "correctletter", "correctindex", "correctidx"),
    *("correctanswerindex", "bestanswer", "correctanswers", "answers", "labels"),
)
ID = (
    *("id", "idstring", "questionid", "qid", "uid", "uuid", "itemid", "exampleid", "idx", "ind"),
    *("questionnumber", "questionno", "qno", "itemnumber", "itemno", "number", "no", "nr"),
)

LIKE_AN_ANSWER = re.compile(r"answer|label|gold|correct|target|solution|truth|^(ans|key|cop|right|output|y)$")
LIKE_AN_OPTION = re.compile(r"(answer|option|choice)[ _]?(\d+|[a-z])(?<![rne]s)")
DISTRACTOR = re.compile(r"(distract[oe]r|(incorrect|wrong)(answer|option|choice)?)(\d+|[a-z])?")
EXPLANATION = re.compile(r"^exp$|expla|rationale|reason|feedback|comment|note|solution|source$|title|topic|cot")
INDEX = re.compile(r"column 1|unnamed: 0|__index_level_\d+__")
"""What a data frame's index is saved as."""

_STEMS = "answeroption|answerchoice|option|opt|op|choice|answer|ans|alternative|alt|ending|solution|sol|response|"
_MEMBER = re.compile(rf"({_STEMS})(\d{{1,3}}|[a-z])")
_REMARK = re.compile(r"\([^()]{2,}\)$")
_MARKS = re.compile(r"[\W_]+")


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """`Correct answer (A-D)` is `correctanswer`, and `Question #` is `questionno`."""
    name = name.strip().lower().replace("#", "no")
    return _MARKS.sub("", _REMARK.sub("", name)) or _MARKS.sub("", name) or name


def among(names: Iterable[str], usual: tuple[str, ...]) -> list[str]:
    """Those of `names` that are in `usual`, in its order."""
    found = [name for name in names if plain(name) in usual]
    return sorted(found, key=lambda name: (usual.index(plain(name)), name != plain(name)))


def called(names: Iterable[str], wanted: str) -> list[str]:
    """The one of `names` that a setting means, if there is one."""
    names = list(names)
    exact = [name for name in names if name == wanted.strip().lower()]
    alike = ([name for name in names if plain(name) == plain(each)] for each in (wanted, before_dash(wanted)))
    return (exact or next(filter(None, alike), []))[:1]


def before_dash(name: str) -> str:
    """`Question - max 120 characters` is `Question`, and `Option - A` stays."""
    return re.sub(r" [-–—] \S\S.*", "", name)


def series(names: Iterable[str]) -> dict[str, list[str]]:
    """Runs such as `A`, `B`, `C` and `Option 1`, `Option 2`, each in order, by the word that they share."""
    members: dict[str, dict[str, str]] = {}
    for name in names:
        if found := _MEMBER.fullmatch(plain(name)):
            members.setdefault(found[1], {}).setdefault(found[2].lstrip("0") or "0", name)
    runs = {}
    for stem, ends in members.items():
        numbers = map(str, range("0" not in ends, len(ends) + 1))
        run = []
        for end in ascii_lowercase if "a" in ends else numbers:
            if end not in ends:
                break
            run.append(ends[end])
        if len(run) > 1:
            runs[stem] = run
    return runs


def in_a_series(name: str) -> bool:
    return bool(_MEMBER.fullmatch(plain(name)))
