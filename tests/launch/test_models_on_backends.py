"""Every kind of model takes the same steps on one process, and on two under DDP and ZeRO-2."""

import os
import re
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import tiny
from mcreason.training.config.loading import write_recipe
from mcreason.training.runs import checkpoints
from support import ROOT, Job, assert_same_steps, background, checkpoint_state, free_port, shell, steps, wait_until

pytestmark = pytest.mark.slow
BACKENDS = {"ddp": "DistributedDataParallel", "zero2": "DeepSpeedEngine"}
LORA = {"model.lora.rank": 2}
SHARED = {"model.layout": "shared"}
MODELS = {
    "lora": ("deberta", LORA),
    "frozen": ("xlm-roberta", {"model.frozen_layers": 1, "train.gradient_checkpointing": True}),
    "shared": ("deberta-v2", SHARED),
    "shared-cegi": ("roberta", SHARED | {"model.head": "cegi"}),
    "entailment": ("nli-deberta-v2", {"model.entailment": True, "train.head_lr": 3e-3, "train.layer_lr_decay": 0.8}),
    "decoder": ("llama", {"model.head": "plain"}),
    "shared-decoder-lora": ("llama", SHARED | LORA),
    "longformer": ("longformer", {}),
    "albert": ("albert", {"train.gradient_checkpointing": True}),
    "modernbert": ("modernbert", SHARED),
    "electra": ("electra", {}),
    "camembert": ("camembert", {}),
    "outside-head": ("bert", {"model.head": "mean_head:MeanHead"}),
}
# The second step has one question, so one process has only a filler.
SETTINGS = {"model.dropout": 0, "data.train_limit": 5, "data.dev_limit": 2, "train.epochs": 2, "train.max_steps": 3}
SETTINGS |= {"train.global_batch_size": 4, "train.micro_batch_size": 1, "train.lr": 1e-3, "train.log_every": 1}


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """By name, trained on one process, and beside that under each backend's name. It takes one launch."""
    home, jobs, arguments = tmp_path_factory.mktemp("models"), {}, []
    head = re.search(r"`mean_head.py`:\s+```python\n(.*?)```", (ROOT / "docs/models.md").read_text(), re.S)[1]
    (home / "mean_head.py").write_text(head)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(home)
        for name, (kind, changes) in MODELS.items():
            places = {"model.backbone": tiny.save_encoder(kind, home / name / kind), "output": home / name / "one"}
            jobs[name] = Job("quickstart", SETTINGS | places | changes)
            jobs[name].train()
    del sys.modules["mean_head"]
    for backend in BACKENDS:  # DDP first, as Accelerate keeps to DeepSpeed once it has used it
        for name, job in jobs.items():
            write_recipe(path := home / name / f"{backend}.yaml", job.at(backend).load())
            arguments.append(f"{backend}={path}")
    launcher = ["torchrun", "--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", free_port()]
    path = os.pathsep.join(filter(None, [str(home), os.environ.get("PYTHONPATH")]))
    shell(*launcher, Path(__file__).with_name("many_runs.py"), *arguments, PYTHONPATH=path)
    return jobs


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", MODELS)
def test_two_processes_take_the_same_steps(jobs, name, backend):
    job = jobs[name].at(backend)
    assert (job.summary()["engine"], job.summary()["processes"]) == (BACKENDS[backend], 2)
    assert_same_steps(job.folder, jobs[name].folder)
    assert job.summary()["dev_loss"] == pytest.approx(jobs[name].summary()["dev_loss"], rel=1e-3)


@pytest.mark.parametrize("backend", ["one", *BACKENDS])
def test_loras_checkpoint_has_only_the_adapters_and_the_head(jobs, backend):
    job = jobs["lora"].at(backend)
    stored = list(checkpoints.tensors(max(job.folder.glob("checkpoints/step-*"))))
    assert all(".lora_" in name or name.startswith("head.") for name, _, _ in stored)
    assert any(".lora_" in name and kind == "exp_avg" and value.any() for name, kind, value in stored)
    assert sum(value.numel() for _, _, value in stored) == 3 * job.summary()["trained_parameters"]
    embeddings = [
        next(value for name, value in load_file(folder / "model.safetensors").items() if "word_embeddings" in name)
        for folder in (job.folder / "model", job.settings["model.backbone"])
    ]
    assert torch.equal(*embeddings)


def test_lora_killed_under_zero2_resumes_on_one_process(job, tmp_path):
    job |= LORA | {"train.global_batch_size": 2, "train.max_steps": 16, "train.save_every": 2}
    job.train()
    killed = job.at("killed")
    with background(killed.argv("--processes", 2, "--backend", "zero2"), tmp_path / "log") as process:
        wait_until(lambda: len(steps(killed.folder)) >= 3, process)
    assert 2 <= checkpoint_state(killed.folder)["step"] < 16
    assert "Resuming from step" in killed.launch().stderr
    assert_same_steps(killed.folder, job.folder)
