"""Opening any MODEL to answer with: a saved one, an NLI classifier or a causal language model."""

import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mcreason.common.errors import UserError
from mcreason.inference.locate import locate
from mcreason.inference.prompts import BY_ENTAILMENT, Prompting

if TYPE_CHECKING:
    from mcreason.common.process_group import Group
    from mcreason.inference.answering import BaseAnswerer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadOptions:
    """The arguments of `mcreason.load`, and the flags of the commands that answer."""

    precision: str = "auto"
    head: Any = None
    """A head from outside mcreason that may be loaded: its class, or `package.module:Class`."""
    prompting: Prompting | None = None


class FoundModel:
    """A MODEL whose weights have not loaded. Finding one loads no torch, so a wrong name is refused at once."""

    def __init__(self, name: str | Path, options: LoadOptions | None = None) -> None:
        self.name, self.options = str(name), options or LoadOptions()
        self.kind, self.location = locate(name)
        self.prompting = self.options.prompting or Prompting()
        if self.options.prompting and self.kind != "causal":
            log.warning("%s is no untrained language model: scoring, chat and examples do not apply to it", name)
        self.scoring = {"saved": None, "nli": BY_ENTAILMENT, "causal": self.prompting.describe()}[self.kind]

    @cached_property
    def mend(self) -> bool:
        """Whether a data set's known damage is repaired for it, as it was in training."""
        from mcreason.inference import saved

        return saved.read_manifest(Path(self.location))["mend"] if self.kind == "saved" else True

    def open(self, group: "Group") -> "BaseAnswerer":
        from mcreason.inference.answering import Answerer
        from mcreason.inference.untrained import EntailmentAnswerer, LikelihoodAnswerer

        options = self.options
        if self.kind == "saved":
            return Answerer(Path(self.location), group, precision=options.precision, head=options.head)
        log.info("%s answers with no training, by %s", self.name, self.scoring)
        if self.kind == "nli":
            return EntailmentAnswerer(self.location, group, options.precision)
        return LikelihoodAnswerer(self.location, group, options.precision, self.prompting)

    def require_trained(self) -> None:
        if self.kind != "saved":
            raise UserError(f"{self.name} was not trained by mcreason, so there is no head to explain")
