import json
import random
import shutil
import sys
from dataclasses import replace

import pytest

from mcreason.common.errors import UserError
from mcreason.common.process_group import Group
from mcreason.common.question import Question
from mcreason.data.datasets import everyday, logic
from mcreason.modeling.evidence import evidence_sources
from mcreason.modeling.evidence.generation import text_cache
from mcreason.modeling.evidence.generator_config import DecodingConfig
from mcreason.training.evidence.tasks import GeneratorTask
from mcreason.training.evidence.textual import fold_of
from support import command, json_lines, shell, write_questions
from tiny import save_generator, tiny_decoder


def probabilities(model, path, questions):
    return {
        row["id"]: row["probabilities"]
        for row in json_lines(command("predict", model, write_questions(path, questions)))
    }


@pytest.mark.parametrize("head", ["cegi", "dagatn"])
def test_a_saved_model_makes_its_own_evidence_away_from_the_run(cegi_job, tmp_path, monkeypatch, head):
    summary = (cegi_job | {"model.head": head}).train()
    assert list(summary["stages"]) == ["textual-pretrain", "textual", "factual-scorer", "factual"]
    assert {"bleu_2", "bleu_3", "self_bleu_2", "dev_perplexity"} <= summary["stages"]["textual"].keys()
    assert {"perplexity", "bilinear_score", "novel_triples", "novel_objects"} <= summary["stages"]["factual"].keys()
    assert summary["evidence_overlap"]["dev"]["gold_overlap"] > summary["evidence_overlap"]["dev"]["wrong_overlap"]
    during = json_lines((cegi_job.folder / "dev_predictions.jsonl").read_text())
    read = json_lines((cegi_job.folder / "evidence/dev.jsonl").read_text())
    model = shutil.copytree(cegi_job.folder / "model", tmp_path / "elsewhere")
    shutil.rmtree(cegi_job.folder)
    monkeypatch.setenv("MCREASON_CACHE", str(tmp_path / "new-cache"))

    questions, file = list(everyday.generate("dev", 7)), tmp_path / "questions.jsonl"
    assert json_lines(command("evidence", model, write_questions(file, questions))) == read
    assert all(row["evidence_sources"][:2] == ["textual", "factual"] for row in read)
    changed = [replace(q, options=q.options[::-1], label=0, evidence=("Ignored.",)) for q in questions[::-2]]
    same, turned = probabilities(model, file, questions), probabilities(model, file, changed)
    for row in during:
        assert same[row["id"]] == pytest.approx(row["probabilities"], abs=1e-4)
    for id_, row in turned.items():
        assert row[::-1] == pytest.approx(same[id_], abs=1e-4)


def test_written_evidence_reads_back_as_given(cegi_job, job, tmp_path):
    cegi_job.train()
    files = {f"data.{split}": cegi_job.folder / "evidence" / f"{split}.jsonl" for split in ("train", "dev")}
    again = cegi_job.at("given") | files | {"evidence.sources": ["given"]}
    again.train()
    assert (again.folder / "dev_predictions.jsonl").read_text() == (job.folder / "dev_predictions.jsonl").read_text()
    with pytest.raises(UserError, match="no question in logic:train has `evidence`"):
        (job.at("none") | {"evidence.sources": ["given"]}).train()


@pytest.mark.slow
def test_a_generator_trains_alone_and_is_not_trained_again(cegi_job, tmp_path, monkeypatch):
    assert list(cegi_job.train(only="factual")["stages"]) == ["factual-scorer", "factual"]
    (tmp_path / "pairs.csv").write_text("Subject;Relation\nkettle;used for\n\nhammer;AtLocation\n")
    rows = json_lines(command("complete", cegi_job.folder, tmp_path / "pairs.csv", "--beams", 3))
    assert [(row["subject"], row["relation"], len(row["objects"])) for row in rows] == [
        ("kettle", "UsedFor", 3),
        ("hammer", "AtLocation", 3),
    ]
    assert json_lines(command("evidence", cegi_job.folder, "everyday:dev"))[0]["evidence_sources"][0] == "factual"
    cegi_job.train(only="textual")
    monkeypatch.setattr(GeneratorTask, "batch", lambda *_: pytest.fail("trained again"))
    cegi_job.train()
    reuse = cegi_job.at("reuse") | {f"evidence.{kind}.trained": cegi_job.folder for kind in ("textual", "factual")}
    reuse.train()
    assert (reuse.folder / "evidence/train.jsonl").read_text() == (cegi_job.folder / "evidence/train.jsonl").read_text()


@pytest.mark.slow
def test_out_of_fold_evidence_comes_from_a_generator_that_never_saw_the_question(cegi_job, monkeypatch):
    seen, original = {}, GeneratorTask.__init__

    def spy(task, name, model, train, *rest):
        seen[name] = {example.prompt for example in train}
        original(task, name, model, train, *rest)

    monkeypatch.setattr(GeneratorTask, "__init__", spy)
    settings = {"evidence.sources": ["textual"], "evidence.textual.folds": 2, "evidence.textual.train.lr": 0.01}
    (cegi_job | settings | {"evidence.textual.data.sentences": None}).train()
    rows = json_lines((cegi_job.folder / "evidence/train.jsonl").read_text())
    folds = [
        evidence_sources.open_source(cegi_job.folder / f"evidence/textual-fold-{n}/model", Group()) for n in (1, 2)
    ]
    questions = list(everyday.generate("train", 17))
    assert folds[0](questions) != folds[1](questions)
    for question, row in zip(questions, rows, strict=True):
        fold = fold_of(question, 2)
        assert (question.context, question.question) not in seen[f"Stage textual-fold-{fold + 1}"]
        assert row["evidence"] == folds[fold]([question])[0].shared


def test_a_stopped_job_goes_on_and_a_changed_generator_starts_anew(generators, monkeypatch, tmp_path):
    monkeypatch.setenv("MCREASON_CACHE", str(tmp_path / "new-cache"))
    asked, original = [], text_cache.generate

    def stop_at_the_second_batch(generator, prompts, *arguments, **options):
        asked.append(prompts)
        if len(asked) == 2:
            raise KeyboardInterrupt
        return original(generator, prompts, *arguments, **options)

    monkeypatch.setattr(text_cache, "generate", stop_at_the_second_batch)
    prompts = [(word,) for word in "abcdef"] * 2
    first, second = (
        text_cache.CachedGenerator(folder, DecodingConfig(batch_size=2), Group(), sentence=True)
        for folder in generators
    )
    with pytest.raises(KeyboardInterrupt):
        first(prompts, "")
    assert len(first(prompts, "")) == 6
    assert sorted(asked[0] + asked[2] + asked[3]) == prompts[:6] and len(asked) == 4
    second(prompts, "")
    assert len(asked) == 7

    for strategy, batches in ("greedy", 0), ("sample", 2):  # only samples depend on the seed
        before = len(asked)
        for seed in 1, 2:
            text_cache.CachedGenerator(generators[0], DecodingConfig(strategy, seed=seed), Group(), sentence=True)(
                prompts, ""
            )
        assert len(asked) - before == batches


@pytest.fixture
def generators(cegi_job):
    cegi_job.train(only="textual")
    return [cegi_job.folder / "evidence" / stage / "model" for stage in ("textual-pretrain", "textual")]


@pytest.mark.slow
def test_commonsenseqa_runs_end_to_end(cegi_job, public_data):
    files = {
        "data.train": "commonsenseqa/train_rand_split.jsonl",
        "data.dev": "commonsenseqa/dev_rand_split.jsonl",
        "evidence.textual.data.sentences": "omcs/omcs-sentences-free.txt",
        "evidence.textual.data.explanations": "cos-e/cose_train_v1.11.jsonl",
        "evidence.textual.data.dev_explanations": "cos-e/cose_dev_v1.11.jsonl",
        "evidence.factual.data.train": "conceptnet100k/dev2.txt",
        "evidence.factual.data.dev": "conceptnet100k/dev1.txt",
        "evidence.factual.data.graph": "conceptnet5/assertions.csv",
    }
    job = replace(cegi_job, recipe="cegi-commonsenseqa") | {key: public_data / name for key, name in files.items()}
    assert (job | {"evidence.factual.data.dev_limit": 10}).train()["dev_count"] == 7
    rows = json_lines((job.folder / "dev_predictions.jsonl").read_text())
    assert {len(row["probabilities"]) for row in rows} == {5}


def secret_questions(seed, count):
    """Only the evidence tells which of four nouns is meant."""
    rng = random.Random(seed)
    for number in range(count):
        options, label = tuple(rng.sample(logic.NOUNS["train"].split()[:12], 4)), rng.randrange(4)
        yield Question(str(number), "One is open.", "What is open?", options, label, (f"the {options[label]} is open",))


@pytest.mark.slow
def test_the_reader_uses_evidence(job, tmp_path):
    job |= {
        "data.train": write_questions(tmp_path / "train.jsonl", secret_questions(0, 2400)),
        "data.dev": write_questions(tmp_path / "dev.jsonl", secret_questions(1, 300)),
        "data.train_limit": None,
        "data.dev_limit": None,
        "model.head": "cegi",
        "train.epochs": 1,
        "train.lr": 3e-3,
    }
    informed, blind = (
        (job | {"evidence.sources": ["given"]}).train(),
        (job.at("blind") | {"evidence.sources": []}).train(),
    )
    print(json.dumps([informed["dev_accuracy"], blind["dev_accuracy"]]))
    assert informed["dev_accuracy"] > 0.9
    assert 0.17 < blind["dev_accuracy"] < 0.33


@pytest.mark.slow
def test_a_decoder_is_trained_as_both_generators_and_a_judge_scores_the_text(cegi_job, backbone, tmp_path):
    llama = save_generator(lambda: tiny_decoder("llama"), tmp_path / "llama")
    settings = {f"evidence.{kind}.model.backbone": llama for kind in ("textual", "factual")}
    settings |= {"evidence.textual.judge": backbone("gpt2"), "evidence.textual.decoding.strategy": "beam"}
    stages = (cegi_job | settings).train()["stages"]
    for stage in "textual", "factual":
        assert stages[stage]["dev_perplexity"] < stages[stage]["initial_perplexity"]
    assert stages["textual"]["generated_perplexity"] > 1
    read = json_lines((cegi_job.folder / "evidence/dev.jsonl").read_text())
    assert json_lines(command("evidence", cegi_job.folder, cegi_job.folder / "evidence/dev.jsonl")) == read


THREADS = """
import json, sys
from concurrent.futures import ThreadPoolExecutor
import mcreason
model, questions = mcreason.load(sys.argv[1]), list(mcreason.read(sys.argv[2]))
shares = [questions[start:] + questions[:start] for start in range(0, 16, 2)]
with ThreadPoolExecutor(8) as pool:
    answers = list(pool.map(lambda share: {q.id: model.predict([q])[0].probabilities for q in share}, shares))
print(json.dumps(answers))
"""


@pytest.mark.slow
def test_eight_threads_answer_as_one_does(cegi_job, backbone, tmp_path):
    """In a new process and with an empty cache, so that the threads also meet at everything that loads on first use."""
    sources = {"evidence.sources": ["textual", "factual", "retrieved"], "evidence.retrieved.corpus": "everyday:triples"}
    sources |= {"evidence.retrieved.method": "hybrid", "evidence.retrieved.encoder": backbone("bert")}
    (cegi_job | sources).train()
    file = tmp_path / "questions.jsonl"
    alone = probabilities(cegi_job.folder, file, everyday.generate("test", 16))
    done = shell(sys.executable, "-c", THREADS, cegi_job.folder, file, MCREASON_CACHE=str(tmp_path / "new-cache"))
    threads = json.loads(done.stdout)
    assert len(threads) == 8
    for answers in threads:
        assert answers == {id_: pytest.approx(row, abs=1e-5) for id_, row in alone.items()}


def damage(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 256] = b"\1" * 256
    path.unlink()  # it may be linked to other copies
    path.write_bytes(content)


def test_damage_to_a_generator_is_named_and_a_cached_graph_is_built_again(cegi_job, tmp_path, monkeypatch):
    monkeypatch.setenv("MCREASON_CACHE", str(tmp_path / "new-cache"))
    cegi_job.train(only="factual")
    (graph,) = (tmp_path / "new-cache/graphs").rglob("*.sqlite")
    whole = graph.read_bytes()
    damage(graph)
    cegi_job.train(only="factual")
    assert graph.read_bytes() == whole
    for name in "graph.sqlite", "model.safetensors":
        copy = shutil.copytree(cegi_job.folder, tmp_path / name)
        damage(copy / "evidence/factual/model" / name)
        with pytest.raises(UserError, match=f"{name} is damaged"):
            command("evidence", copy, "everyday:dev")
        with pytest.raises(UserError, match=f"{name} is damaged.*delete {copy}/evidence/factual"):
            (cegi_job | {"output": copy}).train(only="factual")
        with pytest.raises(UserError, match=f"{name} is damaged"):
            (cegi_job.at(f"reuse-{name}") | {"evidence.factual.trained": copy}).train(only="factual")
