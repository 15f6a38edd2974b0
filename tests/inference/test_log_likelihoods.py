import json
import random
from functools import partial

import pytest
import stock_scores
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

import mcreason
import tiny
from mcreason.common.errors import UserError
from mcreason.common.process_group import Group
from mcreason.inference import log_likelihoods
from mcreason.inference.log_likelihoods import SHARE_PREFIXES, LanguageModel
from mcreason.inference.prefix_tree import Request, build_trees

VOCABULARY = 50
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": VOCABULARY}
MORE_SIZES = {
    **{"intermediate_size": 16, "moe_intermediate_size": 8, "num_key_value_heads": 1, "head_dim": 8},
    **{"num_experts": 2, "num_local_experts": 2, "num_experts_per_tok": 1, "max_position_embeddings": 32},
}


def saved_model(kind, folder, **changes):
    usual = AutoConfig.for_model(kind)
    sizes = SIZES | {key: value for key, value in MORE_SIZES.items() if hasattr(usual, key)}
    tokens = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, **(sizes | tokens | changes), initializer_range=0.5)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return str(folder)


def some_requests():
    """Three prompts that start alike. Options start alike too, repeat, are one token, or are a prefix of another."""
    draw = random.Random(0)

    def tokens(count):
        return tuple(draw.randrange(3, VOCABULARY) for _ in range(count))

    examples, requests = tokens(9), []
    for prompt in examples + tokens(4), examples + tokens(7), tokens(1):
        first = tokens(6)
        options = first, first[:3], first[:2] + tokens(7), tokens(1), tokens(12), first
        requests += [Request(prompt + option, len(prompt)) for option in options]
    return requests


def one_by_one(model, requests):
    values = []
    for tokens, start in requests:
        with torch.no_grad():
            logits = model(torch.tensor([tokens[:-1]])).logits[0].log_softmax(1)
        values.append(sum(float(logits[place - 1, tokens[place]]) for place in range(start, len(tokens))))
    return values


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        *((kind, {}) for kind in SHARE_PREFIXES if kind != "gemma3"),  # which has a test of its own
        ("gemma2", {"final_logit_softcapping": 2.0}),
        ("mistral", {"sliding_window": 14}),
        ("bloom", {}),
        ("granite", {"logits_scaling": 4.0}),
    ],
)
def test_it_gives_what_the_stock_model_gives_one_by_one(kind, changes, tmp_path, monkeypatch):
    monkeypatch.setattr(log_likelihoods, "LOGITS_AT_ONCE", 7 * VOCABULARY)
    model, requests = LanguageModel(saved_model(kind, tmp_path, **changes), Group(), "fp32"), some_requests()
    found = model.log_likelihoods(requests)
    assert found == pytest.approx(one_by_one(model.model.cpu(), requests), abs=1e-3)


def test_a_prompt_is_computed_once_and_logits_only_for_the_options(tmp_path):
    model, prompt = LanguageModel(saved_model("llama", tmp_path), Group()), tuple(range(3, 23))
    embedded, projected = [], []
    model.model.get_input_embeddings().register_forward_pre_hook(lambda _, given: embedded.append(given[0].numel()))
    model.model.get_output_embeddings().register_forward_pre_hook(lambda _, given: projected.append(len(given[0])))
    model.log_likelihoods([Request((*prompt, first, 40, 41), len(prompt)) for first in range(30, 34)])
    assert (embedded, projected) == ([20 + 4 * 2], [4 * 3])


def test_questions_share_a_tree_only_if_that_saves_work_and_fits():
    def sizes(shared, max_nodes):
        requests = [
            Request((*[1] * shared, *[question] * 200, option, 0), 1) for question in (2, 3) for option in (4, 5)
        ]
        return list(map(len, build_trees(dict(enumerate(requests)), max_nodes, break_even=3000)))

    assert sizes(2, 4096) == [204, 204]
    assert sizes(700, 4096) == [700 + 2 * 202]
    assert sizes(700, 1000) == [902, 902]
    assert sizes(700, 500) == [901] * 4


def test_a_model_without_its_output_layer_is_refused(tmp_path):
    model = AutoModelForCausalLM.from_pretrained(saved_model("llama", tmp_path / "whole"))
    model.base_model.save_pretrained(tmp_path / "bare")
    with pytest.raises(UserError, match="lacks the weight lm_head"):
        LanguageModel(str(tmp_path / "bare"), Group())


def wrapped_config(kind, vocabulary):
    text = SIZES | {"vocab_size": vocabulary, "head_dim": 8, "num_key_value_heads": 1, "intermediate_size": 16}
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text |= {"max_position_embeddings": 99, "initializer_range": 0.5, "final_logit_softcapping": 2.0}
    vision |= {"image_size": 16, "patch_size": 8}
    return AutoConfig.for_model(kind, text_config=text, vision_config=vision, mm_tokens_per_image=4)


@pytest.mark.parametrize(("kind", "auto"), [("gemma3", AutoModelForCausalLM), ("llava", AutoModelForImageTextToText)])
def test_a_language_model_within_a_multimodal_one_answers(kind, auto, job, tmp_path):
    tokenizer = tiny.tiny_gpt2()[1]
    torch.manual_seed(0)
    (model := auto.from_config(wrapped_config(kind, len(tokenizer)))).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    expected = partial(stock_scores.log_likelihoods, model, tokenizer)
    assert stock_scores.largest_difference(mcreason.load(tmp_path, scoring="likelihood"), expected) < 1e-4
    ours = LanguageModel(str(tmp_path), Group())
    assert (ours.max_length, bool(ours.max_shared_length)) == (99, kind == "gemma3")
    with pytest.raises(UserError, match="is a multimodal model"):
        (job | {"model.backbone": tmp_path}).train()


@pytest.mark.parametrize("special", [True, False])
def test_tokens_without_embeddings_do_no_harm_unless_they_are_needed(special, tmp_path):
    model, tokenizer = tiny.tiny_gpt2()
    model.resize_token_embeddings(len(tokenizer))
    model.save_pretrained(tmp_path)
    tokenizer.add_tokens(["<image>"], special_tokens=special)
    tokenizer.chat_template = "<image>{{ messages[0].content }}"
    tokenizer.save_pretrained(tmp_path)
    ours, question = mcreason.load(tmp_path, scoring="likelihood"), mcreason.Question("1", "", "?", ("<image>", "b"))
    assert stock_scores.largest_difference(ours, partial(stock_scores.log_likelihoods, model, tokenizer)) < 1e-4
    assert ours.predict(question)
    with pytest.raises(UserError, match="so not for '<image>'"):
        mcreason.load(tmp_path, chat=True).predict(question)
    model.resize_token_embeddings(len(tokenizer) - 9)
    model.save_pretrained(tmp_path)
    with pytest.raises(UserError, match="They come from different models"):
        mcreason.load(tmp_path)


@pytest.mark.parametrize(("kind", "changes"), [("bert", {}), ("gemma3_text", {"use_bidirectional_attention": True})])
def test_a_model_that_sees_ahead_is_refused(kind, changes, tmp_path):
    with pytest.raises(UserError, match="its tokens see those that follow them"):
        LanguageModel(saved_model(kind, tmp_path, **changes), Group())


def test_transformers_decides_where_the_config_names_no_class(tmp_path):
    tiny.save_generator(tiny.tiny_gpt2, tmp_path)
    config = json.loads((tmp_path / "config.json").read_text()) | {"architectures": None}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert mcreason.load(tmp_path).predict(stock_scores.QUESTIONS)
    for kind in "bart", "modernbert":
        (tmp_path / "config.json").write_text(json.dumps({"model_type": kind}))
        with pytest.raises(UserError, match="neither a causal language model nor a classifier"):
            mcreason.load(tmp_path)
