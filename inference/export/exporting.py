"""Exporting a model: whether a format can express it, writing the folder, and checking its answers."""

import copy
import shlex
import shutil
from pathlib import Path
from typing import Any, NamedTuple

from tokenizers.processors import TemplateProcessing
from transformers import PreTrainedTokenizerFast

from mcreason.common.errors import UserError
from mcreason.common.files import atomic_write
from mcreason.common.process_group import Group
from mcreason.common.question import Question
from mcreason.inference import saved
from mcreason.inference.answering import Answer, ReaderAnswerer
from mcreason.inference.export import standalone
from mcreason.inference.export.card import write_card
from mcreason.inference.export.onnx_graph import write_onnx
from mcreason.inference.export.stock_model import can_express, write_stock_model
from mcreason.inference.locate import RUN_CONFIG
from mcreason.inference.models import FoundModel
from mcreason.inference.stock_head import Scorer, scorer_of
from mcreason.modeling.reader import Reader

TOLERANCE = 1e-4
_ENCODER = "cross-encoder/nli-deberta-v3-base"
_PASSAGE = "If the tap is open, the sink is full. The tap is open, but the lamp is dark."
_OPTIONS = ("Yes", "It is not", "The sink is empty.", "It is 20 cm deep.", "Nothing, as it is dark.")


class Exported(NamedTuple):
    checked: int
    """How many questions the export and the model both answered."""
    difference: float
    """The largest between their probabilities."""


def export(model: FoundModel, folder: Path, form: str) -> Exported:
    """`form` is `transformers` or `onnx`. The folder appears only once its answers agree with the model's."""
    head = saved.read_manifest(Path(model.location))["model"].get("head", "") if model.kind == "saved" else ""
    if ":" in head:
        raise _refusal(model, form, f"its head is {head}", {"evidence.sources": "[]"})  # without running its code
    answerer = model.open(Group(), with_corpus=False) if model.kind != "causal" else None
    if not isinstance(answerer, ReaderAnswerer):
        raise _refusal(
            model, form, f"it has no head of ours, and answers by {model.scoring}", {"model.backbone": _ENCODER}
        )
    reader = answerer.reader
    scorer = scorer_of(reader, {name: each.cpu() for name, each in reader.named_parameters()}, answerer.temperature)
    _check_expressible(model, form, answerer, scorer)
    assert scorer
    probes = _probes(reader)
    expected = [answer for answer in map(Answer, probes, *answerer.score(probes)) if set(answer.cut) <= {"passage"}]
    reader.cpu()
    with atomic_write(folder) as aside:
        aside.mkdir()
        input_names = _write_tokenizer(aside, reader)
        if form == "onnx":
            write_onnx(aside, reader, scorer, input_names)
        else:
            write_stock_model(aside, reader, scorer)
        shutil.copyfile(standalone.__file__, aside / "predict.py")
        write_card(aside, model, form)
        del answerer, reader  # the check loads a second copy
        return Exported(len(expected), _difference(aside, expected))


def _check_expressible(model: FoundModel, form: str, answerer: ReaderAnswerer, scorer: Scorer | None) -> None:
    reader, causes, changes = answerer.reader, [], {}
    architecture = reader.backbone.architecture
    if scorer is None:
        causes.append(f"its head is {reader.config.head}")
    if reader.backbone.family.causal:
        causes.append("its backbone is a decoder")
        changes["model.backbone"] = _ENCODER
    elif reader.config.layout != "separate":
        causes.append("its options share one sequence")
    if reader.config.omit:
        causes.append(f"it leaves out the {' and the '.join(reader.config.omit)}")
        changes["model.omit"] = "[]"
    if answerer.sources and model.kind == "saved":
        causes.append("it reads evidence")
        changes["evidence.sources"] = "[]"
    if form == "transformers" and not changes.get("model.backbone") and not can_express(architecture, scorer):
        instead = "" if causes else ", though --format onnx may work"
        causes.append(f"no stock class pools a {architecture.model_type} backbone as it does{instead}")
        changes["model.backbone"] = _ENCODER
    if causes:
        raise _refusal(model, form, ", and ".join(causes), changes)


def _refusal(model: FoundModel, form: str, cause: str, changes: dict[str, str]) -> UserError:
    """It gives the command that trains the nearest model that can be exported."""
    folder = Path(model.location)
    runs = [run for run in folder.parents[:2] if (run / RUN_CONFIG).is_file()] if model.kind == "saved" else []
    recipe = [str(runs[0] / RUN_CONFIG)] if runs else ["finetune", "data.train=FILE"]
    output = f"{runs[0].resolve()}-exportable" if runs else "runs/exportable"
    settings = {
        "model.head": "plain",
        "model.layout": "separate",
        **changes,
        "train.init_from": "null",
        "output": output,
    }
    command = shlex.join(["mcreason", "train", *recipe, *(f"{key}={value}" for key, value in settings.items())])
    return UserError(
        f"the {form} format cannot express {model.name}: {cause}. `mcreason serve` runs it as it is. "
        f"To train one that can be exported:\n  {command}"
    )


def _write_tokenizer(folder: Path, reader: Reader) -> list[str]:
    """Write one that gives a pair of texts the special tokens that the reader learnt. Return the inputs' names.

    It has the generic class, since a model's own class may put its usual template back when it loads.
    """
    source, template = reader.backbone.tokenizer, reader.featurizer().template
    backend = copy.deepcopy(source.backend_tokenizer)
    backend.no_padding()
    backend.no_truncation()
    typed = getattr(reader.backbone.architecture, "type_vocab_size", 0) > 1
    pieces = {"start": template.start, "between": template.after_premise, "end": template.separator}
    backend.post_processor = TemplateProcessing(
        single="start $A end",
        pair=f"start $A between $B:{typed:d} end:{typed:d}",
        special_tokens=[
            {"id": name, "ids": ids, "tokens": source.convert_ids_to_tokens(ids)} for name, ids in pieces.items()
        ],
    )
    names = ["input_ids", "attention_mask", *(["token_type_ids"] if typed else [])]
    special: dict[str, Any] = {
        key: getattr(source, key) for key in ("cls_token", "sep_token", "pad_token", "unk_token")
    }
    PreTrainedTokenizerFast(
        tokenizer_object=backend, model_max_length=reader.config.max_length, model_input_names=names, **special
    ).save_pretrained(folder)
    return names


def _probes(reader: Reader) -> list[Question]:
    """Questions of two to five options, with a short passage, none, and one that is cut."""
    long = " ".join([_PASSAGE] * (reader.config.max_length // 16))
    return [
        Question(f"probe {count}", passage, "So?", _OPTIONS[:count])
        for count, passage in zip((2, 3, 4, 5, 2), (_PASSAGE, "", _PASSAGE, _PASSAGE, long), strict=True)
    ]


def _difference(folder: Path, expected: list[Answer]) -> float:
    """The folder is opened as its user would open it, by the code of its own `predict.py`."""
    exported = standalone.Model(folder)
    gaps: list[float] = []
    for answer in expected:
        row = exported.probabilities(answer.question.context, answer.question.question, answer.question.options)
        gaps += (abs(ours - theirs) for ours, theirs in zip(answer.probabilities, row, strict=True))
    if not all(gap <= TOLERANCE for gap in gaps):
        raise UserError(
            f"the export's probabilities differ from the model's by {max(gaps):.1e}, and at most {TOLERANCE:.0e} is "
            "allowed, so nothing was written. `mcreason serve` runs the model as it is."
        )
    return max(gaps)
