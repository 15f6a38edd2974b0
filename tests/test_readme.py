"""Every command in the README, as it is written. Only the models and the downloads are replaced, by tiny ones."""

import json
import re
import shlex
from contextlib import suppress
from pathlib import Path

import pytest
from serving import request

from mcreason.data.datasets import logic
from mcreason.data.datasets.catalog import DATA_SETS
from support import MCREASON, ROOT, background, command, free_port, shell, wait_until

README = (ROOT / "README.md").read_text()
SETUP = ("make test", "pip install", "source ")
"""What it takes to get to this test."""
SHORTER = {"doctor": "--quick", "bench": "--parts train --no-baselines --steps 1 --rounds 1"}
"""In full they take minutes with any model, and tests/benchmarks runs them so."""


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", README, re.DOTALL)


def commands():
    """Those in `sh` blocks and the `make` commands in the text, in order. `make quickstart` trains that recipe."""
    found = re.findall(r"```sh\n(.*?)```|`(make [\w-]+)`", README, re.DOTALL)
    lines = [line for block, inline in found for line in (block + inline).splitlines() if line.strip()]
    lines = [re.sub("^make (?=quickstart)", "mcreason train ", line) for line in lines if not line.startswith(SETUP)]
    return [shlex.split(line, comments=True) for line in lines]


def run(name, *words):
    """Return what the command prints. A server runs until it is healthy, on a port of the test's own."""
    if name != "serve":
        return shell(*MCREASON, name, *words).stdout if "--processes" in words else command(name, *words)
    port = free_port()

    def is_healthy():
        with suppress(ConnectionError):
            return request(int(port), "/health")[0] == 200

    with background([*MCREASON, name, *words, "--port", port], "serve.log") as server:
        wait_until(is_healthy, server, pause=0.2)
    return Path("serve.log").read_text()


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    """A cache that has ReClor and LogiQA already: eight generated questions for each split, in their formats."""
    monkeypatch.setenv("MCREASON_CACHE", str(tmp_path / "cache"))
    for split in "train", "dev", "test":
        reclor, logiqa = [], []
        for number, each in enumerate(logic.generate(split, 8)):
            row = {"context": each.context, "question": each.question, "answers": each.options}
            reclor.append(row | {"id_string": f"{split}_{number}"} | ({} if split == "test" else {"label": each.label}))
            options = (f"{letter}.{text}" for letter, text in zip("ABCD", each.options, strict=True))
            logiqa += ["", "abcd"[each.label], each.context, each.question, *options]
        for name, text in ("reclor", json.dumps(reclor)), ("logiqa", "\n".join(logiqa)):
            (folder := tmp_path / "cache" / "data" / name).mkdir(parents=True, exist_ok=True)
            (folder / DATA_SETS[name].files[split]).write_text(text)


@pytest.mark.slow
def test_the_examples_run(backbone, cegi_job, downloads, in_process, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("exam.csv").write_text(blocks("csv")[0])
    model = backbone("nli-deberta-v2")
    generators = [f"{key}={value}" for key, value in cegi_job.settings.items() if key.startswith("evidence.")]
    printed = {}
    for program, name, *words in commands():
        assert program == "mcreason"
        words = [model if word.startswith("cross-encoder/") else word for word in words]
        if name in ("train", "plan", "search", "study", "bench", "audit", "data"):
            words.append(f"model.backbone={model}")
        if name in ("train", "search", "study", "audit"):
            words.append("train.max_steps=2")
        if words[:1] == ["quickstart-cegi"]:
            words += [*generators, "data.train_limit=8", "data.dev_limit=4"]
        printed[name] = run(name, *words, *SHORTER.get(name, "").split())

    assert "2 labelled" in printed["data"] and "2 questions" in printed["evaluate"]
    assert "Recommended" in printed["plan"] and printed["search"].startswith("16 trials")
    assert "DGCN with position" in printed["study"] and "runs/mine" in printed["compare"]
    assert "ok " in printed["doctor"] and "Written to" in printed["bench"]
    assert len(Path("answers.csv").read_text().splitlines()) == 3 and "the sink" in Path("explain.html").read_text()
    assert Path("runs/dagatn-reclor/model/README.md").exists()
    capsys.readouterr()
    exec(blocks("python")[0], {})
    assert re.fullmatch(r"The sink is .*\]\nThe lamp is .*\]\n", capsys.readouterr().out)
