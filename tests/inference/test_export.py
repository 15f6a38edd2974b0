import json
import shlex
import shutil
import sys
from dataclasses import replace

import pytest
import torch
from tokenizers.processors import BertProcessing
from transformers import AutoModel, AutoModelForMultipleChoice, AutoTokenizer

import mcreason
import tiny
from mcreason.common.errors import UserError
from mcreason.common.question import Question
from mcreason.data.datasets import logic
from mcreason.inference import saved
from mcreason.inference.export import exporting, standalone
from mcreason.modeling.backbones.backbone import Backbone
from mcreason.modeling.config import LoRAConfig, ModelConfig
from mcreason.modeling.reader import Reader
from readers import flat
from support import command, json_lines, shell, write_questions

OPTIONS = ("wet", "very dry, or not", "a lamp", "So it is dark.", "none")
QUESTIONS = [
    *(Question(str(count), "It  rains.\nThe tap is open.", "So it is", OPTIONS[:count]) for count in range(2, 6)),
    Question("no passage", "", "What is rain?", OPTIONS[:3]),
    Question("no question", "It rains.", "", OPTIONS[:3]),
    Question("marks", "It [SEP] rains.", "So?", OPTIONS[:2]),
    replace(next(iter(logic.generate("dev", 1))), context="The tap is open, so the sink is full. " * 40),
]


@pytest.fixture
def model_on(tmp_path):
    """From a kind of backbone and `model.*` settings to a saved model with a temperature and no default weight."""

    def make(kind, *, evidence=(), paired=False, **settings):
        backbone, folder = tiny.save_encoder(kind, tmp_path / "backbone"), tmp_path / "saved"
        if paired:  # as a real one is
            tokenizer = AutoTokenizer.from_pretrained(
                backbone, model_input_names=["input_ids", "token_type_ids", "attention_mask"]
            )
            tokenizer.backend_tokenizer.post_processor = BertProcessing(("[SEP]", 2), ("[CLS]", 1))
            tokenizer.save_pretrained(backbone)
        config = ModelConfig(str(backbone), **{"head": "plain", "entailment": kind.startswith("nli")} | settings)
        reader = Reader(config, Backbone.open(config), pretrained=True)
        for parameter in filter(lambda each: each.requires_grad, reader.parameters()):
            parameter.data += 0.1 * torch.randn_like(parameter)
        folder.mkdir()
        saved.save_reader(folder, reader, {}, {"mend": True, "evidence": list(evidence), "temperature": 0.3})
        return folder

    return make


def ours(model, questions=QUESTIONS):
    rows = [each.probabilities for each in mcreason.load(model).predict(questions)]
    assert max(max(row) - min(row) for row in rows) > 0.005  # or any export would pass
    return pytest.approx(flat(rows), abs=1e-4)


def theirs(folder):
    model = standalone.Model(folder)
    return flat(model.probabilities(each.context, each.question, each.options) for each in QUESTIONS)


def stock(folder, question):
    """As transformers' own guide does it."""
    model, report = AutoModelForMultipleChoice.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    seconds = [f"{question.question} {option}" for option in question.options]
    first = [" ".join(question.context.split())] * len(seconds)
    inputs = AutoTokenizer.from_pretrained(folder)(first, seconds, padding=True, return_tensors="pt")
    return model(**{name: value[None] for name, value in inputs.items()}).logits.softmax(1)[0].tolist()


@pytest.mark.parametrize("kind", [*tiny.ENCODERS, "electra", "nli-deberta-v2", "nli-roberta", "nli-bert", "nli-albert"])
def test_transformers_gives_our_probabilities(model_on, tmp_path, kind):
    model = model_on(kind, lora=LoRAConfig(2 if kind == "roberta" else None))
    command("export", model, tmp_path / "out", "--format", "transformers")
    assert theirs(tmp_path / "out") == ours(model)
    assert stock(tmp_path / "out", QUESTIONS[3]) == ours(model, QUESTIONS[3:4])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "form"), [("deberta-v2", "onnx"), ("roberta", "onnx"), ("nli-bert", "onnx"), ("roberta", "transformers")]
)
def test_an_export_runs_where_mcreason_cannot_be_imported(model_on, tmp_path, kind, form):
    model, file = model_on(kind), write_questions(tmp_path / "questions.jsonl", QUESTIONS)
    command("export", model, tmp_path / "out", "--format", form)
    assert not any(b"site-packages" in path.read_bytes() for path in (tmp_path / "out").iterdir())
    absent = ["mcreason", *(["torch", "transformers"] if form == "onnx" else [])]
    script = (
        f"import runpy, sys; sys.modules.update(dict.fromkeys({absent})); sys.stdin = open({str(file)!r});"
        f"runpy.run_path({str(tmp_path / 'out/predict.py')!r}, run_name='__main__')"
    )
    assert flat(row["probabilities"] for row in json_lines(shell(sys.executable, "-c", script).stdout)) == ours(model)


def test_an_nli_classifier_is_exported_with_no_training(backbone, tmp_path):
    command("export", backbone("nli-roberta"), tmp_path / "out")
    assert theirs(tmp_path / "out") == ours(backbone("nli-roberta"))


@pytest.mark.parametrize(
    ("kind", "settings", "cause", "remedy"),
    [
        ("bert", {"head": "cegi"}, "its head is cegi", "model.head=plain"),
        ("bert", {"layout": "shared"}, "share one sequence", "model.layout=separate"),
        ("bert", {"evidence": ["given"]}, "reads evidence", r"evidence.sources=\[\]"),
        ("llama", {}, "a decoder", "model.backbone="),
        ("modernbert", {}, "--format onnx", "model.backbone="),
    ],
)
def test_what_a_format_cannot_express_is_refused(model_on, tmp_path, kind, settings, cause, remedy):
    with pytest.raises(UserError, match=f"(?s){cause}.*mcreason train finetune .*{remedy}"):
        command("export", model_on(kind, **settings), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_outside_head_is_refused_without_being_imported(model_on, tmp_path):
    manifest = model_on("bert") / "mcreason.json"
    manifest.write_text(manifest.read_text().replace('"plain"', '"not_installed:Head"'))
    with pytest.raises(UserError, match="(?s)its head is not_installed:Head.*model.head=plain"):
        command("export", manifest.parent, tmp_path / "out")


def test_the_refusals_command_trains_a_model_that_is_exported_with_its_card(trained, tmp_path):
    run = shutil.copytree(trained("dagatn"), tmp_path / "my run")
    with pytest.raises(UserError, match="its head is dagatn") as refusal:
        command("export", run, tmp_path / "out")
    command(*shlex.split(str(refusal.value).splitlines()[-1])[1:])
    command("export", tmp_path / "my run-exportable", tmp_path / "out")
    card = (tmp_path / "out/README.md").read_text()
    assert "library_name: transformers" in card and "## Scores" in card and "## Data" in card
    with pytest.raises(UserError, match="left alone"):
        command("export", tmp_path / "my run-exportable", tmp_path / "out")


def test_an_export_that_answers_otherwise_is_not_written(model_on, tmp_path, monkeypatch):
    scorer_of = exporting.scorer_of
    monkeypatch.setattr(exporting, "scorer_of", lambda reader, weights, temperature: scorer_of(reader, weights, 1.0))
    with pytest.raises(UserError, match="nothing was written"):
        command("export", model_on("bert"), tmp_path / "out")
    assert not list(tmp_path.glob("*out*"))


@pytest.mark.parametrize("kind", ["deberta-v2", "nli-deberta-v2", "nli-bert", "electra"])
def test_a_saved_model_opens_rightly_in_the_stock_class(model_on, kind):
    model = model_on(kind, paired=True)
    assert stock(model, QUESTIONS[3]) == ours(model, QUESTIONS[3:4])
    assert json.loads((model / "config.json").read_text())["architectures"][0].endswith("ForMultipleChoice")


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("deberta-v2", {"head": "dagatn"}),
        ("nli-deberta-v2", {"head": "dagatn"}),
        ("deberta-v2", {"layout": "shared"}),
        ("deberta-v2", {"evidence": ["given"]}),
        ("deberta-v2", {"paired": False}),
        ("bert", {}),
        ("modernbert", {}),
    ],
)
def test_otherwise_the_stock_class_refuses_it(model_on, kind, settings):
    model = model_on(kind, **{"paired": True} | settings)
    with pytest.raises(RuntimeError, match="ignore_mismatched_sizes"):
        AutoModelForMultipleChoice.from_pretrained(model)
    assert not AutoModel.from_pretrained(model, output_loading_info=True)[1]["missing_keys"]
