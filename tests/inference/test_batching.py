import numpy as np
import pytest
import torch

import mcreason
from mcreason.common.errors import OutOfMemory
from mcreason.data.datasets import logic
from mcreason.modeling.reader import Reader
from support import command, write_questions

QUESTIONS = list(logic.generate("test", 8))


@pytest.fixture
def batches(monkeypatch):
    """The size and the autocast type of each batch. One of more than `batches.room` questions runs out of memory."""

    class Batches(list):
        room = len(QUESTIONS)

    seen, original = Batches(), Reader.probabilities

    def watched(reader, features):
        seen.append((len(features), torch.get_autocast_dtype("cuda") if torch.is_autocast_enabled("cuda") else None))
        if len(features) > seen.room:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return original(reader, features)

    monkeypatch.setattr(Reader, "probabilities", watched)
    return seen


def probabilities(model):
    return np.array([each.probabilities for each in model.predict(QUESTIONS)])


def test_a_gpu_answers_in_16_bits_unless_told_otherwise(gpu, trained, batches, tmp_path):
    folder, file = trained(), write_questions(tmp_path / "questions.jsonl", QUESTIONS)
    expected = probabilities(mcreason.load(folder))
    batches.clear()
    with gpu() as card:
        assert probabilities(mcreason.load(folder)) == pytest.approx(expected, abs=0.02)
        assert probabilities(mcreason.load(folder, precision="fp32")) == pytest.approx(expected, abs=1e-4)
        command("predict", folder, file, "--precision", "fp32")
        assert batches == [(8, torch.bfloat16), (8, None), (8, None)]
        if card:
            card.major = 7
            assert probabilities(mcreason.load(folder)) == pytest.approx(expected, abs=0.02)
            assert batches[-1] == (8, torch.float16)


def test_batches_go_by_the_memory_that_is_free_now(gpu, trained, batches):
    folder = trained("plain")
    with gpu() as card:
        if card is None:
            pytest.skip("a real GPU's free memory cannot be set")
        model = mcreason.load(folder, precision="fp32")
        batches.clear()
        expected = probabilities(model)
        card.free_memory = 10 << 20
        assert probabilities(model) == pytest.approx(expected, abs=1e-5)
    whole, *parts = (size for size, _ in batches)
    assert whole == sum(parts) == 8 and 1 < max(parts) < 8


def test_a_batch_that_does_not_fit_is_halved(gpu, trained, batches):
    folder = trained("plain")
    with gpu():
        model = mcreason.load(folder, precision="fp32")
        expected = probabilities(model)
        batches.clear()
        batches.room = 4
        assert probabilities(model) == pytest.approx(expected, abs=1e-4)
        assert [size for size, _ in batches] == [8, 4, 4]
        batches.room = 0
        with pytest.raises(OutOfMemory, match="on cuda:0 for one question"):
            model.predict(QUESTIONS)
