"""The estimate of memory against the tensors that a real step holds."""

import pytest
import torch
from transformers import AutoConfig

from mcreason.modeling.backbones.backbone import Backbone
from mcreason.modeling.config import LoRAConfig, ModelConfig
from mcreason.modeling.inputs.features import batch_tokens
from mcreason.modeling.reader import Reader
from mcreason.training.config.loop_config import LoopConfig
from mcreason.training.config.recipe import Recipe
from mcreason.training.distributed import memory
from mcreason.training.distributed.optimizer import adamw
from mcreason.training.planning import synthetic
from tiny import ENCODERS

SIZES = {"hidden_size": 128, "num_hidden_layers": 8, "num_attention_heads": 2, "vocab_size": 512, "pad_token_id": 1}
CPU = memory.Setup("cpu", "fp32", "single", 1)


def reader_and_question(kind, **settings):
    inner = {} if kind == "gpt2" else {"intermediate_size": 512}
    architecture = AutoConfig.for_model(kind, **SIZES, **inner, **ENCODERS.get(kind, {}))
    config, backbone = ModelConfig(max_length=128, **settings), Backbone(architecture, synthetic.word_tokenizer())
    reader = Reader(config, backbone, pretrained=False).train()
    question = reader.featurizer()(synthetic.longest_question(Recipe(model=config)))
    return reader, question, memory.ModelSize.of_reader(reader, 128, batch_tokens(question))


def kept_bytes(reader, question):
    """Of the tensors that autograd saves, but for the weights."""
    storages = {}

    def note(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        loss = reader(reader.collate([question]))
    weights = {parameter.untyped_storage().data_ptr() for parameter in reader.parameters()}
    return sum(size for address, size in storages.items() if address not in weights), loss


@pytest.mark.parametrize(
    "kind, settings",
    [
        ("deberta", {}),
        ("deberta-v2", {"layout": "shared"}),
        ("deberta-v2", {"lora": LoRAConfig(4)}),
        ("deberta-v2", {"frozen_layers": 5}),
        ("roberta", {"head": "cegi"}),
        ("llama", {"head": "plain"}),
        ("gpt2", {"head": "plain"}),
    ],
)
def test_the_estimate_covers_a_real_step_with_little_to_spare(kind, settings):
    reader, question, shape = reader_and_question(kind, **settings)
    kept, loss = kept_bytes(reader, question)
    # The estimate has room for the backward pass's own temporaries, too.
    assert 1 <= batch_tokens(question) * memory.bytes_per_token(shape, CPU, False) / kept <= 1.4

    optimizer = adamw(reader, LoopConfig())
    loss.sum().backward()
    optimizer.step()
    estimate = memory.fixed_bytes(shape, CPU)
    assert estimate["weights"] == sum(each.nbytes for each in reader.parameters())
    assert estimate["gradients"] == sum(each.grad.nbytes for each in reader.parameters() if each.grad is not None)
    assert estimate["optimizer"] == sum(each["exp_avg"].nbytes * 2 for each in optimizer.state.values())


def test_only_tritons_attention_on_a_gpu_is_planned_without_its_scores():
    def per_token(attention, device):
        shape = reader_and_question("deberta", attention=attention)[2]
        return memory.bytes_per_token(shape, memory.Setup(device, "fp32", "single", 1), False)

    # 4 bytes, 2.25 values, 2 heads and 128 keys, in 8 layers and half a layer more
    assert per_token("sdpa", "cuda") - per_token("triton", "cuda") == 4 * 2.25 * 2 * 128 * 8.5
    assert per_token("sdpa", "cpu") == per_token("triton", "cpu")
