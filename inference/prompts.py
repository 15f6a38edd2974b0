"""From a question to a language model's prompt and its options' continuations, as text and as tokens."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from string import ascii_uppercase
from typing import Any, NamedTuple

from mcreason.common.errors import UserError
from mcreason.common.question import Question
from mcreason.data.twins import Fingerprint
from mcreason.inference.chat_template import ChatTemplate
from mcreason.inference.prefix_tree import Request
from mcreason.inference.text_codec import MAX_TOKEN_CHARACTERS, TextCodec
from mcreason.modeling.inputs.cutting import option_limit

SCORINGS = {
    "length": "each option's log-likelihood per character",
    "likelihood": "each option's log-likelihood",
    "letter": "the log-likelihood of each option's letter",
}
BY_ENTAILMENT = "each option's entailment logit"
"""How an NLI classifier scores, in the words of `SCORINGS`."""
SHOTS = 5
SPARE_EXAMPLES = 100
"""How many examples are read beyond the shots, to replace any that duplicate the question."""


@dataclass(frozen=True)
class Prompting:
    """How a language model is asked."""

    scoring: str = "length"
    chat: bool = False
    examples: Sequence[Question] = ()
    """Labelled. The first `shots` that are neither the question nor its twin come before it."""
    shots: int = 0

    def __post_init__(self) -> None:
        if self.scoring not in SCORINGS:
            raise UserError(f"scoring is {self.scoring!r}, and must be one of {', '.join(SCORINGS)}")

    def describe(self) -> str:
        parts = [SCORINGS[self.scoring]]
        if self.chat:
            parts.append("in the chat template")
        if self.shots:
            parts.append(f"{self.shots}-shot")
        return ", ".join(parts)


def make_prompting(
    scoring: str | None, chat: bool, examples: Iterable[Question] | None, shots: int | None
) -> Prompting | None:
    """Return the prompting that the user's arguments ask for, or None if they gave none."""
    if shots is not None and (examples is None or shots < 1):
        raise UserError("shots is how many of the examples to show: it needs examples, and must be 1 or more")
    if examples is None:
        return Prompting(scoring or "length", chat) if scoring or chat else None
    wanted = shots or SHOTS
    chosen = tuple(islice((each for each in examples if each.label is not None), wanted + SPARE_EXAMPLES))
    if len(chosen) < (shots or 1):
        raise UserError(f"the examples hold {len(chosen)} labelled questions, and {wanted} are wanted")
    return Prompting(scoring or "length", chat, chosen, min(wanted, len(chosen)))


class Prompted(NamedTuple):
    requests: list[Request]
    """One for each option."""
    options: Sequence[str]
    """The options' texts, after any cut."""
    cut: list[str]


class Prompter:
    def __init__(self, tokenizer: Any, prompting: Prompting, max_length: int, embedded: int | None = None) -> None:
        """`embedded` is how many of the tokenizer's tokens the model has embeddings for."""
        self.tokenizer, self.prompting, self.max_length = tokenizer, prompting, max_length
        self._examples = [(each, set(Fingerprint.of(each).lookups())) for each in prompting.examples]
        bos = tokenizer.bos_token_id
        self._start = (bos,) if not prompting.chat and tokenizer("a")["input_ids"][0] == bos else ()
        self._codec = TextCodec(tokenizer, embedded)
        self._chat = ChatTemplate(tokenizer) if prompting.chat else None

    def examples_for(self, question: Question) -> list[Question]:
        """The choice must not depend on the question's label, or the prompt would hint at it."""
        own = Fingerprint.of(replace(question, label=None)).lookups()
        others = (each for each, keys in self._examples if keys.isdisjoint(own))
        return list(islice(others, self.prompting.shots))

    def texts(self, question: Question, examples: Sequence[Question] | None = None) -> tuple[str, list[str]]:
        """Return the prompt, and what follows it for each option."""
        examples = self.examples_for(question) if examples is None else examples
        shots = [(self._ask(each), self._replies(each)[each.label or 0]) for each in examples]
        asked, replies = self._ask(question), self._replies(question)
        if self._chat:
            prompt, space = self._chat.before_reply([*(text for shot in shots for text in shot), asked])
        else:
            shown = "".join(f"{_before_answer(ask)} {reply}\n\n" for ask, reply in shots)
            prompt, space = shown + _before_answer(asked), " "
        return prompt, [space + reply for reply in replies]

    def prompt(self, question: Question) -> Prompted:
        """Texts are cut before they go into the prompt, so its labels and its chat template stay whole."""
        examples = self.examples_for(question)
        read, shown = _clipped(question, MAX_TOKEN_CHARACTERS * self.max_length), examples
        while True:  # tokens merge across the seams, so one cut may not be enough
            requests = self._requests(read, shown)
            if (excess := max(len(request.tokens) for request in requests) - self.max_length) <= 0:
                break
            before, (read, shown) = (read, shown), self._shortened(read, shown, excess)
            if (read, shown) == before:
                raise UserError(f"question {question.id} cannot be cut to the model's {self.max_length} tokens")
        for request in requests:
            self._codec.check_embedded(request.tokens)
        cut = {
            "passage": read.context != question.context,
            "question": read.question != question.question,
            "option": read.options != question.options,
            "evidence": _facts(read) != _facts(question),
            "examples": len(shown) < len(examples),
        }
        return Prompted(requests, read.options, [part for part, was_cut in cut.items() if was_cut])

    def _shortened(self, question: Question, examples: list[Question], excess: int) -> tuple[Question, list[Question]]:
        """Cut `excess` tokens in the order that a reader does. Examples go first, each as a whole."""
        texts = [question.context, question.question, _facts(question), *question.options]
        tokens = self._codec.encode(texts)
        passage, asked, facts, *options = map(len, tokens)
        blank = Question("", "", "?", ("a", "b"))
        prompts = [self.texts(blank, shown)[0] for shown in [(), *([each] for each in examples)]]
        alone, *with_each = map(len, self._codec.encode(prompts))
        shots = [length - alone for length in with_each]
        combine = sum if self.prompting.scoring == "letter" else max
        room = passage + asked + facts + sum(shots) + combine(options) - excess
        limit = option_limit(room, passage, asked, facts + sum(shots), options, combine)
        excess -= combine(options) - combine(min(each, limit) for each in options)
        while shots and excess > 0:
            excess -= shots.pop()
        kept = [passage, asked, facts, *(min(each, limit) for each in options)]
        for index in 2, 0, 1:
            lost = max(0, min(excess, kept[index]))
            kept[index], excess = kept[index] - lost, excess - lost
        stem = 1 if question.question.strip() else 0
        for index, (ids, count) in enumerate(zip(tokens, kept, strict=True)):
            texts[index] = self._codec.shortened(texts[index], ids, count, keep_end=index == stem)
        return _with_texts(question, texts), examples[: len(shots)]

    def _requests(self, question: Question, examples: Sequence[Question]) -> list[Request]:
        prompt, replies = self.texts(question, examples)
        context, *wholes = self._codec.encode([prompt, *(prompt + reply for reply in replies)])
        continuations = [
            # A token may span the seam, and would take the option's first characters with it.
            whole[len(context) :] if whole[: len(context)] == context else self._codec.encode([reply])[0]
            for whole, reply in zip(wholes, replies, strict=True)
        ]
        start, empty = self._start + context, (self.tokenizer.eos_token_id or 0,)
        return [Request(start + (tokens or empty), len(start)) for tokens in continuations]

    def _ask(self, question: Question) -> str:
        parts = {"Facts": _facts(question), "Passage": question.context, "Question": question.question}
        lines = [f"{name}: {text.strip()}" for name, text in parts.items() if text.strip()]
        if self.prompting.scoring == "letter":
            lines += [
                f"{letter}. {text.strip()}" for letter, text in zip(ascii_uppercase, question.options, strict=False)
            ]
            if self.prompting.chat:
                lines.append("Answer with the letter alone.")
        return self._codec.as_text("\n".join(lines))

    def _replies(self, question: Question) -> list[str]:
        if self.prompting.scoring != "letter":
            return [self._codec.as_text(text.strip()) for text in question.options]
        if len(question.options) > len(ascii_uppercase):
            raise UserError(
                f"question {question.id} has {len(question.options)} options, too many to score by letter. "
                "Score by length or likelihood."
            )
        return list(ascii_uppercase[: len(question.options)])


def _before_answer(asked: str) -> str:
    return f"{asked}\nAnswer:" if asked else "Answer:"


def _facts(question: Question) -> str:
    return " ".join(dict.fromkeys(question.all_evidence))


def _with_texts(question: Question, texts: Sequence[str]) -> Question:
    passage, asked, facts, *options = texts
    return Question(question.id, passage, asked, tuple(options), evidence=(facts,))


def _clipped(question: Question, characters: int) -> Question:
    texts = [question.context, question.question, _facts(question), *question.options]
    stem = 1 if question.question.strip() else 0
    return _with_texts(
        question, [text[-characters:] if n == stem else text[:characters] for n, text in enumerate(texts)]
    )
