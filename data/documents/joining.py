"""Joining the lines of one paragraph: with a space, with none, or by taking out the hyphen that split a word."""

import re
from collections.abc import Sequence
from functools import cached_property

KNOWN_ZIPF = 2.0
"""A word that occurs once in ten million is known."""

UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u30ff\u3400-\u9fff\uff00-\uff9f\U00020000-\U0003ffff]"
)
"""A character of a script that has no spaces between words."""

_WORD = re.compile(r"[^\W\d_]+")
_COMPOUND = re.compile(r"\b([^\W\d_]+)[-‐](?=([^\W\d_]+))")
_BEFORE_HYPHEN = re.compile(r"([-‐]?)([^\W\d_]+)[-‐]$")


class Joiner:
    def __init__(self, nearby: Sequence[str]) -> None:
        """`nearby` are lines of the same document, which show how it spells its words."""
        self._nearby = nearby

    def join(self, lines: Sequence[str]) -> tuple[str, list[int]]:
        """The paragraph, and the offset of each line in it."""
        parts = [*map(self._with_joint, lines, lines[1:]), lines[-1].removesuffix("\xad")]
        offsets = [0]
        for part in parts[:-1]:
            offsets.append(offsets[-1] + len(part))
        return "".join(parts), offsets

    def _with_joint(self, line: str, following: str) -> str:
        last, is_attached = line[-1], line[-2:-1].strip() != ""
        if last == "\xad":
            return line[:-1]
        if last in "-‐" and is_attached:
            if following.startswith(("and ", "or ", "und ", "oder ")):  # pre- and post-war
                return f"{line} "
            return line[:-1] if self._is_split(line, following) else line
        if (last in "—–/" and is_attached) or (following[0] == "—" and following[1:2].strip()):
            return line
        return line if UNSPACED.match(last) or UNSPACED.match(following) else f"{line} "

    def _is_split(self, line: str, following: str) -> bool:
        """Whether the hyphen is a typesetter's, as in "photo-synthesis", and not the word's, as in "warm-blooded"."""
        before, after = _BEFORE_HYPHEN.search(line[-40:]), _WORD.match(following)
        if not (before and after) or len(before[2]) < 2 or after[0][0].isupper() != before[2][-1].isupper():
            return False
        first, second = before[2].lower(), after[0].lower()
        if (first, second) in self._compounds:
            return False
        if first + second in self._words:
            return True
        if before[1] or following[after.end() : after.end() + 1] == "-":  # state-of-the-art
            return False
        if not (first + second).isascii():
            return True
        from wordfreq import zipf_frequency

        whole, *halves = (zipf_frequency(word, "en") for word in (first + second, first, second))
        return whole >= KNOWN_ZIPF or min(halves) < KNOWN_ZIPF + 1 or len(second) < 3

    @cached_property
    def _words(self) -> set[str]:
        return set(_WORD.findall("\n".join(self._nearby).lower()))

    @cached_property
    def _compounds(self) -> set[tuple[str, str]]:
        return set(_COMPOUND.findall("\n".join(self._nearby).lower()))
