import json
import os
import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from transformers import AutoModel, AutoTokenizer

from mcreason.common.errors import UserError
from mcreason.common.process_group import Group
from mcreason.common.question import Question
from mcreason.data.datasets import everyday
from mcreason.modeling.evidence.generator_config import RetrievalConfig
from mcreason.modeling.evidence.retrieval import embeddings, nearest
from mcreason.modeling.evidence.retrieval.corpus import index_corpus
from mcreason.modeling.evidence.retrieval.encoder import SentenceEncoder
from mcreason.modeling.evidence.retrieval.encoder_files import EncoderFiles
from mcreason.modeling.evidence.retrieval.index import SentenceIndex
from mcreason.modeling.evidence.retrieval.source import RetrievalSource, fused
from support import shell

CPU = torch.device("cpu")
TEXTS = ["The lamp is hot, and the door is open, so the barn is wet.", "Owls fly."]
QUESTIONS = list(everyday.generate("dev", 6))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MCREASON_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(embeddings, "BLOCK", 16)
    return tmp_path / "cache"


@pytest.fixture
def book(tmp_path, cache):
    (path := tmp_path / "book.txt").write_text("".join(f"Lamp {n} is in room {n % 7}.\n" for n in range(70)))
    return path


@pytest.fixture
def source(backbone):
    def make(corpus="everyday:triples", method="dense", **settings):
        config = RetrievalConfig(method, **{"encoder": str(backbone("bert"))} | settings)
        return RetrievalSource(index_corpus(str(corpus)).folder, config, Group())

    return make


@pytest.fixture
def embedded(monkeypatch):
    """Every sentence that goes through the encoder."""
    texts, embed = [], SentenceEncoder.sentences
    monkeypatch.setattr(SentenceEncoder, "sentences", lambda self, new, *rest: texts.extend(new) or embed(self, new))
    return texts


def sentence_transformer(backbone, folder, pooling, more=(), **files):
    shutil.copytree(backbone("bert"), folder)
    modules = [("Transformer", ""), ("Pooling", "1_Pooling"), *more]
    files["modules"] = [{"type": f"sentence_transformers.models.{kind}", "path": path} for kind, path in modules]
    for name, content in (files | {"1_Pooling/config": pooling}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def tokens_of(folder, text, length=None):
    ids = AutoTokenizer.from_pretrained(folder)(text)["input_ids"][:length]
    return AutoModel.from_pretrained(folder)(torch.tensor([ids])).last_hidden_state[0].detach()


def unit(vector):
    return pytest.approx((vector / vector.norm()).tolist(), abs=1e-5)


@pytest.mark.parametrize(
    ("pooling", "plain"),
    [
        ({"pooling_mode_mean_tokens": True}, lambda tokens: tokens.mean(0)),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda tokens: tokens[0]),
        ({"pooling_mode": "lasttoken"}, lambda tokens: tokens[-1]),
        ({"pooling_mode": "weightedmean"}, lambda tokens: torch.arange(1.0, len(tokens) + 1) @ tokens),
        (
            {"pooling_mode": ["max", "mean_sqrt_len_tokens"]},
            lambda tokens: torch.cat([tokens.amax(0), tokens.sum(0) / len(tokens) ** 0.5]),
        ),
    ],
)
def test_a_padded_batch_is_pooled_as_the_folder_says(backbone, tmp_path, pooling, plain):
    folder = sentence_transformer(backbone, tmp_path / "encoder", pooling)
    found = SentenceEncoder(EncoderFiles(str(folder)), CPU).sentences(TEXTS)
    assert found.tolist() == [unit(plain(tokens_of(folder, text))) for text in TEXTS]


def test_prompts_length_case_and_projection_are_the_folders(backbone, tmp_path):
    files = {
        "sentence_bert_config": {"max_seq_length": 14, "do_lower_case": True},
        "config_sentence_transformers": {"prompts": {"query": "is ", "passage": "the the "}},
        "2_Dense/config": {"activation_function": "torch.nn.modules.activation.Tanh"},
    }
    pooling, more = {"pooling_mode": "mean", "include_prompt": False}, [("Dense", "2_Dense"), ("Normalize", "3")]
    folder = sentence_transformer(backbone, tmp_path / "encoder", pooling, more, **files)
    weight = torch.linspace(-1, 1, 5 * 32).view(5, 32)
    save_file({"linear.weight": weight}, folder / "2_Dense/model.safetensors")
    (folder / "my book.txt").write_text("Private.")
    (original := EncoderFiles(str(folder))).copy_to(tmp_path / "copy")
    copy = EncoderFiles(str(tmp_path / "copy"))
    assert copy.digest() == original.digest() and not (tmp_path / "copy/my book.txt").exists()
    encoder, text = SentenceEncoder(copy, CPU), TEXTS[0] * 2
    for embed, prompt in (encoder.queries, "is "), (encoder.sentences, "the the "):
        tokens = tokens_of(folder, prompt + text.lower(), 14)[len(prompt.split()) :]
        assert embed([text]).tolist() == [unit((weight @ tokens.mean(0)).tanh())]


def test_an_encoder_that_would_be_run_wrongly_is_refused(backbone, tmp_path):
    cases = [({}, [("LSTM", "2_LSTM")], "module LSTM"), ({"pooling_mode": "median"}, [], "pooling median")]
    for number, (pooling, more, cause) in enumerate(cases):
        with pytest.raises(UserError, match=cause):
            EncoderFiles(str(folder := sentence_transformer(backbone, tmp_path / str(number), pooling, more)))
    (folder / "1_Pooling/config.json").unlink()
    with pytest.raises(UserError, match="1_Pooling/config.json is missing"):
        EncoderFiles(str(folder))
    with pytest.raises(UserError, match="cannot use the sentence encoder .*bm25 needs none"):
        EncoderFiles(str(tmp_path / "nowhere"))


def test_an_option_gets_the_sentences_nearest_to_question_and_option(source, book):
    dense, question = source(book), Question("1", "", "Which lamp is", ("in room 3?", "hot?", "None of the above"))
    sentences = book.read_text().splitlines()
    queries = dense.dense.encoder.queries(["Which lamp is in room 3?", "Which lamp is hot?", "Which lamp is"])
    cosines = queries @ dense.dense.encoder.sentences(sentences).astype(np.float16).T
    assert dense([question])[0].by_option == [[sentences[n] for n in np.argsort(-row)[:3]] for row in cosines]
    assert dense([replace(question, context="Lamp 41 is in room 6.")]) != dense([question])
    long = dense.dense.hits(replace(question, question="The barn is wet. " * 300 + question.question), 3)
    assert long[0] != long[1]  # the question gives way to the option


@pytest.mark.parametrize("method", ["dense", "hybrid"])
def test_neighbours_and_the_order_of_options_change_nothing(source, method):
    each, pooled = source(method=method), source(method=method, pooled=True)
    assert each(QUESTIONS) == [each([question])[0] for question in QUESTIONS]
    question = replace(QUESTIONS[0], options=QUESTIONS[0].options[:3], label=None)
    own = dict(zip(question.options, each.dense.hits(question, 3), strict=True))
    for options in permutations(question.options):
        turned = replace(question, options=options)
        assert each.dense.hits(turned, 3) == [own[option] for option in options]  # to the last bit
        assert pooled([turned]) == pooled([question])


@pytest.mark.parametrize("method", ["dense", "hybrid"])
def test_a_question_with_no_near_sentence_gets_none(source, method):
    ungated = source(method=method)
    nearest_of = [max(hits[0][0] for hits in ungated.dense.hits(question, 1)) for question in QUESTIONS]
    least = float(np.median(nearest_of))
    gated = source(method=method, min_similarity=least)(QUESTIONS)
    for cosine, found, whole in zip(nearest_of, gated, ungated(QUESTIONS), strict=True):
        assert found.by_option == (whole.by_option if cosine >= least else [[]] * len(whole.by_option))


def test_fusion_favours_what_both_methods_find():
    hits = fused([[(0.9, 5), (0.8, 7), (0.7, 2)], [(12.0, 4), (3.0, 2)]], 3)
    assert hits == [(pytest.approx(1 / 63 + 1 / 62), 2), (1 / 61, 4), (1 / 61, 5)]


def test_embeddings_are_cached_by_the_sentences_and_the_encoder(source, book, backbone, embedded, tmp_path):
    first = source(book)(QUESTIONS)
    moved = shutil.copytree(backbone("bert"), tmp_path / "moved")
    renamed = source(shutil.copy(book, tmp_path / "renamed.txt"), encoder=str(moved))(QUESTIONS)
    assert renamed == first and len(embedded) == 70
    assert (first[0].by_option[0][0].file, renamed[0].by_option[0][0].file) == ("book.txt", "renamed.txt")
    source(book, encoder=str(sentence_transformer(backbone, tmp_path / "cls", {"pooling_mode": "cls"})))
    assert len(embedded) == 140
    book.write_text(book.read_text().replace("Lamp 9 ", "Door 9 "))
    source(book)
    assert len(embedded) == 210


def test_only_missing_and_damaged_blocks_are_embedded_again(source, book, cache, embedded):
    source(book)
    (path,) = cache.rglob(embeddings.VECTORS)
    whole, row = path.read_bytes(), 2 * 32
    path.write_bytes(whole[: 20 * row] + b"\1" + whole[20 * row + 1 : 66 * row])
    source(book)
    sentences = book.read_text().splitlines()
    assert path.read_bytes() == whole and embedded[70:] == sentences[16:32] + sentences[64:]


def test_jobs_at_the_same_time_share_the_work(book, backbone, cache, embedded, monkeypatch):
    index, encoder = SentenceIndex(index_corpus(str(book)).folder), SentenceEncoder(EncoderFiles(str(backbone())), CPU)
    alone = embeddings.embed_corpus(index, encoder, cache / "alone")
    both_at_work, write = threading.Barrier(2, timeout=60), embeddings.EmbeddingFile.write

    def write_in_step(file, block, vectors):
        if block.start < 32:
            both_at_work.wait()
        write(file, block, vectors)

    monkeypatch.setattr(embeddings.EmbeddingFile, "write", write_in_step)
    with ThreadPoolExecutor(2) as pool:
        shared = list(pool.map(lambda _: embeddings.embed_corpus(index, encoder, cache / "shared"), range(2)))
    assert all(np.array_equal(each, alone) for each in shared) and len(embedded) == 140


KILLED = """
import os, signal, sys
from mcreason.common.process_group import Group
from mcreason.modeling.evidence.generator_config import RetrievalConfig
from mcreason.modeling.evidence.retrieval import corpus, embeddings, source
embeddings.BLOCK, write = 16, embeddings.EmbeddingFile.write
embeddings.EmbeddingFile.write = lambda file, block, vectors: (
    write(file, block, vectors) if block.start < 48 else os.kill(os.getpid(), signal.SIGKILL)
)
source.RetrievalSource(corpus.index_corpus(sys.argv[1]).folder, RetrievalConfig("dense", sys.argv[2]), Group())
"""


@pytest.mark.slow
def test_a_killed_job_goes_on_where_it_was(source, book, backbone, embedded):
    shell(sys.executable, "-c", KILLED, book, backbone("bert"), code=-signal.SIGKILL)
    source(book)
    assert embedded == book.read_text().splitlines()[48:]


def test_the_quantised_search_agrees_with_the_exact_one(cache):
    random = np.random.default_rng(0)
    vectors = random.normal(size=(60, 70))[random.integers(60, size=6040)] + random.normal(size=(6040, 70))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    stored, queries = vectors[40:].astype(np.float16), vectors[:40].astype(np.float32)
    exact = nearest.ExactSearch(stored)(queries, 3)
    for _ in "made", "from the cache":
        fast = nearest.QuantisedSearch(stored, "clusters")
        assert np.array(fast(queries, 3)) == pytest.approx(np.array(exact), abs=1e-6)
    assert fast(queries[:1], 3) == fast(queries, 3)[:1]


def test_a_large_corpus_gets_the_quantised_search(source, book, monkeypatch):
    exact = source(book)
    monkeypatch.setattr(nearest, "EXACT_UP_TO", 69)
    fast = source(book)
    assert isinstance(fast.dense.search, nearest.QuantisedSearch) and fast(QUESTIONS) == exact(QUESTIONS)


def test_loading_an_encoder_draws_no_random_numbers(source, backbone, tmp_path):
    AutoModel.from_pretrained(backbone("bert"), add_pooling_layer=False).save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained(backbone("bert")).save_pretrained(tmp_path)
    before = torch.get_rng_state()
    source(encoder=str(tmp_path))
    assert torch.equal(torch.get_rng_state(), before)


def test_a_gpu_embeds_as_the_cpu_does(source, book, cache, gpu):
    on_cpu = source(book).dense.hits(QUESTIONS[0], 3)
    shutil.rmtree(cache / embeddings.CACHE)
    with gpu():
        dense = source(book).dense
        assert next(dense.encoder.model.parameters()).device.type == "cuda"
        scores = [[score for score, _ in hits] for hits in dense.hits(QUESTIONS[0], 3)]
    assert np.array(scores) == pytest.approx(np.array(on_cpu)[..., 0], abs=1e-3)


@pytest.mark.slow
def test_the_default_encoder_is_pinned_and_finds_other_words(source, tmp_path):
    (book := tmp_path / "book.txt").write_text("Cork floats on water.\nA physician treats the ill.\nOwls hunt mice.\n")
    assert os.path.basename(EncoderFiles(RetrievalConfig.encoder).location).partition("@")[2].isalnum()
    question = Question("1", "", "Who helps sick people?", ("a doctor", "a nurse"))
    (found,) = source(book, encoder=RetrievalConfig.encoder, top_k=1)([question])
    assert found.by_option == [["A physician treats the ill."]] * 2
