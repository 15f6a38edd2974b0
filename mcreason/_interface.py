"""What `import mcreason` gives. torch loads only when it is needed."""

import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from mcreason.common.errors import UserError
from mcreason.common.question import Question
from mcreason.data.python_input import as_questions
from mcreason.inference.citations import Citation
from mcreason.inference.job import model_inputs
from mcreason.inference.locate import MODEL
from mcreason.inference.lookup import LookupOptions
from mcreason.inference.models import FoundModel, LoadOptions, threshold_of
from mcreason.inference.prompts import make_prompting

if TYPE_CHECKING:
    from mcreason.inference.answering import Answer
    from mcreason.inference.explain import Page
    from mcreason.modeling.heads.base import Head

File = str | os.PathLike[str]
Questions = File | Question | Mapping[str, Any] | Iterable[Question | Mapping[str, Any]]
Settings = Mapping[str, Any] | None
Precision = Literal["auto", "fp32", "bf16", "fp16"]
Scoring = Literal["length", "likelihood", "letter"]


@dataclass(frozen=True)
class Prediction:
    id: str
    prediction: int
    """The chosen option's index."""
    answer: str
    """Its text."""
    probabilities: list[float]
    cut: list[str] = field(default_factory=list)
    """The parts that lost text to the model's length: `passage`, `question`, `option`, `evidence` or `examples`."""
    abstained: bool = False
    """With `target_accuracy`: the model is too unsure of this answer for it to count."""
    sources: list[Citation] = field(default_factory=list)
    """With a corpus: the sentences that the model read, those of the chosen option first."""


@dataclass(frozen=True)
class Run:
    folder: Path
    summary: dict[str, Any]
    """What its summary.json holds, such as `dev_accuracy`."""

    @property
    def model(self) -> Path:
        """The saved model's folder, for `load`."""
        return self.folder / MODEL


class Model:
    """A model that answers, on a GPU if there is one. `load` makes it. Many threads may use it at once."""

    def __init__(self, path: File, options: LoadOptions | None = None) -> None:
        from mcreason.common.process_group import Group

        self._found = FoundModel(path if isinstance(path, str) else Path(path), options)
        self._model = self._found.open(Group())
        self._threshold = threshold_of([self._found], self._model.answer)

    def __repr__(self) -> str:
        scoring = f", by {self._found.scoring}" if self._found.scoring else ""
        return f"mcreason.load({self._found.location!r}){scoring}"

    def predict(self, questions: Questions, settings: Settings = None) -> list[Prediction]:
        """One for each question, in order. Give a file, a data frame, or any mix of `Question`s and dicts."""
        unlabelled = {**(settings or {}), "data.labels": "ignore"}
        answers = self._model.answer(as_questions(questions, unlabelled, self._found.mend))
        return [self._prediction(answer) for answer in answers]

    def _prediction(self, answer: "Answer") -> Prediction:
        marks = list(answer.cut), bool(answer.judged(self._threshold).abstained), answer.sources or []
        return Prediction(answer.question.id, answer.prediction, answer.text, answer.probabilities, *marks)

    def explain(
        self,
        questions: Questions,
        settings: Settings = None,
        *,
        only: Literal["all", "wrong", "unsure"] = "all",
        limit: int | None = 50,
    ) -> "Page":
        """The page of `mcreason explain`. It shows in a notebook, and has `html` and `save(path)`."""
        from mcreason.inference.explain import explain

        self._found.require_explainable()
        chosen = as_questions(questions, settings, self._found.mend)
        page = explain(self._model, chosen, only=only, limit=limit)
        return replace(page, inputs=(*page.inputs, *model_inputs(self._found)))


def load(
    path: File,
    *,
    precision: Precision = "auto",
    head: "type[Head] | str | None" = None,
    scoring: Scoring | None = None,
    chat: bool = False,
    examples: Questions | None = None,
    shots: int | None = None,
    target_accuracy: float | None = None,
    held_out: Questions | None = None,
    corpus: File | None = None,
    retrieval: Literal["bm25", "dense", "hybrid"] | None = None,
    top_k: int | None = None,
    encoder: File | None = None,
    min_similarity: float | None = None,
) -> Model:
    """From a run, its `model` or a checkpoint, a search or a name on the Hub; or an NLI classifier or a language model.

    The other arguments are `mcreason predict`'s flags. `scoring` to `shots` say how a language model is asked,
    and those from `corpus` on say where and how evidence is looked up.
    """
    prompting = make_prompting(scoring, chat, None if examples is None else as_questions(examples), shots)
    labelled = None if held_out is None else as_questions(held_out)
    lookup = LookupOptions(_name(corpus), retrieval, top_k, _name(encoder), min_similarity)
    return Model(path, LoadOptions(precision, head, prompting, target_accuracy, labelled, lookup))


def _name(file: File | None) -> str | None:
    if file is not None and not isinstance(file, str | os.PathLike):
        raise UserError(f"a corpus or an encoder is a path or a name, not a {type(file).__name__}")
    return None if file is None else os.fspath(file)


def read(file: Questions, settings: Settings = None, *, mend: bool = True) -> list[Question]:
    """The questions of a file, `NAME:SPLIT`, a data frame or dicts, as `mcreason data show` prints them."""
    return list(as_questions(file, settings, mend))


def train(
    recipe: File,
    settings: Settings = None,
    *,
    output: File | None = None,
    processes: int = 1,
    backend: Literal["ddp", "zero2", "zero2-offload"] | None = None,
) -> Run:
    """As `mcreason train`, with `settings` for its KEY=VALUE, dotted or nested. The same call resumes."""
    from mcreason.common.files import read_json
    from mcreason.training.distributed.machine import BACKENDS
    from mcreason.training.preflight import recipe_to_train
    from mcreason.training.runs.names import SUMMARY

    if processes < 1 or backend not in (None, *BACKENDS):
        raise UserError(f"processes must be 1 or more, and backend one of {', '.join(BACKENDS)}")
    _show_progress()
    given = {**(settings or {}), **({"output": os.fspath(output)} if output else {})}
    resolved = recipe_to_train(os.fspath(recipe), given)
    folder = Path(resolved.output).expanduser()
    if "RANK" not in os.environ and (processes > 1 or backend not in (None, "ddp")):
        from mcreason.training.distributed.launching import train_in_subprocess

        train_in_subprocess(resolved, processes, backend)
        return Run(folder, read_json(folder / SUMMARY))
    from mcreason.training import run

    return Run(folder, run.train(resolved, backend))


def _show_progress() -> None:
    """Unless the program has set up logging of its own."""
    logger = logging.getLogger("mcreason")
    if not logger.hasHandlers():
        logger.addHandler(logging.StreamHandler())
        logger.setLevel(logging.INFO)
