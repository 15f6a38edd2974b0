import logging
import os
import shutil
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest import mock

import pytest

REAL_GPU = bool(os.environ.get("MCREASON_TEST_GPU"))
# Runs are compared bit for bit, which a GPU does not promise. Tests ask for one through the `gpu` fixture.
if REAL_GPU:
    os.environ["DS_ACCELERATOR"] = "cuda"  # DeepSpeed looks once, and may be imported while a test hides the GPU
else:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
# No tracker may contact a server.
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")

# Each test process would compile the Triton kernels and hold their trial. The tests of those ask for them.
ATTENTION = {"model.attention": "sdpa"} if REAL_GPU else {}
SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: run by `make test-gpu`; every test with the `gpu` fixture has it")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "gpu" in item.fixturenames:
            item.add_marker("gpu")
    if REAL_GPU:  # training matters most
        items.sort(key=lambda item: item.path.parts[-2:] != ("gpu", "test_training.py"))


@pytest.fixture
def gpu(monkeypatch):
    """Inside `with gpu():` this process and those it starts have a GPU and no Hub. Outside they have no GPU.

    It is the stand-in, whose `Card` the block gets, or with MCREASON_TEST_GPU=1 the machine's own.
    """
    import torch

    is_available = torch.cuda.is_available
    if REAL_GPU:
        assert is_available(), "MCREASON_TEST_GPU is set, but torch finds no GPU"
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setattr("mcreason.common.devices._driver_report", lambda path: None)
    elif not shutil.which("g++"):
        pytest.skip("the stand-in GPU needs g++")

    @contextmanager
    def block():
        from standin.runtime import plugged_in

        device = mock.patch.object(torch.cuda, "is_available", is_available) if REAL_GPU else plugged_in()
        with (
            mock.patch.dict(os.environ, MCREASON_TEST_SEES_GPU="1", HF_HUB_OFFLINE="1"),
            mock.patch("huggingface_hub.constants.HF_HUB_OFFLINE", True),
            device as card,
        ):
            yield None if REAL_GPU else card

    return block


@pytest.fixture
def stand_in(gpu):
    """The stand-in's `Card`, on for the whole test, for one that has to set the card's memory or age."""
    if REAL_GPU:
        pytest.skip("it needs the stand-in GPU")
    with gpu() as card:
        yield card


@pytest.fixture
def real_gpu(gpu):
    """`gpu`, for what the stand-in cannot do: NCCL, DeepSpeed and real kernels."""
    if not REAL_GPU:
        pytest.skip("it needs a real GPU: make test-gpu")
    return gpu


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["MCREASON_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def loggers_as_they_were():
    """A logger that one test silenced would fail another, in only some orders."""

    def loggers():
        return [
            logging.getLogger(name) for name in list(logging.root.manager.loggerDict) if name.startswith("mcreason")
        ]

    before = {each: (each.level, each.propagate, list(each.handlers)) for each in loggers()}
    yield
    for each in loggers():
        level, each.propagate, each.handlers = before.get(each, (logging.NOTSET, True, []))
        if each.level != level:
            each.setLevel(level)


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which is no part of the project."""
    if not SHARED.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return SHARED


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    """From an architecture's name to the folder of a tiny model."""
    import tiny

    @cache
    def make(kind="deberta-v2"):
        folder = tmp_path_factory.mktemp(kind)
        if kind.removeprefix("nli-") in tiny.ENCODERS:
            return tiny.save_encoder(kind, folder)
        return tiny.save_generator({"gpt2": tiny.tiny_gpt2, "unilm": tiny.tiny_bert}[kind], folder)

    return make


@pytest.fixture
def job(backbone, tmp_path):
    """Six steps of DaGATN on a tiny model. Each epoch ends on a step with one question."""
    from support import Job

    settings = {
        "output": tmp_path / "run",
        "model.backbone": backbone(),
        "model.dropout": 0,
        "data.train_limit": 17,
        "data.dev_limit": 7,
        "train.epochs": 2,
        "train.lr": 1e-3,
        "train.log_every": 1,
    }
    return Job("quickstart", settings | ATTENTION)


@pytest.fixture
def cegi_job(backbone, job):
    """Every stage of CEGI, three steps each."""
    from support import Job

    settings = {
        "evidence.textual.model.backbone": backbone("gpt2"),
        "evidence.textual.model.max_prompt_length": 64,
        "evidence.textual.model.max_length": 16,
        "evidence.factual.model.backbone": backbone("unilm"),
        "train.max_steps": 3,
    }
    for source in "textual", "factual":
        settings |= {f"evidence.{source}.model.dropout": 0, f"evidence.{source}.train.log_every": 1}
    return Job("quickstart-cegi", job.settings | settings)


@pytest.fixture
def in_process(monkeypatch):
    """A search's or a study's runs are trained in this process, one at a time, which saves their start-up."""
    from mcreason.common.errors import Diverged, UserError
    from mcreason.launch import workers
    from mcreason.training import run
    from mcreason.training.experiments.jobs import Failure

    def train_all(work, *_):
        while (progress := work.progress())[0] < progress[1]:
            job, failure = work.take(), None
            try:
                run.train(job.recipe, only=job.only)
            except UserError as error:
                failure = Failure("diverged" if isinstance(error, Diverged) else "refused", str(error))
            work.finish(job, failure)

    monkeypatch.setattr(workers, "run", train_all)


@pytest.fixture(scope="session")
def trained(backbone, tmp_path_factory):
    """From a head's name to a tiny run, which no test may change."""
    from support import Job

    @cache
    def make(head="dagatn"):
        settings = {"model.backbone": backbone(), "model.head": head, "train.max_steps": 2, "data.dev_limit": 5}
        job = Job("quickstart", settings | ATTENTION | {"output": tmp_path_factory.mktemp(head)})
        job.train()
        return job.folder

    return make


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    import tiny

    @cache
    def make(kind, **changes):
        return tiny.save_encoder(kind, tmp_path_factory.mktemp(kind), **changes)

    return make


@pytest.fixture
def reader_on(tiny_folder):
    """From a kind of backbone, or a folder, and `model.*` settings to a reader without dropout."""
    import torch

    from mcreason.modeling.backbones.backbone import Backbone
    from mcreason.modeling.config import ModelConfig
    from mcreason.modeling.reader import Reader

    def make(kind, **settings):
        config = ModelConfig(str(tiny_folder(kind) if isinstance(kind, str) else kind), dropout=0.0, **settings)
        torch.manual_seed(0)
        return Reader(config, Backbone.open(config), pretrained=True)

    return make
