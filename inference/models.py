"""Opening any MODEL to answer with: a saved one, an NLI classifier or a causal language model."""

import logging
from pathlib import Path
from typing import Any

from mcreason.common.process_group import Group
from mcreason.inference import saved
from mcreason.inference.answering import Answerer, BaseAnswerer
from mcreason.inference.locate import Located, locate
from mcreason.inference.prompts import Prompting
from mcreason.inference.untrained import BY_ENTAILMENT, EntailmentAnswerer, LikelihoodAnswerer

log = logging.getLogger(__name__)


class FoundModel:
    """What is known of a MODEL before its weights load."""

    def __init__(self, name: str | Path, prompting: Prompting | None = None, located: Located | None = None) -> None:
        self.name = str(name)
        self.kind, self.location = located or locate(name)
        self.prompting = prompting or Prompting()
        if prompting and self.kind != "causal":
            log.warning("%s is no untrained language model: scoring, chat and examples do not apply to it", name)
        self.mend: bool = saved.read_manifest(Path(self.location))["mend"] if self.kind == "saved" else True
        self.scoring = {"saved": None, "nli": BY_ENTAILMENT, "causal": self.prompting.describe()}[self.kind]

    def open(self, group: Group, *, precision: str = "auto", head: Any = None) -> BaseAnswerer:
        if self.kind == "saved":
            return Answerer(Path(self.location), group, precision=precision, head=head)
        log.info("%s answers with no training, by %s", self.name, self.scoring)
        if self.kind == "nli":
            return EntailmentAnswerer(self.location, group, precision)
        return LikelihoodAnswerer(self.location, group, precision, self.prompting)
