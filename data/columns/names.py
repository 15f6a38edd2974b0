"""The usual names of a question's parts, the likeliest first. They are compared as `plain` spells them."""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from itertools import count, takewhile
from string import ascii_lowercase

QUESTION = ("question", "questiontext", "questionstem", "stem")
MAYBE_QUESTION = (
    *("query", "prompt", "problem", "goal", "q", "sentence", "sent2", "input", "instruction", "mcq", "mcqtext"),
    *("mcqquestion", "quizquestion", "examquestion", "questionbody", "questioncontent", "questiontitle", "itemtext"),
    *("itemstem", "frage", "pregunta", "pergunta", "domanda", "вопрос", "问题", "题目", "text", "statement", "claim"),
)
"""The question, if nothing has a better name."""
ASKED = (*QUESTION, *MAYBE_QUESTION)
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
    *("antwort", "richtigeantwort", "réponse", "respuesta", "respuestacorrecta", "resposta", "ответ", "答案"),
)
ID = (
    *("id", "idstring", "questionid", "qid", "uid", "uuid", "itemid", "exampleid", "idx", "ind"),
    *("questionnumber", "questionno", "qno", "itemnumber", "itemno", "number", "no", "nr"),
)

LIKE_AN_ANSWER = re.compile(r"answer|label|gold|correct|target|solution|truth|^(ans|key|cop|right|output|y)$")
LIKE_AN_OPTION = re.compile(r"(answer|option|choice)[ _]?(\d+|[a-z])(?<![rne]s)")
DISTRACTOR = re.compile(r"(distract[oe]r|(incorrect|wrong)(answer|option|choice)?)(\d+|[a-z])?")
LIKE_A_CANDIDATE = re.compile(r"answer|option|choice|candidate|response|alternative|hypothesis")
EXPLANATION = re.compile(
    r"^(exp|support|why|fact[s\d])$|expla|rationale|reason|feedback|comment|note|solution|source$|title|topic|cot|justif"
)
UNNAMED = re.compile(r"column \d+|unnamed: \d+")
INDEX = re.compile(r"column 1|unnamed: 0|__index_level_\d+__")
"""What a data frame's index is saved as."""

_STEMS = "answeroption|answerchoice|option|opt|op|choice|answer|ans|alternative|alt|ending|solution|sol|response|"
_MEMBER = re.compile(rf"(antwort|réponse|respuesta|opción|вариант|选项|{_STEMS})(?:no|text)?(\d{{1,3}}|[a-z])(?:text)?")
_FLAG = re.compile(r"(is[\W_]?)?(?<!in)(?<!not.)(?<!copy)(correct|right|richtig)(?!ion|.*(feedback|expla))")
_BRACKETS = re.compile(r"\([^()]{2,}\)$")
_REMARK = re.compile(r"(.{1,40}?)(?:\s[-–—]|[-–—]\s|[:：(\[（])\s*+([^\s)]{2}[^?]*+)")
_NUMBERED = re.compile(r"[^\W\d_]++(?:[\W_]*+\d++|[\W_]++[a-z])(?=[\W_])")
ABOUT = re.compile(r".{0,9}feedback|expla.*|rationale|notes?|image.*|id|url|source|topic|difficulty|type|category")
_ANOTHER_COLUMN = re.compile(rf"{ABOUT.pattern}|(is)?correct|number|title|student.{{0,7}}|predict(ed|ion)|model|user")
"""What follows a name, and is no remark on it. Those `ABOUT` a question or an option are never the thing itself."""
_MARKS = re.compile(r"[\W_]+")


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """`Correct answer (A-D)` is `correctanswer`, and `Question #` is `questionno`."""
    name = name.strip().lower().replace("#", "no")
    return _MARKS.sub("", _BRACKETS.sub("", name)) or _MARKS.sub("", name) or name


@lru_cache(maxsize=4096)
def bare(name: str) -> str:
    """As `plain`, less any remark: `Answer 1 - short` and `Answer 1: text` are `answer1`, and `Option - A` stays."""
    found = _REMARK.fullmatch(name.strip().lower())
    return plain(found[1] if found and not _ANOTHER_COLUMN.fullmatch(plain(found[2])) else name)


def among(names: Iterable[str], usual: tuple[str, ...]) -> list[str]:
    """Those of `names` that are in `usual`, in its order. One with a remark counts only if there is no other."""
    return list(_among(tuple(names), usual))


@lru_cache(maxsize=256)  # most rows have the same names
def _among(names: tuple[str, ...], usual: tuple[str, ...]) -> list[str]:
    spelt = plain if any(plain(name) in usual for name in names) else bare
    found = [name for name in names if spelt(name) in usual]
    return sorted(found, key=lambda name: (usual.index(spelt(name)), name != plain(name)))


def called(names: Collection[str], wanted: str) -> list[str]:
    """The one of `names` that a setting means, if there is one."""
    exact = [name for name in names if name.strip().lower() == wanted.strip().lower()]
    return (exact or among(names, (plain(wanted),)))[:1]


@lru_cache(maxsize=4096)
def member(name: str) -> tuple[str, str] | None:
    """The word and the letter or number of a name such as `Option 1`, whatever follows them."""
    start = _NUMBERED.match(name.lower())
    is_about = start and re.fullmatch(rf"(?i)[ _.](?=\w)({ABOUT.pattern})", name[start.end() :])  # `Option 3 image`
    spellings = [plain(name)] if is_about else [plain(start[0] if start else name), plain(name), bare(name)]
    found = next(filter(None, map(_MEMBER.fullmatch, spellings)), None)
    return (found[1], found[2].lstrip("0") or "0") if found else None


def is_exact(name: str) -> bool:
    """Whether it is a `member` with no remark."""
    return bool(_MEMBER.fullmatch(plain(name)))


def series(names: Iterable[str]) -> dict[str, list[str]]:
    """Runs such as `A`, `B`, `C` and `Option 1`, `Option 2`, each in order, by the word that they share."""
    members: dict[str, dict[str, str]] = {}
    ranked = sorted(filter(member, names), key=lambda name: (not is_exact(name), not is_exact(bare(name))))
    flagged = [name for name in ranked if _FLAG.search(name) and not is_exact(name)]
    for name in ranked:
        if (found := member(name)) and (len(flagged) < 2 or name not in flagged):  # one alone is a remark
            members.setdefault(found[0], {}).setdefault(found[1], name)
    runs = {}
    for stem, ends in members.items():
        order = ascii_lowercase if "a" in ends else map(str, count("0" not in ends))
        runs[stem] = [ends[end] for end in takewhile(ends.__contains__, order)]
    runs = {stem: run for stem, run in runs.items() if len(run) > 1}
    return {stem: run for stem, run in runs.items() if is_exact(run[0])} or runs


def flags(names: Iterable[str], options: list[str]) -> list[str]:
    """For each of the options' columns, the one that says whether it is right: `Option 1 correct`, or `Correct 1`."""
    found = {own[1]: name for name in names if _FLAG.search(name) and (own := member(_FLAG.sub("", name)))}
    ends = [own[1] if (own := member(option)) else "" for option in options]
    return [found[end] for end in ends] if found.keys() >= set(ends) else []


def distractors(names: Collection[str]) -> list[str]:
    """Beside `Distractor 1`, `Distractor 2 - optional` is one, and `Distractor 1 - why` is not."""
    exact = set(filter(DISTRACTOR.fullmatch, map(plain, names)))
    further = {name for name in filter(DISTRACTOR.fullmatch, map(bare, names)) if name[-1].isdigit() or not exact}
    return [name for name in names if plain(name) in exact or bare(name) in further - exact]
