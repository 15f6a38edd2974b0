import string

import pytest
import torch
from tokenizers.pre_tokenizers import ByteLevel
from transformers import BertConfig, BertForMaskedLM, BertTokenizer, GPT2Config, GPT2LMHeadModel, GPT2Tokenizer

from mcreason.modeling.evidence.generator import Generator, GeneratorConfig


def tiny_gpt2():
    merges = [("Ġ", letter) for letter in string.ascii_lowercase + "|"] + [("Ċ", "Ċ"), (".", '"')]
    tokens = ["<|endoftext|>", *sorted(ByteLevel.alphabet()), *map("".join, merges)]
    tokenizer = GPT2Tokenizer(vocab={token: index for index, token in enumerate(tokens)}, merges=merges)
    sizes = {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 96, "vocab_size": len(tokens) + 3}
    return GPT2LMHeadModel(GPT2Config(**sizes, initializer_range=0.3, bos_token_id=0, eos_token_id=0)), tokenizer


def tiny_bert():
    letters = [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[unused0]", *".!?,[]", *letters]
    tokenizer = BertTokenizer(vocab={token: index for index, token in enumerate(tokens)})
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    config = BertConfig(**sizes, max_position_embeddings=96, vocab_size=len(tokens) + 3, initializer_range=0.3)
    return BertForMaskedLM(config), tokenizer


@pytest.fixture(scope="session", params=[tiny_gpt2, tiny_bert], ids=["gpt2", "bert"])
def generator_backbone(request, tmp_path_factory):
    """A folder with a tiny model. Its random weights are large, so that what it writes depends on all it has read."""
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("backbone")
    for part in request.param():
        part.save_pretrained(folder)
    return folder


@pytest.fixture
def generator(generator_backbone):
    config = GeneratorConfig(str(generator_backbone), dropout=0.1, max_length=12, max_prompt_length=48)
    generator = Generator.from_backbone(config).eval()
    torch.manual_seed(1)
    torch.nn.init.normal_(generator.option_head.weight, std=0.3)
    return generator
