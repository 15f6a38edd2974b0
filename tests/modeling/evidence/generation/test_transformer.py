import json
import shutil
import string

import pytest
import torch
from tokenizers import Tokenizer, decoders, models, normalizers
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

from mcreason.benchmarks.generation import batched_greedy, uncached_greedy
from mcreason.common.errors import UserError
from mcreason.modeling.evidence.generation.generator import Generator, GeneratorConfig, check_backbone
from mcreason.modeling.evidence.generation.sequences import Example
from mcreason.modeling.evidence.generation.transformer import DECODER_TYPES
from mcreason.modeling.evidence.generation.vocabulary import Vocabulary


@pytest.mark.parametrize("model_type", DECODER_TYPES)
def test_each_type_agrees_with_what_transformers_loads_from_its_saved_folder(language_model, model_type, tmp_path):
    generator = Generator.from_backbone(GeneratorConfig(str(language_model(model_type)), 0.1, 6, 48)).eval()
    generator.save(tmp_path / "saved")
    stock = AutoModelForCausalLM.from_pretrained(tmp_path / "saved")
    examples = [Example(("the tap ran.", "what is wet?"), "floor"), Example(("ink",), "is")]
    nll, _ = generator.target_nll(generator.collate(examples))
    for example, ours in zip(examples, nll.tolist(), strict=True):
        prompt, target, *_ = generator.vocabulary.example(example)
        loss = stock(torch.tensor([prompt + target]), labels=torch.tensor([[-100] * len(prompt) + target])).loss
        assert ours == pytest.approx(loss.item() * len(target), rel=1e-4)
    prompts = [generator.vocabulary.prompt(example.prompt) for example in examples]
    plain = [uncached_greedy(generator, prompt, sentence=False) for prompt in prompts]
    assert batched_greedy(generator, prompts, 2, sentence=False) == plain


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"sliding_window": 32}, "the 32 positions"), ({"final_logit_softcapping": 30.0}, "sets final_logit_softcapping")],
)
def test_what_the_attention_here_lacks_is_refused(language_model, tmp_path, change, cause):
    config = shutil.copytree(language_model("gemma3_text"), tmp_path / "changed") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(UserError, match=cause):
        check_backbone(GeneratorConfig(str(config.parent), max_length=8, max_prompt_length=48))


def test_a_sentencepiece_tokenizer_starts_with_its_own_token_and_writes_no_markers():
    pieces = ["<unk>", "<s>", "</s>", "<0x0A>", "▁", "|", *string.ascii_lowercase]
    backend = Tokenizer(models.BPE({piece: n for n, piece in enumerate(pieces)}, [], byte_fallback=True))
    backend.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    backend.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>", unk_token="<unk>")
    tokenizer.add_tokens(["<think>"])
    vocabulary = Vocabulary(tokenizer, len(tokenizer), 16, 8, model_type="llama")
    assert (vocabulary.start, vocabulary.end) == (pieces.index("<s>"), pieces.index("<0x0A>"))
    assert vocabulary.decode(vocabulary.example(Example((), "a b")).target) == "a b"
    banned = vocabulary.rules(sentence=True).banned_later.nonzero()[:, 0].tolist()
    assert banned == tokenizer.convert_tokens_to_ids(["<unk>", "<s>", "</s>", "|", "<think>"])
