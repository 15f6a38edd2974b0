from dataclasses import replace

import pytest

import tiny
from mcreason import Question, UserError
from mcreason.inference.prompts import Prompter, Prompting

BIRD = Question("bird", "", "Bird?", ("owl", "oak"), 0)


def template(user, reply, opening="''"):
    return (
        "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}{{ " + user + " }}{% else %}{{ " + reply + " }}"
        "{% endif %}{% endfor %}{% if add_generation_prompt %}{{ " + opening + " }}{% endif %}"
    )


USER, BOT = "'<user>' + m.content", "'<bot>' + m.content + eos_token"
ASKED = "<|endoftext|><user>Question: Bird?"


def asked(question, chat_template=None, length=200, **prompting):
    """The prompt and the first option's continuation, from their tokens."""
    tokenizer = tiny.tiny_gpt2()[1]
    tokenizer.chat_template = chat_template
    prompter = Prompter(tokenizer, Prompting(chat=bool(chat_template), **prompting), length)
    tokens, start = prompter.prompt(question).requests[0]
    assert len(tokens) <= length
    return tokenizer.decode(tokens[:start]), tokenizer.decode(tokens[start:])


@pytest.mark.parametrize(
    ("chat_template", "prompt", "reply"),
    [
        (template(USER, BOT, "'<bot><think>\n'"), f"{ASKED}<bot>", "owl"),
        (template(USER, "'<bot><think></think>\n' + m.content", "'<bot>'"), f"{ASKED}<bot><think></think>\n", "owl"),
        (template(USER, "'<bot><final>' + m.content.split('</think>')[-1]", "'<bot>'"), f"{ASKED}<bot><final>", "owl"),
        (template(USER + " + ' [/ASK]'", "' ' + m.content + ' ' + eos_token"), f"{ASKED} [/ASK]", " owl"),
        (template(USER, "'\nBot: ' + m.content | trim", "'\nBot:'"), f"{ASKED}\nBot:", " owl"),
        (template(USER, "'\nBot: ' + m.content", "'\nBot: '"), f"{ASKED}\nBot:", " owl"),
        (template(USER, "''", "'<bot>'"), f"{ASKED}<bot>", "owl"),  # it shows no finished reply
        (template("'<user>' ~ m.content[0].text", "'<bot>' ~ m.content[0].text"), f"{ASKED}<bot>", "owl"),
    ],
)
def test_an_option_stands_where_the_template_puts_a_finished_reply(chat_template, prompt, reply):
    assert asked(BIRD, chat_template) == (prompt, reply)


def test_no_text_is_taken_for_the_reply():
    prompt, reply = asked(replace(BIRD, question="McreasonReply?"), template(USER, BOT))
    assert prompt.endswith("McreasonReply?<bot>") and reply == "owl"


@pytest.mark.parametrize("start", ["<user>", "<system>Be brief.\n<user>"])
@pytest.mark.parametrize("part", ["context", "question"])
def test_a_cut_leaves_the_start_token_and_the_headers(start, part):
    question = replace(BIRD, **{part: "The mill stands by the river. " * 50})
    chat_template = template(f"'{start}' + m.content", BOT, "'<bot><think>'")
    prompt, _ = asked(question, chat_template, 80, examples=[replace(BIRD, question="Owl?")], shots=1)
    assert prompt.startswith(f"<|endoftext|>{start}") and prompt.endswith("<bot>") and "mill" in prompt


@pytest.mark.parametrize("chat_template", ["{{ raise_exception('Needs a system turn') }}", "{% if", "Hello"])
def test_a_template_that_fails_is_refused(chat_template):
    with pytest.raises(UserError, match=r"chat template .* fails \(.+\): ask it without --chat"):
        asked(BIRD, chat_template)


def test_an_empty_question_has_no_line():
    baker = Question("baker", "She", "", ("bakes", "rows"), 0)
    assert asked(baker) == ("Passage: She\nAnswer:", " bakes")
    assert asked(replace(baker, question=" \n"), template(USER, BOT))[0] == "<|endoftext|><user>Passage: She<bot>"
    assert asked(BIRD, examples=[baker], shots=1)[0] == "Passage: She\nAnswer: bakes\n\nQuestion: Bird?\nAnswer:"
    assert asked(replace(baker, context=""))[0] == "Answer:"
