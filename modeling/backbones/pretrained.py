"""Loading through transformers: no downloaded code, one thread at a time, and errors that name their cause."""

import os
import threading
import zipfile
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any

from transformers import AutoConfig, AutoTokenizer
from transformers.utils import cached_file

from mcreason.common.errors import UserError, is_out_of_memory
from mcreason.common.hub import ADAPTER_CONFIG, gated_message, split_revision
from mcreason.common.preloaded import preloaded
from mcreason.common.startup import without_gc

# Some publishers have only .bin files, which transformers reads with torch's loader that runs no code.
_WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)

BUILDING = threading.RLock()
"""While it builds a model, transformers swaps functions of torch's. Two threads at once would leave them swapped.

Whatever draws from the global generator holds it too, or it would alter a run in another thread.
"""


_commits: ContextVar[Mapping[str, str]] = ContextVar("commits")


@contextmanager
def pinned(commits: Mapping[str, str]) -> Iterator[None]:
    """In this block and thread, each of these names loads that commit, wherever its branch or tag points by now."""
    token = _commits.set(commits)
    try:
        yield
    finally:
        _commits.reset(token)


def _source(name: str) -> tuple[str, str | None]:
    repository, revision = split_revision(name)
    return repository, _commits.get({}).get(name, revision)


def resolve_commit(name: str) -> str:
    """Return the commit that a name on the Hub stands for. Offline, that is the one which was last downloaded."""
    with _unless_adapter(name), loading(name):
        repository, revision = _source(name)
        return Path(str(cached_file(repository, "config.json", revision=revision))).parent.name


@contextmanager
def loading(name: str, what: str = "backbone") -> Iterator[None]:
    """Wrap a `from_pretrained` call: one thread loads at a time, and a failure becomes a `UserError`."""
    # For .bin weights, each process would otherwise start a thread that fetches a converted copy.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    try:
        with BUILDING, without_gc():  # the first call imports much of transformers
            yield
    except UserError:
        raise
    except Exception as error:  # tokenizers raises the bare class, and torch's loader half a dozen others
        if is_out_of_memory(error):
            raise
        if gated := gated_message(error, split_revision(name)[0]):
            raise UserError(gated) from error
        said = (str(error).strip() or repr(error)).splitlines()[0]
        folder = Path(name)
        cause = _bad_file(folder) if folder.is_dir() else "It is not a folder, and the Hub did not give it. "
        raise UserError(f"cannot load the {what} {name}. {cause}({said})") from error


def _bad_file(folder: Path) -> str:
    for path in sorted(path for path in folder.iterdir() if path.is_file()):
        with path.open("rb") as file:
            start = file.read(64)
        if start.startswith(b"version https://git-lfs"):
            return f"{path.name} is a Git LFS pointer, not the file itself: run `git lfs pull` there. "
        if path.suffix == ".bin" and start[:2] in (b"PK", b"") and not zipfile.is_zipfile(path):
            return f"{path.name} is cut off: download it again. "
    return ""


def adapter_refusal(name: str) -> UserError:
    return UserError(
        f"{name} is a PEFT adapter, which can answer but cannot be a backbone. Name its base model, or merge the two "
        "with PEFT's `merge_and_unload()` and save the result."
    )


@contextmanager
def _unless_adapter(name: str) -> Iterator[None]:
    """Say so, if the block fails because `name` is an adapter. Only then is the Hub asked."""
    try:
        yield
    except UserError as error:
        is_adapter = False
        with suppress(UserError):
            is_adapter = find_file(name, ADAPTER_CONFIG) is not None and find_file(name, "config.json") is None
        if is_adapter:
            raise adapter_refusal(name) from error
        raise


def load_config(name: str) -> Any:
    repository, revision = _source(name)
    with _unless_adapter(name), loading(name):
        return AutoConfig.from_pretrained(repository, revision=revision, trust_remote_code=False)


def load_tokenizer(name: str, **options: Any) -> Any:
    repository, revision = _source(name)
    load = partial(AutoTokenizer.from_pretrained, repository, revision=revision, trust_remote_code=False, **options)
    with loading(name):
        changed = {path.name: path.lstat().st_ctime_ns for path in Path(repository).glob("*")}
        tokenizer = preloaded("tokenizer", (repository, revision, options, changed), load)
    # Where its files are missing, transformers makes a tokenizer of special tokens alone.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise UserError(f"{name} has no tokenizer files")
    return tokenizer


def load_model(kind: Any, name: str, replaced: Container[str] = (), **options: Any) -> tuple[Any, dict[str, Any]]:
    """Return (model, loading report) from an Auto class. The weights named in `replaced` may have any shape."""
    repository, revision = _source(name)
    with loading(name):
        model, report = kind.from_pretrained(
            repository,
            revision=revision,
            trust_remote_code=False,
            use_kernels=False,  # on a GPU, `train()` would download native code from the Hub and run it
            ignore_mismatched_sizes=True,  # so that the report names them
            output_loading_info=True,
            **options,
        )
    for key, stored, expected in sorted(each for each in report["mismatched_keys"] if each[0] not in replaced)[:1]:
        raise UserError(
            f"the config.json of {name} contradicts its weights: {key} is {list(stored)} in the weights, "
            f"and {list(expected)} by the config"
        )
    return model, report


def find_file(name: str, file: str) -> Path | None:
    """Return one of a model's files, downloaded if need be, or None if it has none or the Hub is out of reach."""
    repository, revision = _source(name)
    lenient = {"_raise_exceptions_for_missing_entries": False, "_raise_exceptions_for_connection_errors": False}
    with loading(name):
        path = cached_file(repository, file, revision=revision, **lenient)
    return Path(path) if path else None


def fetch_weights(name: str) -> Path:
    """Find or download the weights, or their index, so that a late stage does not find them missing."""
    if path := next(filter(None, (find_file(name, file) for file in _WEIGHT_FILES)), None):
        return path
    if find_file(name, ADAPTER_CONFIG):
        raise adapter_refusal(name)
    offline = "" if Path(name).is_dir() else ", or they are not in the cache and the Hub is out of reach"
    raise UserError(f"the backbone {name} has no weights, such as {_WEIGHT_FILES[0]}{offline}")
