"""Folders that earlier releases stored, from the `.json` files in `formats/`.

Each pins a folder: its text files whole, and the names and shapes of its tensors, whose values come from their names.
"""

import base64
import hashlib
import json
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

import numpy as np
import xxhash
from safetensors.numpy import save_file


def values(name, shape):
    drawn = (np.random.RandomState(zlib.crc32(name.encode())).normal(size=shape) / shape[-1] ** 0.5).astype(np.float32)
    return drawn**2 if name.startswith("exp_avg_sq/") else drawn + name.lower().endswith("norm.weight")


def lay_out(name, root):
    pinned = json.loads((Path(__file__).with_name("formats") / name).read_text())
    for relative, content in pinned["files"].items():
        path = root / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".safetensors":
            save_file({key: values(key, shape) for key, shape in content.items()}, path, {"format": "pt"})
        elif path.suffix == ".npy":
            path.write_bytes(base64.b64decode(content))
        elif path.suffix in (".sqlite", ".db"):
            with closing(sqlite3.connect(path)) as database:
                database.executescript(content)
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content))
    for path in root.glob("**/state.json"):
        state = {key: value for key, value in json.loads(path.read_text()).items() if key != "checksum"}
        state["files"] = {
            file: hashlib.sha256((path.parent / file).read_bytes()).hexdigest() for file in state["files"]
        }
        checksum = hashlib.sha256(json.dumps(state, sort_keys=True).encode()).hexdigest()
        path.write_text(json.dumps({**state, "checksum": checksum}))
    for path in root.glob("**/checksums.json"):
        record = json.loads(path.read_text())
        sums = {file: xxhash.xxh3_128_hexdigest((path.parent / file).read_bytes()) for file in record["xxh3_128"]}
        path.write_text(json.dumps({**record, "xxh3_128": sums}))
    return pinned["expected"]
