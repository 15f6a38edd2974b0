import json
from collections import Counter
from dataclasses import replace

import pytest
import torch
from standin.counting import Counts
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from mcreason.benchmarks.generation import cached_greedy, main, stock_logits, uncached_greedy
from mcreason.common.errors import UserError
from mcreason.common.process_group import chunks
from mcreason.modeling.evidence.generation.decoding import DecodingConfig, generate, generate_tokens
from mcreason.modeling.evidence.generation.generator import Generator, GeneratorConfig

PROMPTS = [
    ("Nia missed the last bus.", "What will she do?"),
    (),
    ("kettle", "used for"),
    ("", "Where do otters sleep?"),
    ("The soup boiled over while Tom was on the phone to his aunt.", "Why is the stove dirty?"),
    ("ink",),
    ("a ladder", "made of"),
    ("Rain!", "And then?"),
]


@pytest.fixture
def generator(generator):
    """Made likelier to stop, so that rows and beams finish at different steps."""
    vocabulary = generator.vocabulary
    weights = generator.model.get_output_embeddings().weight.data
    weights[[vocabulary.end, *(vocabulary.encode(text)[-1] for text in ("a.", "a!", "a?"))]] *= 2.5
    return generator


def encoded(generator, prompts=PROMPTS):
    return [generator.vocabulary.prompt(prompt) for prompt in prompts]


def decoded(generator, config, prompts=PROMPTS, sentence=True):
    batches = chunks(encoded(generator, prompts), config.batch_size)
    return [beams for batch in batches for beams in generate_tokens(generator, batch, config, sentence=sentence)]


@torch.no_grad()
def plain_beam_search(generator, prompt, width):
    banned_first, banned_later, stops = generator.vocabulary.rules(sentence=True)
    beams = [(0.0, [])]
    for step in range(generator.config.max_length):
        candidates = []
        for score, written in beams:
            if written and stops[written[-1]] and not generator.vocabulary.ends_in_title(written):
                candidates.append((score, written))
                continue
            log_probs = stock_logits(generator, prompt, written).log_softmax(0).tolist()
            allowed = (~(banned_later if step else banned_first)).nonzero()[:, 0].tolist()
            candidates += [(score + log_probs[token], [*written, token]) for token in allowed]
        beams = sorted(candidates, reverse=True)[:width]
    return [written for _, written in beams]


@pytest.mark.parametrize("sentence", [False, True])
def test_greedy_matches_the_stock_model_without_a_cache(generator, sentence):
    plain = [[uncached_greedy(generator, prompt, sentence=sentence)] for prompt in encoded(generator)]
    assert not sentence or len({len(beams[0]) for beams in plain}) > 2, "rows must finish at different steps"
    for size in (1, 3, 8):
        assert decoded(generator, DecodingConfig(batch_size=size), sentence=sentence) == plain
    assert [[cached_greedy(generator, prompt, sentence=sentence)] for prompt in encoded(generator)] == plain


def test_beams_match_a_plain_beam_search(generator):
    plain = [plain_beam_search(generator, prompt, 3) for prompt in encoded(generator)]
    assert any(len(set(map(len, beams))) > 1 for beams in plain), "beams must finish at different steps"
    assert decoded(generator, DecodingConfig("beam", beams=3)) == plain


def test_samples_depend_on_seed_and_prompt_alone(generator):
    config = DecodingConfig("sample", temperature=1.5)
    together = decoded(generator, config)
    assert decoded(generator, replace(config, batch_size=1)) == together
    assert decoded(generator, replace(config, batch_size=2), PROMPTS[:2:-1]) == together[:2:-1]
    assert decoded(generator, replace(config, seed=1)) != together
    assert decoded(generator, replace(config, top_k=1)) == decoded(generator, DecodingConfig()) != together


def test_samples_follow_the_tempered_top_k_distribution(generator):
    generator.config.max_length = 1
    (prompt,) = encoded(generator, [("ink",)])
    logits = stock_logits(generator, prompt, []).masked_fill(generator.vocabulary.rules(True).banned_first, -torch.inf)
    best = logits.detach().topk(4)
    config = DecodingConfig("sample", temperature=0.5, top_k=4)
    drawn = Counter(decoded(generator, replace(config, seed=seed), [("ink",)])[0][0][0] for seed in range(400))
    assert set(drawn) <= set(best.indices.tolist())
    shares = torch.tensor([drawn[token] / 400 for token in best.indices.tolist()])
    torch.testing.assert_close(shares, (best.values / 0.5).softmax(0), atol=0.07, rtol=0)


def test_beams_are_plain_texts(generator):
    results = generate(generator, PROMPTS, DecodingConfig("beam", beams=4), sentence=True)
    assert len(results) == len(PROMPTS)
    for texts in results:
        assert len(texts) == 4 and all(texts)
        assert not any(
            mark in text for text in texts for mark in ("\n", *generator.vocabulary.tokenizer.all_special_tokens)
        )


def test_a_diverged_generator_is_a_user_error(generator):
    next(generator.parameters()).data.fill_(torch.nan)
    with pytest.raises(UserError, match="not finite"):
        decoded(generator, DecodingConfig())


def test_the_benchmark_runs_on_a_saved_generator(generator, tmp_path, capsys):
    generator.save(tmp_path / "saved")
    rows = [{"context": "It rained.", "question": text, "options": ["a", "b"]} for text in ("Why?", "So what?", "Who?")]
    (tmp_path / "questions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert main([str(tmp_path / "saved"), str(tmp_path / "questions.jsonl"), "--count", "2"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["identical"] and result["prompts"] == 2
    assert set(result["seconds"]) == {"batched", "cached", "uncached"}
    assert main([str(tmp_path / "saved"), str(tmp_path / "absent.jsonl")]) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "backbone", ["openai-community/gpt2", "google-bert/bert-base-uncased", "HuggingFaceTB/SmolLM2-135M-Instruct"]
)
def test_real_models_match_the_stock_model_without_a_cache(backbone):
    generator = Generator.from_backbone(GeneratorConfig(backbone, max_length=8)).eval()
    plain = [[uncached_greedy(generator, prompt, sentence=True)] for prompt in encoded(generator, PROMPTS[:4])]
    assert decoded(generator, DecodingConfig(), PROMPTS[:4]) == plain


@pytest.mark.parametrize("strategy", ["greedy", "beam", "sample"])
def test_a_gpu_is_read_once_a_token_and_never_attends_with_cudnn(generator, gpu, strategy, monkeypatch):
    config = DecodingConfig(strategy, beams=2, top_k=1)
    generator.config.max_length = 6
    expected, cudnn, attend = decoded(generator, config), set(), F.scaled_dot_product_attention

    def spy(*arguments, **options):
        cudnn.add(torch.backends.cuda.cudnn_sdp_enabled())
        return attend(*arguments, **options)

    monkeypatch.setattr(F, "scaled_dot_product_attention", spy)
    with gpu(), sdpa_kernel([SDPBackend.CUDNN_ATTENTION, SDPBackend.MATH]):
        generator.cuda()
        with Counts() as counts:
            written = decoded(generator, config)
    assert written == expected
    assert len(counts.syncs) == 6 == max(len(tokens) for beams in written for tokens in beams)
    assert not counts.blocking_uploads and cudnn == {False}
