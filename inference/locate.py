"""From what the user gives as MODEL to a model's files. It loads no torch, so a wrong name is refused at once."""

import json
import re
from pathlib import Path
from typing import Any, Literal, NamedTuple

from mcreason.common.checksums import CHECKSUMS
from mcreason.common.errors import DamagedFile, UserError
from mcreason.common.files import read_json
from mcreason.common.hub import ADAPTER_CONFIG, gated_message
from mcreason.inference.peft_adapter import Adapter, read_adapter
from mcreason.modeling.backbones.labels import entailment_label
from mcreason.modeling.config import MANIFEST

CONFIG, STATE = "config.json", "state.json"
"""The files that mark a transformers model and a checkpoint."""

# What answering reads in the folder of a run or a search. training/runs/names.py has the other names.
MODEL, CHECKPOINTS, EVIDENCE, START = "model", "checkpoints", "evidence", "init_from"
RUN_RECORD, RUN_CONFIG, TRIALS = "run.json", "config.yaml", "trials.jsonl"
DEV_PREDICTIONS, FOLD_PREDICTIONS = "dev_predictions.jsonl", "fold_predictions.jsonl"
STEPS = f"{CHECKPOINTS}/step-*"

_HUB_NAME = re.compile(r"(?P<repository>((?P<owner>\w[\w.-]*)/)?\w[\w.-]*)(@(?P<revision>\S+))?")
_OTHER_TASK = re.compile(r"For(?!ConditionalGeneration|\w*LM$)[A-Z]|ForMaskedLM")
"""In the name of a class whose head is not for writing text."""

Kind = Literal["saved", "nli", "causal"]


class Located(NamedTuple):
    kind: Kind
    location: str
    """A folder, or for a model from elsewhere perhaps its name on the Hub."""


def find_model(name: str | Path) -> Path:
    """The folder of a saved model, given as itself, as its run or search, or by its name on the Hub."""
    path = Path(name).expanduser()
    if folder := saved_in(path):
        return folder
    if path.exists():
        raise UserError(f"{name} is not a saved model: {_lacks_manifest(path)}")
    if (match := _hub_name(name)) and match["owner"]:
        _hub_file(match, MANIFEST)  # before the weights of some other kind of model
        return _snapshot(match)
    raise UserError(f"there is no model at {name}")


def locate(name: str | Path) -> Located:
    """The same, or else a checkpoint, an NLI classifier or a causal language model, or a PEFT adapter on one."""
    path = Path(name).expanduser()
    if folder := saved_in(path):
        return Located("saved", str(folder))
    if is_checkpoint(path):
        if not (path.resolve().parent.parent / RUN_RECORD).is_file():
            raise UserError(f"{name} is a checkpoint, which answers only from within its run's `checkpoints` folder")
        return Located("saved", str(path))
    if adapter := read_adapter(path):
        return Located(_adapter_kind(name, adapter), str(path))
    if path.exists():
        # With checksums it is one of ours that has lost its manifest, and must not answer as its bare backbone.
        if not (path / CONFIG).is_file() or (path / CHECKSUMS).exists():
            raise UserError(f"{name} is not a saved model: {_lacks_manifest(path)}")
        return Located(_kind(name, read_json(path / CONFIG)), str(path))
    if not (match := _hub_name(name)):
        raise UserError(f"there is no model at {name}")
    if _hub_has(match, MANIFEST):
        return Located("saved", str(_snapshot(match)))
    if _is_hub_adapter(match):
        folder = _pretrained_snapshot(match, "adapter_model", "adapter_model")
        return Located(_adapter_kind(name, Adapter(folder, read_json(folder / ADAPTER_CONFIG))), str(folder))
    kind = _kind(name, read_json(_hub_file(match, CONFIG)))
    return Located(kind, str(_pretrained_snapshot(match)) if match["revision"] else match["repository"])


def is_checkpoint(path: Path) -> bool:
    return (path / STATE).is_file() and not (path / CONFIG).exists()


def _lacks_manifest(path: Path) -> str:
    if (path / ADAPTER_CONFIG).is_file():
        return "it is a PEFT adapter, which can only answer"
    if checkpoints := sorted(path.glob(STEPS)):
        return f"{path / MODEL / MANIFEST} is missing. Its last checkpoint can answer: {checkpoints[-1]}"
    if (path / MODEL).is_dir():
        return f"{path / MODEL / MANIFEST} is missing"
    if (path / CHECKSUMS).exists():
        return f"{path / MANIFEST} is missing"
    return f"it has no {MANIFEST}. Give the `model` folder of a run."


def saved_in(path: Path) -> Path | None:
    for folder in path, path / MODEL:
        if (folder / MANIFEST).is_file():
            return folder
    return _best_trial(path) if (path / TRIALS).is_file() else None


def _best_trial(search: Path) -> Path:
    """By its number, since the folder that a record names is wrong once the search has been moved."""
    try:
        trials = [json.loads(line) for line in (search / TRIALS).read_bytes().splitlines()]
        complete = [trial for trial in trials if trial["state"] == "complete"]
        if not complete:
            raise UserError(f"the search in {search} has no model yet: none of its trials is complete")
        best = max(complete, key=lambda trial: ("confirmed_run" in trial, trial["score"] or 0))
        number = best["number"]
        folder = search / best.get("confirmed_run", f"trials/{number:04d}") / MODEL
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedFile(f"{search / TRIALS} is damaged: {error}") from error
    if not (folder / MANIFEST).is_file():
        raise UserError(
            f"the best trial of {search} is number {number}, but {folder / MANIFEST} is missing. "
            "It may have run on another machine."
        )
    return folder


def _kind(name: str | Path, config: dict[str, Any]) -> Kind:
    """Where the config leaves it open whether this is a causal language model, transformers decides as it loads."""
    classes = list(map(str, config.get("architectures") or []))
    if any(each.endswith(("ForCausalLM", "LMHeadModel")) for each in classes):
        return "causal"
    if _has_entailment(name, config):
        return "nli"
    is_encoder = config.get("is_encoder_decoder") or ("type_vocab_size" in config and not config.get("is_decoder"))
    if is_encoder or any(_OTHER_TASK.search(each) for each in classes):
        raise cannot_answer(name)
    return "causal"


def _has_entailment(name: str | Path, config: dict[str, Any]) -> bool:
    try:
        return entailment_label(config) is not None
    except (AttributeError, TypeError, ValueError) as error:
        raise DamagedFile(f"the labels in the {CONFIG} of {name} are damaged: {error}") from error


def cannot_answer(name: str | Path) -> UserError:
    return UserError(
        f"{name} cannot answer as it is. It has no {MANIFEST}, and its {CONFIG} describes neither a causal language "
        f"model nor a classifier with an entailment label. To train it: mcreason train finetune model.backbone={name}"
    )


def _adapter_kind(name: str | Path, adapter: Adapter) -> Kind:
    task = adapter.settings.get("task_type")
    if task not in ("CAUSAL_LM", "SEQ_CLS", None):
        raise UserError(f"{name} is an adapter for {task}, and only one for CAUSAL_LM or SEQ_CLS can answer")
    try:
        base = _base_config(adapter.base)
    except UserError as error:
        cause = str(error).rstrip(".")
        raise UserError(
            f"the adapter {name} needs its base model, but {cause}. To name another, set base_model_name_or_path in "
            f"{adapter.folder / ADAPTER_CONFIG}."
        ) from error
    if task == "CAUSAL_LM":
        return "causal"
    if _has_entailment(name, adapter.own_config):
        return "nli"
    if not task and "ForSequenceClassification" not in str(adapter.settings.get("auto_mapping")):
        return _kind(adapter.base, base)
    if _has_entailment(adapter.base, base):
        return "nli"
    raise UserError(
        f"the adapter {name} is a classifier, but no label of its base model {adapter.base} is called entailment. "
        f"If it has labels of its own, put a {CONFIG} with their id2label beside it."
    )


def _base_config(base: str) -> dict[str, Any]:
    if Path(base).is_dir():
        return read_json(Path(base, CONFIG))
    if not (match := _hub_name(base)):
        raise UserError(f"there is no model at {base}")
    return read_json(_hub_file(match, CONFIG))


def _hub_name(name: str | Path) -> re.Match[str] | None:
    match = _HUB_NAME.fullmatch(name) if isinstance(name, str) else None
    return None if match and match["owner"] and Path(match["owner"]).is_dir() else match


def _hub_file(match: re.Match[str], file: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(match["repository"], file, revision=match["revision"]))
    except Exception as error:  # its errors share no narrower class
        raise _not_on_hub(match, file, error) from error


def _is_hub_adapter(match: re.Match[str]) -> bool:
    """A repository whose whole weights are in the cache is none, which saves it a request."""
    from huggingface_hub import try_to_load_from_cache

    cached = try_to_load_from_cache(match["repository"], "model.safetensors", revision=match["revision"])
    return not isinstance(cached, str) and _hub_has(match, ADAPTER_CONFIG)


def _hub_has(match: re.Match[str], file: str) -> bool:
    from huggingface_hub.errors import EntryNotFoundError

    try:
        _hub_file(match, file)
    except UserError as error:
        if isinstance(error.__cause__, EntryNotFoundError):  # offline, that is also one which is not in the cache
            return False
        raise
    return True


def _snapshot(match: re.Match[str], patterns: list[str] | None = None) -> Path:
    from huggingface_hub import snapshot_download

    try:
        folders = ["*/*"] if patterns else None
        repository, revision = match["repository"], match["revision"]
        return Path(snapshot_download(repository, revision=revision, allow_patterns=patterns, ignore_patterns=folders))
    except Exception as error:
        raise _not_on_hub(match, "files", error) from error


def _pretrained_snapshot(match: re.Match[str], safe: str = "model", pickled: str = "pytorch_model") -> Path:
    """Only what transformers reads: a repository often has its weights in several formats."""
    folder = _snapshot(match, ["*.json", "*.txt", "*.model", "*.jinja", f"{safe}*.safetensors"])
    return folder if any(folder.glob(f"{safe}*.safetensors")) else _snapshot(match, [f"{pickled}*.bin"])


def _not_on_hub(match: re.Match[str], file: str, error: Exception) -> UserError:
    if gated := gated_message(error, match["repository"]):
        return UserError(gated)
    cause = (str(error).strip() or repr(error)).splitlines()[0]
    return UserError(
        f"there is no model at {match['repository']}: it is not a folder, and the Hub gave no {file} for it ({cause})"
    )
