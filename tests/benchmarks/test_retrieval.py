import json
import sys

import pytest

from support import shell


@pytest.mark.slow
def test_it_measures_each_method_on_a_made_up_corpus(backbone):
    words = "everyday:dev", "--corpus", "everyday:triples", "--sentences=400", "--questions=3", "--encoder"
    figures = json.loads(shell(sys.executable, "-m", "mcreason.benchmarks.retrieval", *words, backbone("bert")).stdout)
    assert [each["sentences"] for each in figures["indexing"]] == [100, 400]
    assert figures["vectors"]["recall_made_up"] > 0.9
    for method in "bm25", "dense", "hybrid":
        assert 0 < figures[method]["median_ms"]["wall"] <= figures[method]["max_ms"]["wall"]
