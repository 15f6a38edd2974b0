import gzip
import hashlib
import io
import json
import shutil
import socket
import subprocess
import sys
import threading
import zipfile
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from mcreason.common.errors import UserError
from mcreason.common.question import Question
from mcreason.data.datasets import download as module
from mcreason.data.datasets.catalog import DATA_SETS
from mcreason.data.datasets.download import download, resolve
from mcreason.data.sources import Source, corpus_file
from mcreason.training.evidence.corpora import read_sentences

PASSWORD = "made-up-for-this-test"
SPLITS = {"train.json": b"[1]", "val.json": b"[2]", "test.json": b"[3]"}


@pytest.fixture(autouse=True)
def mirror(tmp_path, monkeypatch):
    """A server on loopback, which every download in this file goes to."""
    state = SimpleNamespace(files={}, headers={}, asked=[], open=threading.Event(), cache=tmp_path / "cache" / "data")
    state.open.set()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.asked.append(self.path)
            state.open.wait()
            if self.path not in state.files:
                return self.send_error(404)
            self.send_response(200)
            for name, value in ({"Content-Length": len(state.files[self.path])} | state.headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(state.files[self.path])

        def handle(self):
            with suppress(ConnectionError):  # Some tests make the client give up.
                super().handle()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("MCREASON_DATA_MIRROR", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("MCREASON_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("MCREASON_RECLOR_PASSWORD", raising=False)
        monkeypatch.chdir(tmp_path)
        yield state
        state.open.set()
        server.shutdown()


def held(folder):
    return sorted(path.name for path in folder.iterdir() if path.name != ".lock")


@pytest.fixture
def checksum(monkeypatch):
    known = replace(DATA_SETS["logiqa"], sha256={"dev": hashlib.sha256(b"right").hexdigest()})
    monkeypatch.setitem(DATA_SETS, "logiqa", known)


def test_a_split_is_fetched_once_with_a_progress_bar(mirror, checksum, capsys):
    mirror.files["/logiqa/Eval.txt"] = b"right"
    paths = {resolve(f"LogiQA:{split}") for split in ("dev", "val", "valid", "Validation")}
    assert paths == {mirror.cache / "logiqa" / "Eval.txt"}
    assert paths.pop().read_bytes() == b"right"
    assert mirror.asked == ["/logiqa/Eval.txt"]
    printed = capsys.readouterr()
    assert printed.out == "" and "logiqa/Eval.txt: 100%" in printed.err


def test_download_fetches_every_split_as_it_comes(mirror):
    names = ["train100k.txt.gz", "dev1.txt.gz", "dev2.txt.gz", "test.txt.gz"]
    mirror.files = {f"/conceptnet100k/{name}": gzip.compress(name.encode()) for name in names}
    paths = download("conceptnet100k")
    assert [gzip.decompress(path.read_bytes()).decode() for path in paths] == names
    assert resolve("conceptnet100k:dev") == paths[1]


def test_several_processes_fetch_once(mirror):
    mirror.files["/logiqa/Train.txt"] = b"x" * 1_000_000
    mirror.open.clear()
    code = "from mcreason.data.datasets.download import resolve; print()\nprint(resolve('logiqa:train').stat().st_size)"
    processes = [subprocess.Popen([sys.executable, "-uc", code], stdout=subprocess.PIPE, text=True) for _ in range(3)]
    for process in processes:
        process.stdout.readline()
    threading.Timer(0.3, mirror.open.set).start()
    assert [process.communicate()[0] for process in processes] == ["1000000\n"] * 3
    assert mirror.asked == ["/logiqa/Train.txt"]


@pytest.mark.parametrize(
    ("content", "headers", "cause"),
    [
        (None, {}, "404"),
        (b"wrong", {}, "its sha256 is"),
        (b"", {}, "ended early"),
        (b"rig", {"Content-Length": 5}, "ended early"),
        (b"right", {"Content-Length": 10**10}, "larger than the limit"),
        (b"<p>Sign in", {"Content-Type": "text/html; charset=utf-8"}, "a web page"),
    ],
)
def test_a_failed_download_says_what_to_put_where(mirror, checksum, content, headers, cause):
    mirror.files = {} if content is None else {"/logiqa/Eval.txt": content}
    mirror.headers = headers
    with pytest.raises(UserError, match=cause) as error:
        resolve("logiqa:dev")
    assert f"{DATA_SETS['logiqa'].address}/Eval.txt" in str(error.value)
    assert str(mirror.cache / "logiqa" / "Eval.txt") in str(error.value)
    assert held(mirror.cache / "logiqa") == []


def test_a_silent_server_times_out(mirror, monkeypatch):
    monkeypatch.setattr(module, "TIMEOUT_SECONDS", 0.1)
    mirror.open.clear()
    with pytest.raises(UserError, match="timed out"):
        resolve("logiqa:dev")


def test_offline_a_file_put_in_place_is_verified_and_used(mirror, checksum, monkeypatch):
    target = mirror.cache / "logiqa" / "Eval.txt"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MCREASON_DATA_MIRROR", f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(UserError, match=f"put it at {target}"):
            resolve("logiqa:dev")
        target.write_bytes(b"wrong")
        with pytest.raises(UserError, match="is not the published file"):
            resolve("logiqa:dev")
        target.write_bytes(b"right")
        assert resolve("logiqa:dev") == target


def test_a_folder_can_be_the_mirror(tmp_path, monkeypatch):
    (tmp_path / "logiqa").mkdir()
    (tmp_path / "logiqa" / "Test.txt").write_text("copied")
    monkeypatch.setenv("MCREASON_DATA_MIRROR", tmp_path.as_uri())
    assert resolve("logiqa:test").read_text() == "copied"


def test_a_cache_that_cannot_be_written(tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(UserError, match="MCREASON_CACHE"):
        resolve("logiqa:dev")


def test_a_file_wins_over_a_name(tmp_path):
    (tmp_path / "logiqa:dev").write_text("mine")
    assert resolve("logiqa:dev").read_text() == "mine"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("reclr:train", "Did you mean 'reclor'"),
        ("reclor:trian", "Did you mean 'train'"),
        ("omcs:dev", "no split 'dev'. Choose from: train"),
        ("reclor", "add a split"),
        ("absent/file.json", "absent/file.json does not exist"),
        (".", "is a folder"),
    ],
)
def test_a_wrong_source(mirror, source, message):
    with pytest.raises(UserError, match=message):
        resolve(source)
    assert mirror.asked == []


@pytest.fixture
def locked(mirror, tmp_path):
    if not shutil.which("zip"):
        pytest.skip("making a zip with a password needs the zip program")
    (tmp_path / "inner").mkdir()
    for name, content in (SPLITS | {"other.txt": b"unwanted"}).items():
        (tmp_path / "inner" / name).write_bytes(content)
    subprocess.run(["zip", "-qr", "-P", PASSWORD, "locked.zip", "inner"], check=True)
    mirror.files["/reclor/reclor_data.zip"] = (tmp_path / "locked.zip").read_bytes()


def test_reclor_shows_the_terms_and_asks_once(mirror, locked, monkeypatch, capsys):
    shown = []
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(isatty=lambda: True))
    monkeypatch.setattr("getpass.getpass", lambda prompt: shown.append(capsys.readouterr().err) or PASSWORD)
    assert {path.name: path.read_bytes() for path in download("reclor")} == SPLITS
    assert len(shown) == 1 and "non-commercial research" in shown[0]
    assert held(mirror.cache / "reclor") == sorted([*SPLITS, "reclor_data.zip"])


def test_reclor_without_a_terminal(mirror, locked, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO())
    with pytest.raises(UserError, match="no terminal.*MCREASON_RECLOR_PASSWORD"):
        resolve("reclor:dev")
    monkeypatch.setenv("MCREASON_RECLOR_PASSWORD", "a-wrong-one")
    with pytest.raises(UserError, match="password does not open"):
        resolve("reclor:dev")
    assert held(mirror.cache / "reclor") == ["reclor_data.zip"]
    monkeypatch.setenv("MCREASON_RECLOR_PASSWORD", PASSWORD)
    assert resolve("reclor:dev").read_bytes() == SPLITS["val.json"]
    assert len(mirror.asked) == 1


def test_reclor_files_put_in_place(mirror):
    folder = mirror.cache / "reclor"
    folder.mkdir(parents=True)
    (folder / "val.json").write_text("[]")
    assert resolve("reclor:dev") == folder / "val.json"
    (folder / "reclor_data.zip").write_text("not a zip")
    with pytest.raises(UserError, match="is not a zip file"):
        resolve("reclor:train")
    zipfile.ZipFile(folder / "reclor_data.zip", "w").close()
    with pytest.raises(UserError, match="does not hold the published train.json"):
        resolve("reclor:train")
    assert mirror.asked == []


def test_openbookqa_comes_in_a_zip_with_no_password(mirror):
    choices = [{"label": "A", "text": "A. x"}, {"label": "B", "text": "B. y"}]
    row = json.dumps({"id": "7", "question": {"stem": "Ice", "choices": choices}, "answerKey": "B"})
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name in "train.jsonl", "dev.jsonl", "test.jsonl", "openbook.txt":
            archive.writestr(f"OpenBookQA/Data/Main/{name}", row if name.endswith("l") else '"Ice floats"\n')
    mirror.files["/openbookqa/OpenBookQA-V1-Sep2018.zip"] = packed.getvalue()
    source = Source("openbookqa:dev")
    assert (list(source), source.data_set()) == ([Question("7", "", "Ice", ("A. x", "B. y"), 1)], "openbookqa")
    assert list(read_sentences(corpus_file("openbookqa:book"))) == ["Ice floats"]
    with pytest.raises(UserError, match="holds no questions"):
        list(Source("openbookqa:book"))
    assert len(mirror.asked) == 1
