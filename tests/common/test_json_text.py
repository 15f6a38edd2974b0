import json
import os
import pty
import subprocess

import pytest

from mcreason.common.command import mcreason_command
from mcreason.common.json_text import json_line
from support import command, environment

ROW = {"id": "问-1", "question": "Какая из них птица?", "options": ["उल्लू 🦉", "café"], "answer": "A", "тема": "птицы"}


@pytest.fixture
def exam(tmp_path):
    (path := tmp_path / "экзамен.jsonl").write_text(json.dumps(ROW))
    return path


def test_what_would_break_a_line_a_terminal_or_utf_8_is_escaped():
    text = "é\u2028\x85\x9b\x1b\ud83d\n"
    assert json_line(text) == '"é\\u2028\\u0085\\u009b\\u001b\\ud83d\\n"' and json.loads(json_line(text)) == text


def test_commands_print_text_as_it_is_written(exam):
    shown = command("data", "show", exam, "--keep-columns")
    assert all(text in shown for text in (ROW["id"], ROW["question"], *ROW["options"], "тема"))


@pytest.mark.parametrize("terminal", [False, True])
def test_in_an_ascii_locale_a_pipe_gets_utf_8_and_a_terminal_gets_escapes(exam, terminal):
    reading, writing = pty.openpty() if terminal else os.pipe()
    variables = environment(PYTHONIOENCODING="ascii")
    subprocess.run(mcreason_command("data", "show", exam), stdout=writing, env=variables, check=True)
    printed = os.read(reading, 4096)
    os.close(reading)
    os.close(writing)
    assert json.loads(printed)["options"] == ROW["options"] and printed.isascii() == terminal
