"""From a question to a language model's prompt and its options' continuations, as text and as tokens."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from string import ascii_uppercase
from typing import Any

from mcreason.common.errors import UserError
from mcreason.common.question import Question
from mcreason.inference.prefix_tree import Request

SCORINGS = {
    "length": "each option's log-likelihood per character",
    "likelihood": "each option's log-likelihood",
    "letter": "the log-likelihood of each option's letter",
}
BY_ENTAILMENT = "each option's entailment logit"
"""How an NLI classifier scores, in the words of `SCORINGS`."""
SHOTS = 5
MAX_TOKEN_CHARACTERS = 32
"""Text beyond this many characters for each token that the model takes is not even tokenized."""


@dataclass(frozen=True)
class Prompting:
    """How a language model is asked."""

    scoring: str = "length"
    chat: bool = False
    examples: Sequence[Question] = ()
    """Labelled. The first `shots` that are not the question itself come before it."""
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
    """From the user's arguments. None if they gave none."""
    if shots is not None and (examples is None or shots < 1):
        raise UserError("shots is how many of the examples to show: it needs examples, and must be 1 or more")
    if examples is None:
        return Prompting(scoring or "length", chat) if scoring or chat else None
    wanted = shots or SHOTS
    # One to spare, for a question that is itself among them.
    chosen = tuple(islice((each for each in examples if each.label is not None), wanted + 1))
    if len(chosen) < (shots or 1):
        raise UserError(f"the examples hold {len(chosen)} labelled questions, and {wanted} are wanted")
    return Prompting(scoring or "length", chat, chosen, min(wanted, len(chosen)))


class Prompter:
    def __init__(self, tokenizer: Any, prompting: Prompting, max_length: int) -> None:
        self.tokenizer, self.prompting, self.max_length = tokenizer, prompting, max_length
        bos = tokenizer.bos_token_id
        self._start = (bos,) if not prompting.chat and tokenizer("a")["input_ids"][0] == bos else ()
        special = {token.content for token in tokenizer.added_tokens_decoder.values() if token.special}
        self._special = re.compile("|".join(map(re.escape, special)) or "(?!)")

    def texts(self, question: Question) -> tuple[str, list[str]]:
        """The prompt, and what follows it for each option."""
        others = (each for each in self.prompting.examples if _wording(each) != _wording(question))
        shots = [(self._ask(each), self._replies(each)[each.label or 0]) for each in others][: self.prompting.shots]
        asked, replies = self._ask(question), self._replies(question)
        if not self.prompting.chat:
            examples = "".join(f"{ask}\nAnswer: {reply}\n\n" for ask, reply in shots)
            return f"{examples}{asked}\nAnswer:", [f" {reply}" for reply in replies]
        turns = [*(text for shot in shots for text in shot), asked]
        messages = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(turns)]
        # A model that would think first is told not to. Other templates ignore the argument.
        options = {"tokenize": False, "add_generation_prompt": True, "enable_thinking": False}
        return self.tokenizer.apply_chat_template(messages, **options), replies

    def requests(self, question: Question) -> tuple[list[Request], bool]:
        """One for each option, and whether any text was cut: the prompt's start, or a very long option's end."""
        prompt, replies = self.texts(question)
        reach = MAX_TOKEN_CHARACTERS * self.max_length
        cut = max(map(len, (prompt, *replies))) > reach
        prompt, replies = prompt[-reach:], [reply[:reach] for reply in replies]
        context, *wholes = self._encode([prompt, *(prompt + reply for reply in replies)])
        continuations = [
            # A token may span the seam, and would take the option's first characters with it.
            whole[len(context) :] if whole[: len(context)] == context else self._encode([reply])[0]
            for whole, reply in zip(wholes, replies, strict=True)
        ]
        continuations = [tokens or (self.tokenizer.eos_token_id or 0,) for tokens in continuations]
        # The longest option decides the cuts, so that every option follows the same prompt.
        room, longest = self.max_length - len(self._start), max(map(len, continuations))
        option_room = min(longest, max(room // 2, room - len(context)))
        kept = self._start + context[-(room - option_room) :]
        requests = [Request(kept + tokens[:option_room], len(kept)) for tokens in continuations]
        return requests, cut or len(context) + longest > room

    def _encode(self, texts: list[str]) -> list[tuple[int, ...]]:
        return list(map(tuple, self.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]))

    def _ask(self, question: Question) -> str:
        parts = {"Facts": " ".join(dict.fromkeys(question.all_evidence)), "Passage": question.context}
        lines = [f"{name}: {text.strip()}" for name, text in parts.items() if text.strip()]
        lines.append(f"Question: {question.question.strip()}")
        if self.prompting.scoring == "letter":
            lines += [
                f"{letter}. {text.strip()}" for letter, text in zip(ascii_uppercase, question.options, strict=False)
            ]
            if self.prompting.chat:
                lines.append("Answer with the letter alone.")
        return self._as_text("\n".join(lines))

    def _replies(self, question: Question) -> list[str]:
        if self.prompting.scoring != "letter":
            return [self._as_text(text.strip()) for text in question.options]
        if len(question.options) > len(ascii_uppercase):
            raise UserError(
                f"question {question.id} has {len(question.options)} options, too many to score by letter. "
                "Score by length or likelihood."
            )
        return list(ascii_uppercase[: len(question.options)])

    def _as_text(self, text: str) -> str:
        """A zero-width space keeps a user's `<|im_end|>` from ending the turn."""
        return self._special.sub(lambda found: f"{found[0][0]}\u200b{found[0][1:]}", text)


def _wording(question: Question) -> tuple[str, str, list[str]]:
    return question.context, question.question, sorted(question.options)
