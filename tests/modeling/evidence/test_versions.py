"""A cache outlives a release, so the code that fills one cannot change without a decision about its version."""

import ast
import hashlib

import pytest

from mcreason.modeling.evidence import retrieval
from mcreason.modeling.evidence.generation import store
from mcreason.modeling.evidence.knowledge import graph_index
from support import ROOT

GENERATION = ("decoders", "decoding", "generator", "kv_cache", "sequences", "store", "transformer", "vocabulary")
CORPORA = ["training/data/datasets/corpora.py", "modeling/evidence/knowledge/relations.py"]
"""An index is kept under its file's digest, so how that file is read decides its content too."""
CACHES = {
    "evidence": (store, [f"modeling/evidence/generation/{name}.py" for name in GENERATION], (2, "e8deaaef8611")),
    "graphs": (graph_index, ["modeling/evidence/knowledge/graph_index.py", *CORPORA], (1, "c76afd0aaf5e")),
    "retrieval": (
        retrieval,
        ["modeling/evidence/retrieval.py", "modeling/evidence/words.py", "training/evidence/retrieved.py", *CORPORA],
        (1, "724ede5e72a6"),
    ),
}
"""The module that has the version, the files that decide the content, and the version with those files' digest."""


def _parts(node):
    """All that runs: no comments, layout, docstrings, imports or annotations."""
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    if isinstance(node, list):
        for item in node:
            yield from _parts(item)
    elif not isinstance(node, ast.AST):
        yield repr(node)
    elif not is_docstring and not isinstance(node, ast.Import | ast.ImportFrom):
        yield type(node).__name__
        for field, value in ast.iter_fields(node):
            if field not in ("annotation", "returns") and value is not None:
                yield from _parts(value)
        yield "end"


def code_digest(texts):
    return hashlib.sha256(" ".join(_parts(list(map(ast.parse, texts)))).encode()).hexdigest()[:12]


@pytest.mark.parametrize("cache", CACHES)
def test_a_caches_code_has_not_changed_since_its_version_was_decided(cache):
    module, files, pinned = CACHES[cache]
    now = module.FORMAT_VERSION, code_digest((ROOT / name).read_text() for name in files)
    assert now == pinned, (
        f"The code behind the {cache} cache has changed. If the same input could now give another result, raise "
        f"{module.__name__}.FORMAT_VERSION. Then record the version here, with the digest {now[1]}."
    )


def test_the_digest_follows_the_code_and_not_its_comments():
    digest = code_digest(["def stops(token):\n    return token == '.'"])
    assert digest == code_digest(['def stops(token: str) -> bool:\n    """Why."""\n    return token == "."  # so'])
    assert digest != code_digest(["def stops(token):\n    return token == '!'"])
