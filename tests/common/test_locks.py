import os
import subprocess
import sys
import time

from mcreason.common import locks
from mcreason.common.locks import HostLock, is_held
from support import held_by_another_host, wait_until

HOLDER = "import sys, pathlib\nfrom mcreason.common.locks import HostLock\n"
HOLDER += "with HostLock(pathlib.Path(sys.argv[1])):\n print(flush=True); input()"


def test_a_killed_holder_on_this_host_leaves_it_free_at_once(tmp_path):
    lock = HostLock(path := tmp_path / "lock")
    with subprocess.Popen(
        [sys.executable, "-c", HOLDER, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        assert is_held(path) and not lock.acquire()
        holder.kill()
    assert not is_held(path) and lock.acquire() and not lock.acquire()
    lock.release()
    assert not is_held(path) and not list(tmp_path.glob("*.host"))


def test_another_hosts_lock_holds_while_it_beats_and_until_it_is_old(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "_SETTLE_SECONDS", 0)
    record = held_by_another_host(path := tmp_path / "lock")
    lock = HostLock(path)
    assert is_held(path) and not lock.acquire()
    os.utime(record, (0, time.time() - locks.STALE_SECONDS))
    assert not is_held(path) and lock.acquire()
    lock.release()


def test_the_holder_beats_and_leaves_the_record_of_one_who_took_over(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.01)
    lock, record = HostLock(tmp_path / "lock"), tmp_path / "lock.host"
    with lock:
        os.utime(record, (0, 0))
        wait_until(lambda: record.stat().st_mtime > 0)
        held_by_another_host(lock.path)
        assert not lock.is_mine()
    assert is_held(lock.path)
