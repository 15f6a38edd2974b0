"""A dry run refuses whatever `train` would refuse before its first step, in the same words."""

import json
import shutil
import sys
from dataclasses import replace

import pytest
from safetensors.torch import load_file, save_file

from mcreason.common.errors import UserError
from mcreason.data.datasets import logic
from support import command, write_questions


def cut_off(folder):
    path = folder / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-100])


def resize(folder):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"intermediate_size": 24}))


def lose_a_weight(folder):
    weights = {name: each.clone() for name, each in load_file(folder / "model.safetensors").items()}
    save_file({name: each for name, each in weights.items() if ".1." not in name}, folder / "model.safetensors")


def lose_tokenizer(folder):
    for path in folder.glob("tokenizer*"):
        path.unlink()


@pytest.fixture
def cases(backbone, trained, tmp_path):
    def damaged(kind, damage):
        damage(folder := shutil.copytree(backbone(kind), tmp_path / f"{kind}-{damage.__name__}"))
        return folder

    def generator(folder, **more):
        settings = {"model.backbone": folder, "model.max_prompt_length": 48, "data.sentences": "null"} | more
        return {"evidence.sources": "textual"} | {f"evidence.textual.{key}": value for key, value in settings.items()}

    few = write_questions(tmp_path / "few.jsonl", logic.generate("train", 3))
    options = tuple(f"{number} {'the lamp is dark ' * 20}" for number in range(64))
    wide = write_questions(tmp_path / "wide.jsonl", [replace(next(logic.generate("dev")), options=options)])
    return [
        ("cannot load the backbone", {"model.backbone": damaged("bert", cut_off)}),
        ("contradicts its weights", {"model.backbone": damaged("bert", resize)}),
        ("weights that its config.json calls for", {"model.backbone": damaged("bert", lose_a_weight)}),
        ("those of another model", {"train.init_from": trained("plain"), "model.head": "dagatn"}),
        ("needs the fast encoder", {"model.encoder": "stock", "model.attention": "triton"}),
        ("data.folds is 5", {"data.train": few, "data.folds": 5}),
        ("stock encoder takes at most", {"data.dev": wide, "model.layout": "shared", "model.encoder": "stock"}),
        ("not a whole language model", generator(damaged("gpt2", lose_a_weight))),
        ("tokenizer", generator(damaged("unilm", lose_tokenizer))),
    ]


def test_both_refuse_alike_and_before_the_folder_is_made(job, cases):
    passed = []
    for cause, settings in cases:
        words = (job | settings).words()
        try:
            command("train", *words, "--dry-run")
        except UserError as dry:
            with pytest.raises(UserError, match=cause) as real:
                command("train", *words)
            assert str(real.value) == str(dry)
            assert not job.folder.exists() or cause.startswith("stock"), cause
            shutil.rmtree(job.folder, ignore_errors=True)
        else:
            passed.append(cause)
    assert not passed


def test_a_dry_run_checks_a_checkpoints_adapters(job):
    (job := job | {"model.lora.rank": 2, "train.max_steps": 1}).train()
    later = job.at("later") | {"train.init_from": job.folder / "checkpoints/step-00000001"}
    command("train", *later.words(), "--dry-run")
    with pytest.raises(UserError, match="holds adapters"):
        command("train", *later.words(), "model.lora.rank=1", "--dry-run")


def test_a_dry_run_checks_the_backend_and_the_cache(job, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "deepspeed", None)
    with pytest.raises(UserError, match="ZeRO-2 needs deepspeed"):
        command("train", *job.words(), "--dry-run", "--backend", "zero2")
    (tmp_path / "file").touch()
    monkeypatch.setenv("MCREASON_CACHE", str(tmp_path / "file"))
    with pytest.raises(UserError, match="MCREASON_CACHE"):
        command("train", *job.words(), "--dry-run")
