"""The README's examples as they are written, with settings added that make them tiny."""

import re
import shlex
from pathlib import Path

import pytest

from mcreason.launch import cli
from support import MCREASON, ROOT, command, shell

MEASURING = ("doctor", "bench")
"""These take minutes at any size, and tests/benchmarks runs them."""


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)


@pytest.mark.slow
def test_the_examples_run(backbone, in_process, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("exam.csv").write_text(blocks("csv")[0])
    tiny = [f"model.backbone={backbone()}", "data.train=logic:train", "data.dev=logic:dev"]
    tiny += ["data.train_limit=8", "data.dev_limit=4", "train.epochs=1"]
    lines = "".join(blocks("sh")).replace("make quickstart", "mcreason train quickstart").splitlines()
    printed = {}
    for program, *words in (shlex.split(line, comments=True) for line in lines):
        if program == "make":
            assert words == ["test"]
            continue
        if words[0] in ("train", "plan", "search", "study"):
            words[2:2] = tiny  # the example's own settings come later, and win
        elif words[0] == "data":
            words.append(tiny[0])
        if words[0] in MEASURING:
            cli.parse(words)
        else:
            printed[words[0]] = shell(*MCREASON, *words).stdout if "--backend" in words else command(*words)

    assert "2 labelled" in printed["data"] and "2 questions" in printed["evaluate"]
    assert "Recommended" in printed["plan"] and printed["search"].startswith("16 trials")
    assert "DGCN with position" in printed["study"] and "runs/mine" in printed["compare"]
    assert len(Path("answers.csv").read_text().splitlines()) == 3 and "the sink" in Path("explain.html").read_text()
    assert Path("runs/dagatn-reclor/model/README.md").exists()
    capsys.readouterr()
    exec(blocks("python")[0], {})
    assert re.fullmatch(r"The sink is .*\]\nThe lamp is .*\]\n", capsys.readouterr().out)
