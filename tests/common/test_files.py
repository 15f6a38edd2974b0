import os
import resource
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from tokenizers import Tokenizer, models

from mcreason.common import files
from mcreason.common.errors import UserError
from mcreason.common.files import atomic_write

WRITER = """
import sys, pathlib
from mcreason.common.files import atomic_write
with atomic_write(pathlib.Path(sys.argv[1])) as aside:
    aside.write_text("half")
    print(flush=True)
    input()
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MCREASON_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_threads_that_write_one_folder_leave_one_whole(tmp_path):
    all_writing = threading.Barrier(8, timeout=10)

    def write(number):
        with atomic_write(tmp_path / "model") as aside:
            aside.mkdir(exist_ok=True)
            (aside / f"{number}a").touch()
            all_writing.wait()
            (aside / f"{number}b").touch()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(8)))
    first, second = sorted(os.listdir(tmp_path / "model"))
    assert first[0] == second[0] and os.listdir(tmp_path) == ["model"]


@pytest.mark.parametrize("by_writing", [True, False])
def test_a_killed_writers_files_are_removed_and_a_living_ones_stay(cache, by_writing):
    def partial_files_after_the_next_job():
        if by_writing:
            files.write_json(cache / "features/other", {})
        else:
            files.clean_cache()
        return len(list(cache.glob("features/.*")))

    words = [sys.executable, "-c", WRITER, cache / "features/entry"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        assert partial_files_after_the_next_job() == 1
        writer.kill()
    assert partial_files_after_the_next_job() == 0


def test_a_partial_file_without_a_lock_goes_after_a_day_and_only_from_the_cache(cache, tmp_path):
    (cache / "features").mkdir(parents=True)
    old, new, mine = cache / "features/.a.1.partial", cache / "features/.b.2.partial", tmp_path / ".mine.partial"
    for path in old, new, mine:
        path.touch()
    for path in old, mine:
        os.utime(path, (0, 0))
    files.clean_cache()
    files.write_json(tmp_path / "answers.json", {})
    assert [path.exists() for path in (old, new, mine)] == [False, True, True]


def test_another_hosts_partial_files_stay_until_they_are_old(cache):
    (scratch := cache / "features/.entry.1.partial").mkdir(parents=True)
    (scratch / ".writer").write_text("another-node")  # its lock is free, as seen from here
    for stays in True, False:
        files.write_json(cache / "features/other", {})
        files.clean_cache()
        assert scratch.exists() == stays
        for path in [scratch, scratch / ".writer"] if stays else []:
            os.utime(path, (0, 0))


def test_no_room_for_a_tokenizer_is_a_message_with_the_path(tmp_path):
    tokenizer = Tokenizer(models.BPE({str(number): number for number in range(50_000)}, []))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, limits[1]))
    try:
        with pytest.raises(UserError, match="no room to write .*model: .*free some space"):  # noqa: SIM117
            with atomic_write(tmp_path / "model") as aside:
                tokenizer.save(str(aside))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not os.listdir(tmp_path)


def test_an_unwritable_cache_names_its_variable(cache):
    cache.touch()  # a file in the way stops root too
    with pytest.raises(UserError, match="MCREASON_CACHE"):
        files.write_json(cache / "data/entry", {})
    with pytest.raises(UserError, match="MCREASON_CACHE"):
        files.writable_cache("features")
