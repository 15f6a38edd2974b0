import logging
from dataclasses import replace

import pytest

from mcreason.common.errors import UserError
from mcreason.data.datasets import logic
from mcreason.inference import saved
from mcreason.inference.explain.selection import LIMIT
from support import command, write_questions


def test_it_writes_a_page_and_says_what_is_left_out(untrained, tmp_path, monkeypatch, caplog, capsys):
    folder = untrained("plain").folder
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "mcreason")
    assert command("explain", folder, "logic:test") == "explain.html\n"
    summary = f"Showing {LIMIT} of 200 questions. Left out: {200 - LIMIT} past the limit."
    assert summary in caplog.text and summary in (tmp_path / "explain.html").read_text()
    assert command("explain", folder, "logic:test", "--only=wrong", "--limit=2", "--output=a/b.html") == "a/b.html\n"
    assert (tmp_path / "a/b.html").read_text().count('<article id="q') == 2
    with pytest.raises(SystemExit):
        command("explain", "--help")
    assert f"{LIMIT} by default" in " ".join(capsys.readouterr().out.split())


def test_bad_input_is_refused_before_weights_load(untrained, tmp_path):
    folder = untrained("plain").folder
    (folder / saved.WEIGHTS).unlink()
    file = write_questions(tmp_path / "q.jsonl", [replace(each, label=None) for each in logic.generate("dev", 3)])
    content, page = file.read_text(), tmp_path / "page.html"
    (tmp_path / "link.html").symlink_to(file)
    for output in file, tmp_path / "link.html", folder / saved.MANIFEST:
        with pytest.raises(UserError, match="would overwrite"):
            command("explain", folder, file, "--output", output)
    with pytest.raises(UserError, match="is a folder"):
        command("explain", folder, file, "--output", tmp_path)
    with pytest.raises(UserError, match="needs the right answers"):
        command("explain", folder, file, "--output", page, "--only", "wrong")
    assert file.read_text() == content
    file.write_text(content + "{broken\n")
    with pytest.raises(UserError, match=r"q\.jsonl.*4"):
        command("explain", folder, file, "--output", page, "--limit", 1)
    assert not page.exists()
