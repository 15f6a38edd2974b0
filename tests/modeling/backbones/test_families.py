import json
import os
import shutil
from dataclasses import replace
from functools import partial

import pytest
import sentencepiece
import torch
from safetensors.torch import load_file
from transformers import AutoModelForSequenceClassification, AutoTokenizer
from transformers.pytorch_utils import Conv1D

from mcreason.common.errors import UserError
from mcreason.modeling.backbones import families
from mcreason.modeling.backbones.adapters import add_lora
from mcreason.modeling.backbones.family import Family
from mcreason.modeling.config import LoRAConfig
from readers import QUESTIONS, batch_of, flat, losses_and_gradients, probabilities
from tiny import ENCODERS, OTHERS


@pytest.mark.parametrize("kind", sorted(OTHERS.keys() - {"xlnet"}))
def test_other_families_train_every_parameter_with_and_without_checkpointing(reader_on, kind):
    reader = reader_on(kind)
    expected = losses_and_gradients(reader)
    assert [name for name, gradient in expected[1].items() if gradient is None] == []
    reader.encoder.checkpoint_layers()
    torch.testing.assert_close(losses_and_gradients(reader), expected)
    alone = [probabilities(reader, [question])[0] for question in QUESTIONS]
    assert flat(alone) == pytest.approx(flat(probabilities(reader)), abs=1e-5)


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("xlnet", {}, "is not supported: XLNet needs"),
        ("camembert", {"max_length": 512}, "takes at most 511 tokens"),
        ("longformer", {"layout": "shared"}, "model.layout=shared does not work"),
        ("albert", {"frozen_layers": 1}, "share their weights"),
        ("bert", {"frozen_layers": 3}, "has 2 layers"),
        ("bert", {"entailment": True}, "needs an NLI classifier"),
    ],
)
def test_what_a_backbone_cannot_do_is_refused_in_one_line(reader_on, kind, settings, message):
    with pytest.raises(UserError, match=message) as refusal:
        reader_on(kind, **settings)
    assert "\n" not in str(refusal.value)


def test_a_new_family_is_one_class_and_one_entry(reader_on, tiny_folder, monkeypatch):
    class Ernie(Family):
        model_types = ("ernie",)

    with pytest.raises(UserError, match="cannot give a ernie model"):
        reader_on("ernie", layout="shared")
    monkeypatch.setattr(families, "FAMILIES", [*families.FAMILIES, Ernie()])
    assert losses_and_gradients(reader_on("ernie", layout="shared"))[0].isfinite().all()


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def cut_bin(folder):
    torch.save(load_file(folder / "model.safetensors"), path := folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    path.write_bytes(path.read_bytes()[:5000])


def lfs_pointer(name):
    return lambda folder: (folder / name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: edit_config(folder, vocab_size=300), "tokens, but the model has embeddings for 300"),
        (lambda folder: edit_config(folder, intermediate_size=48), r"contradicts its weights: .* is \[64\]"),
        (lambda folder: edit_config(folder, num_hidden_layers=3), "weights that its config.json calls for"),
        (lfs_pointer("model.safetensors"), "model.safetensors is a Git LFS pointer"),
        (lfs_pointer("tokenizer.json"), "tokenizer.json is a Git LFS pointer"),
        (cut_bin, "pytorch_model.bin is cut off"),
    ],
)
def test_a_broken_backbone_gets_its_cause(reader_on, tiny_folder, tmp_path, damage, message):
    damage(shutil.copytree(tiny_folder("bert"), tmp_path / "backbone"))
    with pytest.raises(UserError, match=message):
        reader_on(tmp_path / "backbone")


def test_layers_that_the_config_leaves_out_are_named(reader_on, tiny_folder, tmp_path, caplog):
    edit_config(shutil.copytree(tiny_folder("bert"), tmp_path / "backbone"), num_hidden_layers=1)
    reader_on(tmp_path / "backbone")
    assert "has 1 layers, and its weights more" in caplog.text


def test_a_backbone_with_only_bin_weights_and_a_sentencepiece_file(reader_on, tiny_folder, tmp_path, monkeypatch):
    """As Microsoft's DeBERTa 2 and 3 come."""
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    source = tiny_folder("deberta-v2")
    shutil.copy(source / "config.json", tmp_path)
    torch.save(load_file(source / "model.safetensors"), tmp_path / "pytorch_model.bin")
    pieces = {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
    with (tmp_path / "spm.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([question.context for question in QUESTIONS[:2]]),
            model_writer=file,
            **{"vocab_size": 60, "hard_vocab_limit": False, "minloglevel": 2, **pieces},
            **{"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3},
        )
    reader = reader_on(tmp_path)
    ids = reader.featurizer()(QUESTIONS[0])["input_ids"][0]
    assert QUESTIONS[0].context in reader.backbone.tokenizer.decode(ids)
    assert os.environ["DISABLE_SAFETENSORS_CONVERSION"] == "1"


@pytest.mark.parametrize("kind", [*ENCODERS, "electra", "albert"])
def test_every_head_starts_as_the_entailment_logit(reader_on, tiny_folder, kind):
    folder = tiny_folder(f"nli-{kind}")
    classifier = AutoModelForSequenceClassification.from_pretrained(folder, use_kernels=False)
    question, tokenizer = QUESTIONS[0], AutoTokenizer.from_pretrained(folder)
    start, end, logits = [tokenizer.cls_token_id], [tokenizer.sep_token_id], []
    for option in question.options:
        premise = start + tokenizer.encode(question.context) + end
        ids = premise + tokenizer.encode(f"{question.question} {option}") + end
        types = {"token_type_ids": (torch.arange(len(ids)) >= len(premise)).long()[None]}
        output = classifier(torch.tensor([ids]), **(types if classifier.config.type_vocab_size > 1 else {}))
        logits.append(output.logits[0, 1])
    for head in "plain", "dagatn", "cegi":
        reader = reader_on(folder, head=head, entailment=True)
        assert probabilities(reader)[0] == pytest.approx(torch.stack(logits).softmax(0).tolist(), abs=1e-5)
        gradients = losses_and_gradients(reader)[1]
        assert all(gradient is not None and gradient.isfinite().all() for gradient in gradients.values())
        assert head == "plain" or gradients["head.entailment_gate.weight"] != 0


@pytest.mark.parametrize("encoder", ["fast", "stock"])
@pytest.mark.parametrize("kind", [*ENCODERS, "modernbert", "albert", "llama"])
def test_every_adapter_gets_a_gradient_and_nothing_frozen_does(reader_on, kind, encoder):
    reader = reader_on(kind, encoder=encoder, lora=LoRAConfig(2))
    assert flat(probabilities(reader)) == pytest.approx(flat(probabilities(reader_on(kind))), abs=1e-5)
    for name, parameter in reader.named_parameters():
        if ".lora_B." in name:
            torch.nn.init.normal_(parameter, std=0.1)
    gradients = losses_and_gradients(reader)[1]
    adapters = {name: gradient for name, gradient in gradients.items() if name.startswith("encoder.")}
    assert len(adapters) >= 12 and all(".lora_" in name for name in adapters)
    assert [name for name, gradient in adapters.items() if gradient is None or not gradient.any()] == []


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("conv1d", [False, True])
def test_an_adapted_map_gives_the_outputs_and_gradients_of_pefts_own_forward(conv1d, autocast):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Sequential(Conv1D(6, 4) if conv1d else torch.nn.Linear(4, 6)))
    add_lora(model, LoRAConfig(2, scale=3.0), lowest=0)
    adapted, inputs, weights = model[0][0], torch.randn(2, 3, 4, requires_grad=True), torch.randn(2, 3, 6)
    trained = [torch.nn.init.normal_(each) for each in model.parameters() if each.requires_grad]
    results = []
    for forward in adapted.forward, partial(type(adapted).forward, adapted):
        with torch.autocast("cpu", enabled=autocast):
            outputs = forward(inputs)
        results.append([outputs, *torch.autograd.grad((outputs * weights).sum(), [inputs, *trained])])
    assert len(trained) == 2
    torch.testing.assert_close(*results, **({"rtol": 0.02, "atol": 0.1} if autocast else {}))


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("rank", [None, 2])
@pytest.mark.parametrize("kind", ["deberta", "deberta-v2", "electra", "llama"])
def test_backward_stops_at_the_lowest_trained_layer(reader_on, kind, rank, checkpointing):
    reader, tracked = reader_on(kind, frozen_layers=1, lora=LoRAConfig(rank)), {}
    if checkpointing:
        reader.encoder.checkpoint_layers()
    for name, module in reader.encoder.named_modules():
        if name.endswith(("intermediate.dense", "mlp")):
            module.register_forward_hook(lambda _, __, out, name=name: tracked.update({name: out.requires_grad}))
    reader.train()(batch_of(reader)).sum().backward()
    assert list(tracked.values()) == [False, True]
    trained = [name for name, each in reader.encoder.named_parameters() if each.grad is not None]
    assert trained and all(".1." in name for name in trained)


def test_option_edges_join_each_option_unit_to_the_passages_units_alone(reader_on):
    reader = reader_on("bert")
    reader.head.reads_option_edges = True
    question = replace(QUESTIONS[2], context="It rains, we wait.", options=("go", "stay, sit"))
    edges = {tuple(edge) for edge in batch_of(reader, [question]).option_edges.T.tolist()}
    joined = {(3, 0), (3, 1), (7, 4), (7, 5), (8, 4), (8, 5)}
    assert edges == joined | {(b, a) for a, b in joined} | {(unit, unit) for unit in range(9)}
