import logging

import pytest

from mcreason.common.errors import UserError
from mcreason.training.config.loading import AUTO, load_recipe
from mcreason.training.finetune.choice import GB, DatasetStats, Hardware, settings_for
from mcreason.training.preflight import recipe_to_train

LAPTOP = Hardware(False, 8 * GB, 2)


def chosen(questions, hardware=LAPTOP, passages=None, **given):
    given = {key.replace("_", ".", 1): value for key, value in given.items()}
    stats = DatasetStats(questions, passages or questions, 140 * questions)
    return settings_for(load_recipe("finetune", given), AUTO.keys() - given.keys(), stats, hardware)


@pytest.mark.parametrize(
    ("questions", "hardware", "size", "epochs", "frozen"),
    [
        (300, LAPTOP, "base", 2, 6),
        (300, Hardware(False, 4 * GB, 2), "xsmall", 2, 0),
        (300, Hardware(False, 64 * GB, 16), "large", 2, 12),
        (1000, LAPTOP, "xsmall", 2, 0),
        (20_000, LAPTOP, "xsmall", 1, 0),
        (300, Hardware(True, 8 * GB, 2), "base", 3, None),
        (20_000, Hardware(True, 24 * GB, 2), "large", 2, None),
    ],
)
def test_the_backbone_suits_the_machine_and_the_data(questions, hardware, size, epochs, frozen):
    settings = chosen(questions, hardware)
    assert size in settings["model.backbone"]
    assert (settings["train.epochs"], settings["model.frozen_layers"]) == (epochs, frozen)
    assert settings["train.lr"] == {"xsmall": 5e-5, "base": 3e-5, "large": 1e-5}[size]


@pytest.mark.parametrize(
    ("questions", "more", "held_out"),
    [
        (60, {}, (None, 5)),
        (60, {"passages": 3}, (None, 3)),
        (60, {"data_folds": None}, (0.2, None)),
        (60, {"data_dev_fraction": 0.5}, (0.5, None)),
        (60, {"data_dev": "logic:dev"}, (None, None)),
        (300, {}, (0.2, None)),
        (300, {"data_folds": 3}, (None, 3)),
        (50_000, {}, (0.02, None)),
    ],
)
def test_what_is_held_out(questions, more, held_out):
    settings = chosen(questions, **more)
    assert (settings["data.dev_fraction"], settings["data.folds"]) == held_out


def test_one_passage_cannot_be_split():
    with pytest.raises(UserError, match="only one passage"):
        chosen(10, passages=1)


def test_the_users_backbone_gets_what_it_supports(backbone):
    nli, plain = (chosen(300, model_backbone=str(backbone(kind))) for kind in ("nli-deberta-v2", "roberta"))
    assert (nli["model.entailment"], nli["model.layout"], nli["model.max_length"]) == (True, "shared", 512)
    assert (plain["model.entailment"], plain["model.max_length"]) == (False, 384)


def test_it_says_what_it_chose_and_the_users_settings_win(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(Hardware, "detect", lambda: Hardware(True, 24 * GB, 2))
    settings = {"data.train": "logic:dev", "train.lr": 7e-6, "output": tmp_path / "run"}
    with caplog.at_level(logging.INFO, "mcreason"):
        recipe = recipe_to_train("finetune", settings)
    assert "large" in recipe.model.backbone and recipe.train.lr == 7e-6
    assert f"model.backbone={recipe.model.backbone}" in caplog.text and "on a 24 GB GPU" in caplog.text
    assert "train.lr" not in caplog.text


def test_a_gpu_is_seen(gpu):
    assert not Hardware.detect().has_gpu
    with gpu():
        hardware = Hardware.detect()
    assert hardware.has_gpu and hardware.memory > GB
