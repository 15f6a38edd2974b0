"""Tiny models of each architecture, with random weights and real tokenizers, made without a network."""

import string
from functools import cache

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from tokenizers.pre_tokenizers import ByteLevel
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    BertConfig,
    BertForMaskedLM,
    BertTokenizer,
    GPT2Config,
    GPT2LMHeadModel,
    GPT2Tokenizer,
    PreTrainedTokenizerFast,
)

from mcreason.data.datasets import everyday, logic

RELATIVE = {"relative_attention": True, "pos_att_type": ["c2p", "p2c"], "position_biased_input": False}
ENCODERS = {
    "deberta": RELATIVE,
    "deberta-v2": {**RELATIVE, "position_buckets": 16, "share_att_key": True, "norm_rel_ebd": "layer_norm"},
    "roberta": {"type_vocab_size": 1},
    "bert": {},
}
OTHERS = {
    "xlm-roberta": {"type_vocab_size": 1},
    "camembert": {"type_vocab_size": 1},
    "electra": {"embedding_size": 16},
    "albert": {"embedding_size": 16},
    "modernbert": {"local_attention": 8, "cls_token_id": 1, "sep_token_id": 2, "bos_token_id": 1, "eos_token_id": 2},
    "longformer": {"attention_window": 8, "type_vocab_size": 1},
    "xlnet": {"d_head": 16, "d_inner": 64},
    "llama": {"num_key_value_heads": 1},
}


SPECIAL = {"pad_token": "[PAD]", "cls_token": "[CLS]", "sep_token": "[SEP]", "unk_token": "[UNK]"}


def encoder_tokenizer(kind):
    """Words and marks for BERT, SentencePiece's spaces for DeBERTa 2, and bytes for the others."""
    return PreTrainedTokenizerFast(tokenizer_object=_trained(kind if kind in ("bert", "deberta-v2") else ""), **SPECIAL)


@cache
def _trained(kind):
    tokenizer = Tokenizer(models.BPE(unk_token="[UNK]"))
    alphabet = list(string.printable)
    if kind == "bert":
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    elif kind == "deberta-v2":
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    else:
        tokenizer.pre_tokenizer, tokenizer.decoder = ByteLevel(add_prefix_space=False), decoders.ByteLevel()
        alphabet = ByteLevel.alphabet()
    questions = [*logic.generate("train", 200), *everyday.generate("train", 200)]
    trainer = trainers.BpeTrainer(
        vocab_size=700, special_tokens=list(SPECIAL.values()), initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([" ".join([q.context, q.question, *q.options]) for q in questions], trainer)
    return tokenizer


def save_encoder(kind, folder, **changes):
    """Any model type, a decoder too. `nli-KIND` is a classifier whose label 1 is entailment."""
    classifier, kind = kind.startswith("nli-"), kind.removeprefix("nli-")
    tokenizer, auto = encoder_tokenizer(kind), AutoModel
    settings = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    settings |= {"vocab_size": len(tokenizer), "pad_token_id": 0, "initializer_range": 0.1}
    if classifier:
        labels = ["contradiction", "entailment", "neutral"]
        settings |= {"id2label": dict(enumerate(labels)), "label2id": {name: i for i, name in enumerate(labels)}}
        auto = AutoModelForSequenceClassification
    elif kind == "llama" or changes.pop("decoder", False):
        tokenizer = PreTrainedTokenizerFast(tokenizer_object=_trained(""), bos_token="[CLS]", eos_token="[SEP]")
        settings |= {"bos_token_id": 1, "eos_token_id": 2}
        auto = AutoModelForCausalLM
    config = AutoConfig.for_model(kind, **settings | (ENCODERS | OTHERS).get(kind, {}) | changes)
    torch.manual_seed(0)
    auto.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def save_generator(make, folder):
    torch.manual_seed(0)
    for part in make():
        part.save_pretrained(folder)
    return folder


def tiny_gpt2():
    merges = [("Ġ", letter) for letter in string.ascii_lowercase + "|"] + [("Ċ", "Ċ"), (".", '"')]
    tokens = ["<|endoftext|>", *sorted(ByteLevel.alphabet()), *map("".join, merges)]
    tokenizer = GPT2Tokenizer(vocab={token: index for index, token in enumerate(tokens)}, merges=merges)
    sizes = {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 96, "vocab_size": len(tokens) + 3}
    return GPT2LMHeadModel(GPT2Config(**sizes, initializer_range=0.3, bos_token_id=0, eos_token_id=0)), tokenizer


def tiny_decoder(model_type):
    """Two query heads to each key head, and heads that do not add up to the width where the type allows it."""
    gpt2, tokenizer = tiny_gpt2()
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "max_position_embeddings": 96}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16 if "gemma" in model_type else 8}
    tokens = {"vocab_size": gpt2.config.vocab_size, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": None}
    config = AutoConfig.for_model(
        model_type, **sizes, **heads, **tokens, initializer_range=0.3, tie_word_embeddings=True
    )
    return AutoModelForCausalLM.from_config(config), tokenizer


def tiny_bert():
    letters = [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[unused0]", *".!?,[]", *letters]
    tokenizer = BertTokenizer(vocab={token: index for index, token in enumerate(tokens)})
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    config = BertConfig(**sizes, max_position_embeddings=96, vocab_size=len(tokens) + 3, initializer_range=0.3)
    return BertForMaskedLM(config), tokenizer
