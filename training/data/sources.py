"""From what the user names, a file or `NAME:SPLIT`, to questions."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from mcreason.modeling.errors import UserError
from mcreason.modeling.files import cache_folder, written_aside
from mcreason.modeling.question import Question
from mcreason.training.data import everyday, logic
from mcreason.training.data.download import resolve
from mcreason.training.data.layout import Layout
from mcreason.training.data.readers import data_set_of, read_questions

GENERATED = {"logic": logic, "everyday": everyday}


@dataclass(frozen=True)
class Source:
    """Questions that can be read any number of times, and are never all in memory."""

    name: str
    limit: int | None = None
    mend: bool = True
    evidence: bool = True
    """Keep the evidence that the file has."""
    layout: Layout = field(default_factory=Layout)

    def __iter__(self) -> Iterator[Question]:
        if not self._generated():
            questions = islice(read_questions(resolve(self.name), mend=self.mend), self.limit)
            return questions if self.evidence else (replace(question, evidence=()) for question in questions)
        data_set, _, split = self.name.partition(":")
        generator = GENERATED[data_set]
        if split not in generator.COUNTS:
            raise UserError(f"{data_set} has no split {split!r}; it has {', '.join(generator.COUNTS)}")
        return generator.generate(split, self.limit)

    def data_set(self) -> str | None:
        """The public data set whose shape the file has."""
        return None if self._generated() else data_set_of(resolve(self.name))

    def labelled(self) -> Iterator[Question]:
        for number, question in enumerate(self, 1):
            if question.label is None:
                raise UserError(f"{self.name}: question {number} (id {question.id}) has no label, and one is needed")
            yield question

    def is_pipe(self) -> bool:
        """Then it can be read only once."""
        return Path(self.name).is_fifo() or Path(self.name).is_char_device()

    def _generated(self) -> bool:
        return self.name.partition(":")[0] in GENERATED and not Path(self.name).exists()


def corpus_file(name: str) -> Path:
    """The file for a setting that names sentences, explanations or triples."""
    data_set, _, split = name.partition(":")
    if data_set != "everyday" or split not in everyday.CORPORA:
        return resolve(name)
    path = cache_folder() / "data" / data_set / f"{split}.txt"
    with written_aside(path) as aside:
        aside.write_text(everyday.CORPORA[split], encoding="utf-8")
    return path


def content_digest(questions: Iterable[Question]) -> str:
    """The same for the same questions, in whatever file and format."""
    digest = hashlib.sha256()
    for question in questions:
        fields = (question.id, question.context, question.question, question.options, question.label, question.evidence)
        digest.update(json.dumps(fields).encode())
    return digest.hexdigest()
