"""Tiny classifiers, and the scores that transformers itself gives, one option at a time."""

import torch
from tokenizers import Tokenizer, processors
from transformers import AutoConfig, AutoModelForSequenceClassification, PreTrainedTokenizerFast

import tiny
from mcreason import Question

QUESTIONS = [
    Question("bird", "An owl flies.", "What flies?", ("an owl", "an old oak", "an oak"), 0),
    Question("sum", "", "What is one and one?", ("three", "two"), 1),
    Question("baker", "A baker takes a tray from the oven. She", "", ("sets it down.", "rows it across the lake."), 0),
]
LABELS = {0: "contradiction", 1: "neutral", 2: "entailment"}
SIZES = {
    **{"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 8},
    **{"intermediate_size": 16, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16, "decoder_layers": 1, "d_ff": 16},
    **{"decoder_attention_heads": 2, "num_decoder_layers": 1, "d_kv": 8, "hidden_dim": 16, "d_inner": 16, "d_head": 8},
}


def pair_tokenizer(pair="[CLS] $A [SEP] $B [SEP]", **options):
    backend = Tokenizer.from_str(tiny.encoder_tokenizer("").backend_tokenizer.to_str())
    special = [("[CLS]", 1), ("[SEP]", 2)]
    backend.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", pair, special_tokens=special)
    return PreTrainedTokenizerFast(tokenizer_object=backend, **tiny.SPECIAL | options)


def shake(parameters):
    """Fresh weights give all options nearly the same score, and a fresh adapter changes nothing."""
    for parameter in parameters:
        parameter.data += 0.2 * torch.randn_like(parameter)


def save_classifier(folder, kind, tokenizer=None, **changes):
    tokenizer, usual = tokenizer or pair_tokenizer(), AutoConfig.for_model(kind)
    settings = {key: value for key, value in SIZES.items() if hasattr(usual, key)}
    settings |= {"vocab_size": len(tokenizer), "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, **settings | {"id2label": LABELS} | changes)
    model = AutoModelForSequenceClassification.from_config(config)
    shake(model.parameters())
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@torch.no_grad()
def entailment_logits(model, tokenizer, question, label=2):
    premise, asked = (question.context, question.question) if question.context else (question.question, "")
    pairs = (tokenizer(premise, f"{asked} {option}".strip(), return_tensors="pt") for option in question.options)
    return torch.stack([model.eval()(**pair).logits[0, label] for pair in pairs])


@torch.no_grad()
def log_likelihoods(model, tokenizer, question):
    parts = {"Passage": question.context, "Question": question.question}
    prompt = "".join(f"{name}: {text}\n" for name, text in parts.items() if text) + "Answer:"
    values = []
    for option in question.options:
        whole = tokenizer(f"{prompt} {option}", return_tensors="pt")
        count = whole.input_ids.shape[1] - len(tokenizer(prompt).input_ids)
        shares = model.eval()(**whole).logits[0, -count - 1 : -1].double().log_softmax(1)
        values.append(shares.gather(1, whole.input_ids[0, -count:, None]).sum())
    return torch.stack(values)


def largest_difference(ours, scores, questions=QUESTIONS):
    """Between the log-probabilities of a model of `mcreason.load` and those that `scores(question)` implies."""
    answers = zip(ours.predict(questions), questions, strict=True)
    gaps = [torch.tensor(each.probabilities).log() - scores(question).log_softmax(0) for each, question in answers]
    return float(torch.cat(gaps).abs().max())
