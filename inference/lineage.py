"""What a model card says of the model that it was trained from: `base_model`, and that model's licence."""

import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import yaml

from mcreason.common.hub import split_revision
from mcreason.modeling.config import MANIFEST

CARD = "README.md"
_LICENSE_KEYS = ("license", "license_name", "license_link")
_HUB_SNAPSHOT = re.compile(r"/models--([^/]+)/snapshots/[^/]+$")


def lineage(name: str) -> dict[str, object]:
    """Return the metadata for a model trained from `name`, a folder or a name on the Hub. Nothing is guessed.

    A folder's own name means nothing on the Hub, so one of our saved models passes on its base.
    """
    metadata, folder = _metadata(read_card(name)), Path(name).expanduser()
    base: object = split_revision(name)[0]
    if snapshot := _HUB_SNAPSHOT.search(str(folder)):
        base = snapshot[1].replace("--", "/")
    elif folder.exists():
        base = metadata.get("base_model") if (folder / MANIFEST).is_file() else None
    found = {"base_model": base} | {key: metadata.get(key) for key in _LICENSE_KEYS}
    if isinstance(link := found["license_link"], str) and "://" not in link:  # a file beside the base's own card
        found["license_link"] = f"https://huggingface.co/{base}/blob/main/{link}" if base else None
    return {key: value for key, value in found.items() if value}


def read_card(name: str) -> str:
    """Return an empty text if there is no card, or the Hub cannot be reached."""
    folder = Path(name).expanduser()
    card = folder / CARD if folder.exists() else _download_card(name)
    return card.read_text("utf-8-sig", "replace") if card and card.is_file() else ""


@lru_cache(maxsize=8)
def _download_card(name: str) -> Path | None:
    from huggingface_hub import hf_hub_download

    repository, revision = split_revision(name)
    with suppress(Exception):  # its errors share no narrower class, and none is worth a run
        return Path(hf_hub_download(repository, CARD, revision=revision))
    return None


def _metadata(card: str) -> dict[str, object]:
    with suppress(yaml.YAMLError):
        front = re.match(r"\s*---\s*\n(.*?)\n---", card, re.DOTALL)
        if front and isinstance(metadata := yaml.safe_load(front[1]), dict):
            return metadata
    return {}
