import shutil

import pytest

import mcreason
from mcreason.common.errors import DamagedFile, UserError
from mcreason.common.files import read_json
from mcreason.data.datasets import logic
from mcreason.inference.calibration import tempered
from readers import flat
from support import command

QUESTIONS = list(logic.generate("dev", 3))


def answers(model, temperature=1):
    return flat(tempered(each.probabilities, temperature) for each in mcreason.load(model).predict(QUESTIONS))


def assert_answers_as_the_model(job):
    """With its run's model beside it, and without, as in a run that stopped before its first evaluation."""
    job.train()
    checkpoint, model = max(job.folder.glob("checkpoints/step-*")), job.folder / "model"
    temperature, expected = read_json(model / "mcreason.json")["temperature"], pytest.approx(answers(model), abs=1e-5)
    assert answers(checkpoint, temperature) == expected
    shutil.rmtree(model)
    assert answers(checkpoint, temperature) == expected
    return checkpoint


@pytest.mark.parametrize("settings", [{}, {"model.frozen_layers": 1}, {"model.lora.rank": 2, "model.head": "plain"}])
def test_a_checkpoint_answers_as_the_model_of_its_step(job, settings):
    assert_answers_as_the_model(job | settings | {"train.epochs": 1})


def test_it_makes_its_runs_evidence(cegi_job):
    assert_answers_as_the_model(cegi_job | {"train.epochs": 1})


def test_frozen_weights_come_from_the_model_that_the_run_started_from(job, trained):
    assert_answers_as_the_model(job | {"train.epochs": 1, "train.init_from": trained(), "model.lora.rank": 2})


def test_other_frozen_weights_are_refused(job, backbone, trained, tmp_path):
    own = shutil.copytree(backbone(), tmp_path / "backbone")
    checkpoint = assert_answers_as_the_model(job | {"model.backbone": own, "model.lora.rank": 2, "train.epochs": 1})
    shutil.copyfile(trained() / "model/model.safetensors", own / "model.safetensors")
    with pytest.raises(UserError, match="no longer has the frozen ones"):
        mcreason.load(checkpoint)


def test_the_other_commands_take_one_and_bad_ones_are_refused(trained, tmp_path):
    run = shutil.copytree(trained("plain"), tmp_path / "run")
    checkpoint = max(run.glob("checkpoints/step-*"))
    command("export", checkpoint, tmp_path / "out")
    command("explain", checkpoint, "logic:dev", "--limit", "1", "--output", tmp_path / "page.html")
    assert (tmp_path / "out/model.safetensors").is_file() and (tmp_path / "page.html").is_file()
    with pytest.raises(UserError, match="within its run"):
        mcreason.load(shutil.copytree(checkpoint, tmp_path / "alone"))
    shutil.rmtree(run / "model")
    with pytest.raises(UserError, match="Its last checkpoint can answer"):
        mcreason.load(run)
    (checkpoint / "0000.safetensors").write_bytes(b"")
    with pytest.raises(DamagedFile):
        mcreason.load(checkpoint)
