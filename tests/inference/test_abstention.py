import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import mcreason
from mcreason.common.errors import DamagedFile, UserError
from mcreason.common.files import read_json, write_json
from mcreason.data.datasets import logic
from mcreason.inference.abstention import HeldOut, find_threshold
from mcreason.inference.calibration import tempered
from mcreason.inference.held_out import HELD_OUT, read_held_out, save_held_out
from support import command, json_lines, write_questions

CHANCE_OF_BEING_RIGHT = {
    "calibrated": lambda confidence: confidence,
    "overconfident": lambda confidence: 0.25 + 0.7 * (confidence - 0.25) ** 2 / 0.75**2,
    "just short of the target everywhere": lambda confidence: np.full_like(confidence, 0.795),
}


def simulated(random, count, world):
    confidences = 0.25 + 0.75 * random.beta(1.2, 1.2, count)
    return confidences, random.random(count) < CHANCE_OF_BEING_RIGHT[world](confidences)


def simulate(world, count, target=0.8, seeds=200):
    """For each seed that gives a threshold: the accuracy on 2,000 new questions, and the share that is answered."""
    results = []
    for seed in range(seeds):
        random = np.random.default_rng(seed)
        try:
            threshold = find_threshold(HeldOut(*simulated(random, count, world)), target)
        except UserError:
            continue
        confidences, correct = simulated(random, 2000, world)
        answered = confidences >= threshold.confidence
        results.append((correct[answered].mean(), answered.mean()))
    return np.array(results).reshape(-1, 2).T


@pytest.mark.parametrize(
    ("world", "count", "target"), [("calibrated", 200, 0.7), ("calibrated", 2000, 0.8), ("overconfident", 1000, 0.6)]
)
def test_the_target_is_reached_on_new_questions(world, count, target):
    accuracies, shares = simulate(world, count, target)
    assert len(accuracies) >= 150 and np.mean(accuracies >= target) >= 0.9 and shares.mean() > 0.2


@pytest.mark.parametrize("count", [100, 2000])
def test_a_target_out_of_reach_is_seldom_promised(count):
    assert len(simulate("just short of the target everywhere", count)[0]) <= 20


def test_a_refusal_names_a_target_that_works():
    held_out = HeldOut(*simulated(np.random.default_rng(0), 300, "overconfident"))
    with pytest.raises(UserError, match="going by 300 held-out") as refusal:
        find_threshold(held_out, 0.99)
    reachable = float(str(refusal.value).split("support is ")[1].split(",")[0])
    assert find_threshold(held_out, reachable).held_out_accuracy > reachable
    with pytest.raises(UserError):
        find_threshold(held_out, reachable + 0.002)


def test_equal_confidences_stand_or_fall_together():
    with pytest.raises(UserError):
        find_threshold(HeldOut([1.0] * 400, [True] * 200 + [False] * 200), 0.8)
    assert find_threshold(HeldOut([0.9] * 400, [True] * 400), 0.8).confidence == 0


def write_rows(path, rows):
    path.write_text("".join(json.dumps({"prediction": 0, "label": 0} | row) + "\n" for row in rows))


def test_the_folds_are_put_on_the_models_scale(tmp_path):
    write_rows(tmp_path / "dev_predictions.jsonl", [{"probabilities": [0.6, 0.4], "label": 1}])
    write_rows(tmp_path / "fold_predictions.jsonl", [{"probabilities": tempered([0.9, 0.1], 3), "temperature": 3}])
    save_held_out(tmp_path / "model", tmp_path, 2.0)
    assert read_held_out(tmp_path / "model") == (pytest.approx([0.6, 0.75]), [False, True])
    write_json(tmp_path / "model" / HELD_OUT, {"format_version": 1, "confidences": [0.5], "correct": []})
    with pytest.raises(DamagedFile):
        read_held_out(tmp_path / "model")


def test_a_model_keeps_its_answers_on_all_folds(job, tmp_path):
    file = write_questions(tmp_path / "train.jsonl", logic.generate("train", 17))
    (job | {"data.train": file, "model.head": "plain", "data.folds": 2, "train.max_steps": 1}).train()
    folds = json_lines((job.folder / "fold_predictions.jsonl").read_text())
    assert all("temperature" in row for row in folds)
    assert len(read_held_out(shutil.move(job.folder / "model", job.folder.with_name("moved"))).correct) == 17 + 7


def test_an_earlier_releases_model_finds_them_in_its_run(trained, tmp_path):
    run = shutil.copytree(trained("plain"), tmp_path / "run")
    kept = read_held_out(run / "model")
    (run / "model" / HELD_OUT).unlink()
    assert read_held_out(run / "model") is None  # as when all of dev is in train
    for name in "dev_seen.json", "checksums.json":
        (run / "model" / name).unlink()
    write_rows(run / "fold_predictions.jsonl", [{"probabilities": [0.9, 0.1]}])  # on a scale that is not known
    assert read_held_out(run / "model") == kept
    write_rows(run / "dev_predictions.jsonl", [{"probabilities": [0.9, 0.1]}])  # another model's
    with pytest.raises(UserError, match="--held-out FILE"):
        command("predict", run, "logic:dev", "--target-accuracy", "0.5")


@pytest.fixture(scope="module")
def half_sure(trained, tmp_path_factory):
    """A model, and questions on which its more confident half is right and the other wrong."""
    folder = tmp_path_factory.mktemp("half")
    model, questions = shutil.copytree(trained("plain") / "model", folder / "copy"), list(logic.generate("dev", 60))
    answers = mcreason.load(model).predict(questions)
    confidences = [max(each.probabilities) for each in answers]
    sure = [each > float(np.median(confidences)) for each in confidences]
    keyed = [
        replace(question, label=(answer.prediction + (not right)) % len(question.options))
        for question, answer, right in zip(questions, answers, sure, strict=True)
    ]
    (model / "checksums.json").unlink()
    write_json(model / HELD_OUT, read_json(model / HELD_OUT) | {"confidences": confidences, "correct": sure})
    return model, write_questions(folder / "questions.jsonl", keyed), [not each for each in sure]


def test_every_way_to_answer_abstains_alike(half_sure):
    model, file, unsure = half_sure
    target = "--target-accuracy", "85%"
    assert [row["abstained"] for row in json_lines(command("predict", model, file, *target))] == unsure
    assert "abstained" not in command("predict", model, file)
    for flags in ["--format", "csv"], ["--keep-columns"]:
        header, *lines = command("predict", model, file, *target, *flags).splitlines()
        assert header.endswith(",abstained") and [line.lower().endswith(",true") for line in lines] == unsure
    assert [each.abstained for each in mcreason.load(model, target_accuracy=0.85).predict(file)] == unsure
    scores = json.loads(command("evaluate", model, file, *target, "--json"))
    assert (scores["accuracy"], scores["answered"]["accuracy"], scores["answered"]["count"]) == (0.5, 1, 30)
    assert "answered 30 of 60" in command("evaluate", model, file, *target)


def test_averaged_models_need_held_out_questions(half_sure):
    model, file, unsure = half_sure
    words = "predict", model, model, file, "--target-accuracy", "0.85"
    with pytest.raises(UserError, match="--held-out FILE"):
        command(*words)
    assert [row["abstained"] for row in json_lines(command(*words, "--held-out", file))] == unsure


def test_training_questions_set_no_threshold(trained):
    with pytest.raises(UserError, match="new to the model"):
        mcreason.load(trained("plain"), target_accuracy=0.1, held_out=logic.generate("train", 5))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("predict --target-accuracy 90", "between 0 and 1"),
        ("predict --target-accuracy nan", "between 0 and 1"),
        ("predict --target-accuracy 0.99", "The most that they support is 0.857, with about 50%"),
        ("predict --held-out logic:dev", "needs a target"),
        ("predict --target-accuracy 0.8 --format cosmosqa", "cannot abstain"),
        ("evaluate --target-accuracy 0.8 --evidence none", "own evidence"),
    ],
)
def test_refusals(half_sure, words, message):
    name, *flags = words.split()
    with pytest.raises(UserError, match=message):
        command(name, *half_sure[:2], *flags)


def test_dev_questions_that_are_in_train_set_no_threshold(job, tmp_path):
    train, new = list(logic.generate("train", 8)), list(logic.generate("dev", 3))
    files = {"data.train": train, "data.dev": [*train[:4], *new]}
    files = {key: write_questions(tmp_path / f"{key}.jsonl", questions) for key, questions in files.items()}
    (job | files | {"model.head": "plain", "train.max_steps": 1}).train()
    rows = json_lines((job.folder / "dev_predictions.jsonl").read_text())
    assert read_held_out(job.folder / "model").confidences == [max(row["probabilities"]) for row in rows[4:]]


def test_the_questions_that_gave_the_threshold_do_not_score_it(half_sure, trained, tmp_path):
    model, file, _ = half_sure
    words = "evaluate", model, file, "--target-accuracy", "0.85"
    answered = json.loads(command(*words, "--held-out", file, "--json"))["answered"]
    assert answered == {"count": 30, "coverage": 0.5, "new_count": 0}
    assert "30 of those set the threshold" in command(*words, "--held-out", file)
    count = len(read_held_out(trained("plain") / "model").correct)
    dev = write_questions(tmp_path / "dev.jsonl", logic.generate("dev", count + 2))
    answered = json.loads(command("evaluate", model, dev, "--target-accuracy", "0.1", "--json"))["answered"]
    assert answered == answered | {"count": count + 2, "new_count": 2}
