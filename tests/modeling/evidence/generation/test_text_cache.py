import random

import pytest

from mcreason.modeling.evidence.generation.text_cache import TextCache

WRITTEN = {(f"prompt {number}",): [f"the text for {number}", "another"] for number in range(200)}


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("MCREASON_CACHE", str(tmp_path))
    store = TextCache("a generator")
    store.add(WRITTEN)
    assert store.find(WRITTEN) == WRITTEN
    return store


def test_a_changed_text_is_not_used(store, tmp_path):
    (path,) = tmp_path.glob("evidence/*.sqlite")
    path.write_bytes(path.read_bytes().replace(b'the text for 7"', b'the text for 8"'))
    assert WRITTEN.keys() - store.find(WRITTEN).keys() == {("prompt 7",)}


def test_whatever_the_damage_entries_are_right_or_missing_and_can_be_written_again(store, tmp_path):
    (path,) = tmp_path.glob("evidence/*.sqlite")
    whole, rng = path.read_bytes(), random.Random(0)
    places = [0, 16, 100, 3900, 4000, 4096, *rng.sample(range(len(whole) - 512), 12)]
    damaged = [whole[:at] + filler + whole[at + 64 :] for at in places for filler in (bytes(64), rng.randbytes(64))]
    for content in [*damaged, b"", whole[: len(whole) // 2]]:
        path.write_bytes(content)
        assert all(texts == WRITTEN[prompt] for prompt, texts in store.find(WRITTEN).items())
        store.add(WRITTEN)
        assert store.find(WRITTEN) == WRITTEN
