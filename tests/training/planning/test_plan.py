"""`plan` against values worked out by hand, and against what training does. test_memory.py measures tensors."""

import json
import shlex
import sys
from dataclasses import asdict, replace

import pytest
import torch
from transformers import AutoConfig

from mcreason.common.errors import UserError
from mcreason.data import splits
from mcreason.training.checks import empty_reader
from mcreason.training.config.loading import CONFIGS, load_recipe, read_yaml
from mcreason.training.distributed.memory import Fit, ModelSize, Setup
from mcreason.training.feature_cache import FeatureSet
from mcreason.training.planning import synthetic
from mcreason.training.planning.dry_run import dry_run
from mcreason.training.planning.hardware import Hardware
from mcreason.training.planning.step_time import StepModel, StepWork
from mcreason.training.planning.workload import open_backbone
from support import MCREASON, command, shell, write_questions

GIB = 2**30
MODEL = ModelSize(10**8, layers=10, width=1000, inner=4000, heads=10, length=100)
WORK = StepWork(MODEL, [500] * 8, 100, batch=8, micro_batch=None)
LONG = "train.max_steps=5000", "train.eval_every=5000"
"""So that saving, which more GPUs do not hasten, takes little of the time."""


def planned(*words):
    return json.loads(command("plan", *words, "--json"))


def by_backend(result):
    return {row["backend"]: row for row in result["plans"]}


@pytest.fixture(autouse=True)
def no_runs(tmp_path, monkeypatch):
    """`plan` looks into the recipe's output folder."""
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("recipe", ["dagatn-logiqa", "cegi-cosmosqa", "cegi-commonsenseqa"])
def test_the_papers_recipes_are_planned_to_fit_one_24_gb_card(recipe):
    result = planned(recipe)
    assert result["recommended"] == "single" and not by_backend(result)["single"]["checkpointing"]


def test_a_card_is_planned_by_the_memory_that_it_gives_and_not_by_its_name():
    def plan(*hardware):
        return by_backend(planned("dagatn-reclor", "train.global_batch_size=64", *hardware))["single"]

    for card, seen, named in ("l40s", 44.4, 48), ("a10", 22.0, 24):
        usable = 0.9 * (seen - 0.5) * GIB  # after CUDA's context and the allocator's gaps
        assert plan("--card", card)["total"] <= usable < plan("--memory", f"{named}GB")["total"]


def test_dagatns_steps_state_and_disk_are_those_worked_out_by_hand():
    # A layer has 6 maps of 1024 x 1024 (two for positions), an MLP of 4096, and 12,288 + 1,024 biases and gains.
    layer = 6 * 1024**2 + 2 * 1024 * 4096 + 12_288 + 1_024
    encoder = 48 * layer + 50_265 * 1024 + 1024 * 1024 + 2_048
    recipe = load_recipe("dagatn-reclor")
    reader = empty_reader(recipe.model, open_backbone(recipe))
    assert sum(each.numel() for each in reader.encoder.parameters()) == encoder
    count = encoder + sum(each.numel() for each in reader.head.parameters())

    result = planned("dagatn-reclor", "--gpus", 4)
    assert result["steps"] == 10 * 580  # 4,638 questions in steps of 8
    assert (result["checkpoint_bytes"], result["disk_bytes"]) == (12 * count, (3 * 12 + 2 * 4) * count)
    ddp, zero = (by_backend(result)[name]["parts"] for name in ("ddp", "zero2"))
    assert (ddp["weights"], ddp["gradients"], ddp["optimizer"]) == ((4 + 2) * count, 4 * count, 8 * count)
    assert (zero["weights"], zero["optimizer"]) == pytest.approx((2 * count + 4 * count / 4, 8 * count / 4))


@pytest.mark.slow
def test_recomputing_and_offloading_come_only_as_memory_shrinks():
    def choice(memory, gpus=1):
        result = planned("dagatn-reclor", "--memory", memory, "--gpus", gpus)
        return result["recommended"] and (
            result["recommended"],
            by_backend(result)[result["recommended"]]["checkpointing"],
        )

    assert [choice(size) for size in ("24GB", "16GB", "10GB", "1GB")] == [
        ("single", False),
        ("single", True),
        ("zero2-offload", False),
        None,
    ]
    assert choice("12GB", 4) == ("zero2", False)


def step_seconds(processes=1, backend="ddp", *, flops=1e30, bandwidth=1e30, link=1e30, tokens=10**6):
    hardware = Hardware("card", "cuda", "bf16", flops, bandwidth, link, 80 * GIB)
    setup = Setup("cuda", "bf16", backend, processes)
    return StepModel(WORK, hardware, setup, Fit(tokens, False, True)).step_seconds()


def test_a_step_takes_the_time_of_whatever_bounds_it():
    # 4,000 tokens, 10 layers, forward and twice that backward, of 12 million weights and attention over 100 tokens.
    products = 4000 * 10 * 3 * (2 * 12e6 + 4 * 100 * 1000) / (0.8 * 1e12)
    assert step_seconds(flops=1e12) == pytest.approx(products)
    assert step_seconds(4, flops=1e12) == pytest.approx(products / 4)
    # The host launches as much for two questions as for eight, and again for each micro-batch.
    assert step_seconds(4) == step_seconds() == pytest.approx(step_seconds(tokens=2000) / 2)
    # A ring of four sends 1.5 times the gradients: 400 MB once, or 200 MB in each of two passes and then the weights.
    assert step_seconds(4, link=1e6) == pytest.approx(600, rel=1e-3)
    assert step_seconds(4, "zero2", link=1e6, tokens=500) == pytest.approx(2 * 300 + 150, rel=1e-3)


def test_more_gpus_stop_paying_early_with_a_small_batch_and_money_follows_the_hours():
    small = planned("dagatn-reclor", "--card", "h100", "--gpus", 8, "--price", 3)
    large = planned("dagatn-reclor", "train.global_batch_size=256", *LONG, "--card", "h100", "--gpus", 8)
    assert small["basis"] == "model" and small["paying_processes"] <= 2 and large["paying_processes"] >= 6
    assert all(row["cost"] == pytest.approx(row["processes"] * row["seconds"] / 1200) for row in small["times"])
    assert f"--processes {large['paying_processes']}" in large["command"] and "--processes" not in small["command"]
    text = command("plan", "dagatn-reclor", "--card", "h100", "--gpus", 8)
    assert "Estimated time" in text and "h100 over nvlink4" in text and "stop paying" in text


def test_times_come_from_a_version_1_benchmark_and_one_of_another_model_is_refused(backbone, tmp_path):
    words = ["quickstart", f"model.backbone={backbone()}", "data.dev=null", "train.max_steps=1000"]
    recipe = load_recipe("quickstart", {"model.backbone": backbone()})
    opened = open_backbone(recipe)
    features = FeatureSet(splits.sources_of(recipe.data)["train"], opened.featurizer(recipe.model))
    shape = ModelSize.of_reader(empty_reader(recipe.model, opened), 200, 800)
    row = {"contender": "ours", "layout": "separate", "attention": "cpu", "precision": "fp32", "memory_cap": None}
    row |= {"shape": asdict(shape), "fit": asdict(Fit(1024, False, True)), "questions_per_second": 1}
    row |= {"sizes": list(map(int, features.sizes)), "mean_length": float(features.column("length").mean())}
    report = {"format_version": 1, "backbone": str(backbone()), "head": "dagatn", "memory_cap": None, "steps": 4}
    report |= {"global_batch_size": 8, "micro_batch_size": None}
    report["hardware"] = asdict(Hardware("a CPU", "cpu", "fp32", 1e11, 1e10, 1e9, 16 * GIB, 2, 2))
    report["train"] = [row | {"backend": None, "processes": 1, "threads": None, "seconds": [7.0, 8.0, 30.0]}]
    report["scaling"] = [
        row | {"backend": "ddp", "processes": count, "threads": 1, "seconds": [seconds]}
        for count, seconds in ((1, 20.0), (2, 12.0))
    ]
    (path := tmp_path / "bench.json").write_text(json.dumps(report))
    one, two, _ = planned(*words, "--bench", path)["times"]
    assert (one["seconds"], two["seconds"]) == pytest.approx((2000, 3000), rel=0.05)

    for extra, cause in [("model.head=plain", "head dagatn"), ("model.layout=shared", "layout"), ("--gpus=2", "a CPU")]:
        with pytest.raises(UserError, match=cause):
            planned(*words, extra, "--bench", path)
    for damaged in {**report, "hardware": None}, {**report, "format_version": 3}:
        path.write_text(json.dumps(damaged))
        with pytest.raises(UserError, match="mcreason bench"):
            planned(*words, "--bench", path)


@pytest.mark.parametrize(
    "words, cause",
    [
        (["cegi-cosmosqa", "model.max_length=600"], "at most 512 tokens"),
        (["dagatn-reclor", "model.frozen_layers=49"], "48 layers"),
        (["quickstart", "model.attention=triton", "model.encoder=stock"], "needs the fast encoder"),
        (["quickstart", "model.attention=triton", "--card", "v100"], "do not run on a v100"),
        (["quickstart", "model.head=no_such:Head"], "cannot import"),
        (["dagatn-reclor", "train.precision=bf16", "--card", "t4"], "does not have"),
        (["dagatn-reclor", "--card", "h1000"], "known cards"),
    ],
)
def test_what_train_would_refuse_is_refused(words, cause):
    with pytest.raises(UserError, match=cause):
        planned(*words)


@pytest.mark.parametrize(
    "setting, cause, has_time",
    [
        ("data.train=null", "data.train is not set", False),
        ("data.dev=absent.csv", "absent.csv", False),
        ("data.train=unlabelled.jsonl", "label", False),
        ("output=.", "holds other files", True),
    ],
)
def test_files_that_train_would_refuse_get_the_memory_and_no_command(job, tmp_path, setting, cause, has_time):
    questions = synthetic.questions(synthetic.Lengths(9, 3, 2), False, 3)
    write_questions(tmp_path / "unlabelled.jsonl", (replace(each, label=None) for each in questions))
    words = (job | dict([setting.split("=")])).words()
    result = planned(*words)
    assert result["plans"][0]["fits"] and result["command"] is None and bool(result["times"]) == has_time
    with pytest.raises(UserError, match=cause) as refusal:
        command("train", *words)
    assert result["refusal"] == str(refusal.value)
    assert str(refusal.value) in (text := command("plan", *words)) and "Recommended" not in text


def test_a_folder_with_another_run_gets_no_command(job, trained):
    assert "holds another run" in planned(*(job | {"output": trained()}).words())["refusal"]


def test_finetune_is_planned_with_the_settings_and_the_folds_that_it_will_choose(backbone, tmp_path):
    questions = write_questions(tmp_path / "exam.jsonl", synthetic.questions(synthetic.Lengths(9, 3, 2), False, 40))
    words = ["finetune", f"data.train={questions}", f"model.backbone={backbone()}", "model.entailment=false"]
    result, dry = planned(*words), json.loads(command("train", *words, "--dry-run", "--json"))
    assert (result["steps"], result["checkpoint_bytes"]) == (dry["steps"], dry["checkpoint_bytes"])
    twice = planned(*words, "data.folds=2")
    assert result["times"][0]["seconds"] / twice["times"][0]["seconds"] == pytest.approx(
        dry["settings"]["data.folds"] / 2
    )


def test_an_outside_head_may_compute_while_it_is_built(job, tmp_path, monkeypatch):
    code = "import torch\nfrom mcreason import Head\nclass Eager(Head):\n    def __init__(self, width, config):\n"
    code += "        super().__init__(width, config)\n        self.scale = torch.ones(3).sum().item()\n"
    (tmp_path / "eager_heads.py").write_text(code)
    monkeypatch.setattr(sys, "path", [*sys.path])
    job |= {"model.head": "eager_heads:Eager"}
    assert planned(*job.words())["steps"] == dry_run(job.load(), 1, None)[0]["steps"]


def test_an_outside_head_is_planned_by_its_weights_and_what_it_keeps(job, tmp_path, monkeypatch):
    code = "from torch import nn\nfrom mcreason import Head\nclass Lean(Head):\n    activation_widths = 0\n"
    code += "class Wide(Head):\n    activation_widths = 100\n    def __init__(self, width, config):\n"
    code += "        super().__init__(width, config)\n        self.map = nn.Linear(width, 1000, bias=False)\n"
    (tmp_path / "planned_heads.py").write_text(code)
    monkeypatch.setattr(sys, "path", [*sys.path])
    job |= {"train.global_batch_size": 1, "train.precision": "fp32", "model.max_length": 100}
    lean, wide = (
        planned(*(job | {"model.head": f"planned_heads:{name}"}).words())["plans"][0]["parts"]
        for name in ("Lean", "Wide")
    )
    width = open_backbone(job.load()).architecture.hidden_size
    assert wide["weights"] - lean["weights"] == 4 * 1000 * width
    assert wide["activations"] - lean["activations"] == 4 * 100 * width * 4 * 100  # 4 options of 100 tokens


@pytest.mark.slow
def test_the_recommended_command_starts_no_more_processes_than_a_machine_has(monkeypatch):
    words = ["dagatn-reclor", "train.global_batch_size=512", *LONG, "--card", "h100", "--gpus", 16]
    result = planned(*words)
    assert result["paying_processes"] > 8 and "--processes 8" in result["command"]
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert "--processes 2" in planned(*words)["command"]


@pytest.mark.parametrize(
    "kind, setting",
    [("deberta-v2", "model.layout=shared"), ("gpt2", "model.lora.rank=2"), ("roberta", "model.frozen_layers=1")],
)
def test_the_recommended_command_trains_with_the_planned_steps_and_files(backbone, tmp_path, kind, setting):
    questions = write_questions(tmp_path / "my exam.jsonl", synthetic.questions(synthetic.Lengths(9, 3, 2), False, 11))
    words = ["quickstart", f"model.backbone={backbone(kind)}", f"data.train={questions}", "data.dev=null", setting]
    result = planned(*words, "train.epochs=2", "model.max_length=64", f"output={tmp_path / 'run'}")
    command(*shlex.split(result["command"])[1:])
    assert json.loads((tmp_path / "run/summary.json").read_text())["steps"] == result["steps"] == 4
    for pattern, key in ("checkpoints/*/*.safetensors", "checkpoint_bytes"), ("model/*.safetensors", "model_bytes"):
        files = [path.read_bytes() for path in (tmp_path / "run").glob(pattern)]
        tensors = sum(len(each) - 8 - int.from_bytes(each[:8], "little") for each in files)  # less the headers
        assert tensors == pytest.approx(result[key], rel=0.03)


@pytest.mark.slow
def test_the_planned_memory_is_a_real_runs_peak(tmp_path):
    shape = synthetic.architecture("cross-encoder/nli-deberta-v3-xsmall")
    shape.vocab_size = 1000
    folder = synthetic.save_backbone(tmp_path / "backbone", shape, synthetic.word_tokenizer())
    longest = synthetic.longest_question(load_recipe("quickstart"))
    questions = write_questions(tmp_path / "long.jsonl", [replace(longest, id=name) for name in "ab"])
    words = ["quickstart", f"model.backbone={folder}", "model.pretrained=false", f"data.train={questions}"]
    words += ["data.dev=null", "train.global_batch_size=1"]
    plan = planned(*words, "--gpus", 0)["plans"][0]
    peak = json.loads(shell(*MCREASON, "train", *words, "--json").stdout)["peak_memory_bytes"]
    assert peak == pytest.approx(plan["total"], rel=0.2) and plan["parts"]["libraries"] < peak / 2


def test_the_dry_runs_estimate_is_for_the_real_features(job):
    estimate, lines = dry_run(job.load(), 2, None)
    assert [estimate[key] for key in ("steps", "steps_per_epoch", "backend", "fits")] == [6, 3, "ddp", True]
    assert estimate["checkpoint_bytes"] == 12 * estimate["parameters"] and estimate["seconds"] > 0
    assert "6 in all" in "\n".join(lines) and not job.folder.exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name for name in read_yaml(CONFIGS / "shapes/backbones.yaml") if "xlarge" not in name]
)
def test_shipped_architectures_are_those_on_the_hub(name):
    ours, theirs = synthetic.architecture(name), AutoConfig.from_pretrained(name)
    for key in read_yaml(CONFIGS / "shapes/backbones.yaml")[name]:
        mine, real = getattr(ours, key), getattr(theirs, key)
        assert sorted(mine) == sorted(real) if isinstance(mine, list) else mine == real, key
