"""Answering with `--corpus`, and what a saved model keeps of its corpus."""

import csv
import json
import logging
import shutil
from dataclasses import asdict, replace
from io import StringIO

import numpy as np
import openpyxl
import pytest
from serving import request, served

import mcreason
from mcreason.common.errors import UserError
from mcreason.common.question import Question
from mcreason.data.documents.corpus import Sentence
from mcreason.inference.answering import mean_of_scores
from mcreason.inference.lookup import LookupOptions
from mcreason.inference.models import FoundModel, LoadOptions
from mcreason.inference.server.serving import open_models
from mcreason.modeling.evidence.retrieval import corpus as corpora
from mcreason.training.evidence.retrieved import RetrievedTraining
from support import MCREASON, Job, command, json_lines, shell, stop_after, write_questions

BOOK = {
    "birds.txt": ["Owls hunt mice at night.", "=Zugunruhe makes a swallow restless."],
    "more/metals.txt": ["Magnets attract iron nails.", "Cork floats on water."],
}
QUESTIONS = [
    Question("1", "", "What hunts mice?", ("an owl", "a swallow", "a nail"), 0),
    Question("2", "It sinks.", "What does a magnet attract?", ("cork", "iron"), 1, ("Iron is hard.",)),
    Question("3", "", "Why?", ("because", "zebra"), 0),
]
BM25 = "--retrieval", "bm25"


@pytest.fixture(scope="module")
def book(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private") / "book"
    (folder / "more").mkdir(parents=True)
    for name, sentences in BOOK.items():
        (folder / name).write_text("\n\n".join(sentences))
    return folder


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return write_questions(tmp_path_factory.mktemp("questions") / "questions.jsonl", QUESTIONS)


@pytest.fixture(scope="module")
def learner(backbone, book, file, tmp_path_factory):
    """A finished run with retrieval, which no test may change."""
    settings = {"data.train": "everyday:train", "data.train_limit": 8, "data.dev": file, "train.max_steps": 1}
    settings |= {"model.backbone": backbone(), "model.head": "plain", "model.attention": "sdpa"}
    settings |= {"evidence.sources": ["retrieved"], "evidence.retrieved.corpus": book, "evidence.retrieved.top_k": 2}
    settings |= {"evidence.retrieved.method": "hybrid", "evidence.retrieved.encoder": backbone("bert")}
    (job := Job("quickstart", settings | {"output": tmp_path_factory.mktemp("learner")})).train()
    return job


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    """From a run to its model as another machine would have it."""

    def move(run):
        monkeypatch.setenv("MCREASON_CACHE", str(tmp_path / "new-cache"))
        return shutil.copytree(run / "model", tmp_path / "downloaded")

    return move


def predict(*words):
    return json_lines(command("predict", *words))


def shares(rows):
    return [pytest.approx(row["probabilities"], abs=1e-5) for row in rows]


@pytest.mark.parametrize("kind", ["nli-deberta-v2", "gpt2"])
def test_an_untrained_model_averages_its_scores_with_the_sentences_and_without(backbone, kind, book, file, tmp_path):
    model = backbone(kind)
    (informed := tmp_path / "informed.jsonl").write_text(command("evidence", model, file, "--corpus", book, *BM25))
    found, plain = predict(model, file, "--corpus", book, *BM25), predict(model, file)
    for row, without, with_them in zip(found, plain, predict(model, informed), strict=True):
        logits = (np.log(without["probabilities"]) + np.log(with_them["probabilities"])) / 2
        assert row["probabilities"] == pytest.approx(np.exp(logits) / np.exp(logits).sum(), abs=1e-5)
    assert found[0]["probabilities"] != shares(plain)[0] and "sources" not in plain[0]
    assert found[2]["probabilities"] == shares(plain)[2] and found[2]["sources"] == []
    assert sorted(found[0]["sources"], key=lambda each: each["options"]) == [
        {"text": "Owls hunt mice at night.", "file": "birds.txt", "page": None, "options": [0, 1, 2]},
        {"text": BOOK["birds.txt"][1], "file": "birds.txt", "page": None, "options": [1]},
        {"text": "Magnets attract iron nails.", "file": "more/metals.txt", "page": None, "options": [2]},
    ]
    for row in found:
        chosen = [row["prediction"] in each["options"] for each in row["sources"]]
        assert chosen == sorted(chosen, reverse=True)


def test_weak_matches_are_left_out_by_default_for_the_encoder_that_it_was_chosen_for(trained, learner, book):
    def least(model, **options):
        return FoundModel(model, LoadOptions(lookup=LookupOptions(str(book), **options))).lookup.config.min_similarity

    assert (least(trained()), least(trained(), min_similarity=0)) == (0.45, 0)
    assert least(trained(), encoder="another/encoder") == least(learner.folder) == 0


@pytest.mark.parametrize(
    ("text", "method"),
    [
        ("Owls hunt mice at night.\nCork floats on water.\nMagnets attract iron nails.", "dense"),
        ("Use torque 12.5 Nm for M6 bolts, 30 Nm for M8 (größer: 60).", "dense"),
        ("猫头鹰在夜里捕捉老鼠。\n磁铁吸引铁钉。\nDNA 是遗传物质。", "bm25"),
        ("उल्लू रात में चूहों का शिकार करता है।", "bm25"),
        ("Сова охотится на мышей ночью.", "bm25"),
        ("Die Eule jagt in der Nacht, was man an ihren Augen sieht.", "bm25"),
        ("El búho caza a los ratones por la noche, y no a los peces.", "bm25"),
    ],
)
def test_the_english_encoder_is_no_default_for_another_language(trained, job, tmp_path, text, method):
    (path := tmp_path / "corpus.txt").write_text(text)

    def chosen(**options):
        return FoundModel(trained(), LoadOptions(lookup=LookupOptions(str(path), **options))).lookup.config.method

    assert chosen() == method
    assert chosen(encoder="multilingual/encoder") == chosen(method="dense") == "dense"
    if method == "bm25":
        training = RetrievedTraining((job | {"evidence.retrieved.corpus": path}).load().evidence.retrieved)
        assert (training.config.method, training.encoder) == ("bm25", None)


def test_probabilities_that_rounded_to_zero_are_averaged():
    assert mean_of_scores([1.0, 0.0], [0.0, 1.0]) == [0.5, 0.5]


def test_every_output_has_the_sources_with_their_pages(backbone, tmp_path, monkeypatch):
    monkeypatch.setattr(corpora, "read_corpus", lambda path: [Sentence("=Owls & <b>mice</b>.", "a.pdf", 12)])
    (book := tmp_path / "paged.txt").write_text(str(tmp_path))
    model, file = backbone("nli-deberta-v2"), write_questions(tmp_path / "one.jsonl", QUESTIONS[:1])
    words, cell = (model, file, "--corpus", book, *BM25), "=Owls & <b>mice</b>. [a.pdf, page 12]"
    (row,) = predict(*words)
    assert row["sources"] == [{"text": "=Owls & <b>mice</b>.", "file": "a.pdf", "page": 12, "options": [0, 1, 2]}]
    for flags in ("--format", "csv"), ("--keep-columns",):
        assert next(csv.DictReader(StringIO(command("predict", *words, *flags))))["sources"] == f"'{cell}"
    command("predict", *words, "--output", tmp_path / "answers.xlsx")
    heading, written = (cells[-1] for cells in openpyxl.load_workbook(tmp_path / "answers.xlsx").active.rows)
    assert (heading.value, written.value, written.data_type) == ("sources", cell, "s")
    assert "1 of 1 read sentences from paged.txt (bm25, top 3)" in command("evaluate", *words)
    (answer,) = mcreason.load(model, corpus=book, retrieval="bm25").predict(file)
    assert list(map(asdict, answer.sources)) == row["sources"] and isinstance(answer.sources[0], mcreason.Citation)
    found = FoundModel(model, LoadOptions(lookup=LookupOptions(str(book), "bm25")))
    with served(open_models([found])) as port:
        (reply,) = request(port, "/predict", {"questions": [QUESTIONS[0].to_json()]})[1]["answers"]
        schema = request(port, "/openapi.json")[1]["components"]["schemas"]["SourceBody"]
    assert reply["sources"] == row["sources"] and list(schema["properties"]) == list(row["sources"][0])


def test_a_sentence_that_had_no_room_is_no_source(tiny_folder, book):
    model = mcreason.load(tiny_folder("nli-bert", max_position_embeddings=64), corpus=book, retrieval="bm25")
    answers = model.predict([replace(QUESTIONS[0], context="a " * count) for count in range(0, 64, 4)])
    counts = [len(each.sources) for each in answers]
    assert counts == sorted(counts, reverse=True) and set(counts) == {3, 1, 0}


def test_the_controls_and_an_ensemble(backbone, trained, learner, book, file):
    model, flags = backbone("nli-deberta-v2"), ("--corpus", book, *BM25)

    def scores(*words):
        return json.loads(command("evaluate", model, file, "--json", *words))

    assert scores(*flags, "--evidence", "none") == scores("--evidence", "none")
    errors = {scores(*flags, "--evidence", each)["calibration_error"] for each in ("own", "none", "other")}
    assert len(errors) == 3
    models = model, trained(), learner.folder
    alone = [predict(each, file, *flags) for each in models]
    for row, *own in zip(predict(*models, file, *flags), *alone, strict=True):
        assert row["probabilities"] == pytest.approx(np.mean([each["probabilities"] for each in own], 0), abs=1e-5)
        assert {each["text"] for each in row["sources"]} == {each["text"] for one in own for each in one["sources"]}


@pytest.mark.parametrize("head", ["dagatn", "cegi", "nli-deberta-v2", "llama", None])
def test_explain_agrees_with_predict_and_shows_each_place(tiny_folder, trained, learner, book, head):
    run = trained(head) if head in ("dagatn", "cegi") else tiny_folder(head) if head else learner.folder
    model, question = mcreason.load(run, corpus=book, retrieval="bm25"), QUESTIONS[0]
    page = model.explain([question])
    (shown,) = page.explanations
    assert shown.probabilities == pytest.approx(model.predict([question])[0].probabilities, abs=1e-5)
    if head:
        (bare,) = mcreason.load(run).predict([question])
        assert shown.without_evidence == pytest.approx(bare.probabilities, abs=1e-5)
    (nails,) = (piece for piece in shown.evidence if piece.place == "more/metals.txt")
    assert "more/metals.txt" in page.html and ("with the retrieved sentences and without" in page.html) == bool(head)
    birds = mcreason.load(run, corpus=book / "birds.txt", retrieval="bm25").predict([question])[0]
    assert nails.without == pytest.approx(birds.probabilities, abs=1e-5) and nails.without != shown.probabilities


def test_bad_input_is_refused_before_a_model_loads(backbone, learner, book, file, tmp_path, monkeypatch):
    monkeypatch.setattr(FoundModel, "_load", lambda *_: pytest.fail("a model was loaded"))
    (tmp_path / "empty.txt").write_text("...\n")
    model = backbone("nli-deberta-v2")
    for flags, cause in (
        (("--corpus", tmp_path / "missing.txt"), "does not exist"),
        (("--corpus", tmp_path / "empty.txt"), "has no sentence"),
        (("--top-k", 2), "give --corpus"),
        (("--corpus", book, "--top-k", 51), "top_k cannot be '51'"),
        (("--corpus", book, *BM25, "--encoder", "x"), "bm25, which has no encoder"),
        (("--corpus", book, "--encoder", tmp_path / "none"), "cannot use the sentence encoder"),
        (("--corpus", book, "--output", book / "more/metals.txt", "--format", "csv"), "would overwrite an input"),
    ):
        with pytest.raises(UserError, match=cause):
            command("predict", model, file, *flags)
    with pytest.raises(UserError, match="would overwrite an input"):
        command("explain", learner.folder, file, "--corpus", book, "--output", book / "birds.txt")


def test_answers_that_are_written_into_the_corpus_do_not_join_it(trained, book, file, tmp_path):
    words = trained(), file, "--corpus", (own := shutil.copytree(book, tmp_path / "book")), *BM25
    before = predict(*words)
    for _ in range(2):
        command("explain", *words, "--output", own / "explain.html")
    assert predict(*words) == before


def test_a_threshold_needs_answers_that_were_made_with_this_corpus(trained, learner, book, file):
    for run, flags in (trained(), ("--corpus", book, *BM25)), (learner.folder, ("--top-k", 1)):
        with pytest.raises(UserError, match="made without this corpus.*--held-out"):
            command("predict", run, file, "--target-accuracy", 0.5, *flags)
    assert FoundModel(learner.folder, LoadOptions(lookup=LookupOptions(str(book)))).lookup.as_trained


def test_a_saved_model_holds_nothing_of_its_corpus(learner, book):
    files = [path for path in (learner.folder / "model").rglob("*") if path.is_file()]
    for secret in "Zugunruhe", "zugunruh", "Owls hunt", "metals.txt", str(book.parent):
        assert [path.name for path in files if secret.encode() in path.read_bytes()] == []
    source = learner.folder / "model/evidence/retrieved"
    assert {path.name for path in source.iterdir()} == {"source.json", "encoder"}
    assert "no copy of its corpus" in (learner.folder / "model/README.md").read_text()
    assert json.loads((source / "source.json").read_text())["corpus"]["name"] == "book"


def test_a_model_finds_its_corpus_again_or_asks_for_it(learner, elsewhere, book, file, tmp_path, caplog):
    during = json_lines((learner.folder / "dev_predictions.jsonl").read_text())
    expected, model = predict(learner.folder, file), elsewhere(learner.folder)
    assert [row["probabilities"] for row in expected] == shares(during) and expected[0]["sources"]
    assert predict(learner.folder, file) == expected  # in its run, with an empty cache
    with pytest.raises(UserError, match=r"in book \(digest \w{12}\), and holds no copy.*--corpus PATH"):
        predict(model, file)
    assert "with no evidence" in command("evaluate", model, file, "--evidence", "none")
    with pytest.raises(UserError, match="it reads evidence"):
        command("export", model, tmp_path / "exported")
    assert predict(model, file, "--corpus", shutil.copytree(book, tmp_path / "renamed")) == expected
    assert predict(model, file) == expected  # now in the cache
    assert "differs" not in caplog.text
    with caplog.at_level(logging.WARNING):
        other = predict(model, file, "--corpus", book / "more")
    assert "differs from book" in caplog.text and {each["file"] for each in other[0]["sources"]} == {"metals.txt"}


@pytest.mark.parametrize("settings", [{"corpus": "everyday:triples"}, {"save_corpus": True}])
def test_a_model_with_a_named_corpus_or_a_copy_answers_anywhere(learner, elsewhere, file, tmp_path, settings):
    job = learner | {f"evidence.retrieved.{key}": value for key, value in settings.items()} | {"output": tmp_path / "a"}
    job.train()
    expected, model = predict(job.folder, file), elsewhere(job.folder)
    shutil.rmtree(job.folder)
    assert predict(model, file) == expected
    assert (model / "evidence/retrieved/sentences.txt").exists() == ("save_corpus" in settings)


def test_a_model_of_an_earlier_release_answers_from_the_index_that_it_holds(learner, elsewhere, file, tmp_path):
    job = learner | {"evidence.retrieved.method": "bm25", "evidence.retrieved.save_corpus": True}
    (job | {"output": tmp_path / "run"}).train()
    expected, model = predict(tmp_path / "run", file), elsewhere(tmp_path / "run")
    source, retrieval = model / "evidence/retrieved", {"top_k": 2, "pooled": False}
    for path in *model.rglob("checksums.json"), source / "places.npy":
        path.unlink()
    (source / "source.json").write_text(json.dumps({"format_version": 2, "kind": "retrieved", "retrieval": retrieval}))
    (source / "index.json").write_text('{"format_version": 1, "sentences": 4}')
    for row in expected:
        row["sources"] = [each | {"file": None} for each in row["sources"]]
    assert predict(model, file) == expected


def test_a_workbook_keeps_as_many_whole_sources_as_a_cell_holds(backbone, tmp_path):
    sentences = [f"Owls hunt {number} {'very ' * 150}small mice." for number in range(50)]
    (book := tmp_path / "long.txt").write_text("\n\n".join(sentences))
    file, flags = write_questions(tmp_path / "one.jsonl", QUESTIONS[:1]), ("--corpus", book, *BM25, "--top-k", 50)
    command("predict", backbone("gpt2"), file, *flags, "--output", tmp_path / "answers.xlsx")
    *lines, last = list(openpyxl.load_workbook(tmp_path / "answers.xlsx").active.values)[1][-1].split("\n")
    assert last == "…" and lines == [f"{text} [long.txt]" for text in sentences[:41]]


def test_checkpoints_and_new_runs_take_the_corpus_of_the_model(learner, elsewhere, file, tmp_path):
    data = {key: value for key, value in learner.settings.items() if key.startswith("data.")} | {"train.max_steps": 2}
    later = Job("quickstart", data | {"train.init_from": learner.folder, "output": tmp_path / "later"})
    stop_after(1, later)
    model = elsewhere(learner.folder)
    expected = command("evidence", learner.folder, file)
    assert predict(next(later.folder.glob("checkpoints/step-*")), file)[0]["sources"]
    later.train()
    assert command("evidence", later.folder, file) == expected
    with pytest.raises(UserError, match="evidence.retrieved.corpus=PATH"):
        (later.at("stranger") | {"train.init_from": model}).train()


def test_a_search_keeps_the_corpus_for_its_trials(learner, in_process, file, tmp_path, monkeypatch):
    words = [word.replace("['retrieved']", "[retrieved]") for word in (learner | {"output": tmp_path / "s"}).words()]
    (space := tmp_path / "space.yaml").write_text("train.lr: {low: 1e-4, high: 1e-3}")
    command("search", *words, "--space", space, "--trials=1")
    monkeypatch.setenv("MCREASON_CACHE", str(tmp_path / "new-cache"))
    assert predict(tmp_path / "s", file)[0]["sources"]


@pytest.mark.slow
def test_two_processes_answer_as_one_does(backbone, book, tmp_path):
    file = write_questions(tmp_path / "many.jsonl", [replace(QUESTIONS[n % 3], id=str(n)) for n in range(70)])
    words = backbone("nli-deberta-v2"), file, "--corpus", book, "--encoder", backbone("bert")
    done = shell(*MCREASON, "predict", *words, "--processes", 2, MCREASON_CACHE=str(tmp_path / "cache"))
    together, alone = json_lines(done.stdout), predict(*words)
    assert [row["probabilities"] for row in together] == shares(alone)
    assert [row["sources"] for row in together] == [row["sources"] for row in alone]
