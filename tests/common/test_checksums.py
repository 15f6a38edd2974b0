import json

import pytest

from mcreason.common.checksums import (
    CHECKSUMS,
    checksum,
    checksummed_write,
    is_intact,
    verify_checksums,
    write_checksums,
)
from mcreason.common.errors import DamagedFile, UserError

WEIGHTS = bytes(range(256)) * 10_000


@pytest.fixture
def model(tmp_path):
    (tmp_path / "evidence").mkdir()
    for name in "weights", "evidence/weights", "README.md":
        (tmp_path / name).write_bytes(WEIGHTS)
    write_checksums(tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", ["weights", "evidence/weights"])
@pytest.mark.parametrize("content", [None, WEIGHTS[:-1], WEIGHTS[:-1] + b"\0"], ids=["deleted", "short", "changed"])
def test_damage_is_named(model, name, content):
    verify_checksums(model)
    (model / name).unlink()
    if content:
        (model / name).write_bytes(content)
    with pytest.raises(DamagedFile, match=f"^{model / name} is"):
        verify_checksums(model)
    (model / CHECKSUMS).unlink()
    verify_checksums(model)


def test_the_card_may_be_edited_and_files_added(model):
    (model / "README.md").write_text("mine")
    (model / "notes.txt").write_text("mine")
    verify_checksums(model)


@pytest.mark.parametrize("files", [None, {"../weights": "0"}, {"/weights": "0"}])
def test_a_list_of_files_outside_the_folder_is_refused(model, files):
    (model / CHECKSUMS).write_text(json.dumps({"format_version": 1, "xxh3_128": files}))
    with pytest.raises(DamagedFile, match=f"{CHECKSUMS} is damaged"):
        verify_checksums(model)


def test_a_single_file_is_checked_by_the_record_of_any_release(tmp_path):
    path, record = tmp_path / "dev.jsonl", tmp_path / "dev.jsonl.xxh3"
    assert not is_intact(path, 1)
    with checksummed_write(path, 2) as aside:
        aside.write_text("{}")
    assert is_intact(path, 2)
    with pytest.raises(UserError, match="format version 2"):
        is_intact(path, 1)
    record.write_text(checksum(path))
    assert is_intact(path, 1)
    path.write_text("[]")
    assert not is_intact(path, 1)
    record.unlink()
    assert is_intact(path, 1)
