"""What `import mcreason` gives. torch loads only when it is needed."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from mcreason.common.errors import UserError
from mcreason.common.question import Question

if TYPE_CHECKING:
    from mcreason.inference.explain import Page
    from mcreason.modeling.heads.base import Head as Head

File = str | os.PathLike[str]
Questions = File | Question | Mapping[str, Any] | Iterable[Question | Mapping[str, Any]]
Settings = Mapping[str, Any] | None
Precision = Literal["auto", "fp32", "bf16", "fp16"]
Scoring = Literal["length", "likelihood", "letter"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name != "Head":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from mcreason.modeling.heads.base import Head

        return Head


@dataclass(frozen=True)
class Prediction:
    id: str
    prediction: int
    """The chosen option's index."""
    answer: str
    """Its text."""
    probabilities: list[float]


@dataclass(frozen=True)
class Run:
    folder: Path
    summary: dict[str, Any]
    """What its summary.json holds, such as `dev_accuracy`."""

    @property
    def model(self) -> Path:
        """The saved model's folder, for `load`."""
        return self.folder / "model"


class Model:
    """A model that answers, on a GPU if there is one. `load` makes it. Many threads may use it at once."""

    def __init__(
        self,
        path: File,
        *,
        precision: Precision = "auto",
        head: "type[Head] | str | None" = None,
        scoring: Scoring | None = None,
        chat: bool = False,
        examples: Questions | None = None,
        shots: int | None = None,
    ) -> None:
        from mcreason.common.process_group import Group
        from mcreason.inference.models import FoundModel
        from mcreason.launch.answers import prompting

        shown = None if examples is None else _questions(examples, None, True)
        self._found = FoundModel(path if isinstance(path, str) else Path(path), prompting(scoring, chat, shown, shots))
        self._model = self._found.open(Group(), precision=precision, head=head)

    def __repr__(self) -> str:
        scoring = f", by {self._found.scoring}" if self._found.scoring else ""
        return f"mcreason.load({self._found.location!r}){scoring}"

    def predict(self, questions: Questions, settings: Settings = None) -> list[Prediction]:
        """One for each question, in order. Give a file, a data frame, or any mix of `Question`s and dicts."""
        unlabelled = {**(settings or {}), "data.labels": "ignore"}
        answers = self._model.answer(_questions(questions, unlabelled, self._found.mend))
        return [
            Prediction(each.question.id, each.prediction, each.question.options[each.prediction], each.probabilities)
            for each in answers
        ]

    def explain(
        self,
        questions: Questions,
        settings: Settings = None,
        *,
        only: Literal["all", "wrong", "unsure"] = "all",
        limit: int | None = 50,
    ) -> "Page":
        """The page of `mcreason explain`. It shows in a notebook, and has `html` and `save(path)`."""
        from mcreason.inference.answering import Answerer
        from mcreason.inference.explain import explain

        if not isinstance(self._model, Answerer):
            raise UserError(f"{self._found.name} was not trained by mcreason, so there is no head to explain")
        chosen = list(_questions(questions, settings, self._found.mend))
        return explain(self._model, chosen, only=only, limit=limit)


def load(
    path: File,
    *,
    precision: Precision = "auto",
    head: "type[Head] | str | None" = None,
    scoring: Scoring | None = None,
    chat: bool = False,
    examples: Questions | None = None,
    shots: int | None = None,
) -> Model:
    """From a run, its `model` folder, a search or a name on the Hub; or an NLI classifier or a causal language model.

    The other arguments are `mcreason predict`'s flags. The last four say how a language model is asked.
    """
    return Model(path, precision=precision, head=head, scoring=scoring, chat=chat, examples=examples, shots=shots)


def read(file: Questions, settings: Settings = None, *, mend: bool = True) -> list[Question]:
    """The questions of a file, `NAME:SPLIT`, a data frame or dicts, as `mcreason data show` prints them."""
    return list(_questions(file, settings, mend))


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
    from mcreason.launch.flags import BACKENDS
    from mcreason.training.preflight import recipe_to_train

    if processes < 1 or backend not in (None, *BACKENDS):
        raise UserError(f"processes must be 1 or more, and backend one of {', '.join(BACKENDS)}")
    _show_progress()
    given = {**(settings or {}), **({"output": os.fspath(output)} if output else {})}
    resolved = recipe_to_train(os.fspath(recipe), given)
    folder = Path(resolved.output).expanduser()
    if "RANK" not in os.environ and (processes > 1 or backend not in (None, "ddp")):
        from mcreason.launch.processes import train_apart

        train_apart(resolved, processes, backend)
        return Run(folder, read_json(folder / "summary.json"))
    from mcreason.training import run

    return Run(folder, run.train(resolved, backend))


def _questions(questions: Questions, settings: Settings, mend: bool) -> Iterator[Question]:
    from mcreason.data.parsing import questions_from
    from mcreason.data.sources import Source
    from mcreason.training.config.loading import load_layout

    config = load_layout(settings or {})
    if isinstance(questions, str | os.PathLike):
        return iter(Source(os.path.expanduser(questions), mend=mend, config=config))
    items: list[Any]
    if hasattr(questions, "to_dict") and hasattr(questions, "iloc"):
        items = questions.to_dict("records")
    else:
        items = [questions] if isinstance(questions, Question | Mapping) else list(questions)
    return iter(_with_rows_read(items, lambda rows: list(questions_from(rows, config, mend=mend))))


def _with_rows_read(items: list[Any], read_rows: Callable[[list[Any]], list[Question]]) -> list[Question]:
    """`Question`s stay as they are. The other items are read together, as a file's rows are, and keep their places."""
    rows = [item for item in items if not isinstance(item, Question)]
    found = read_rows(rows)
    if len(rows) == len(items):
        return found
    if len(found) != len(rows):
        raise UserError("among `Question`s, each dict must hold one question. Give the others to `mcreason.read` first")
    remaining = iter(found)
    return [item if isinstance(item, Question) else next(remaining) for item in items]


def _show_progress() -> None:
    """Unless the program has set up logging of its own."""
    logger = logging.getLogger("mcreason")
    if not logger.hasHandlers():
        logger.addHandler(logging.StreamHandler())
        logger.setLevel(logging.INFO)
