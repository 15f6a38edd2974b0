"""Features, made once by one process and then mapped into memory by all, as a `datasets.Dataset`."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from mcreason.common.checksums import checksummed_write, is_intact
from mcreason.common.files import writable_cache
from mcreason.common.locks import HostLock
from mcreason.common.question import Question
from mcreason.data.sources import content_digest
from mcreason.modeling.inputs.features import PARTS, Features, Featurizer, batch_tokens

VERSION = 3
"""Raise this whenever the same question would get other features. A test pins it to what the featurizer gives."""


class FeatureSet:
    def __init__(self, questions: Iterable[Question], featurizer: Featurizer, folder: Path | None = None) -> None:
        """`questions` is read twice, so it cannot be an iterator. `folder` takes the cache's place."""
        from datasets import Dataset

        key = json.dumps([VERSION, content_digest(questions), *featurizer.settings()])
        self.path = (folder or writable_cache("features")) / f"{hashlib.sha256(key.encode()).hexdigest()}.arrow"
        with HostLock(self.path.with_suffix(".lock")):
            if not is_intact(self.path, VERSION):
                with checksummed_write(self.path, VERSION) as aside:
                    _write(aside, questions, featurizer)
            self.rows = Dataset.from_file(str(self.path))
        self.sizes: list[int] = self.column("tokens").tolist()

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, indices: Iterable[int]) -> list[Features]:
        return [self.rows[index] for index in indices]

    def column(self, name: str) -> np.ndarray:
        return self.rows.data.column(name).to_numpy()

    def cuts(self) -> dict[str, int]:
        """How many questions lost tokens from each part."""
        return {part: int(np.count_nonzero(self.column(f"cut_{part}"))) for part in PARTS}


def _write(path: Path, questions: Iterable[Question], featurizer: Featurizer) -> None:
    from datasets import Features as Schema
    from datasets import List, Value
    from datasets.arrow_writer import ArrowWriter

    nested = {"input_ids": "int32", "segments": "int8", "units": "int16", "connectives": "bool"}
    nested |= {"shared": "bool", "positions": "int16"}
    counts = ("label", "options", "tokens", "length", *(f"cut_{part}" for part in PARTS))
    schema = Schema(
        {"id": Value("string")}
        | {name: List(List(Value(kind))) for name, kind in nested.items()}
        | {name: Value("int32") for name in counts}
    )
    with ArrowWriter(features=schema, path=str(path), writer_batch_size=1000) as writer:
        for question in tqdm(questions, desc="Making features", unit=" questions", delay=3, mininterval=1, leave=False):
            features = featurizer(question)
            row: dict[str, Any] = dict(features)
            lengths = [len(ids) for ids in row["input_ids"]]
            row |= {f"cut_{part}": cut for part, cut in zip(PARTS, row.pop("cut"), strict=True)}
            writer.write(
                {
                    **row,
                    "id": question.id,
                    "options": len(lengths),
                    "tokens": batch_tokens(features),
                    "length": max(lengths),
                }
            )
        writer.finalize()
