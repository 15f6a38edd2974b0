import json
import math
from dataclasses import replace

import pytest

from mcreason.data.datasets import logic
from mcreason.training.config.loop_config import TrainConfig
from mcreason.training.reader_task import EvidenceDropout, cross_entropy
from mcreason.training.runs.metrics_log import read_metrics
from support import steps, write_questions


def test_evidence_is_dropped_by_seed_epoch_and_question_alone():
    def dropout(seed):
        return EvidenceDropout(TrainConfig(seed=seed, evidence_dropout=0.3), range(5000))

    used = dropout(1)
    first, second = used.dropped(0), used.dropped(1)
    assert first.mean() == pytest.approx(0.3, abs=0.02) and (first & second).mean() == pytest.approx(0.09, abs=0.02)
    assert (dropout(1).dropped(1) == second).all() and (dropout(2).dropped(1) != second).any()


def test_dropping_all_evidence_trains_as_if_there_were_none(job, tmp_path):
    questions = [replace(each, evidence=("The lamp is dark.",)) for each in logic.generate("train", 8)]
    job |= {"data.train": write_questions(tmp_path / "given.jsonl", questions), "data.dev": None}
    losses = {}
    for name, sources, chance in ("none", [], 0), ("dropped", ["given"], 1), ("kept", ["given"], 0):
        (each := job.at(name) | {"evidence.sources": sources, "train.evidence_dropout": chance}).train()
        losses[name] = [line["loss"] for line in steps(each.folder)]
    assert losses["dropped"] == pytest.approx(losses["none"], rel=1e-5) != losses["kept"]


def test_training_accuracy_and_the_untrained_score_are_those_of_the_starting_model(job):
    """Train and dev are the same questions, a line covers an epoch, and the learning rate changes no answer."""
    same = {"data.train": "logic:dev", "data.dev_limit": 17, "train.lr": 1e-9, "train.micro_batch_size": 3}
    summary = (job | same | {"train.log_every": 3, "train.save_every": 2, "train.eval_on_start": True}).train()
    assert 0 < summary["dev_accuracy"] == summary["untrained"]["accuracy"]
    assert [line["accuracy"] for line in steps(job.folder)] == [summary["dev_accuracy"]] * 2
    assert read_metrics(job.folder)[-1]["dev_loss"] == pytest.approx(math.log(4), abs=0.1)
    assert summary["data"] == {"train": "logic:dev", "dev": "logic:dev"}
    assert json.loads((job.folder / "untrained.json").read_text()) == summary["untrained"]


def test_cross_entropy():
    assert cross_entropy([[0.5, 0.5], [0.125, 0.75, 0.125]], [1, 0]) == pytest.approx(math.log(4))
    assert math.isfinite(cross_entropy([[1.0, 0.0]], [1]))
