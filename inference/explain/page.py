"""The page: one HTML file with no script, which loads nothing."""

import base64
import hashlib
from dataclasses import dataclass
from functools import cache, cached_property
from html import escape
from importlib.resources import files
from os import PathLike
from pathlib import Path
from string import ascii_uppercase
from typing import Literal, NamedTuple

from jinja2 import Environment, FunctionLoader, StrictUndefined

from mcreason.data.outputs import Input, write_output
from mcreason.inference.explain.explanation import UNSURE, Explanation, best
from mcreason.inference.explain.highlights import heaviest_units, moved_to_top, strongest_pieces
from mcreason.inference.ties import is_tie
from mcreason.modeling.config import ModelConfig

Only = Literal["all", "wrong", "unsure"]
VIEWS = ("graphs", "routing")
"""What a head's `page_view` may name."""


class Description(NamedTuple):
    """What the page says of the model."""

    title: str
    view: str | None
    config: ModelConfig | None
    """None for a model that transformers runs."""
    sources: tuple[str, ...]
    gate: float | None
    """The weight by which the head's scores are added to the entailment logit, if they are."""
    reads_twice: bool = False
    scoring: str | None = None
    """How it scores an option, if it had no training."""


class LeftOut(NamedTuple):
    """How many questions the page does not show, by cause."""

    filtered: int = 0
    unlabelled: int = 0
    past_limit: int = 0


@dataclass(frozen=True, repr=False)
class Page:
    """How a model answered some questions. A notebook shows it, and `save` writes it as one HTML file."""

    explanations: list[Explanation]
    left_out: LeftOut
    _only: Only
    _model: Description
    title: str = "Answers"
    inputs: tuple[Input, ...] = ()
    """What it was made from, which `save` refuses to overwrite."""

    @property
    def summary(self) -> str:
        """How many questions are shown, and why the others are not."""
        return self._summary("all")

    def _summary(self, chosen: Only) -> str:
        """The summary while the reader has chosen this of the page's own filters."""
        shown = sum(chosen == "all" or getattr(each, chosen) for each in self.explanations)
        total = len(self.explanations) + sum(self.left_out)
        counts = len(self.explanations) - shown, *self.left_out
        filtered = "answered rightly" if self._only == "wrong" else "not unsure"
        causes = "hidden by the filter", filtered, "without a label", "past the limit"
        left = ", ".join(f"{count:,} {cause}" for count, cause in zip(counts, causes, strict=True) if count)
        filters = " and ".join(name for name in ("wrong", "unsure") if name in (self._only, chosen))
        which = filters and f", only those with {filters} answers"
        showing = f"Showing {shown:,} of {total:,} question{'s' * (total != 1)}{which}."
        return f"{showing} Left out: {left}." if left else showing

    @cached_property
    def html(self) -> str:
        steps = self._model.config.dagatn.steps if self._model.config else 1
        tabs = max([steps, *(len(each.options) for each in self.explanations)])
        style = _asset("page.css") + _tab_rules(tabs)
        return (
            _templates()
            .get_template("page.html")
            .render(
                page=self,
                summary=self._summary,
                model=self._model,
                style=style,
                style_digest=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
            )
            .encode(errors="xmlcharrefreplace")  # half a surrogate pair, as in a file name that is not Unicode
            .decode()
        )

    def save(self, path: str | PathLike[str]) -> Path:
        target = Path(path).expanduser()
        with write_output(target, self.inputs) as file:
            file.write(self.html)
        return target

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 80vh; min-height: 600px; border: 0"
        return f'<iframe sandbox title="{escape(self.title)}" style="{style}" srcdoc="{escape(self.html)}"></iframe>'

    def __repr__(self) -> str:
        return f"<Page: {self.summary}>"


def _letter(index: int) -> str:
    """A to Z, and then AA, as a spreadsheet names its columns."""
    return (_letter(index // 26 - 1) if index >= 26 else "") + ascii_uppercase[index % 26]


def _tab_rules(count: int) -> str:
    """Each radio button shows the panel that has its own place."""
    rule = ".choices:has(> label:nth-of-type({0}) :checked) ~ .panel:nth-child({1}) {{ display: block; }}\n"
    return "".join(rule.format(place, place + 1) for place in range(1, count + 1))


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=FunctionLoader(_asset), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters |= {
        "letter": _letter,
        "best": best,
        "heaviest_units": heaviest_units,
        "moved_to_top": moved_to_top,
        "strongest_pieces": strongest_pieces,
        "percent": lambda share, digits=0: f"{share:.{digits}%}",
        "points": lambda change, digits=1: f"{100 * change:+z.{digits}f}".replace("-", "−"),
    }
    templates.tests["tie"] = is_tie
    templates.globals["UNSURE"] = UNSURE
    return templates
