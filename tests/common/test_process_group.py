import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from tqdm import tqdm

from mcreason.common import process_group, progress
from mcreason.common.errors import UserError
from mcreason.common.process_group import Group


def test_threads_can_be_in_on_main_together():
    group, together = Group(), threading.Barrier(4, timeout=60)
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda _: group.on_main(together.wait), range(4))) == [0, 1, 2, 3]


class SecondRank(Group):
    """Its `gather` gives what the main process found."""

    rank, world_size = 1, 2

    def __init__(self, *found):
        self.gather = lambda value: [list(found), value]


def test_a_rank_waits_for_files_that_its_node_does_not_see_yet(tmp_path, monkeypatch):
    (folder := tmp_path / "model").mkdir()
    group = SecondRank(folder, folder / "weights")
    monkeypatch.setattr(process_group, "APPEAR_SECONDS", 0)
    with pytest.raises(UserError, match="process 1 does not see .*weights.*all nodes share"):
        group.wait_for(folder)
    monkeypatch.setattr(process_group, "APPEAR_SECONDS", 60)
    threading.Timer(0.2, (folder / "weights").touch).start()
    group.wait_for(folder)
    assert (folder / "weights").exists()


def test_on_main_inside_on_main_is_caught_on_one_process_too():
    group = Group()
    with pytest.raises(AssertionError, match="waiting"):
        group.on_main(lambda: group.on_main(int))
    assert group.on_main(int) == 0


@pytest.mark.parametrize(("world_size", "counts"), [(1, [3, 4, 6]), (2, [4, 6])])
def test_progress_counts_the_questions_of_all_processes(monkeypatch, capsys, world_size, counts):
    monkeypatch.setattr(progress, "LINE_SECONDS", 0)
    group = Group()
    group.world_size = world_size
    group.progress = lambda **options: progress.progress(**{**options, "delay": 0, "mininterval": 0})
    results = group.map([[5, 0, 1], [2], [4, 3]], lambda batch: [10 * index for index in batch], "Answering")
    assert results == ([0, 10, 20, 30, 40, 50] if world_size == 1 else [0, 10, 30, 40, 50])
    log = capsys.readouterr().err
    assert list(map(int, re.findall(r"(\d+)/6", log))) == [0, *counts] and "question/s" in log


def test_a_log_gets_a_line_now_and_then(capsys):
    for number in progress.progress(range(1000), desc="Training", mininterval=0):
        if number == 500:
            tqdm.write("a message", file=progress.sys.stderr)
    assert re.fullmatch(r"a message\nTraining: 100% 1000/1000 \[[^\r\x1b]*\]\n", capsys.readouterr().err)


def test_a_terminal_gets_a_bar(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_on_terminal", lambda: True)
    list(progress.progress(range(3)))
    assert "\r" in capsys.readouterr().err
