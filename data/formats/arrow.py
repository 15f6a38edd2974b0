"""The rows of a Parquet file or of a data set on the Hugging Face Hub."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow
from pyarrow import parquet

from mcreason.common.errors import UserError
from mcreason.common.files import cache_folder
from mcreason.common.hub import gated_message
from mcreason.data.columns.rows import MAX_LINE, Row, row_of
from mcreason.data.columns.values import ClassName

_BATCH = 128
_HUB_NAME = re.compile(r"hf:([^:]*/[^:]+)(?::([^:]+))?:([^:]+)")


def parquet_rows(path: Path, name: str) -> Iterator[Row]:
    try:
        with parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            for group in map(file.metadata.row_group, range(file.num_row_groups)):
                if group.total_byte_size > MAX_LINE * max(group.num_rows, 1):
                    raise UserError(f"{name} has rows that are longer than the limit of {MAX_LINE:,} bytes.")
            batches = (
                batch
                for group in range(file.num_row_groups)
                for batch in file.iter_batches(_BATCH, [group], use_threads=False)
            )
            yield from _rows(batches, _class_names(file.schema_arrow))
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise UserError(f"{name} is a damaged Parquet file ({str(error)[:200]}).") from error


def open_hub(name: str) -> Any:
    """Fetch `hf:OWNER/NAME[:CONFIG]:SPLIT` into the cache. `datasets` refuses a repository that is a script."""
    if not (found := _HUB_NAME.fullmatch(name)):
        raise UserError(f"{name} must be hf:OWNER/NAME:SPLIT or hf:OWNER/NAME:CONFIG:SPLIT.")
    import datasets

    place = {"path": os.path.expanduser(found[1]), "name": found[2], "cache_dir": str(cache_folder() / "hub")}
    try:
        builder = datasets.load_dataset_builder(**place)
        if builder.name == "csv":  # or the options "None" and "N/A" would be taken for gaps
            builder = datasets.load_dataset_builder(**place, keep_default_na=False, na_values=[""])
        builder.download_and_prepare()
        return builder.as_dataset(found[3])
    except Exception as error:  # the library has no one type for what a repository or the network causes
        cause = gated_message(error, f"datasets/{found[1]}") or " ".join(str(error.__cause__ or error).split())[:400]
        raise UserError(f"{name} cannot be loaded: {cause}") from error


def hub_rows(data_set: Any) -> Iterator[Row]:
    return _rows(data_set.with_format("arrow").iter(_BATCH), _class_names(data_set.features.arrow_schema))


def _class_names(schema: Any) -> dict[str, list[str]]:
    """Of each `ClassLabel` column, which holds indexes into them."""
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        classes = {column: kind for column, kind in features.items() if isinstance(kind, dict) and "names" in kind}
        return {column: list(kind["names"]) for column, kind in classes.items() if kind.get("_type") == "ClassLabel"}
    return {}


def _rows(batches: Iterable[Any], classes: dict[str, list[str]]) -> Iterator[Row]:
    records = (record for batch in batches for record in batch.to_pylist(maps_as_pydicts="strict"))
    for number, record in enumerate(records, start=1):
        for column, known in classes.items():
            if (index := record.get(column)) == -1:
                record[column] = None
            elif type(index) is int and 0 <= index < len(known):
                record[column] = ClassName(known[index])
                record[column].names = known
        yield row_of(f"record {number}", record, "record")
