"""The settings that say how to read a file whose layout cannot be told from its content."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass
class Columns:
    context: str | None = None
    """The column or key that holds the passage, if its name is not a usual one."""
    question: str | None = None
    """The same for the question."""
    options: list[str] = field(default_factory=list)
    """The one that holds all options, or one for each option, in order."""
    label: str | None = None
    """The one that holds the right answer."""
    id: str | None = None
    """The one that holds the question's id."""


@dataclass(kw_only=True)
class Layout:
    columns: Columns = field(default_factory=Columns)
    labels: Literal["auto", "from0", "from1", "letter", "text", "ignore"] = "auto"
    """What a label is: an index counted from 0 or from 1, an option's letter, or its text. `ignore` reads none."""
