from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from safetensors.torch import save_file
from transformers import AutoModel, AutoTokenizer

from mcreason.common.errors import DamagedFile
from mcreason.common.files import read_json, write_json
from mcreason.inference import saved
from mcreason.modeling.config import LoRAConfig
from readers import QUESTIONS, batch_of, flat, probabilities
from tiny import ENCODERS


def trained_and_saved(reader, folder):
    for parameter in reader.parameters():
        if parameter.requires_grad:
            parameter.data += 0.05 * torch.randn_like(parameter)
    saved.save_reader(folder, reader, {}, {"mend": True, "evidence": []})
    return reader.eval()


@pytest.mark.parametrize("rank", [None, 2])
@pytest.mark.parametrize("kind", [*ENCODERS, "nli-bert", "albert", "modernbert", "llama", "gpt2"])
def test_a_saved_model_is_whole_for_transformers_and_for_us(reader_on, tiny_folder, tmp_path, kind, rank):
    backbone = tiny_folder(kind, decoder=True) if kind == "gpt2" else kind
    reader = reader_on(backbone, lora=LoRAConfig(rank), entailment=kind.startswith("nli"))
    trained_and_saved(reader, tmp_path)
    model, report = AutoModel.from_pretrained(tmp_path, output_loading_info=True, use_kernels=False)
    assert not report["missing_keys"] and all(key.startswith("classifier.") for key in report["unexpected_keys"])
    assert AutoTokenizer.from_pretrained(tmp_path).encode("a b") == reader.backbone.tokenizer.encode("a b")
    batch = batch_of(reader, QUESTIONS[:1])
    ids = batch.input_ids[:1, : batch.lengths[0]]
    inputs = {}
    if getattr(model.config, "type_vocab_size", 0) > 1:
        inputs["token_type_ids"] = (torch.arange(ids.shape[1]) > ids[0].tolist().index(2)).long()[None]
    ours = reader.encoder(batch)[:1, : ids.shape[1]]
    torch.testing.assert_close(model(ids, **inputs).last_hidden_state, ours, atol=1e-4, rtol=0)
    assert flat(probabilities(saved.load_reader(tmp_path))) == pytest.approx(flat(probabilities(reader)), abs=1e-4)


@pytest.mark.parametrize("first", ["plain", "dagatn"])
def test_a_saved_model_is_a_backbone_for_another_head(reader_on, tmp_path, first):
    reader = reader_on("nli-deberta-v2", head=first, entailment=True)
    trained_and_saved(reader, tmp_path)
    if first == "dagatn":
        reader.head.entailment_gate.weight.data.zero_()
    other = reader_on(tmp_path, head="cegi", entailment=True)
    assert flat(probabilities(other)) == pytest.approx(flat(probabilities(reader)), abs=1e-5)


def test_a_version_1_model_is_a_backbone_too(reader_on, tmp_path):
    reader = trained_and_saved(reader_on("bert"), tmp_path)
    (tmp_path / "head.safetensors").unlink()
    save_file({name: each.data for name, each in reader.named_parameters()}, tmp_path / "model.safetensors")
    write_json(tmp_path / saved.MANIFEST, read_json(tmp_path / saved.MANIFEST) | {"format_version": 1})
    torch.testing.assert_close(reader_on(tmp_path, head="cegi").encoder.state_dict(), reader.encoder.state_dict())


def test_a_merged_model_fills_a_reader_with_adapters(reader_on, tmp_path):
    reader = trained_and_saved(reader_on("deberta", lora=LoRAConfig(2)), tmp_path)
    expected = flat(probabilities(reader))
    saved.fill(reader, saved.read_weights(tmp_path), tmp_path)
    assert flat(probabilities(reader)) == pytest.approx(expected, abs=1e-4)


def test_loading_in_threads_leaves_torch_and_its_random_numbers_as_they_were(reader_on, tmp_path):
    expected = probabilities(trained_and_saved(reader_on("deberta-v2", head="cegi"), tmp_path))
    functions, state = dict(vars(torch.nn.init)), torch.get_rng_state()
    with ThreadPoolExecutor(4) as pool:
        readers = list(pool.map(saved.load_reader, [tmp_path] * 12))
    assert vars(torch.nn.init) == functions and torch.equal(torch.get_rng_state(), state)
    assert all(probabilities(reader) == expected for reader in readers)


def test_a_missing_tokenizer_file_is_named(reader_on, tmp_path):
    trained_and_saved(reader_on("bert"), tmp_path)
    (tmp_path / "tokenizer_config.json").unlink()
    with pytest.raises(DamagedFile, match="tokenizer_config.json is missing"):
        saved.load_reader(tmp_path)
