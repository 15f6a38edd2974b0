import random

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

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
        *((kind, {}) for kind in SHARE_PREFIXES),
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
