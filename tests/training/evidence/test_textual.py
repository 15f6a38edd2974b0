import math

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from mcreason.common.errors import UserError
from mcreason.common.process_group import Group
from mcreason.training.evidence.textual import judge_config, judged_perplexity


def test_the_judge_gives_the_stock_models_perplexity_of_the_texts_alone(backbone):
    folder, texts = str(backbone("gpt2")), ["owls hunt.", "", "a kettle boils"]
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    rows = [torch.tensor([[tokenizer.eos_token_id, *tokenizer.encode(f" {text}")]]) for text in texts if text]
    nll = sum(model(row, labels=row).loss.item() * (row.numel() - 1) for row in rows)
    expected = math.exp(nll / sum(row.numel() - 1 for row in rows))
    assert judged_perplexity(judge_config(folder, 16), texts, Group()) == pytest.approx(expected, rel=1e-4)
    with pytest.raises(UserError, match="judge must be a causal language model"):
        judge_config(str(backbone("unilm")), 16)
