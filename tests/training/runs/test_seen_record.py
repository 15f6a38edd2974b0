"""A model that learns its questions by heart must not look good on dev, or in `evaluate`."""

import json
import random
import shutil
from dataclasses import replace

import pytest

from mcreason.common.errors import UserError
from mcreason.common.question import Question
from mcreason.data.datasets import logic
from mcreason.training.runs.seen_record import run_sources
from support import command, json_lines, stop_after, write_questions

WORDS = logic.NOUNS["train"].split()


def arbitrary(count):
    """Nothing tells the right option but having seen it."""
    rng = random.Random(0)
    pairs = rng.sample([f"the {one} the {other}" for one in WORDS for other in WORDS], 4 * count)
    return [Question(f"q{n}", "", f"What is {n}?", tuple(pairs[4 * n : 4 * n + 4]), n % 4) for n in range(count)]


def twin(question):
    options = question.options[::-1]
    return replace(question, question=question.question.rstrip("?"), options=options, label=3 - question.label)


@pytest.fixture
def on(job, tmp_path):
    def on(name, questions, **changes):
        file = write_questions(tmp_path / f"{name}.jsonl", questions)
        data = {"data.train": file, "data.train_limit": None, "data.dev_limit": None, "data.dev": None}
        settings = {key.replace("__", "."): value for key, value in changes.items()}
        return job.at(name) | data | {"model.head": "plain", "train.max_steps": 2} | settings

    return on


def evaluate(*words):
    return json.loads(command("evaluate", *words, "--json"))


def dev_ids(job):
    return {answer["id"] for answer in json_lines((job.folder / "dev_predictions.jsonl").read_text())}


BY_HEART = {"train__max_steps": 100, "train__epochs": 100, "train__lr": 5e-3, "train__global_batch_size": 16}


@pytest.mark.slow
def test_learning_by_heart_scores_near_chance_with_twins_and_after_init_from(on):
    bank = arbitrary(120)
    twins = [*bank[:80], *map(twin, bank[:80])]
    first = on("first", twins, data__dev_fraction=0.4, train__eval_every=1000, **BY_HEART)
    assert first.train()["dev_accuracy"] < 0.45
    scores = evaluate(first.folder, first.settings["data.train"])
    assert (scores["seen_count"], scores["unseen"]["count"]) == (96, 64) and "seen_complete" not in scores
    right = scores["accuracy"] * 160 - scores["unseen"]["accuracy"] * 64
    assert right > 0.9 * 96, "it did not learn by heart"
    assert "without the 96 seen in training: accuracy" in command(
        "evaluate", first.folder, first.settings["data.train"]
    )

    second = on(
        "second", bank, data__dev_fraction=0.3, data__split_seed=1, train__init_from=first.folder, train__lr=1e-9
    )
    assert second.train()["dev_accuracy"] < 0.45
    assert len(dev_ids(second)) == 36
    assert evaluate(second.folder, second.settings["data.train"])["unseen"]["count"] == 36
    assert (second | {"data.split_rule": "passage"}).at("flattered").train()["dev_accuracy"] > 0.45


def test_the_record_passes_through_models_checkpoints_backbones_and_ensembles(on, tmp_path, caplog):
    bank = arbitrary(16)
    file = write_questions(tmp_path / "all.jsonl", bank)
    (first := on("first", bank[:4], data__train_limit=3)).train()
    (second := on("second", bank[4:6], train__init_from=max(first.folder.glob("checkpoints/step-*")))).train()
    (third := on("third", bank[6:7], model__backbone=second.folder / "model")).train()
    (other := on("other", bank[6:10])).train()
    assert [evaluate(each.folder, file)["seen_count"] for each in (first, second, third)] == [3, 5, 6]
    assert evaluate(max(second.folder.glob("checkpoints/step-*")), file)["seen_count"] == 5
    assert evaluate(third.folder, other.folder, file)["seen_count"] == 9
    folds = [on("folds", bank, model__backbone=third.folder / "model", data__folds=2, data__fold=n) for n in (1, 2)]
    held = {question.id for fold in folds for question in run_sources(fold.load())["dev"]}
    assert held == {question.id for question in (bank[3], *bank[7:])}
    with pytest.raises(UserError, match="trained on every question"):
        on("again", bank[:3], train__init_from=first.folder, data__dev_fraction=0.5).train()
    assert on("named", bank[8:], train__init_from=first.folder, data__dev=file).train()["overlap"] == {"dev": 11}

    for name in "seen.json", "checksums.json":  # as an earlier release saved it
        (first.folder / "model" / name).unlink()
    scores = evaluate(first.folder, file)
    assert (scores["seen_count"], scores["unseen"], scores["seen_complete"]) == (None, None, False)
    assert "it is unknown how many were seen" in command("evaluate", first.folder, file)
    (later := on("later", bank[4:6], train__init_from=first.folder)).train()
    assert "It is unknown which questions" in caplog.text
    assert "it is unknown how many more were seen" in command("evaluate", later.folder, file)


def test_a_run_keeps_its_split_when_the_model_that_it_started_from_has_gone(on):
    bank = arbitrary(20)
    (first := on("first", bank[:10])).train()
    second = on("second", bank, train__init_from=first.folder, data__dev_fraction=0.25, train__max_steps=3)
    stop_after(1, second)
    shutil.rmtree(first.folder)
    assert second.train() == second.train()
    assert dev_ids(second) <= {question.id for question in bank[10:]}
    assert evaluate(second.folder, second.settings["data.train"])["seen_count"] == 15
