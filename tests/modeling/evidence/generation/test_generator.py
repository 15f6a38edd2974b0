import copy
import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional as F
from transformers import RobertaConfig

from mcreason.benchmarks.generation import stock_logits, stock_states, uncached_greedy
from mcreason.common.errors import UserError
from mcreason.modeling.evidence.generation.decoding import DecodingConfig, generate
from mcreason.modeling.evidence.generation.generator import Generator, GeneratorConfig, check_backbone, fingerprint
from mcreason.modeling.evidence.generation.sequences import Example

EXAMPLES = [
    Example(("the tap ran all night.", "what is wet?"), "the floor.", ("a hat", "the floor.", ""), 1),
    Example((), "owls hunt."),
    Example(("", "why eat?"), "a target that is too long to fit", ("to sleep for a very long time", "hunger"), 0),
    Example(("kettle", "used for"), "", ("tea", "ink", "mud", "oil", "air"), 4),
    Example(("no", "label"), "yes", ("a", "b")),
]


def plain_loss(generator, example):
    """One pass of the stock model for each token and for each option."""
    prompt, target, options, label = generator.vocabulary.example(example)
    steps = [(prompt, target[:index], token) for index, token in enumerate(target)]
    if generator.learn_prompt and generator.model.config.model_type != "bert":
        steps += [(prompt[:index], [], prompt[index]) for index in range(1, len(prompt))]
    loss = -sum(stock_logits(generator, seen, written).log_softmax(0)[token] for seen, written, token in steps)
    loss = loss / len(steps)
    if options:
        scores = torch.cat([generator.option_head(stock_states(generator, prompt, option)[-1]) for option in options])
        loss = loss + generator.option_weight * F.cross_entropy(scores, torch.tensor(label))
    return loss


def gradients(generator, losses):
    return torch.autograd.grad(losses.sum(), list(generator.parameters()))


@pytest.mark.parametrize("learn_prompt", [False, True])
def test_losses_and_gradients_match_the_stock_model_on_each_example_alone(generator, learn_prompt):
    generator.learn_prompt, generator.option_weight = learn_prompt, 0.7
    ours = generator(generator.collate(EXAMPLES))
    plain = torch.stack([plain_loss(generator, example) for example in EXAMPLES])
    torch.testing.assert_close(ours, plain, atol=1e-4, rtol=1e-5)
    torch.testing.assert_close(gradients(generator, ours), gradients(generator, plain), atol=2e-4, rtol=1e-3)


def test_target_nll_leaves_out_prompt_and_options(generator):
    generator.learn_prompt = True
    nll, count = generator.target_nll(generator.collate(EXAMPLES))
    generator.learn_prompt, generator.option_weight = False, 0
    assert count.tolist() == [len(generator.vocabulary.example(example).target) for example in EXAMPLES]
    torch.testing.assert_close(nll / count, torch.stack([plain_loss(generator, example) for example in EXAMPLES]))


@pytest.mark.parametrize("precision", ["fp32", "autocast", torch.bfloat16, torch.float16])
@pytest.mark.parametrize("examples", [EXAMPLES, EXAMPLES[1:2]], ids=["options", "no options"])
def test_every_parameter_gets_a_gradient_in_every_precision(generator, precision, examples):
    batch = generator.collate(examples)
    exact = generator(batch)
    if isinstance(precision, torch.dtype):
        generator.to(precision)
    with torch.autocast("cpu", torch.bfloat16, enabled=precision == "autocast"):
        losses = generator(batch)
        assert all(generate(generator, [("why?",), ()], DecodingConfig("beam"), sentence=True))
    torch.testing.assert_close(losses, exact, atol=0, rtol=0.05)
    assert all(gradient.isfinite().all() for gradient in gradients(generator, losses))


def test_checkpointing_keeps_less_and_gives_the_same_gradients_with_dropout(generator):
    batch = generator.train().collate(EXAMPLES)
    results, kept = [], []
    for generator.gradient_checkpointing in (False, True):
        torch.manual_seed(0)
        kept.append([])
        with torch.autograd.graph.saved_tensors_hooks(lambda x: kept[-1].append(x.numel()) or x, lambda x: x):
            losses = generator(batch)
        results.append(gradients(generator, losses))
    torch.testing.assert_close(*results)
    assert sum(kept[1]) < sum(kept[0]) / 2


@pytest.mark.parametrize("dropout", [0.0, 0.3])
def test_dropout_sets_every_dropout(generator_backbone, dropout):
    generator = Generator.from_backbone(GeneratorConfig(str(generator_backbone), dropout, 12, 48))
    batch = generator.collate(EXAMPLES)
    assert {module.p for module in generator.modules() if isinstance(module, torch.nn.Dropout)} <= {dropout}
    assert generator.transformer.attention_dropout == dropout
    assert torch.equal(generator(batch), generator(batch)) == (dropout == 0)


def test_it_writes_what_it_was_taught_and_a_title_does_not_end_a_sentence(generator):
    taught = {("who",): "mr. x. go.", ("dog", "when"): "last. go.", ("dog", "where"): "elm st."}
    batch = generator.collate([Example(prompt, target) for prompt, target in taught.items()])
    optimizer = torch.optim.Adam(generator.parameters(), 3e-3)
    for _ in range(200):
        optimizer.zero_grad()
        generator(batch).mean().backward()
        optimizer.step()
    assert generate(generator, list(taught), DecodingConfig(), sentence=False) == [[text] for text in taught.values()]
    for strategy in "greedy", "beam":
        results = generate(generator, list(taught), DecodingConfig(strategy), sentence=True)
        assert [texts[0] for texts in results] == ["mr. x.", "last.", "elm st."]
    prompt = generator.vocabulary.prompt(("who",))
    assert generator.vocabulary.decode(uncached_greedy(generator, prompt, sentence=True)) == "mr. x."


def test_a_saved_generator_stands_alone(generator, tmp_path):
    generator.save(tmp_path / "first")
    loaded = Generator.load((tmp_path / "first").rename(tmp_path / "moved"))
    assert torch.equal(loaded(loaded.collate(EXAMPLES)), generator(generator.collate(EXAMPLES)))
    assert dict(loaded.named_parameters()).keys() == dict(generator.named_parameters()).keys()
    assert loaded.model.get_output_embeddings().weight is loaded.model.get_input_embeddings().weight
    assert {path.suffix for path in (tmp_path / "moved").iterdir()} == {".json", ".safetensors"}


def test_master_weights_override_the_modules_own(generator, tmp_path):
    master = {name: weight.detach() + 1e-4 for name, weight in generator.named_parameters()}
    generator.bfloat16().save(tmp_path / "saved", master)
    torch.testing.assert_close(dict(Generator.load(tmp_path / "saved").named_parameters()), master, atol=0, rtol=0)
    with pytest.raises(ValueError, match="no weights named"):
        generator.save(tmp_path / "saved", {f"module.{name}": weight for name, weight in master.items()})


def test_the_fingerprint_follows_the_content(generator, tmp_path):
    def saved(generator, name):
        generator.save(tmp_path / name)
        return fingerprint(tmp_path / name)

    first = saved(generator, "first")
    assert saved(generator, "again") == saved(Generator.load(tmp_path / "first"), "reloaded") == first
    shorter = copy.deepcopy(generator)
    shorter.config.max_length -= 1
    next(generator.parameters()).data[0, 0] += 1e-3
    assert len({first, saved(shorter, "shorter"), saved(generator, "first")}) == 3


def test_a_16_bit_checkpoint_loads_as_fp32(generator, tmp_path):
    generator.model.half().save_pretrained(tmp_path)
    generator.vocabulary.tokenizer.save_pretrained(tmp_path)
    loaded = Generator.from_backbone(GeneratorConfig(str(tmp_path), max_prompt_length=48))
    assert {weight.dtype for weight in loaded.parameters()} == {torch.float32}


def test_unfit_backbones_are_refused_from_their_configuration_alone(generator_backbone, tmp_path):
    with pytest.raises(UserError, match="cannot load"):
        check_backbone(GeneratorConfig(str(tmp_path)))
    RobertaConfig().save_pretrained(tmp_path)
    with pytest.raises(UserError, match="roberta model.*GPT-2 or a BERT"):
        check_backbone(GeneratorConfig(str(tmp_path)))
    with pytest.raises(UserError, match="96 positions"):
        check_backbone(GeneratorConfig(str(generator_backbone), max_length=40, max_prompt_length=57))


def test_pickled_weights_are_refused(generator, generator_backbone, tmp_path):
    shutil.copytree(generator_backbone, tmp_path / "old", ignore=shutil.ignore_patterns("*.safetensors"))
    torch.save(generator.model.state_dict(), tmp_path / "old" / "pytorch_model.bin")
    with pytest.raises(UserError, match="safetensors"):
        Generator.from_backbone(GeneratorConfig(str(tmp_path / "old"), max_prompt_length=48))


@pytest.mark.parametrize("name", ["generator.json", "model.safetensors", "option_head.safetensors", "tokenizer.json"])
@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_text("{")], ids=["gone", "cut"])
def test_a_damaged_file_is_a_user_error(generator, tmp_path, name, damage):
    generator.save(tmp_path / "saved")
    damage(tmp_path / "saved" / name)
    with pytest.raises(UserError, match="saved"):
        Generator.load(tmp_path / "saved")


def test_missing_weights_and_newer_formats_are_refused(generator, tmp_path):
    folder = tmp_path / "saved"
    generator.save(folder)
    weights = {name: weight.clone() for name, weight in load_file(folder / "model.safetensors").items()}
    save_file({name: weight for name, weight in weights.items() if ".1." not in name}, folder / "model.safetensors")
    with pytest.raises(UserError, match="lacks"):
        Generator.load(folder)
    (folder / "generator.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(UserError, match="Upgrade"):
        Generator.load(folder)
