import sys

import pytest
import torch

from mcreason.inference import saved
from mcreason.modeling.backbones.backbone import Backbone
from mcreason.modeling.backbones.skeleton import for_answering
from mcreason.modeling.reader import Reader
from readers import flat, probabilities
from support import shell
from tiny import ENCODERS

VARIANTS = [
    *((kind, {}, True) for kind in (*ENCODERS, "xlm-roberta")),
    ("deberta", {"position_biased_input": True, "type_vocab_size": 2, "max_relative_positions": 8}, True),
    ("deberta-v2", {"share_att_key": False, "position_buckets": -1, "norm_rel_ebd": "none"}, True),
    ("deberta-v2", {"relative_attention": False, "pos_att_type": None, "position_biased_input": True}, True),
    ("deberta-v2", {"conv_kernel_size": 3}, False),
    ("bert", {"hidden_act": "relu"}, False),
    ("electra", {}, False),
]


def is_skeleton(reader):
    return type(reader.encoder.model) is torch.nn.Module


@pytest.mark.parametrize(("kind", "changes", "has_one"), VARIANTS)
def test_a_skeleton_answers_as_the_stock_modules_do(reader_on, tiny_folder, tmp_path, kind, changes, has_one):
    stock = reader_on(tiny_folder(kind, **changes), layout="shared")
    for parameter in stock.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    saved.save_reader(tmp_path, stock, {}, {"mend": True, "evidence": []})
    loaded = saved.load_reader(tmp_path, skeleton=True)
    assert is_skeleton(loaded) == has_one
    assert flat(probabilities(loaded)) == pytest.approx(flat(probabilities(stock)), abs=1e-5)


@pytest.mark.parametrize("kind", ENCODERS)
def test_so_does_an_nli_classifiers(reader_on, kind):
    stock = reader_on(f"nli-{kind}", head="plain", entailment=True)
    loaded = Reader(stock.config, for_answering(Backbone.open(stock.config), stock.config), pretrained=True)
    assert is_skeleton(loaded)
    assert flat(probabilities(loaded)) == pytest.approx(flat(probabilities(stock)), abs=1e-5)


def test_a_first_answer_imports_no_modeling_code(trained, backbone):
    script = f"""
import sys, mcreason
from transformers import AutoConfig, AutoTokenizer
slow = {{"torch._dynamo", "sympy", "scipy"}} - sys.modules.keys()  # older transformers import these for a tokenizer
for name in {[str(trained()), str(backbone("nli-deberta-v2"))]}:
    mcreason.load(name).predict({{"question": "Wet?", "options": ["rain", "sand"]}})
print(*(name for name in ("transformers.modeling_utils", *slow) if name in sys.modules))
"""
    assert shell(sys.executable, "-c", script).stdout.split() == []
