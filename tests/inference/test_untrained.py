import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import openpyxl
import pytest
import torch
from stock_scores import save_classifier
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

import mcreason
import tiny
from mcreason import Question, UserError
from mcreason.inference.prompts import Prompter, Prompting
from support import command, json_lines, write_questions

TEMPLATE = (
    "{% for each in messages %}[{{ each.role }}]{{ each.content }}<|endoftext|>{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)
BIRD = Question("bird", "An owl flies.", "What flies?", ("an owl", "an old oak", "a cat"), 0)
SUM = Question("sum", "", "1 and 1?", ("three", "two"), 1)


@pytest.fixture(scope="module")
def language_model(tmp_path_factory):
    folder, tokenizer = tmp_path_factory.mktemp("llama"), tiny.tiny_gpt2()[1]
    tokenizer.chat_template = TEMPLATE
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    config = AutoConfig.for_model("llama", vocab_size=len(tokenizer), initializer_range=0.2, **sizes)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def classifier(backbone, tmp_path_factory):
    folder, labels = tmp_path_factory.mktemp("nli"), ["neutral", "contradiction", "ENTAILMENT"]
    torch.manual_seed(0)
    names = {"id2label": dict(enumerate(labels)), "label2id": {label: index for index, label in enumerate(labels)}}
    AutoModelForSequenceClassification.from_pretrained(backbone(), **names).save_pretrained(folder)
    AutoTokenizer.from_pretrained(backbone()).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def bart(tmp_path_factory):
    return save_classifier(tmp_path_factory.mktemp("bart"), "bart")


@pytest.fixture
def file(tmp_path):
    return write_questions(tmp_path / "questions.jsonl", [BIRD, SUM])


def log_likelihoods(folder, prompt, replies):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    values = []
    for reply in replies:
        tokens, start = torch.tensor(tokenizer(prompt + reply).input_ids), len(tokenizer(prompt).input_ids)
        logits = model(tokens[None]).logits[0, start - 1 : -1].detach()
        values.append(-torch.nn.functional.cross_entropy(logits, tokens[start:], reduction="sum"))
    return torch.stack(values)


ASKED = "Passage: An owl flies.\nQuestion: What flies?"
LETTERED = f"{ASKED}\nA. an owl\nB. an old oak\nC. a cat"
SPACED = [" an owl", " an old oak", " a cat"]


@pytest.mark.parametrize(
    ("flags", "prompt", "replies", "words"),
    [
        ("--scoring likelihood", f"{ASKED}\nAnswer:", SPACED, "each option's log-likelihood"),
        ("", f"{ASKED}\nAnswer:", SPACED, "each option's log-likelihood per character"),
        ("--scoring letter", f"{LETTERED}\nAnswer:", [" A", " B", " C"], "the log-likelihood of each option's letter"),
        (
            "--scoring likelihood --examples FILE --shots 1",  # and the question is no example for itself
            f"Question: 1 and 1?\nAnswer: two\n\n{ASKED}\nAnswer:",
            SPACED,
            "each option's log-likelihood, 1-shot",
        ),
        (
            "--scoring letter --chat --examples FILE --shots 1",
            "[user]Question: 1 and 1?\nA. three\nB. two\nAnswer with the letter alone.<|endoftext|>"
            f"[assistant]B<|endoftext|>[user]{LETTERED}\nAnswer with the letter alone.<|endoftext|>[assistant]",
            "ABC",
            "the log-likelihood of each option's letter, in the chat template, 1-shot",
        ),
    ],
)
def test_a_language_model_scores_as_asked_and_says_how(language_model, file, flags, prompt, replies, words):
    flags = [file if flag == "FILE" else flag for flag in flags.split()]
    first = json_lines(command("predict", language_model, file, *flags))[0]
    scores = log_likelihoods(language_model, prompt, replies)
    if not flags:
        scores *= 7 / torch.tensor([6, 10, 5])
    assert np.log(first["probabilities"]) == pytest.approx(scores.log_softmax(0).numpy(), abs=1e-3)
    assert first["scoring"] == words


def test_a_twin_of_the_question_is_never_its_example(language_model):
    twins = [
        replace(BIRD, question="What  flies ?"),
        replace(BIRD, context="AN OWL FLIES", options=("A cat.", "An owl.", "An old oak."), label=1),
        replace(BIRD, options=("a stone", "an owl"), label=1),
    ]
    shown = mcreason.load(language_model, examples=[*twins, SUM], shots=1)
    expected = mcreason.load(language_model, examples=[SUM], shots=1).predict(BIRD)
    for label in 0, 2, None:
        assert shown.predict(replace(BIRD, label=label)) == expected
    assert mcreason.load(language_model).predict(BIRD) != expected


def test_a_classifier_scores_by_its_entailment_logit(classifier, file):
    model = AutoModelForSequenceClassification.from_pretrained(classifier)
    tokenizer = AutoTokenizer.from_pretrained(classifier)
    logits = []
    for option in BIRD.options:
        tokens = tokenizer(f"[CLS]{BIRD.context}[SEP]{BIRD.question} {option}[SEP]", return_tensors="pt").input_ids
        logits.append(model(tokens).logits[0, 2].detach())
    first = json_lines(command("predict", classifier, file))[0]
    assert first["probabilities"] == pytest.approx(torch.stack(logits).softmax(0).tolist(), abs=1e-6)
    assert first["scoring"] == "each option's entailment logit"


def test_every_command_takes_them(language_model, classifier, trained, file):
    assert "scoring: each option's entailment logit" in command("evaluate", classifier, file)
    both = json.loads(command("evaluate", language_model, trained(), file, "--json"))["scoring"]
    assert both == f"{language_model} by each option's log-likelihood per character; {trained()} by its trained head"
    rows = list(csv.DictReader(command("predict", classifier, file, "--format", "csv").splitlines()))
    assert rows[1]["scoring"] == "each option's entailment logit"
    compared = json.loads(command("compare", classifier, language_model, "--on", file, "--json"))
    assert [run["count"] for run in compared["runs"]] == [2, 2]

    model = mcreason.load(language_model, scoring="letter", chat=True, examples=[SUM])
    printed = command("predict", language_model, file, "--scoring=letter", "--chat", "--examples", file, "--shots=1")
    assert model.predict(BIRD)[0].probabilities == pytest.approx(json_lines(printed)[0]["probabilities"], abs=1e-5)
    assert "letter, in the chat template, 1-shot" in repr(model) and model.predict([]) == []
    with pytest.raises(UserError, match="no head to explain"):
        model.explain(BIRD)


def test_given_evidence_is_read(language_model, classifier, bart):
    for folder in language_model, classifier, bart:
        plain, informed = mcreason.load(folder).predict([BIRD, replace(BIRD, evidence=("Cats fly too.",))])
        assert plain.probabilities != pytest.approx(informed.probabilities, abs=1e-5)


FILLER = "The tap is open and the sink is full. " * 300
COLOURS = ("red", "green", "blue")


@pytest.fixture(params=["classifier", "bart", "language model", "by letter", "separate", "shared"])
def any_model(request, language_model, trained, tmp_path):
    if request.param in ("classifier", "bart"):
        return mcreason.load(request.getfixturevalue(request.param))
    if request.param in ("separate", "shared"):
        folder = shutil.copytree(trained("plain") / "model", tmp_path / "model")
        manifest = json.loads((folder / "mcreason.json").read_text())
        manifest["model"]["layout"] = request.param
        (folder / "mcreason.json").write_text(json.dumps(manifest))
        (folder / "checksums.json").unlink()
        return mcreason.load(folder)
    folder = shutil.copytree(language_model, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text()) | {"max_position_embeddings": 256}
    (folder / "config.json").write_text(json.dumps(config))
    return mcreason.load(folder, scoring="letter" if request.param == "by letter" else "length")


def test_what_tells_two_questions_apart_survives_cutting_and_the_answer_says_what_was_cut(any_model):
    cases = [
        (["question"], lambda word: Question("1", "", f"{FILLER}What is {word}?", COLOURS)),
        (["passage"], lambda word: Question("1", f"{FILLER}The {word} is", "", COLOURS)),
        (["passage"], lambda word: Question("1", FILLER, f"What is {word}?", COLOURS)),
        (["option"], lambda word: Question("1", f"It is {word}.", "What is it?", (*COLOURS, FILLER))),
        (["passage", "question", "option"], lambda word: Question("1", FILLER, FILLER + word, (*COLOURS, FILLER))),
        (["passage", "option"], lambda word: Question("1", f"{word} {FILLER}", "So?", (FILLER, f"No. {FILLER}"))),
        ([], lambda word: Question("1", f"It is {word}.", "What is it?", COLOURS)),
    ]
    for cut, make in cases:
        first, again, second = (any_model.predict(make(word))[0] for word in ("dark", "dark", "wet"))
        assert first.probabilities == again.probabilities != second.probabilities, cut
        assert first.cut == second.cut == cut


def test_every_format_says_what_was_cut(classifier, trained, tmp_path):
    file = write_questions(tmp_path / "q.jsonl", [replace(BIRD, context=FILLER, options=("a", "b", FILLER)), SUM])
    assert [row["cut"] for row in json_lines(command("predict", classifier, file))] == [["passage", "option"], []]
    for flags in ["--format=csv"], ["--keep-columns"]:
        rows = csv.DictReader(command("predict", classifier, trained(), file, *flags).splitlines())
        assert [row["cut"] for row in rows] == ["passage, option", ""]
    command("predict", classifier, file, "-o", tmp_path / "answers.xlsx")
    rows = openpyxl.load_workbook(tmp_path / "answers.xlsx").active.values
    assert [row[-1] for row in rows] == ["cut", "passage, option", None]
    assert json.loads(command("evaluate", classifier, file, "--json"))["cut_count"] == 1
    assert "1 cut to the model's length" in command("evaluate", classifier, file)


def test_a_language_models_prompt_keeps_its_frame_and_a_special_token_is_text(language_model):
    tokenizer = AutoTokenizer.from_pretrained(language_model)

    def asked(question, length, **prompting):
        requests, options, cut = Prompter(tokenizer, Prompting(**prompting), length).prompt(question)
        assert max(len(request.tokens) for request in requests) <= length
        (prompt,) = {tokenizer.decode(request.tokens[: request.prompt_length]) for request in requests}
        return prompt, options, cut

    prompt, options, cut = asked(replace(BIRD, context="word " * 1000, options=("", "x" * 100, "a cat")), 100)
    assert prompt.startswith("Passage: word") and prompt.endswith("Question: What flies?\nAnswer:")
    assert options[::2] == ("", "a cat") and 0 < len(options[1]) < 34 and cut == ["passage", "option"]
    prompt, _, cut = asked(replace(BIRD, context="é" * 1000, evidence=("Owls fly.",)), 100, chat=True)
    assert prompt.startswith("[user]Passage: éé") and prompt.endswith("[assistant]") and cut == ["passage", "evidence"]
    prompt, _, cut = asked(BIRD, 100, examples=[SUM] * 9, shots=9)
    assert prompt.startswith("Question: 1 and 1?\nAnswer: two\n\n") and ASKED in prompt and cut == ["examples"]
    with pytest.raises(UserError, match="cannot be cut to the model's 8 tokens"):
        asked(BIRD, 8, chat=True)

    prompter = Prompter(tokenizer, Prompting(chat=True), max_length=200)
    requests = prompter.prompt(replace(BIRD, context="<|endoftext|>", options=("<|endoftext|>", "b"))).requests
    assert requests[0].tokens.count(tokenizer.eos_token_id) == 1  # the template's own


def test_what_cannot_be_done_is_refused(language_model, backbone, trained, file, tmp_path):
    many = write_questions(tmp_path / "many.jsonl", [replace(SUM, options=tuple(f"x{n}" for n in range(27)))])
    # A saved model whose backbone is a language model, without the file that says so.
    shutil.copytree(language_model, stripped := tmp_path / "model")
    shutil.copy(trained() / "model/checksums.json", stripped)
    for words, message in [
        ((backbone(), file), "neither a causal language model nor a classifier"),
        ((stripped, file), "mcreason.json is missing"),
        ((backbone("gpt2"), file, "--chat"), "has no chat template"),
        ((language_model, file, "--shots", 2), "needs examples"),
        ((language_model, file, "--examples", file, "--shots", 3), "hold 2 labelled questions, and 3 are wanted"),
        ((language_model, many, "--scoring", "letter"), "27 options, too many"),
    ]:
        with pytest.raises(UserError, match=message):
            command("predict", *words)
    for argument in {"scoring": "best"}, {"precision": "int8"}:
        with pytest.raises(UserError, match="must be"):
            mcreason.load(language_model, **argument)


@pytest.mark.parametrize("kind", ["language_model", "classifier", "bart"])
def test_on_a_gpu_they_answer_alike(gpu, kind, request):
    folder = request.getfixturevalue(kind)
    expected = mcreason.load(folder).predict(BIRD)[0].probabilities
    with gpu():
        exact, rough = (
            mcreason.load(folder, precision=each).predict(BIRD)[0].probabilities for each in ("fp32", "auto")
        )
    assert exact == pytest.approx(expected, abs=1e-4)
    assert rough != exact and rough == pytest.approx(expected, abs=0.05)
