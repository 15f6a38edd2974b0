import shutil
import sys

import pytest

from mcreason.common.errors import UserError
from mcreason.data.datasets import everyday
from mcreason.data.documents.corpus import read_corpus
from mcreason.modeling.evidence import words
from mcreason.modeling.evidence.knowledge import entities, relations
from mcreason.modeling.evidence.retrieval import corpus
from mcreason.modeling.inputs.features import Segment
from mcreason.modeling.reader import Reader
from mcreason.training.config.evidence_config import RetrievedConfig
from mcreason.training.evidence.retrieved import RetrievedTraining
from support import Job, command, json_lines, stop_after, write_questions


@pytest.fixture
def no_lexicons(monkeypatch):
    for name in "wordfreq", "textblob", "textblob.en", "lemminflect":
        monkeypatch.setitem(sys.modules, name, None)
    for module in entities, relations, words:
        for function in vars(module).values():
            getattr(function, "cache_clear", lambda: None)()


@pytest.fixture
def retrieved_job(job, tmp_path):
    (tmp_path / "triples.txt").write_text(everyday.CORPORA["triples"])
    return job | {
        "data.train": "everyday:train",
        "data.dev": "everyday:dev",
        "model.head": "plain",
        "train.max_steps": 2,
        "evidence.sources": ["retrieved"],
        "evidence.retrieved.corpus": tmp_path / "triples.txt",
        "evidence.retrieved.method": "bm25",
    }


def test_a_saved_model_retrieves_what_it_read_in_training(retrieved_job, tmp_path, monkeypatch, no_lexicons):
    job = retrieved_job | {"evidence.min_relevance": 0.1, "evidence.retrieved.save_corpus": True}
    summary = job.train()
    assert summary["evidence_overlap"]["dev"]["gold_overlap"] > summary["evidence_overlap"]["dev"]["wrong_overlap"]
    assert summary["evidence_effect"] is None
    assert "whether evidence helps was not measured" in command("train", job.folder)
    read = json_lines((job.folder / "evidence/dev.jsonl").read_text())
    during = json_lines((job.folder / "dev_predictions.jsonl").read_text())
    counts = [len(own) for row in read for own in row.get("option_evidence", ())]
    assert min(counts) == 0 < max(counts)  # the threshold is at work

    files = {f"data.{split}": job.folder / "evidence" / f"{split}.jsonl" for split in ("train", "dev")}
    again = retrieved_job.at("given") | files | {"evidence.sources": ["given"]}
    again.train()
    assert json_lines((again.folder / "dev_predictions.jsonl").read_text()) == during

    model = shutil.copytree(job.folder / "model", tmp_path / "elsewhere")
    shutil.rmtree(job.folder)
    (tmp_path / "triples.txt").unlink()
    monkeypatch.setenv("MCREASON_CACHE", str(tmp_path / "new-cache"))
    file = write_questions(tmp_path / "questions.jsonl", everyday.generate("dev", 7))
    assert json_lines(command("evidence", model, file)) == read
    for row, expected in zip(json_lines(command("predict", model, file)), during, strict=True):
        assert row["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-4)


def test_a_reader_that_trained_on_both_is_scored_without_its_evidence_too(retrieved_job, monkeypatch, caplog):
    def always_right_without_evidence(reader, rows):
        picks = [(row["label"] + any(Segment.EVIDENCE in each for each in row["segments"])) % 4 for row in rows]
        return [[0.7 if option == pick else 0.1 for option in range(4)] for pick in picks]

    monkeypatch.setattr(Reader, "probabilities", always_right_without_evidence)
    summary = (retrieved_job | {"train.evidence_dropout": 0.5}).train()
    assert summary["evidence_effect"] == {"with_evidence": 0.0, "without_evidence": 1.0}
    assert "does not help on dev: the model scores 0.0% with it and 100.0% without" in caplog.text
    assert "dev accuracy without evidence 100.0%" in command("train", retrieved_job.folder)


def test_a_corpus_is_read_as_people_save_it(tmp_path, no_lexicons):
    path, long = tmp_path / "book.txt", "Ice melts " + "very " * 60 + "slowly."
    path.write_text(f'\ufeff"a bee pollinates"\r\n\r\nHe said "no"\r\n{long} Dr. Ott saw it. J. Ott did not!\r\n')
    assert [each.text for each in read_corpus(path)] == [
        "a bee pollinates.",
        'He said "no".',
        long,
        "Dr. Ott saw it.",
        "J. Ott did not!",
    ]
    path.write_text("UsedFor\tknife\tcut bread\t2\nIsA\towl\tanimal\t1\nIsA\towl\tfish\t0\n")
    assert [each.text for each in read_corpus(path)] == ["Knife is used for cut bread.", "Owl is an animal."]
    path.write_text("word " * 500)
    with pytest.raises(UserError, match=r"book.txt: the sentence that starts 'word.*the limit is 2,000"):
        [each.text for each in read_corpus(path)]
    with pytest.raises(UserError, match="evidence.retrieved.corpus must name a file"):
        RetrievedTraining(RetrievedConfig())


def test_an_index_is_built_once_and_again_if_it_is_damaged(tmp_path, monkeypatch):
    built, build = [], corpus.build_index
    monkeypatch.setattr(corpus, "build_index", lambda *arguments: built.append(build(*arguments)))
    monkeypatch.setenv("MCREASON_CACHE", str(tmp_path / "cache"))
    (tmp_path / "book.txt").write_text("Magnets attract iron.\nCork floats.\n")
    config = RetrievedConfig("bm25", corpus=str(tmp_path / "book.txt"))
    index = RetrievedTraining(config).corpus.folder
    assert RetrievedTraining(config).corpus.folder == index and len(built) == 1
    whole = {path: path.read_bytes() for path in index.iterdir()}
    for count, (path, content) in enumerate(whole.items(), 2):
        path.write_bytes(content[:-4] + bytes(byte ^ 1 for byte in content[-4:]))
        RetrievedTraining(config)
        assert path.read_bytes() == content and len(built) == count


def test_a_damaged_evidence_file_is_made_again(retrieved_job):
    retrieved_job.train()
    path = retrieved_job.folder / "evidence/dev.jsonl"
    whole = path.read_text()
    path.write_text(whole[: whole.index("\n") + 1])
    (retrieved_job.folder / "summary.json").unlink()
    assert retrieved_job.train()["dev_count"] == 7
    assert path.read_text() == whole


def test_a_stopped_run_keeps_its_index_though_its_corpus_would_now_be_refused(retrieved_job, tmp_path, monkeypatch):
    stop_after(1, retrieved_job)
    (path := retrieved_job.folder / "evidence/dev.jsonl").rename(tmp_path / "before.jsonl")
    monkeypatch.setenv("MCREASON_CACHE", str(tmp_path / "new-cache"))
    monkeypatch.setattr("mcreason.data.documents.corpus.MAX_SENTENCES", 1)
    with pytest.raises(UserError, match="more sentences than the limit"):
        retrieved_job.at("new").train()
    retrieved_job.train()
    assert path.read_text() == (tmp_path / "before.jsonl").read_text()


def test_a_run_resumes_with_its_own_index_when_its_starting_model_has_lost_the_corpus(
    retrieved_job, tmp_path, monkeypatch
):
    retrieved_job.train()
    start = shutil.copytree(retrieved_job.folder / "model", tmp_path / "start")
    data = {key: value for key, value in retrieved_job.settings.items() if key.startswith("data.")}
    later = Job("quickstart", data | {"train.init_from": start, "train.max_steps": 2, "output": tmp_path / "later"})
    stop_after(1, later)
    monkeypatch.setenv("MCREASON_CACHE", str(tmp_path / "new-cache"))
    assert later.train()["stages"]["retrieved"]["sentences"]
