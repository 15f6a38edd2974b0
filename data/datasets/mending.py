"""Repairs for damage that is particular to one data set's published files."""

import re

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*\.?"
_THEREFORE = re.compile(r"\b([Tt])therefore\b")
_APOSTROPHE = re.compile(r"(?<=[\w.])(?:' | ' ?)(s|t|d|m|re|ve|ll|clock)\b(?![-'])")
_SPLIT_NUMBER = re.compile(r"\d[.,:] \d")
# Four digits before the mark are a year that ends a sentence or a clause, and "May 8, 300 people" has a date.
_THOUSANDS = re.compile(
    rf"(?P<date>\b{_MONTH} \d\d?(?=, [1-9]))"
    r"|(?<![\d.])[1-9]\d{0,2}(?:, \d{3})*, 0\d\d(?!\d)"
    # With no group that starts with 0 it could be a list, such as "50, 100, 200": only a lone pair is joined.
    r"|(?<![\d.])(?<!\b\d, )(?<!\b\d\d, )[1-9]\d?, \d{3}(?!\d|, \d)"
)
_DECIMAL = re.compile(rf"(?P<date>\b{_MONTH} \d\d?\b)|(?<![\d.,])\d{{1,3}}\. \d{{1,3}}(?!\d|[.,] ?\d{{3}}|\. \d)")
_TIME = re.compile(r"\b\d\d?: [0-5]\d(?= ?[AaPp]\. ?[Mm]\b)")
_INITIALS = re.compile(r"(?<![\w.'])(?:[A-Z]\.(?: [A-Z]\.)+|(?:[ap]\. m|i\. e|e\. g)\.)(?: (?=[,;)]))?")
_FULL_STOP = re.compile(r"(?<![A-Z])\.(?=[A-Z])|\.(?=[A-Z][a-z])")
_DEGREE = re.compile(r"\bPh\. D\b")


def mend_reclor(text: str) -> str:
    """Undo the doubled letter of `Ttherefore`, and the spaces in `body' s`, `2. 1`, `20, 000` and `U. S.`."""
    text = _THEREFORE.sub(r"\1herefore", text)
    text = _APOSTROPHE.sub(r"'\1", text)
    if _SPLIT_NUMBER.search(text):
        for pattern in (_THOUSANDS, _DECIMAL, _TIME):
            text = pattern.sub(_closed_up, text)
    return _INITIALS.sub(_closed_up, text)


def _closed_up(match: re.Match[str]) -> str:
    return match[0] if match.lastgroup == "date" else match[0].replace(" ", "")


def mend_logiqa(text: str) -> str:
    """Put the space back in `workers.The`, leaving `U.S.`, `Ph.D.` and `2.5` whole."""
    return _DEGREE.sub("Ph.D", _FULL_STOP.sub(". ", text))
