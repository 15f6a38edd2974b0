"""That the benchmarks run and count correctly. Nothing here asserts a speed."""

import json
import math
from dataclasses import asdict

import pytest
import torch
from accelerate.state import AcceleratorState

from mcreason.benchmarks import baselines, graph_layer, rounds, speed
from mcreason.benchmarks.bench import Bench, run_bench
from mcreason.benchmarks.case import Case
from mcreason.benchmarks.options import BenchOptions
from mcreason.benchmarks.runner import measure
from mcreason.benchmarks.stopwatch import Stopwatch
from mcreason.common.devices import default_device
from mcreason.common.errors import UserError
from mcreason.modeling.heads.graph_layers import GraphAttention
from mcreason.modeling.reader import Reader
from mcreason.training.config.loading import load_recipe
from mcreason.training.distributed.memory import ModelSize
from mcreason.training.planning import hardware, synthetic
from support import MCREASON, command, shell

FIGURES = {
    "precision": "fp32",
    "attention": "cpu",
    "peak_memory_bytes": 1,
    "phases": {"encoder": 1.0},
    "model_size": asdict(ModelSize(1000, 2, 32, 64, 2, 100)),
}
BOTH_LAYOUTS = ["separate", "shared"]


@pytest.fixture(autouse=True)
def small_products(monkeypatch):
    monkeypatch.setattr(hardware, "PRODUCT_SIZES", {"cpu": (64,), "cuda": (64,)})


@pytest.fixture
def scripted(backbone, tmp_path, monkeypatch):
    """Run a benchmark whose cases' results come from a function, and return (figures, text)."""

    def run(result_of, parts=("train",), head="dagatn", **options):
        for module in rounds, speed:
            monkeypatch.setattr(module, "measure", result_of)
        recipe = load_recipe("dagatn-reclor", {"model.backbone": backbone(), "model.head": head})
        text = run_bench(recipe, BenchOptions(parts, tmp_path, **options))
        return json.loads((tmp_path / "bench.json").read_text()), text

    return run


@pytest.fixture
def stock(backbone, tmp_path):
    """A reader on the stock encoder, its settings, and two steps of four questions."""
    settings = {"model.backbone": backbone(), "model.encoder": "stock", "train.global_batch_size": 4}
    bench = Bench(load_recipe("dagatn-reclor", settings), BenchOptions([], tmp_path, steps=2), tmp_path)
    AcceleratorState._reset_state(reset_partial_state=True)
    yield Reader(bench.recipe.model, bench.backbone, pretrained=False), bench.recipe.train, bench.steps["separate"]
    AcceleratorState._reset_state(reset_partial_state=True)
    torch.set_float32_matmul_precision("highest")


def test_the_dense_layer_that_is_timed_computes_the_same():
    torch.manual_seed(0)
    layer, nodes = GraphAttention(8, 8, 3, average=True), torch.randn(9, 8)
    edges = ((torch.rand(9, 9) < 0.3) | torch.eye(9, dtype=torch.bool)).nonzero().T
    torch.testing.assert_close(graph_layer.dense_attention(layer, nodes, edges), layer(nodes, edges))


def test_rounds_alternate_each_ratio_has_its_range_and_running_out_of_memory_is_a_row(scripted):
    order, seconds = [], {"tuned1": [4], "tuned2": [1, 3, 4, 6], "ours": [2, 2, 2], "shared": [1, 0.5, 0.8]}

    def result_of(case, recipe, steps, *_):
        assert recipe.model.layout == case.layout and bool(steps[0][0]["shared"]) == (case.layout == "shared")
        name = f"{case.contender}{case.micro_batch or ''}" if case.layout == "separate" else "shared"
        order.append(name := name + "*" * case.checkpointing + "!" * case.compiled)
        return {**FIGURES, "seconds": seconds[name].pop(0)} if name in seconds else {"error": "out of memory"}

    figures, text = scripted(result_of, steps=2, rounds=3, layouts=BOTH_LAYOUTS)
    search, forwards = ["tuned1", "tuned2", "tuned4", "tuned1*", "tuned2!"], ["tuned2", "ours", "shared"]
    assert order == [*search, "paper1", *forwards, *forwards[::-1], *forwards]
    assert [row.get("questions_per_second") for row in figures["train"]] == [None, 4, 8, 20]
    separate, shared = figures["train"][2:]
    assert separate["speedups"] == {"tuned": [1.5, 2, 3]} and shared["speedups"]["separate"] == [2, 4, 2.5]
    assert shared["tokens_per_second"] == pytest.approx(2.5 * separate["tokens_per_second"])
    assert sum(shared["sizes"]) < sum(separate["sizes"]) / 2
    assert all(each in text for each in ("out of memory", "2.00x (1.50 to 3.00)", "our reconstruction", "compiled"))


def test_a_given_micro_batch_is_not_searched_for_and_other_threads_get_a_ratio(scripted):
    cases = []

    def result_of(case, *_):
        cases.append(case)
        return {**FIGURES, "seconds": 3.0 if case.threads else 2.0}

    figures, _ = scripted(result_of, rounds=1, tuned_micro_batch=4, compile=False, also_threads=1)
    assert [case.label for case in cases][1:] == ["tuned (micro-batch 4)", "ours", "ours (1 thread(s))"]
    assert figures["train"][2]["speedups"]["1 thread(s)"] == [1.5]
    with pytest.raises(UserError, match="must divide"):
        scripted(result_of, tuned_micro_batch=3)


@pytest.mark.parametrize(
    "start, patience, seconds, tried, best",
    [
        (0, 2, {1: 4, 2: 5, 4: 3, 8: 4, 16: 5, 32: 6}, [1, 2, 4, 8, 16], 4),  # one slow turn may be noise
        (5, 1, {8: 3, 16: 2, 32: 1}, [32, 16], 32),
        (5, 1, {4: 2, 8: 1, 16: 1.5, 32: 1.4}, [32, 16, 8, 4], 8),
        (2, 1, {2: 5, 4: 4, 8: 3, 16: 4}, [4, 8, 16, 2], 8),
        # Negative sizes have checkpointing.
        (5, 1, {4: 3, 8: 2, -32: 1.9, -16: 2.5}, [32, 16, 8, 4, -32, -16], -32),
    ],
)
def test_the_search_finds_the_baselines_fastest_micro_batch(start, patience, seconds, tried, best):
    def size(case):
        return -case.micro_batch if case.checkpointing else case.micro_batch

    def time(case):
        turns.append(size(case))
        return seconds.get(size(case), math.inf)

    turns, cases = [], [Case("tuned", micro_batch=2**power) for power in range(6)]
    assert size(rounds.BaselineSearch(cases, start, patience).fastest(time)) == best and turns == tried


@pytest.mark.parametrize("seconds, kept", [(1, True), (3, False), (math.inf, False)])
def test_the_baseline_is_compiled_if_that_is_faster(seconds, kept):
    search = rounds.BaselineSearch([Case("tuned", micro_batch=2)], 0, 1, compile=True)
    assert search.fastest(lambda case: seconds if case.compiled else 2).compiled == kept


def test_bench_json_keeps_its_keys_and_a_loss_that_is_not_finite_is_no_figure(scripted, tmp_path):
    def result_of(case, *_):
        return {**FIGURES, "seconds": 4.0, "losses": [math.nan if case.layout == "shared" else 1.0]}

    parts = ["train", "memory", "graph", "generation"]
    figures, text = scripted(result_of, parts, "plain", steps=1, rounds=1, baselines=False, layouts=BOTH_LAYOUTS)
    assert (figures["format_version"], figures["graph"], figures["generation"]) == (2, None, None)
    assert figures.keys() >= {"backbone", "layers", "head", "questions", "global_batch_size", "steps", "rounds"}
    assert figures["memory"].keys() >= {"planned_bytes", "peak_memory_bytes", "error"}
    separate, shared = figures["train"]
    assert separate.keys() >= {"contender", "micro_batch", "precision", "seconds", "spread", "flop_utilisation"}
    assert shared["error"] == "the loss is not finite" and "questions_per_second" not in shared
    assert shared["error"] in text and "nan" in (tmp_path / "failures.log").read_text()


def test_a_benchmark_that_is_cut_off_keeps_its_figures(scripted, tmp_path):
    def result_of(case, *_):
        if case.layout == "shared":
            raise KeyboardInterrupt
        return {**FIGURES, "seconds": 4.0}

    with pytest.raises(KeyboardInterrupt):
        scripted(result_of, steps=1, baselines=False, layouts=BOTH_LAYOUTS)
    assert [row["questions_per_second"] for row in json.loads((tmp_path / "bench.json").read_text())["train"]] == [2]
    assert "separate" in (tmp_path / "bench.md").read_text()


def test_real_questions_take_another_tokenizer_and_stand_in_evidence(backbone, tmp_path):
    recipe = load_recipe("cegi-cosmosqa", {"train.global_batch_size": 2})
    options = BenchOptions([], tmp_path, "everyday:dev", str(backbone("roberta")), layers=1)
    bench = Bench(recipe, options, tmp_path)
    assert bench.backbone.architecture.hidden_size == 1024 and len(bench.backbone.tokenizer) < 1000
    lengths = [len(bench.backbone.tokenizer.tokenize(question.evidence[0])) for question in bench.questions]
    assert sum(lengths) / len(lengths) == pytest.approx(synthetic.EVIDENCE_LENGTH, rel=0.1)

    options.tokenizer = str(tmp_path / "nothing")
    with pytest.raises(UserError, match="--tokenizer"):
        Bench(recipe, options, tmp_path)


@pytest.mark.parametrize("contender", ["paper", "tuned"])
def test_a_baseline_warms_up_on_one_micro_batch_and_is_timed_on_every_question(stock, contender):
    reader, train, steps = stock
    watch, seen = Stopwatch(torch.device("cpu")), []
    reader.register_forward_hook(lambda _, inputs, losses: seen.append(len(losses)))
    baselines.run(reader, train, Case(contender, micro_batch=2), steps, "fp32", watch)
    timed = [phase for phase, _ in watch.marks]
    assert seen == [2] * 5 and (timed.count("encoder"), timed.count("optimizer")) == (4, 2)


def test_the_baseline_predicts_in_16_bits_on_a_gpu(gpu, stock):
    (reader, train, steps), dtypes = stock, set()
    reader.encoder.model.encoder.layer[0].intermediate.register_forward_hook(lambda *seen: dtypes.add(seen[2].dtype))
    with gpu():
        device = default_device()
        baselines.run(reader.to(device), train, Case("tuned", "predict", 4), steps[:1], "bf16", Stopwatch(device))
        assert torch.backends.cuda.cudnn_sdp_enabled()
    assert dtypes == {torch.bfloat16}


@pytest.mark.slow
def test_bench_runs_offline_and_plan_reads_it(backbone, tmp_path):
    words = ["cegi-cosmosqa", f"model.backbone={backbone('roberta')}", "train.global_batch_size=2"]
    flags = ["--parts", "train,predict,scaling,memory", "--steps", 1, "--rounds", 1, "--no-compile"]
    flags += ["--tuned-micro-batch", 2, "--processes", 2, "--backends", "ddp", "--output", tmp_path]
    printed = shell(*MCREASON, "bench", *words, *flags, HF_HUB_OFFLINE="1").stdout
    figures = json.loads((tmp_path / "bench.json").read_text())
    rows = figures["train"]
    assert [(row["contender"], row["attention"]) for row in rows] == [
        ("paper", "stock sdpa"),
        ("tuned", "stock sdpa"),
        ("ours", "cpu"),
    ]
    assert len({round(row["tokens_per_second"] * row["seconds"][0]) for row in rows}) == 1
    assert all(row["thread_settings"] == rows[0]["thread_settings"] for row in rows)
    assert all({"data", "encoder", "head", "backward", "optimizer"} <= row["phases"].keys() for row in rows)
    assert [row["phases"].keys() for row in figures["predict"]] == [{"data", "encoder", "head"}] * 2
    assert figures["scaling"][1]["phases"]["communication"] > 0
    assert figures["memory"]["peak_memory_bytes"] == pytest.approx(figures["memory"]["planned_bytes"], rel=0.4)
    assert "planned" in printed and (tmp_path / "bench.png").exists()

    times = json.loads(command("plan", *words, "--bench", tmp_path, "--json"))["times"]
    assert [(each["backend"], each["measured"]) for each in times] == [
        ("single", True),
        ("ddp", True),
        ("zero2", False),
    ]


@pytest.mark.slow
def test_every_contender_is_profiled_and_a_fork_has_its_own_peak_and_errors(backbone, tmp_path):
    recipe = load_recipe("dagatn-reclor", {"model.backbone": backbone(), "train.global_batch_size": 2})
    options = BenchOptions(["train"], tmp_path, steps=1, rounds=1, layouts=["shared"], profile=True)
    options.compile, options.tuned_micro_batch = False, 1
    ballast = torch.ones(2**29)  # 2 GB that are no case's own
    run_bench(recipe, options)
    assert [path.name.split("-")[2] for path in sorted(tmp_path.glob("trace-*.json"))] == ["ours", "paper", "tuned"]
    assert all("aten::" in path.with_suffix(".txt").read_text() for path in tmp_path.glob("trace-*.json"))
    rows = json.loads((tmp_path / "bench.json").read_text())["train"]
    assert max(row["peak_memory_bytes"] for row in rows) < ballast.nbytes

    bench = Bench(recipe, options, tmp_path)
    failed = measure(Case("ours", precision="nonsense"), bench.recipe, bench.steps["separate"], tmp_path)
    assert "nonsense" in failed["error"]


@pytest.mark.slow
def test_bench_runs_on_a_gpu(gpu, backbone, tmp_path):
    words = ["dagatn-reclor", f"model.backbone={backbone('deberta')}", "train.global_batch_size=2"]
    flags = ["--parts", "train", "--attention", "sdpa", "--also-memory", "24GB", "--steps", 1, "--rounds", 1]
    with gpu():
        command("bench", *words, *flags, "--no-compile", "--tuned-micro-batch", 2, "--output", tmp_path)
        name = torch.cuda.get_device_name()
    figures = json.loads((tmp_path / "bench.json").read_text())
    assert figures["device"] == name
    assert [(row["contender"], row["attention"], row["precision"], row["memory_cap"]) for row in figures["train"]] == [
        ("paper", "stock eager", "fp32", None),
        ("tuned", "stock eager", "bf16", None),
        ("ours", "sdpa", "bf16", None),
        ("ours", "sdpa", "bf16", 24 * 2**30),
    ]
