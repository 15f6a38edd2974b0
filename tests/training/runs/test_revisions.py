"""Backbones from the Hub, here from a cache with two commits and no network."""

import json
import shutil

import pytest
from safetensors.torch import load_file, save_file
from stopping import stop_at

from mcreason.common.errors import UserError
from support import final_state

FIRST, SECOND = "a" * 40, "b" * 40


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Put a model in the cache, as the commit FIRST and tag v1, and with other weights as SECOND. Returns `main`."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    def put(folder, name):
        repository = tmp_path / "hub" / f"models--{name.replace('/', '--')}"
        for commit in FIRST, SECOND:
            snapshot = shutil.copytree(folder, repository / "snapshots" / commit)
        weights = {key: value + 0.01 for key, value in load_file(snapshot / "model.safetensors").items()}
        save_file(weights, snapshot / "model.safetensors", {"format": "pt"})
        (repository / "refs").mkdir()
        for ref in "v1", "main":
            (repository / "refs" / ref).write_text(FIRST)
        return repository / "refs/main"

    return put


def test_a_run_resumes_on_its_commit_after_the_branch_has_moved(job, backbone, publish):
    main = publish(backbone(), "owner/reader")
    job |= {"model.backbone": "owner/reader", "model.frozen_layers": 1, "train.max_steps": 3}
    stop_at(job, 1)
    main.write_text(SECOND)
    with pytest.raises(UserError, match="is not the backbone that it was"):
        (job | {"model.backbone": f"owner/reader@{SECOND}"}).train()
    assert job.train()["commits"] == {"owner/reader": FIRST}
    tagged, newest = job.at("tagged") | {"model.backbone": "owner/reader@v1"}, job.at("newest")
    assert (tagged.train()["commits"], newest.train()["commits"]) == (
        {"owner/reader@v1": FIRST},
        {"owner/reader": SECOND},
    )
    assert final_state(job.folder) == final_state(tagged.folder) != final_state(newest.folder)
    with pytest.raises(UserError, match="cannot load the backbone owner/reader@v9"):
        (job.at("wrong") | {"model.backbone": "owner/reader@v9"}).train()


def test_a_generators_backbone_is_pinned_too(cegi_job, backbone, publish):
    publish(backbone("gpt2"), "owner/writer").write_text(SECOND)
    job = cegi_job | {"evidence.sources": ["textual"], "evidence.textual.data.sentences": None, "train.max_steps": 1}
    pinned = job.at("pinned") | {"evidence.textual.model.backbone": "owner/writer@v1"}
    first, second = (each.train(only="textual")["stages"]["textual"]["initial_perplexity"] for each in (job, pinned))
    assert first == second
    assert json.loads((pinned.folder / "run.json").read_text())["commits"] == {"owner/writer@v1": FIRST}
