"""The `evidence.*` settings that follow from others: a corpus switches retrieval on, and `init_from` has its own."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mcreason.common.errors import UserError
from mcreason.common.files import read_json
from mcreason.modeling.config import MANIFEST
from mcreason.modeling.evidence.generator_config import DESCRIPTION
from mcreason.modeling.evidence.retrieval.index import SENTENCES
from mcreason.modeling.evidence.retrieval.stored import ENCODER, read_description
from mcreason.training.config.loading import flatten
from mcreason.training.runs import init_from
from mcreason.training.runs.names import EVIDENCE, MODEL
from mcreason.training.runs.record import stored_settings

SOURCES = "evidence.sources"
INPUTS = {
    "evidence.textual.trained": "textual",
    "evidence.factual.trained": "factual",
    "evidence.factual.data.graph": "factual",
    "evidence.retrieved.corpus": "retrieved",
}
"""Keys that are of no use unless their source is on."""
_IN_FOLDER = {"textual": "trained", "factual": "trained", "retrieved": "corpus"}
"""By source: the key that takes the folder of a finished one."""
_ENCODER = "evidence.retrieved.encoder"


def for_new_run(settings: Mapping[str, Any], by_user: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings to add. `given` are the overrides, and `by_user` also has those of the user's own file."""
    earlier, inherited = (
        _inherited(str(settings["train.init_from"]), by_user) if settings["train.init_from"] else ([], {})
    )
    if SOURCES not in by_user:
        implied = [source for key, source in INPUTS.items() if settings[key]]
        return inherited | {SOURCES: list(dict.fromkeys([*earlier, *settings[SOURCES], *implied]))}
    for key, source in INPUTS.items():
        if given.get(key) and source not in settings[SOURCES] and SOURCES not in given:
            raise UserError(f"{key} would be ignored: add {source} to the recipe's {SOURCES}, or give {SOURCES}=auto")
    return inherited


def for_resumed_run(
    settings: Mapping[str, Any], by_user: Mapping[str, Any], stored: Mapping[str, Any]
) -> dict[str, Any]:
    """Return what `for_new_run` added when the run began, whatever has become of the files since."""
    kept = {}
    if stored["train.init_from"]:
        kept = {key: stored[key] for key in settings if key.startswith("evidence.") and key not in {*by_user, SOURCES}}
        places = {f"evidence.{source}.{name}": Path(source, MODEL) for source, name in _IN_FOLDER.items()}
        for key, place in (places | {_ENCODER: Path("retrieved", MODEL, ENCODER)}).items():
            own = Path(settings["output"], EVIDENCE, place).expanduser()
            if (path := kept.get(key, settings[key])) and own.is_dir() and _may_be_gone(key, str(path)):
                kept[key] = str(own)
    if SOURCES not in by_user and set(settings[SOURCES]) <= set(stored[SOURCES]):
        kept[SOURCES] = stored[SOURCES]
    return kept


def _may_be_gone(key: str, path: str) -> bool:
    """A starting model that is still there may no longer find its corpus."""
    return init_from.is_missing_path(path) or (INPUTS.get(key) == "retrieved" and Path(path, DESCRIPTION).is_file())


def _inherited(origin: str, by_user: Mapping[str, Any]) -> tuple[list[str], dict[str, Any]]:
    """Return the sources of the model at `origin`, and the settings that reuse them, but for the user's own."""
    if run := init_from.run_of_checkpoint(origin):
        model, sources = run / MODEL, (stored_settings(run) or {}).get(SOURCES, [])
    elif not init_from.is_missing_path(origin) and init_from.model_settings(origin):  # the run reports a missing one
        model = init_from.model_folder(origin)
        sources = read_json(model / MANIFEST).get("evidence", [])
    else:
        return [], {}
    settings: dict[str, Any] = {}
    for source in [each for each in sources if each in _IN_FOLDER and each in by_user.get(SOURCES, sources)]:
        prefix, name, folder = f"evidence.{source}.", _IN_FOLDER[source], model / EVIDENCE / source
        if any(key.startswith((f"{prefix}{name}", f"{prefix}model.", f"{prefix}train.")) for key in by_user):
            continue  # the user asks for another
        if not folder.is_dir():
            raise UserError(
                f"train.init_from: {origin} read {source} evidence, but {folder} is missing. Set {SOURCES}."
            )
        stored = read_json(folder / DESCRIPTION)
        settings |= flatten({key: stored[key] for key in ("decoding", "filters") if key in stored}, prefix)
        settings[prefix + name] = str(folder.absolute())
        if source == "retrieved":
            settings |= flatten(asdict(read_description(folder).config), prefix)
            if "corpus" not in stored:  # as the searches of that release named it, and so their trials' folders
                settings[prefix + name] = str(folder.absolute() / SENTENCES)
    if (threshold := model / EVIDENCE / "relevance.json").exists():
        settings["evidence.min_relevance"] = read_json(threshold).get("min_relevance")
    return sources, {key: value for key, value in settings.items() if key not in by_user}
