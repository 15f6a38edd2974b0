import json
import shutil
from functools import partial

import peft
import pytest
import torch
from serving import hub_of
from stock_scores import (
    LABELS,
    QUESTIONS,
    entailment_logits,
    largest_difference,
    log_likelihoods,
    save_classifier,
    shake,
)
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

import mcreason
from mcreason import Question, UserError
from mcreason.common.process_group import Group
from mcreason.inference.log_likelihoods import LanguageModel
from support import MCREASON, command, json_lines, shell, write_questions

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")
LORA = partial(peft.LoraConfig, task_type="CAUSAL_LM")
PREFIX = partial(peft.PrefixTuningConfig, task_type="CAUSAL_LM", num_virtual_tokens=5)


def save_adapter(model, config, folder):
    """Return the model that was saved, whose scores the folder must give."""
    torch.manual_seed(0)
    adapted = peft.get_peft_model(model, config)
    shake(parameter for parameter in adapted.parameters() if parameter.requires_grad)
    adapted.save_pretrained(folder)
    return adapted


def change_settings(folder, **changes):
    path = folder / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def assert_likelihoods(folder, model, tokenizer):
    ours = mcreason.load(folder, scoring="likelihood")
    assert largest_difference(ours, partial(log_likelihoods, model, tokenizer)) < 1e-4


@pytest.fixture
def llama(tiny_folder):
    folder = tiny_folder("llama", max_position_embeddings=64)
    return AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)


@pytest.fixture
def adapter(llama, tmp_path):
    save_adapter(llama[0], LORA(), tmp_path / "adapter")
    return tmp_path / "adapter"


@pytest.mark.parametrize(
    ("config", "shares_prefixes"),
    [
        (LORA, True),
        (partial(LORA, task_type=None, use_dora=True, modules_to_save=["lm_head"]), True),
        (partial(peft.IA3Config, task_type="CAUSAL_LM"), False),
        (partial(peft.LilyConfig, task_type="CAUSAL_LM"), False),  # it mixes the rows of a batch
        (partial(peft.PromptTuningConfig, task_type="CAUSAL_LM", num_virtual_tokens=5), False),
        (PREFIX, False),
    ],
)
def test_an_adapter_on_a_language_model_gives_pefts_scores(llama, config, shares_prefixes, tmp_path):
    model, tokenizer = llama
    assert_likelihoods(tmp_path, save_adapter(model, config(), tmp_path), tokenizer)
    ours = LanguageModel(str(tmp_path), Group())
    assert bool(ours.max_shared_length) == shares_prefixes
    assert ours.max_length == 64 - getattr(config(), "num_virtual_tokens", 0)


def test_lora_that_a_phrase_turns_on_is_not_shared(llama, tmp_path):
    model, tokenizer = llama
    config = LORA(alora_invocation_tokens=tokenizer("Answer:").input_ids)
    assert_likelihoods(tmp_path, save_adapter(model, config, tmp_path), tokenizer)


@pytest.mark.parametrize(
    ("settings", "with_tokenizer"),
    [
        ({"modules_to_save": ["embed_tokens", "lm_head"]}, True),
        ({"target_modules": ["embed_tokens", "lm_head", "q_proj"]}, True),
        ({"trainable_token_indices": [5]}, True),
        ({}, False),
    ],
)
def test_added_tokens_get_the_embeddings_that_they_had(llama, settings, with_tokenizer, tmp_path):
    model, tokenizer = llama
    if with_tokenizer:
        tokenizer.add_tokens(["owl"])
        tokenizer.save_pretrained(tmp_path)
    model.resize_token_embeddings(len(tokenizer) + 9, mean_resizing=False)
    assert_likelihoods(tmp_path, save_adapter(model, LORA(**settings), tmp_path), tokenizer)


@pytest.mark.parametrize("kind", ["roberta", "llama"])
@pytest.mark.parametrize("config", [peft.LoraConfig, partial(peft.PromptTuningConfig, num_virtual_tokens=3)])
def test_an_adapter_on_a_classifier_gives_pefts_scores(kind, config, tmp_path):
    base = save_classifier(tmp_path / "base", kind, type_vocab_size=1)
    model = AutoModelForSequenceClassification.from_pretrained(base)
    adapted = save_adapter(model, config(task_type="SEQ_CLS"), tmp_path / "adapter")
    expected = partial(entailment_logits, adapted, AutoTokenizer.from_pretrained(base))
    assert largest_difference(mcreason.load(tmp_path / "adapter"), expected) < 1e-4


@pytest.mark.parametrize("kind", ["roberta", "llama", "deberta-v2"])
def test_an_adapter_may_bring_the_classifier_and_its_labels(kind, tiny_folder, tmp_path):
    model = AutoModelForSequenceClassification.from_pretrained(tiny_folder(kind), id2label=LABELS)
    adapted = save_adapter(model, peft.LoraConfig(task_type="SEQ_CLS"), tmp_path)
    with pytest.raises(UserError, match="put a config.json with their id2label beside it"):
        mcreason.load(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"id2label": LABELS}))
    if kind == "deberta-v2":  # PEFT does not save its pooler, which would be random
        with pytest.raises(UserError, match="lacks the weight pooler.dense.bias, and so does the adapter"):
            mcreason.load(tmp_path)
        return
    expected = partial(entailment_logits, adapted, AutoTokenizer.from_pretrained(tiny_folder(kind)))
    assert largest_difference(mcreason.load(tmp_path), expected) < 1e-4


def test_an_adapter_may_lie_in_its_base_models_folder(llama, tmp_path):
    model, tokenizer = llama
    shutil.copytree(model.name_or_path, tmp_path, dirs_exist_ok=True)
    adapted = save_adapter(model, LORA(), tmp_path)
    change_settings(tmp_path, base_model_name_or_path="/gone")
    assert_likelihoods(tmp_path, adapted, tokenizer)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"base_model_name_or_path": "/gone/base"}, "there is no model at /gone/base. To name another, set base_model"),
        ({"base_model_name_or_path": None}, "needs its base model, but it names none"),
        ({"task_type": "TOKEN_CLS"}, "an adapter for TOKEN_CLS"),
        ({"peft_type": "UNHEARD_OF"}, "cannot load the adapter .*UNHEARD_OF"),
        ({"r": 3}, "cannot load the adapter"),
        ({"target_modules": ["q_proj"]}, "no place for its weight .*v_proj"),
        ({"target_modules": ["q_proj", "k_proj", "v_proj"]}, "lacks the weight .*k_proj"),
    ],
)
def test_an_adapter_that_does_not_fit_is_refused(adapter, changes, message):
    change_settings(adapter, **changes)
    with pytest.raises(UserError, match=message):
        mcreason.load(adapter)


def test_every_command_takes_it_or_says_why_not(adapter, llama, trained, job, tmp_path):
    file, base = write_questions(tmp_path / "questions.jsonl", QUESTIONS), llama[0].name_or_path
    assert json.loads(command("evaluate", adapter, trained(), file, "--json"))["count"] == 3
    assert command("predict", adapter, file) != command("predict", base, file)
    long = Question("long", "The tap is open. " * 99, "So?", ("yes", "no"))
    assert mcreason.load(adapter).predict(long)[0].cut == ["passage"]
    for words, message in [
        (("explain", adapter, file, "--output", tmp_path / "page.html"), "no head to explain"),
        (("export", adapter, tmp_path / "exported", "--format", "onnx"), "cannot express"),
        (("predict", adapter, file, "-o", f"{base}/config.json"), "input"),
        (("train", *(job | {"model.backbone": adapter}).words()), "is a PEFT adapter"),
        (("train", *(job | {"train.init_from": adapter}).words()), "is a PEFT adapter"),
    ]:
        with pytest.raises(UserError, match=message):
            command(*words)
    AutoConfig.from_pretrained(base).save_pretrained(adapter)
    llama[1].save_pretrained(adapter)
    with pytest.raises(UserError, match="is a PEFT adapter"):
        (job | {"model.backbone": adapter, "model.max_length": 64}).train()
    (adapter / "adapter_model.safetensors").unlink()
    with pytest.raises(UserError, match="has no weights"):
        mcreason.load(adapter)


@pytest.mark.parametrize("config", [LORA, PREFIX])
def test_on_a_gpu_it_answers_alike(gpu, llama, config, tmp_path):
    save_adapter(llama[0], config(), tmp_path)
    expected = mcreason.load(tmp_path).predict(QUESTIONS)[0].probabilities
    with gpu():
        exact, rough = (mcreason.load(tmp_path, precision=each).predict(QUESTIONS)[0] for each in ("fp32", "auto"))
    assert exact.probabilities == pytest.approx(expected, abs=1e-4)
    assert rough != exact and rough.probabilities == pytest.approx(expected, abs=0.05)


@pytest.mark.slow
def test_an_adapter_and_its_base_load_from_the_hub(adapter, llama, tmp_path):
    file = write_questions(tmp_path / "questions.jsonl", QUESTIONS)
    expected = json_lines(command("predict", adapter, file))
    change_settings(adapter, base_model_name_or_path="owner/base")
    AutoConfig.from_pretrained(llama[0].name_or_path).save_pretrained(adapter)  # as many repositories have
    with hub_of({"owner/adapter": adapter, "owner/base": llama[0].name_or_path}, tmp_path / "hub") as variables:
        fetched = json_lines(shell(*MCREASON, "predict", "owner/adapter", file, **variables).stdout)
    assert fetched[0]["probabilities"] == pytest.approx(expected[0]["probabilities"], abs=1e-5)
    offline = shell(*MCREASON, "predict", "owner/adapter", file, **variables, HF_HUB_OFFLINE="1")
    assert json_lines(offline.stdout) == fetched


@pytest.mark.slow
def test_an_adapter_on_smollm2_gives_transformers_own_scores(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    without = log_likelihoods(model, tokenizer, QUESTIONS[0])
    torch.manual_seed(0)
    peft.get_peft_model(model, LORA(init_lora_weights=False)).save_pretrained(tmp_path)
    expected = partial(log_likelihoods, AutoModelForCausalLM.from_pretrained(tmp_path, dtype="float32"), tokenizer)
    assert (expected(QUESTIONS[0]) - without).abs().max() > 0.1
    difference = largest_difference(mcreason.load(tmp_path, scoring="likelihood"), expected)
    print(f"largest difference: {difference:.1e}")
    assert difference < 1e-4
