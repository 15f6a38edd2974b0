"""The bodies of `POST /predict`. An unknown field is refused: a misspelt passage would otherwise go unread."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from mcreason.common.question import MAX_CHARACTERS, MAX_OPTIONS, Question


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("an option cannot be empty")
    return text


Text = Annotated[str, Field(max_length=MAX_CHARACTERS)]  # with a limit, pydantic also refuses lone surrogates
Sentences = Annotated[list[Text], Field(fail_fast=True)]
_EXAMPLE: Any = {
    "context": "If the tap is open, the sink is full. The tap is open.",
    "question": "What follows?",
    "options": ["The sink is full.", "The sink is empty."],
}


class QuestionBody(BaseModel):
    """A line of `mcreason data show`."""

    model_config = ConfigDict(strict=True, extra="forbid", json_schema_extra={"examples": [_EXAMPLE]})

    id: Text | None = Field(None, description="Its place in the request by default, counted from 1.")
    context: Text = Field("", description="The passage.")
    question: Text = Field("", validate_default=True)
    options: list[Annotated[Text, AfterValidator(_not_blank)]] = Field(min_length=2, max_length=MAX_OPTIONS)
    label: Any = Field(None, description="It is not read.")
    evidence: Sentences = Field([], description="Read by a model that takes given evidence.")
    option_evidence: list[Sentences] = Field([], max_length=MAX_OPTIONS, description="The same, for each option.")

    @field_validator("question")
    @classmethod
    def _asks_something(cls, question: str, info: ValidationInfo) -> str:
        if not (question.strip() or info.data.get("context", "refused already").strip()):
            raise ValueError("the question and the context are both empty")
        return question

    @field_validator("option_evidence")
    @classmethod
    def _one_for_each_option(cls, entries: list[list[str]], info: ValidationInfo) -> list[list[str]]:
        if len(entries) not in (0, len(info.data.get("options", entries))):
            raise ValueError("it needs an entry for each option")
        return entries

    @field_validator("id", mode="before")
    @classmethod
    def _number_as_text(cls, value: Any) -> Any:
        return str(value) if type(value) is int else value

    @model_validator(mode="after")
    def _is_a_question(self) -> Self:
        self.to_question(0)
        return self

    def to_question(self, number: int) -> Question:
        evidence, *own = (tuple(filter(str.strip, each)) for each in (self.evidence, *self.option_evidence))
        name = self.id or str(number)
        return Question(name, self.context, self.question, tuple(self.options), None, evidence, {}, tuple(own))


class PredictRequest(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    questions: list[QuestionBody] = Field(fail_fast=True)


class SourceBody(BaseModel):
    """A sentence of the corpus that the model read."""

    text: str
    file: str | None = Field(description="Its name within the corpus; null for an index that kept no names.")
    page: int | None = Field(description="Counted from 1; null in a format that has no pages.")
    options: list[int] = Field(description="The options that were read with it, counted from 0.")


class AnswerBody(BaseModel):
    """A line of `mcreason predict`."""

    id: str
    prediction: int = Field(description="The chosen option's index, counted from 0.")
    probabilities: list[float]
    cut: list[str] = Field([], description="The parts of the question that were cut to fit the model.")
    abstained: bool = Field(False, description="With --target-accuracy: the model is too unsure to be relied on.")
    scoring: str = Field("", description="How a model with no training scores an option.")
    sources: list[SourceBody] = Field([], description="With a corpus: its sentences, the chosen option's first.")


class PredictResponse(BaseModel):
    answers: list[AnswerBody]
