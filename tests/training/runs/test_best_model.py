"""A run whose `model/` has been lost."""

import shutil

import pytest
from stopping import stop_at

from mcreason.common.errors import DamagedFile
from support import final_state

EARLY_BEST = {"train.lr": 1e-7, "model.dropout": 0.1}
"""Too little learning to change an answer, so the first evaluation, at step 3, stays the best."""


def delete(model):
    shutil.rmtree(model)


def cut_short(model):
    (model / "model.safetensors").write_bytes((model / "model.safetensors").read_bytes()[:-100])


def cut_short_without_checksums(model):
    (model / "checksums.json").unlink()
    cut_short(model)


def lose_the_tokenizer_without_checksums(model):
    (model / "checksums.json").unlink()
    (model / "tokenizer.json").unlink()


@pytest.mark.parametrize("lose", [delete, cut_short, cut_short_without_checksums, lose_the_tokenizer_without_checksums])
def test_a_finished_run_rebuilds_it_from_its_last_checkpoint(job, lose):
    job |= {"train.eval_every": 6}
    job.train()
    before = final_state(job.folder)
    lose(job.folder / "model")
    job.train()
    assert final_state(job.folder) == before and (job.folder / "model/tokenizer.json").exists()


@pytest.mark.parametrize("save_every", [3, 2], ids=["at the best step", "before it"])
def test_a_stopped_run_rebuilds_it_from_an_earlier_checkpoint(job, save_every):
    job |= EARLY_BEST | {"train.save_every": save_every, "train.keep_checkpoints": 3}
    unbroken = job.at("unbroken")
    assert unbroken.train()["best_step"] == 3
    stop_at(job, 5)
    delete(job.folder / "model")
    assert job.train()["best_step"] == 3
    assert final_state(job.folder) == final_state(unbroken.folder)


def test_without_a_checkpoint_that_allows_it_the_run_says_so(job):
    job |= EARLY_BEST
    stop_at(job, 5)
    cut_short(job.folder / "model")
    for _ in range(2):
        with pytest.raises(DamagedFile, match="model/model.safetensors is damaged.*step 3.*no checkpoint"):
            job.train()
    assert (job.folder / "checkpoints/step-00000006").exists() and not (job.folder / "summary.json").exists()


def test_a_finished_run_without_checkpoints_says_so_and_is_not_trained_again(job):
    job.train()
    shutil.rmtree(job.folder / "checkpoints")
    delete(job.folder / "model")
    with pytest.raises(DamagedFile, match="model is missing.*no checkpoint"):
        job.train()
    assert not (job.folder / "model").exists()
