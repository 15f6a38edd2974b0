"""Where a chat template puts a finished reply."""

from collections.abc import Sequence
from typing import Any

from mcreason.common.errors import UserError

_ASKED, _REPLY = "McreasonAsked", "McreasonReply"
"""Stand-ins for a turn's text, which no template has reason to change."""


class ChatTemplate:
    def __init__(self, tokenizer: Any) -> None:
        if not tokenizer.chat_template:
            raise UserError(f"{tokenizer.name_or_path} has no chat template: ask it without --chat")
        self.tokenizer = tokenizer
        cause = "it leaves out the user's text"
        for self._in_parts in False, True:  # a multimodal model's template may take only lists of typed parts
            try:
                if _ASKED in self._render([_ASKED, _REPLY]):
                    return
            except Exception as error:  # a template is a program, and can raise anything
                cause = str(error) or repr(error)
        raise self._unusable(cause)

    def before_reply(self, turns: Sequence[str]) -> tuple[str, str]:
        """Return the text before the reply to these turns, and apart from it the spaces that the reply starts with.

        The prompt for generating would not do: it may open a `<think>`, or lack a space that the reply has.
        """
        try:
            text, found, _ = self._render([*turns, _REPLY]).rpartition(_REPLY)
            if not found:  # a template for prompts alone
                text = self._render(turns, add_generation_prompt=True)
        except Exception as error:
            raise self._unusable(str(error) or repr(error)) from error
        prompt = text.rstrip(" ")  # most tokenizers join a space to the word after it
        return prompt, text[len(prompt) :]

    def _render(self, turns: Sequence[str], **options: bool) -> str:
        contents = [[{"type": "text", "text": text}] if self._in_parts else text for text in turns]
        messages = [{"role": ("user", "assistant")[index % 2], "content": each} for index, each in enumerate(contents)]
        # A model that would think first is told not to. Other templates ignore the argument.
        return str(self.tokenizer.apply_chat_template(messages, tokenize=False, enable_thinking=False, **options))

    def _unusable(self, cause: str) -> UserError:
        return UserError(f"the chat template of {self.tokenizer.name_or_path} fails ({cause}): ask it without --chat")
