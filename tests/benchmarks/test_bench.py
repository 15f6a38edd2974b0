"""That the benchmarks run and count correctly. Nothing here asserts a speed."""

import json
import math
from dataclasses import asdict
from unittest.mock import Mock

import pytest
import torch

from mcreason.benchmarks import baselines, layers
from mcreason.benchmarks.case import Case, Measurer
from mcreason.benchmarks.fork_server import fork_server
from mcreason.benchmarks.stopwatch import Stopwatch
from mcreason.benchmarks.suite import parts, report
from mcreason.benchmarks.suite.batch_search import Search
from mcreason.common.devices import default_device
from mcreason.common.errors import UserError
from mcreason.modeling.heads.graph_layers import GraphAttention
from mcreason.modeling.reader import Reader
from mcreason.training import doctor
from mcreason.training.config.loading import load_recipe
from mcreason.training.distributed.memory import ModelShape
from mcreason.training.planning import hardware, synthetic
from support import MCREASON, command, shell

FIGURES = {
    "precision": "fp32",
    "attention": "cpu",
    "peak_memory_bytes": 1,
    "phases": {"encoder": 1.0},
    "shape": asdict(ModelShape(1000, 2, 32, 64, 2, 100)),
}


@pytest.fixture(autouse=True)
def small_peaks(monkeypatch):
    monkeypatch.setattr(hardware, "PRODUCT_SIZES", {"cpu": (64,), "cuda": (64,)})


def test_the_dense_layer_that_is_timed_computes_the_same():
    torch.manual_seed(0)
    layer, nodes = GraphAttention(8, 8, 3, average=True), torch.randn(9, 8)
    edges = ((torch.rand(9, 9) < 0.3) | torch.eye(9, dtype=torch.bool)).nonzero().T
    torch.testing.assert_close(layers.dense_attention(layer, nodes, edges), layer(nodes, edges))


def test_contenders_take_turns_and_running_out_of_memory_is_a_row(backbone, tmp_path, monkeypatch):
    order = []

    def measure(job, case):
        assert job.recipe.model.layout == case.layout and bool(job.steps[0][0]["shared"]) == (case.layout == "shared")
        name = f"{case.contender}{case.micro_batch or ''}" if case.layout == "separate" else "shared"
        order.append(f"{name}*" if case.checkpointing else name)
        seconds = {"tuned1": 4.0, "tuned2": 3.0, "ours": 2.0, "shared": 0.8}.get(order[-1])
        return {**FIGURES, "seconds": seconds} if seconds else {"error": "out of memory"}

    monkeypatch.setattr(Measurer, "measure", measure)
    recipe = load_recipe("dagatn-reclor", {"model.backbone": backbone()})
    options = parts.BenchOptions(["train"], tmp_path, steps=2, rounds=2, layouts=["separate", "shared"])
    *_, figures = parts.run_bench(recipe, options)
    assert order == ["paper1", "tuned1", "tuned2", "tuned4", "tuned1*", "ours", "shared", "tuned2", "ours", "shared"]
    assert [row.get("questions_per_second") for row in figures["train"]] == [None, 16 / 3, 8, 20]
    separate, shared = figures["train"][2:]
    assert shared["tokens_per_second"] == pytest.approx(2.5 * separate["tokens_per_second"])
    assert sum(shared["sizes"]) < sum(separate["sizes"]) / 2
    assert all(text in report.as_text(figures) for text in ("out of memory", "1.50x", "3.75x", "2.50x"))


@pytest.mark.parametrize(
    "likeliest, patience, seconds, tried, best",
    [
        (0, 2, {1: 4, 2: 5, 4: 3, 8: 4, 16: 5, 32: 6}, [1, 2, 4, 8, 16], 4),  # one slow turn may be noise
        (5, 1, {8: 3, 16: 2, 32: 1}, [32, 16], 32),
        (5, 1, {4: 2, 8: 1, 16: 1.5, 32: 1.4}, [32, 16, 8, 4], 8),
        (2, 1, {2: 5, 4: 4, 8: 3, 16: 4}, [4, 8, 16, 2], 8),
        # Negative sizes have checkpointing.
        (5, 1, {4: 3, 8: 2, -32: 1.9, -16: 2.5}, [32, 16, 8, 4, -32, -16], -32),
    ],
)
def test_the_search_finds_the_baselines_fastest_micro_batch(likeliest, patience, seconds, tried, best):
    def size(case):
        return -case.micro_batch if case.checkpointing else case.micro_batch

    def time(case):
        turns.append(size(case))
        return seconds.get(size(case), math.inf)

    turns, cases = [], [Case("tuned", micro_batch=2**power) for power in range(6)]
    assert size(Search(cases, likeliest, patience).fastest(time)) == best and turns == tried


def test_bench_json_keeps_its_keys_and_a_loss_that_is_not_finite_is_no_figure(backbone, tmp_path, monkeypatch):
    def measure(job, case):
        return {**FIGURES, "seconds": 4.0, "losses": [math.nan if case.layout == "shared" else 1.0]}

    monkeypatch.setattr(Measurer, "measure", measure)
    recipe = load_recipe("dagatn-reclor", {"model.backbone": backbone(), "model.head": "plain"})
    chosen = ["train", "memory", "graph", "generation"]
    options = parts.BenchOptions(chosen, tmp_path, steps=1, rounds=1, baselines=False, layouts=["separate", "shared"])
    *_, figures = parts.run_bench(recipe, options)
    assert (figures["format_version"], figures["graph"], figures["generation"]) == (1, None, None)
    assert figures.keys() >= {"backbone", "layers", "head", "questions", "global_batch_size", "steps", "rounds"}
    assert figures["memory"].keys() >= {"planned_bytes", "peak_memory_bytes", "error"}
    separate, shared = figures["train"]
    assert separate.keys() >= {"contender", "micro_batch", "precision", "seconds", "spread", "flop_utilisation"}
    assert shared["error"] == "the loss is not finite" and "questions_per_second" not in shared
    assert shared["error"] in report.as_text(figures) and "nan" in (tmp_path / "failures.log").read_text()


def test_a_benchmark_that_is_cut_off_keeps_its_figures(backbone, tmp_path, monkeypatch):
    def measure(job, case):
        assert case.contender == "ours"
        if case.layout == "shared":
            raise KeyboardInterrupt
        return {**FIGURES, "seconds": 4.0}

    monkeypatch.setattr(Measurer, "measure", measure)
    flags = ["--no-baselines", "--layouts", "separate,shared", "--steps", 1, "--output", tmp_path]
    with pytest.raises(KeyboardInterrupt):
        command("bench", "dagatn-reclor", f"model.backbone={backbone()}", *flags)
    assert [row["questions_per_second"] for row in json.loads((tmp_path / "bench.json").read_text())["train"]] == [2]
    assert "separate" in (tmp_path / "bench.md").read_text()


def test_real_questions_take_another_tokenizer_and_stand_in_evidence(backbone, tmp_path):
    recipe = load_recipe("cegi-cosmosqa", {"train.global_batch_size": 2})
    options = parts.BenchOptions([], tmp_path, "everyday:dev", str(backbone("roberta")), layers=1)
    bench = parts.Bench(recipe, options, tmp_path)
    assert bench.backbone.architecture.hidden_size == 1024 and len(bench.backbone.tokenizer) < 1000
    lengths = [len(bench.backbone.tokenizer.tokenize(question.evidence[0])) for question in bench.pool]
    assert sum(lengths) / len(lengths) == pytest.approx(synthetic.EVIDENCE_LENGTH, rel=0.1)

    options.tokenizer = str(tmp_path / "nothing")
    with pytest.raises(UserError, match="--tokenizer"):
        parts.Bench(recipe, options, tmp_path)


def test_the_baseline_predicts_in_16_bits_on_a_gpu(gpu, backbone, tmp_path):
    from accelerate.state import AcceleratorState

    recipe = load_recipe("dagatn-reclor", {"model.backbone": backbone(), "model.encoder": "stock"})
    recipe.train.global_batch_size = 1
    bench, dtypes = parts.Bench(recipe, parts.BenchOptions([], tmp_path, steps=1), tmp_path), set()
    reader = Reader(bench.recipe.model, bench.backbone, pretrained=False)
    reader.encoder.model.encoder.layer[0].intermediate.register_forward_hook(lambda *seen: dtypes.add(seen[2].dtype))
    AcceleratorState._reset_state(reset_partial_state=True)
    try:
        with gpu():
            device = default_device()
            baselines.predict_tuned(reader.to(device), bench.jobs["separate"].steps, 1, 1, "bf16", Stopwatch(device))
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
        torch.set_float32_matmul_precision("highest")
    assert dtypes == {torch.bfloat16}


@pytest.mark.slow
def test_bench_runs_offline_and_plan_reads_it(backbone, tmp_path):
    words = ["cegi-cosmosqa", f"model.backbone={backbone('roberta')}", "train.global_batch_size=2"]
    flags = ["--parts", "train,predict,scaling,memory", "--layouts", "separate,shared", "--steps", 1, "--rounds", 1]
    flags += ["--processes", 2, "--backends", "ddp", "--profile", "--output", tmp_path]
    printed = shell(*MCREASON, "bench", *words, *flags, HF_HUB_OFFLINE="1").stdout
    figures = json.loads((tmp_path / "bench.json").read_text())
    rows = figures["train"]
    assert [(row["contender"], row["layout"], row["attention"]) for row in rows] == [
        ("paper", "separate", "stock sdpa"),
        ("tuned", "separate", "stock sdpa"),
        ("ours", "separate", "cpu"),
        ("ours", "shared", "cpu"),
    ]
    assert len({round(row["tokens_per_second"] * row["seconds"][0]) for row in rows}) == 1
    assert all({"data", "encoder", "head", "backward", "optimizer"} <= row["phases"].keys() for row in rows)
    assert [row["phases"].keys() for row in figures["predict"]] == [{"data", "encoder", "head"}] * 3
    assert figures["scaling"][1]["phases"]["communication"] > 0
    for row in figures["memory"], *figures["memory"]["cases"]:
        assert row["peak_memory_bytes"] == pytest.approx(row["planned_bytes"], rel=0.4)
    assert "planned" in printed and (tmp_path / "bench.png").exists() and list(tmp_path.glob("trace-*.json"))

    times = json.loads(command("plan", *words, "--bench", tmp_path, "--json"))["times"]
    assert [(each["backend"], each["measured"]) for each in times] == [
        ("single", True),
        ("ddp", True),
        ("zero2", False),
    ]


@pytest.mark.slow
def test_bench_runs_on_a_gpu(gpu, backbone, tmp_path):
    words = ["dagatn-reclor", f"model.backbone={backbone('deberta')}", "train.global_batch_size=2"]
    flags = ["--parts", "train,predict,memory", "--attention", "sdpa", "--also-memory", "24GB", "--steps", 1]
    with gpu():
        shell(*MCREASON, "bench", *words, *flags, "--rounds", 1, "--output", tmp_path, HF_HUB_OFFLINE="1")
    figures = json.loads((tmp_path / "bench.json").read_text())
    rows = [*figures["train"], *figures["predict"]]
    assert not [row for row in [*rows, *figures["memory"]["cases"]] if "error" in row]
    assert [(row["contender"], row["attention"], row["precision"], row["memory_cap"]) for row in rows] == [
        ("paper", "stock eager", "fp32", None),
        ("tuned", "stock eager", "bf16", None),
        ("ours", "sdpa", "bf16", None),
        ("ours", "sdpa", "bf16", 24 * 2**30),
        ("tuned", "stock eager", "bf16", None),
        ("ours", "sdpa", "bf16", None),
    ]


@pytest.mark.slow
def test_a_fork_takes_the_same_steps_and_one_without_the_device_gives_way(backbone, tmp_path):
    recipe = load_recipe("dagatn-reclor", {"model.backbone": backbone(), "train.global_batch_size": 2})
    with fork_server(baselines=False) as server:
        job = parts.Bench(recipe, parts.BenchOptions([], tmp_path, steps=2), tmp_path, server).jobs["separate"]
        forked = job.measure(Case("ours"))
        assert "nonsense" in job.measure(Case("ours", precision="nonsense"))["error"] and server.usable

        (spec := tmp_path / "spec.json").write_text(json.dumps({"device": "cuda"}))
        assert server.run(spec, tmp_path / "log") is None and not server.usable
        assert job.measure(Case("ours"))["losses"] == forked["losses"]


@pytest.mark.slow
def test_doctor_passes_here():
    lines = shell(*MCREASON, "doctor", HF_HUB_OFFLINE="1").stdout.splitlines()
    assert any(line.startswith("ok") and "ZeRO-2 and one process, bf16" in line for line in lines)


def test_doctor_names_the_remedy_and_skips_only_what_lacks_its_package(monkeypatch):
    from mcreason.modeling.backbones import packed

    real = packed.encode
    monkeypatch.setattr(packed, "encode", lambda *arguments, **options: 1.01 * real(*arguments, **options))
    monkeypatch.setattr(doctor, "find_spec", lambda package: None)
    monkeypatch.setattr(doctor, "DTYPES", {"fp32": torch.float32})
    monkeypatch.setattr(doctor.Doctor, "_train", Mock(side_effect=ValueError("no route")))
    found = {name: (state, detail) for state, name, detail in doctor.examine()}
    assert found["ZeRO-2 and one process, fp32"][0] == found["torch-scatter"][0] == "skipped"
    assert found["process group, DDP on 2"][0] == found["fast and stock RoBERTa, fp32"][0] == "FAILED"
    assert "model.encoder=stock" in found["fast and stock RoBERTa, fp32"][1]
